//! `#[kharness::mockable]` and `kharness::mock!`.
//!
//! A mockable function gets two *companions*: one names it to the harness, and one takes a closure
//! of its signature. Those of a method stand beside it. Those of a free function belong to an empty
//! type of the function's name, which `use` imports along with the function.

mod closure_type;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{
    Error, Expr, ExprPath, FnArg, ImplItem, ImplItemFn, ItemImpl, Pat, Path, Result, Token,
    Visibility, parse_quote,
};

pub fn expand_attribute(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut type_name: Option<Ident> = None;
    syn::meta::parser(|meta| {
        if !meta.path.is_ident("name") || type_name.is_some() {
            return Err(meta.error("the only option is `name = other_name`"));
        }
        type_name = Some(meta.value()?.parse()?);
        Ok(())
    })
    .parse2(options)?;
    let no_name = |name| {
        Err(Error::new_spanned(
            name,
            "only a free function takes `name`",
        ))
    };

    if let Ok(block) = syn::parse2::<ItemImpl>(item.clone()) {
        return type_name.map_or_else(|| expand_block(block), no_name);
    }
    let mut function: ImplItemFn = syn::parse2(item).map_err(|error| {
        let why = "this attribute goes on a function that has a body, or on an `impl` block";
        Error::new(error.span(), why)
    })?;
    validate(&function)?;
    let (visibility, name) = (function.vis.clone(), function.sig.ident.clone());
    if closure_type::mentions_self(&function.sig) {
        let companions = instrument(&mut function, &quote!(Self), &visibility, None);
        return type_name.map_or(Ok(quote!(#function #companions)), no_name);
    }
    let owner = type_name.unwrap_or(name);
    let companions = instrument(&mut function, &owner, &visibility, None);
    Ok(quote! {
        #function
        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code)]
        #visibility enum #owner {}
        impl #owner { #companions }
    })
}

/// Makes each function of the block mockable that can be. A trait's block has no room for
/// companions, so they get a block of their own.
fn expand_block(mut block: ItemImpl) -> Result<TokenStream> {
    let of_trait = block.trait_.as_ref().map(|(path, _)| path);
    let (mut companions, mut refusal) = (TokenStream::new(), None);
    for item in &mut block.items {
        let ImplItem::Fn(function) = item else {
            continue;
        };
        if let Err(error) = validate(function) {
            refusal.get_or_insert(error);
            continue;
        }
        let visibility = of_trait.map_or_else(|| function.vis.clone(), |_| parse_quote!(pub));
        companions.extend(instrument(function, &quote!(Self), &visibility, of_trait));
    }
    let (owner, (generics, _, bounds)) = (&block.self_ty, block.generics.split_for_impl());
    if companions.is_empty() {
        let empty = || Error::new_spanned(owner, "this block has no function to mock");
        return Err(refusal.unwrap_or_else(empty));
    }
    Ok(quote!(#block impl #generics #owner #bounds { #companions }))
}

fn validate(function: &ImplItemFn) -> Result<()> {
    let refuse = |tokens: &dyn ToTokens, why| Err(Error::new_spanned(tokens, why));
    let signature = &function.sig;
    let generic = "a generic function cannot be mocked, since one closure has one signature: \
        mock a function that it calls";
    if let Some(token) = &signature.constness {
        return refuse(token, "a `const fn` cannot be mocked: remove `const`");
    } else if let Some(parameter) = signature.generics.type_params().next() {
        return refuse(parameter, generic);
    } else if let Some(parameter) = signature.generics.const_params().next() {
        return refuse(parameter, generic);
    } else if let Some(token) = closure_type::find(signature.inputs.to_token_stream(), "impl") {
        return refuse(&token, generic);
    } else if let Some(token) = closure_type::find(signature.output.to_token_stream(), "impl") {
        return refuse(&token, "no closure can return this hidden type: name it");
    } else if let Some(dots) = &signature.variadic {
        return refuse(dots, "no closure can take a variable number of arguments");
    }
    let mut attributes = function.attrs.iter();
    match attributes
        .find(|it| it.meta.to_token_stream().to_string().replace(' ', "") == "unsafe(naked)")
    {
        Some(naked) => refuse(naked, "a naked function has no room for a mock's check"),
        None => Ok(()),
    }
}

/// Begins the function with a call of its mock, and gives its companions, which go in `owner`.
fn instrument(
    function: &mut ImplItemFn,
    owner: &dyn ToTokens,
    visibility: &Visibility,
    of_trait: Option<&Path>,
) -> TokenStream {
    let closure = closure_type::of(&function.sig, of_trait);
    let name = function.sig.ident.unraw();
    let (identify, replace) = match owner.to_token_stream().to_string() == "Self" {
        true => (
            format_ident!("__kharness_key_{name}"),
            companion(Some(&name), name.span()),
        ),
        false => (
            format_ident!("__kharness_key"),
            companion(None, name.span()),
        ),
    };
    let (arguments, bindings) = name_arguments(function);
    let call = Ident::new("call", Span::mixed_site());
    let result = quote!((*#call)(#(#arguments),*));
    let leave = match closure_type::never_returns(&function.sig) {
        true => quote!(match #result {}),
        false => quote!(return #result;),
    };
    let prologue = quote! {
        ::kharness::__if_enabled! {
            #[allow(unreachable_code, clippy::used_underscore_binding, clippy::diverging_sub_expression)]
            if let ::core::option::Option::Some(#call) = #owner::#identify().enter() {
                #leave
            }
        }
        #bindings
    };
    let statements = &mut function.block.stmts;
    statements.insert(0, syn::Stmt::Expr(Expr::Verbatim(prologue), None));

    let conditions = function.attrs.iter().filter(|it| it.path().is_ident("cfg"));
    let attributes = quote! {
        #(#conditions)*
        #[doc(hidden)]
        #[allow(dead_code, private_interfaces, private_bounds, non_snake_case, clippy::all)]
        #[inline(always)]
    };
    let (text, thread_safe) = (
        name.to_string(),
        quote!(::core::marker::Send + ::core::marker::Sync),
    );
    quote! {
        #attributes
        fn #identify() -> ::kharness::__private::Mockable<dyn #thread_safe + #closure> {
            ::kharness::__private::Mockable::new(|| ())
        }
        #attributes
        #[track_caller]
        #visibility fn #replace(closure: impl #thread_safe + 'static + #closure) -> ::kharness::Mock {
            Self::#identify().replace(#text, closure, |closure| closure)
        }
    }
}

/// Gives each argument a plain name. A pattern moves into a `let`, which is the second result.
fn name_arguments(function: &mut ImplItemFn) -> (Vec<TokenStream>, TokenStream) {
    let (mut arguments, mut bindings) = (Vec::new(), TokenStream::new());
    for (index, argument) in function.sig.inputs.iter_mut().enumerate() {
        arguments.push(match argument {
            FnArg::Receiver(receiver) => receiver.self_token.to_token_stream(),
            FnArg::Typed(typed) => match &mut *typed.pat {
                Pat::Ident(plain) if plain.by_ref.is_none() && plain.subpat.is_none() => {
                    plain.ident.to_token_stream()
                }
                pattern => {
                    let name = format_ident!("_argument_{index}", span = Span::mixed_site());
                    let attributes = &typed.attrs;
                    bindings.extend(quote!(#(#attributes)* let #pattern = #name;));
                    *pattern = Pat::Verbatim(quote!(#[allow(unused_mut)] mut #name));
                    name.to_token_stream()
                }
            },
        });
    }
    (arguments, bindings)
}

/// The companion that takes a closure. Its name is what an error shows if it is missing.
fn companion(method: Option<&Ident>, span: Span) -> Ident {
    match method {
        Some(method) => format_ident!("__kharness_mockable_{method}", span = span),
        None => Ident::new("__kharness_mockable", span),
    }
}

pub fn expand_call(input: TokenStream) -> Result<TokenStream> {
    let parse = |input: ParseStream| {
        let usage = |error: Error| Error::new(error.span(), "write `mock!(function, closure)`");
        let function: ExprPath = input.parse().map_err(usage)?;
        input.parse::<Token![,]>().map_err(usage)?;
        let closure: Expr = input.parse()?;
        input.parse::<Option<Token![,]>>()?;
        Ok((function, closure))
    };
    let (mut function, closure) = parse.parse2(input)?;
    // Only its spelling tells a type from a module.
    let mut parents = function.path.segments.iter().rev().skip(1);
    let is_type = |name: String| name.starts_with(char::is_uppercase);
    let is_method = function.qself.is_some()
        || parents
            .next()
            .is_some_and(|it| is_type(it.ident.to_string()));
    if let Some(qself) = function.qself.take() {
        // The companions of `<Type as Trait>::method` are the type's own.
        let (owner, method) = (qself.ty, function.path.segments.last());
        function = parse_quote!(<#owner>::#method);
    }
    let segments = &mut function.path.segments;
    let last = &mut segments.last_mut().expect("a path has a segment").ident;
    let span = last.span();
    match is_method {
        true => *last = companion(Some(&last.unraw()), span),
        false => segments.push(companion(None, span).into()),
    }
    Ok(quote_spanned!(span=> #function(#closure)))
}
