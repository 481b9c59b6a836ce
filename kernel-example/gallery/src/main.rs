//! Bugs that ordinary tests miss, one to a file. `make demo` shows how each is caught.
//!
//! Each file has the same test twice: in the category `planted` on the buggy code, where it must
//! go red, and in the category `twin` on the correct code, where it must pass. The comment
//! `// reported` marks each line that the report has to name.

#![no_std]
#![no_main]

extern crate alloc;

use kernel_example as _;

mod check_then_act;
mod double_free;
mod early_publish;
mod frame_leak;
mod interrupts_off;
mod lock_order;
mod lost_update;
mod lost_wakeup;
mod missing_rollback;
mod quota_leak;
mod reference_count;
mod third_error_path;
mod torn_read;
mod unlocked_increment;
mod use_after_free;
