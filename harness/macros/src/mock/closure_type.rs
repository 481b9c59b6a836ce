//! Writes a function's signature as the `Fn` bound that its mock must meet.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{FnArg, Lifetime, Path, ReceiverKind, ReturnType, Signature, Type};

/// The bound, such as `for<'a> Fn(&'a str) -> &'a str`.
pub fn of(signature: &Signature, of_trait: Option<&Path>) -> TokenStream {
    let declared = signature.generics.lifetimes();
    let mut lifetimes = Vec::from_iter(declared.map(|it| it.lifetime.clone()));
    let mut output = match never_returns(signature) {
        true => quote!(-> ::core::convert::Infallible),
        false => signature.output.to_token_stream(),
    };
    // What a method's result borrows without a name, it borrows from `self`. `Fn` has no such rule.
    let mut borrow_from_self = |named: &Option<Lifetime>| {
        let lifetime = named
            .clone()
            .filter(|it| it.ident != "_")
            .unwrap_or_else(|| {
                let own = Lifetime::new("'__self", Span::call_site());
                lifetimes.push(own.clone());
                own
            });
        output = name_elided(output.clone(), &lifetime);
        lifetime
    };
    let inputs = signature.inputs.iter().map(|input| match input {
        FnArg::Typed(typed) => typed.ty.to_token_stream(),
        FnArg::Receiver(receiver) => match &receiver.kind {
            ReceiverKind::Reference(_, lifetime, mutable) => {
                let lifetime = borrow_from_self(lifetime);
                quote!(&#lifetime #mutable Self)
            }
            ReceiverKind::Typed(_, written) if has_elided_reference(written) => {
                name_elided(written.to_token_stream(), &borrow_from_self(&None))
            }
            ReceiverKind::Typed(_, written) => written.to_token_stream(),
            _ => quote!(Self),
        },
    });
    let inputs = Vec::from_iter(inputs);
    let bound = quote!(for<#(#lifetimes),*> ::core::ops::Fn(#(#inputs),*) #output);
    match of_trait {
        Some(path) => qualify_associated_types(bound, path),
        None => bound,
    }
}

/// Whether its result is `!`, which stable Rust does not allow in a bound.
pub fn never_returns(signature: &Signature) -> bool {
    matches!(&signature.output, ReturnType::Type(_, result) if matches!(**result, Type::Never(_)))
}

/// Whether the function must be in an `impl` block.
pub fn mentions_self(signature: &Signature) -> bool {
    signature.receiver().is_some() || find(signature.to_token_stream(), "Self").is_some()
}

/// The first `word` in `tokens`, at any depth.
pub fn find(tokens: TokenStream, word: &str) -> Option<Ident> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(ident) if ident == word => Some(ident),
        TokenTree::Group(group) => find(group.stream(), word),
        _ => None,
    })
}

fn has_elided_reference(written: &Type) -> bool {
    let (tokens, any) = (
        written.to_token_stream(),
        Lifetime::new("'a", Span::call_site()),
    );
    name_elided(tokens.clone(), &any).to_string() != tokens.to_string()
}

/// Writes `lifetime` in each `&T` and for each `'_`.
fn name_elided(tokens: TokenStream, lifetime: &Lifetime) -> TokenStream {
    let (mut named, mut tokens) = (TokenStream::new(), tokens.into_iter().peekable());
    while let Some(token) = tokens.next() {
        let next = tokens.peek().map(ToString::to_string).unwrap_or_default();
        let has_arguments = matches!(tokens.peek(),
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Parenthesis);
        match (&token, &*token.to_string()) {
            (_, "&") if next != "'" => named.extend(quote!(& #lifetime)),
            (_, "'") if next == "_" => {
                tokens.next();
                lifetime.to_tokens(&mut named);
            }
            // The arguments of a function type have lifetimes of their own.
            (_, "fn" | "Fn" | "FnMut" | "FnOnce") if has_arguments => {
                named.extend([token].into_iter().chain(tokens.next()));
            }
            (TokenTree::Group(group), _) => {
                named.extend([rewrite(group, |inner| name_elided(inner, lifetime))]);
            }
            _ => named.extend([token]),
        }
    }
    named
}

/// Turns `Self::Item` into `<Self as Trait>::Item`, which holds outside the trait's block too.
fn qualify_associated_types(tokens: TokenStream, path: &Path) -> TokenStream {
    let (mut qualified, mut tokens) = (TokenStream::new(), tokens.into_iter().peekable());
    while let Some(token) = tokens.next() {
        let has_colon = tokens.peek().is_some_and(|next| next.to_string() == ":");
        qualified.extend(match &token {
            TokenTree::Ident(ident) if ident == "Self" && has_colon => quote!(<Self as #path>),
            TokenTree::Group(group) => {
                rewrite(group, |inner| qualify_associated_types(inner, path)).into()
            }
            _ => token.into(),
        });
    }
    qualified
}

fn rewrite(group: &Group, change: impl FnOnce(TokenStream) -> TokenStream) -> TokenTree {
    let mut changed = Group::new(group.delimiter(), change(group.stream()));
    changed.set_span(group.span());
    changed.into()
}
