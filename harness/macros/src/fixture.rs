//! `#[kharness::setup]` and `#[kharness::teardown]`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::{Error, Result};

use crate::signature::Function;

pub fn expand(stage: &str, options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    if !options.is_empty() {
        return Err(Error::new_spanned(options, "this attribute has no options"));
    }
    let function: Function = syn::parse2(item)?;
    if let Some(argument) = function.signature.inputs.first() {
        let why = "set-up and teardown take no arguments: share state through a static";
        return Err(Error::new_spanned(argument, why));
    }
    let stage = Ident::new(stage, Span::call_site());
    let call = function.call(TokenStream::new());
    Ok(quote! {
        #function
        ::kharness::__register!("kharness_fixtures", __KHARNESS_FIXTURE: Fixture {
            run: ::kharness::__private::Callback::rust(#call),
            module: ::core::module_path!(),
            stage: ::kharness::__private::Stage::#stage,
            run_stage: ::kharness::__private::run_stage,
        });
    })
}
