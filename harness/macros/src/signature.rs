//! The function under an attribute. Its body is passed on unparsed, which keeps builds quick.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Attribute, Error, FnArg, Result, ReturnType, Safety, Signature, Visibility};

pub struct Function {
    pub attributes: Vec<Attribute>,
    visibility: Visibility,
    pub signature: Signature,
    body: TokenStream,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let signature = input
            .parse()
            .map_err(|e| Error::new(e.span(), "this attribute goes on a function"))?;
        validate(&signature)?;
        Ok(Self {
            attributes,
            visibility,
            signature,
            body: input.parse()?,
        })
    }
}

fn validate(signature: &Signature) -> Result<()> {
    let refuse = |tokens: &dyn ToTokens, why| Err(Error::new_spanned(tokens, why));
    if let Safety::Unsafe(token) = &signature.safety {
        return refuse(
            token,
            "a test cannot be `unsafe`: use an `unsafe` block in it",
        );
    }
    if let Some(abi) = &signature.abi {
        return refuse(abi, "a test is a plain Rust function: remove the ABI");
    }
    let generics = &signature.generics;
    if generics.type_params().count() + generics.const_params().count() > 0 {
        return refuse(
            generics,
            "a test cannot be generic: call a generic helper from it",
        );
    }
    match signature.inputs.first() {
        Some(FnArg::Receiver(token)) => refuse(token, "a test is a free function, not a method"),
        _ => Ok(()),
    }
}

impl Function {
    /// An expression of type `fn()` that calls the function and judges what it returns.
    pub fn call(&self, arguments: TokenStream) -> TokenStream {
        let Signature { ident, output, .. } = &self.signature;
        match output {
            _ if self.signature.asyncness.is_some() => {
                let span = match output {
                    ReturnType::Default => ident.span(),
                    ReturnType::Type(_, returned) => returned.span(),
                };
                quote_spanned!(span=> || ::kharness::__private::run_async(#ident(#arguments)))
            }
            ReturnType::Default if arguments.is_empty() => ident.to_token_stream(),
            ReturnType::Default => quote_spanned!(ident.span()=> || #ident(#arguments)),
            ReturnType::Type(_, returned) => quote_spanned!(returned.span()=>
                || ::kharness::Conclusion::conclude(#ident(#arguments))
            ),
        }
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.attributes.iter().for_each(|a| a.to_tokens(tokens));
        self.visibility.to_tokens(tokens);
        self.signature.to_tokens(tokens);
        self.body.to_tokens(tokens);
    }
}
