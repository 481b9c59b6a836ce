//! Finds the exception that began a triple fault, in the log of QEMU's `-d int,cpu_reset`.

use super::inspect::number_after;
use crate::machine::FirstException;

/// No handler runs on the way to a triple fault, so its exceptions are the last ones in a row that
/// have the same instruction and stack pointer.
pub fn first_exception(log: impl std::io::BufRead) -> Option<FirstException> {
    let mut first: Option<(String, FirstException)> = None;
    for line in log.lines().map_while(Result::ok) {
        if line.starts_with("Triple fault") {
            return first.map(|(_, exception)| exception);
        }
        let (Some(vector), Some(pc)) = (number_after(&line, ": v="), number_after(&line, " pc="))
        else {
            continue;
        };
        let stack = line.split_whitespace().find(|word| word.starts_with("SP="));
        let place = format!("{pc} {stack:?}");
        if first.as_ref().is_none_or(|(earlier, _)| *earlier != place) {
            let (name, address) = (exception_name(vector), number_after(&line, "CR2="));
            first = Some((place, FirstException { name, pc, address }));
        }
    }
    None
}

fn exception_name(vector: u64) -> String {
    let name = match vector {
        0 => "divide error",
        1 => "debug exception",
        2 => "non-maskable interrupt",
        3 => "breakpoint",
        6 => "invalid opcode",
        8 => "double fault",
        10 => "invalid TSS",
        11 => "segment not present",
        12 => "stack fault",
        13 => "general protection fault",
        14 => "page fault",
        _ if vector < 32 => "exception",
        _ => "interrupt",
    };
    format!("{name} (vector {vector})")
}
