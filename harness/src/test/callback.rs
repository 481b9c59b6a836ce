//! A function and its context, called by the C ABI, so that a test may be written in any language.

/// The code of a test or a fixture.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Callback {
    function: unsafe extern "C" fn(context: *const ()),
    context: *const (),
}

// SAFETY: the only constructor makes the context a plain function, which any thread may call.
unsafe impl Sync for Callback {}

impl Callback {
    /// Calls a Rust function. All such callbacks share one C function, so none needs its own.
    pub const fn rust(function: fn()) -> Self {
        /// # Safety
        /// `context` is a `fn()`.
        unsafe extern "C" fn call_context(context: *const ()) {
            // SAFETY: `context` was cast from this type, as the caller has promised.
            unsafe { core::mem::transmute::<*const (), fn()>(context)() }
        }

        Self {
            function: call_context,
            context: function as *const (),
        }
    }

    #[inline]
    pub(crate) fn call(self) {
        // SAFETY: the constructor paired the function with the context that it expects.
        unsafe { (self.function)(self.context) }
    }
}
