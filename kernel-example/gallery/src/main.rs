//! Bugs that ordinary tests miss, one to a file. `make demo` shows how each is caught.
//!
//! Each file has the same test twice: in the category `planted` on the buggy code, where it must
//! go red, and in the category `twin` on the correct code, where it must pass. The comment
//! `// reported` marks each line that the report has to name.

#![no_std]
#![no_main]

extern crate alloc;

use kernel_example as _;

mod double_free;
mod frame_leak;
mod missing_rollback;
mod quota_leak;
mod third_error_path;
