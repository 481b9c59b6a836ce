//! The attributes of kharness. Use them through the `kharness` crate.
//!
//! Each one parses, validates, then generates, and its errors point at the user's token.

mod fixture;
mod mock;
mod options;
mod signature;
mod test;

use proc_macro::TokenStream;

/// Marks a function as a test that runs inside the kernel.
///
/// | Option | Meaning |
/// |---|---|
/// | `category = "mm"` | Default: the first module that is not `tests`, else the crate's name |
/// | `timeout_ms = 500` | Beats the run's timeout |
/// | `requires = "smp, clock"` | Skipped where the kernel lacks any of these |
/// | `isolate` | Runs on a kernel of its own |
/// | `expect_fault = "page fault"` | Passes only if its own thread raises the CPU exception of this name |
/// | `cases(empty = "", long = "aaaa")` | One test for each value, which is the function's argument. Give a tuple for several arguments |
/// | `cases = [1, 2]` | The same, named `case_1`, `case_2` |
///
/// The function may be `async`, and returns `()` or a `Result`.
/// `#[ignore]` and `#[should_panic]` go beside this
/// attribute, and work as in libtest.
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    finish(test::expand(options.into(), item.into()))
}

/// Runs a function before each test of its module and of the modules inside it, outermost first.
/// If it fails or skips, so does the test, whose body is left out.
#[proc_macro_attribute]
pub fn setup(options: TokenStream, item: TokenStream) -> TokenStream {
    finish(fixture::expand("Setup", options.into(), item.into()))
}

/// Runs a function after each test of its module and of the modules inside it, innermost first,
/// whether the test passed or not. It runs after deferred actions and before the leak check.
#[proc_macro_attribute]
pub fn teardown(options: TokenStream, item: TokenStream) -> TokenStream {
    finish(fixture::expand("Teardown", options.into(), item.into()))
}

/// Lets tests replace this function with [`mock!`]. Without the cargo feature `enabled` the
/// function is as it was written.
///
/// It goes on a function, a method, or an `impl` block. Use the block for a trait's methods, and
/// for an associated function whose signature has neither `self` nor `Self`.
///
/// A free function gets an empty type of its own name, so that `use` brings in both. If a module,
/// a crate or a type has that name already, give another: `#[mockable(name = other)]`.
#[proc_macro_attribute]
pub fn mockable(options: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    // The item stays after an error, so that its callers draw no further ones.
    let with_item = |error: syn::Error| [error.into_compile_error(), item.clone()];
    let expansion = mock::expand_attribute(options.into(), item.clone());
    let expansion = expansion.unwrap_or_else(|error| with_item(error).into_iter().collect());
    expansion.into()
}

/// `mock!(function, closure)` replaces a [`#[mockable]`](macro@mockable) function on every CPU,
/// until the test ends, or the round of a sweep or a race search. It gives a `Mock`.
///
/// The closure is `Fn + Send + Sync + 'static`. It takes the function's arguments, `self` first.
/// Inside it, the function is the original.
#[proc_macro]
pub fn mock(input: TokenStream) -> TokenStream {
    finish(mock::expand_call(input.into()))
}

fn finish(expansion: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    expansion
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
