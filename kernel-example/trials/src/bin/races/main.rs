//! Barriers and race searches at their edges. It is an image of its own because a search asks for
//! a second CPU.

#![no_std]
#![no_main]

extern crate alloc;

use kernel_example as _;

mod barrier;
mod devices;
mod first_use;
mod found;
mod limits;
mod mappings;
mod sound;
mod unsearchable;
