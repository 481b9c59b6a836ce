//! `#[kharness::test]`: the function as it is, and a registry entry for it or for each case.

use std::sync::LazyLock;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{Error, Expr, Result};

use crate::options::Options;
use crate::signature::Function;

/// Whether rust-analyzer's macro server has loaded us. Asking by `cfg(rust_analyzer)` would draw a
/// warning from rustc for each test.
static IN_RUST_ANALYZER: LazyLock<bool> = LazyLock::new(|| {
    let program = std::env::current_exe().unwrap_or_default();
    let name = program.file_name().unwrap_or_default();
    name.to_string_lossy().starts_with("rust-analyzer")
});

pub fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function: Function = syn::parse2(item)?;
    let options = Options::parse(options, &mut function.attributes)?;
    let name = function.signature.ident.unraw();
    let parameters = &function.signature.inputs;

    // The compiler lays a module's statics out by name, and neighbours are quickest to order.
    let line = name.span().unwrap().line();
    let symbol = |case: usize| format_ident!("__KHARNESS_TEST_{line:07}_{case:05}");

    let mut expansion = match *IN_RUST_ANALYZER {
        true => for_rust_analyzer(&function, &options),
        false => TokenStream::new(),
    };
    function.to_tokens(&mut expansion);
    if options.cases.is_empty() {
        if let Some(parameter) = parameters.first() {
            let why = "a test with arguments lists their values: add `cases(name = value, ...)`";
            return Err(Error::new_spanned(parameter, why));
        }
        let call = function.call(TokenStream::new());
        expansion.extend(entry(symbol(0), &name.to_string(), call, &options));
    }
    for (index, (case, value)) in options.cases.iter().enumerate() {
        let call = function.call(arguments(value, parameters.len())?);
        expansion.extend(entry(
            symbol(index),
            &format!("{name}::{}", case.unraw()),
            call,
            &options,
        ));
    }
    Ok(expansion)
}

/// What goes before the function. rust-analyzer shows "Run test" only on what expands to the
/// built-in attribute, which would make rustc drop the function. For listed cases it gets a module
/// of the function's name, since only a module's button runs all the names below it.
fn for_rust_analyzer(function: &Function, options: &Options) -> TokenStream {
    let (name, test) = (
        &function.signature.ident,
        quote!(#[::core::prelude::v1::test]),
    );
    if options.cases.is_empty() {
        let ignore = options.ignore.as_ref().map(|_| quote!(#[ignore]));
        return quote!(#test #ignore);
    }
    let cases = options.cases.iter().map(|(case, _)| case);
    quote!(mod #name { #(#test fn #cases() {})* })
}

fn arguments(value: &Expr, wanted: usize) -> Result<TokenStream> {
    match value {
        _ if wanted == 0 => Err(Error::new_spanned(
            value,
            "the test has no argument to take this value",
        )),
        _ if wanted == 1 => Ok(value.to_token_stream()),
        Expr::Tuple(tuple) if tuple.elems.len() == wanted => Ok(tuple.elems.to_token_stream()),
        _ => Err(Error::new_spanned(
            value,
            format!("the test has {wanted} arguments: give a tuple of {wanted} values"),
        )),
    }
}

/// `kharness_protocol::registry` describes the layout.
fn entry(symbol: Ident, name: &str, call: TokenStream, options: &Options) -> TokenStream {
    let call = match &options.expect_fault {
        Some(fault) => quote!(|| ::kharness::__private::expect_fault(#fault, #call)),
        None => call,
    };
    let before_file = format!("\0{name}\0{}\0", options.category);
    let after_line = format!(
        "\0{}\0{}\0{}\0{}",
        options.timeout_ms,
        options.requires,
        options.ignore.as_deref().unwrap_or_default(),
        options.should_panic.as_deref().unwrap_or_default(),
    );
    let in_binary = std::env::var_os("CARGO_BIN_NAME").is_some();
    let flags = [
        (options.ignore.is_some(), "IGNORED"),
        (options.should_panic.is_some(), "SHOULD_PANIC"),
        (options.expect_fault.is_some(), "EXPECT_FAULT"),
        (options.isolate, "ISOLATE"),
        (!options.requires.is_empty(), "REQUIRES"),
        (!options.timeout_ms.is_empty(), "TIMEOUT"),
    ];
    let flags = flags.iter().filter(|(set, _)| *set);
    let flags = flags.map(|(_, name)| format_ident!("{name}"));
    quote! {
        ::kharness::__register!("kharness_tests", #symbol: Test::new(
            #call,
            ::core::concat!(
                ::core::module_path!(), #before_file, ::core::file!(), "\0", ::core::line!(), #after_line
            ),
            0 #(| ::kharness::__private::flags::#flags)*,
            #in_binary | ::core::cfg!(test),
        ));
    }
}
