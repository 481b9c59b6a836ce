//! The kernel's tests. A module's name is the category of its tests. Start with `tour`.

mod abi;
mod boot;
mod fs;
mod ipc;
mod mm;
mod ob;
mod quota;
mod race;
mod sched;
mod tour;
mod x86;
