//! All that is particular to the host's operating system, which is Linux.
//!
//! No other module names a system call, `std::os` or `/proc`, so a port changes this folder alone.

mod background_program;
mod cancel;
mod child;
mod cpu_wait;
mod deadline;
mod file_info;
mod kvm;
mod output_capture;
mod poll;
mod private_file;
mod replace_file;
mod run_program;
mod serial;
mod signals;
mod socket;
mod spawn;
mod terminal;

pub use background_program::BackgroundProgram;
pub use cancel::Cancel;
pub use child::{Capture, Child, Exit, Reading};
pub use cpu_wait::CpuWait;
pub use deadline::Deadline;
pub use file_info::*;
pub use kvm::has_hardware_kvm;
pub use output_capture::{OutputCapture, attempt_to_end, exit_at_once, own_output};
pub use poll::{has_no_reader, wait_to_read, wait_to_read_or_write};
pub use private_file::{PrivateFile, path_of, private_folder, private_socket_folder};
pub use replace_file::replace_file;
pub use run_program::{
    Output, Streams, output_of, run_program, start_error, start_program, transfer_error, version_of,
};
pub use serial::open_serial_port;
pub use signals::{catch_interrupts, interrupt, interrupted};
pub use socket::{Claim, Socket, send_with_fd};
pub use spawn::*;
pub use terminal::{stdin_file, terminal_columns};
