//! The attributes of kharness. Use them through the `kharness` crate.
//!
//! Each one parses, validates, then generates, and its errors point at the user's token.

mod fixture;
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
/// | `cases(empty = "", long = "aaaa")` | One test for each value, which is the function's argument. Give a tuple for several arguments |
/// | `cases = [1, 2]` | The same, named `case_1`, `case_2` |
///
/// The function returns `()` or a `Result`. `#[ignore]` and `#[should_panic]` go beside this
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

fn finish(expansion: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    expansion
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
