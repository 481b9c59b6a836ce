//! Why an operation of the kernel failed.

use alloc::collections::TryReserveError;

/// Why an operation failed. A system call returns the number, negated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The heap or the frame allocator is exhausted.
    NoMemory = 1,
    /// An argument makes no sense, such as an empty name or an unaligned address.
    InvalidArgument = 2,
    /// Nothing has that name.
    NotFound = 3,
    /// The name or the address is taken.
    AlreadyExists = 4,
    /// The handle is closed, or never was one.
    BadHandle = 5,
    /// The handle lacks the right for this.
    AccessDenied = 6,
    /// The object is of a kind that cannot do this.
    WrongType = 7,
    /// The account has too little left.
    QuotaExceeded = 8,
    /// A user address is not mapped, or not mapped for this.
    BadAddress = 9,
    /// The pipe has no reader any more.
    BrokenPipe = 10,
    /// The operation would have to wait.
    WouldBlock = 11,
    /// A table of fixed size is full.
    LimitReached = 12,
    /// No system call has that number.
    NoSuchCall = 13,
}

/// The result of a kernel operation.
pub type Result<T = ()> = core::result::Result<T, Error>;

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::NoMemory
    }
}
