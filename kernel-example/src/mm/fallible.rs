//! Allocations that return an error when the heap is exhausted, where `alloc`'s own would panic.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::alloc::Layout;

use crate::{Error, Result};

/// Like `Box::new`.
pub fn try_box<T>(value: T) -> Result<Box<T>> {
    if size_of::<T>() == 0 {
        return Ok(Box::new(value));
    }
    // SAFETY: The layout's size is not zero.
    let block = unsafe { alloc::alloc::alloc(Layout::new::<T>()) }.cast::<T>();
    if block.is_null() {
        return Err(Error::NoMemory);
    }
    // SAFETY: The block is ours, from the global allocator, and has `T`'s layout.
    unsafe {
        block.write(value);
        Ok(Box::from_raw(block))
    }
}

/// Like `String::from`.
pub fn try_string(text: &str) -> Result<String> {
    let mut string = String::new();
    string.try_reserve_exact(text.len())?;
    string.push_str(text);
    Ok(string)
}

/// Like `Vec::push`.
pub fn try_push<T>(list: &mut Vec<T>, value: T) -> Result {
    list.try_reserve(1)?;
    list.push(value);
    Ok(())
}
