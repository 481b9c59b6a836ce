//! Runs tests inside a real kernel at boot.
#![no_std]
