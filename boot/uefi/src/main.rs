//! Loads `\EFI\kharness\kernel.elf` and enters it by the PVH protocol, with the `boot.conf` beside
//! it as module 0. A kernel that boots with QEMU's `-kernel` boots here through the same entry.
#![no_std]
#![no_main]

extern crate alloc;

mod enter;
mod kernel;
mod memory;
mod start_info;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::convert::Infallible;
use core::time::Duration;

use uefi::proto::media::file::{Directory, File, FileAttribute, FileInfo, FileMode, RegularFile};
use uefi::runtime::ResetType;
use uefi::{CStr16, Status, boot, cstr16, println};

use enter::Trampoline;
use kernel::Kernel;
use start_info::Handover;

const KERNEL: &CStr16 = cstr16!(r"\EFI\kharness\kernel.elf");
const BOOT_CONF: &CStr16 = cstr16!(r"\EFI\kharness\boot.conf");

/// An error is a sentence for the console.
type Result<T> = core::result::Result<T, String>;

#[uefi::entry]
fn main() -> Status {
    let Err(reason) = load_and_enter();
    give_up(&reason)
}

fn load_and_enter() -> Result<Infallible> {
    let mut volume = boot::get_image_file_system(boot::image_handle())
        .and_then(|mut partition| partition.open_volume())
        .map_err(|error| format!("cannot open the EFI partition: {}", error.status()))?;
    let mut file = Source::open(&mut volume, KERNEL)?;
    let kernel = Kernel::read(&mut file)?;
    let place = memory::claim(kernel.span())?;

    let moves = kernel.stage(&mut file, &place)?;
    drop(file);
    let boot_conf = match Source::open(&mut volume, BOOT_CONF) {
        Ok(mut file) => file.read(0, file.size)?,
        Err(_) => Vec::new(),
    };
    drop(volume);
    let handover = Handover::new(&boot_conf, &place)?;
    let trampoline = Trampoline::new(&moves, &place)?;

    // SAFETY: every file and protocol is closed, and nothing below allocates, frees or prints.
    let mut map = unsafe { boot::exit_boot_services(None) };
    let start_info = handover.finish(&mut map, &place);
    // SAFETY: the firmware has left, `claim` found the kernel's place to be RAM, and all that the
    // trampoline reads was allocated outside it.
    unsafe { trampoline.enter(kernel.entry, start_info) }
}

/// A file on the EFI partition.
struct Source {
    name: &'static CStr16,
    file: RegularFile,
    size: u64,
}

impl Source {
    fn open(volume: &mut Directory, name: &'static CStr16) -> Result<Self> {
        let failed = |error: uefi::Error| format!("cannot open {name}: {}", error.status());
        let file = volume.open(name, FileMode::Read, FileAttribute::empty());
        let file = file.map_err(failed)?.into_regular_file();
        let mut file = file.ok_or_else(|| format!("{name} is a folder"))?;
        let info = file.get_boxed_info::<FileInfo>().map_err(failed)?;
        let size = info.file_size();
        Ok(Self { name, file, size })
    }

    fn read(&mut self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let mut bytes = alloc::vec![0; size.min(self.size + 1) as usize];
        self.fill(offset, &mut bytes)?;
        Ok(bytes)
    }

    fn fill(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let positioned = self.file.set_position(offset);
        match positioned.and_then(|()| self.file.read(buffer)) {
            Ok(read) if read == buffer.len() => Ok(()),
            Ok(_) => Err(format!("{} is truncated", self.name)),
            Err(error) => Err(format!("cannot read {}: {}", self.name, error.status())),
        }
    }
}

fn in_virtual_machine() -> bool {
    core::arch::x86_64::__cpuid(1).ecx >> 31 == 1
}

/// Turns the power off, so that a host learns of the failure at once.
fn give_up(reason: &dyn core::fmt::Display) -> ! {
    println!("kharness loader: {reason}");
    if !in_virtual_machine() {
        // Time to read the screen.
        boot::stall(Duration::from_secs(30));
    }
    uefi::runtime::reset(ResetType::SHUTDOWN, Status::LOAD_ERROR, None)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    give_up(info)
}
