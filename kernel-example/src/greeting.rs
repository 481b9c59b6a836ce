//! What the kernel does when it holds no tests: each CPU says hello through a pipe.

use crate::arch::{cpu, smp};
use crate::quota::Account;
use crate::sched::thread;
use crate::{Result, log, mm, pipe};

pub(crate) fn show() -> Result {
    log!("boot", "{} frames are free", mm::frames::available());
    let account = Account::unlimited()?;
    for index in 0..smp::cpu_count() {
        let (reader, writer) = pipe::open(&account, 1)?;
        let greeter = thread::spawn_on(index, move || writer.write_all(&[cpu::index() as u8]))?;
        let mut sender = [0];
        reader.read(&mut sender);
        greeter.join()?;
        log!("boot", "hello from CPU {}", sender[0]);
    }
    Ok(())
}
