//! The attributes of kharness. Use them through the `kharness` crate.
