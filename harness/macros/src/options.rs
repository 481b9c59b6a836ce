//! What a test says about itself: the attribute's options, `#[ignore]` and `#[should_panic]`.

use proc_macro2::{Ident, TokenStream};
use quote::format_ident;
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, ExprArray, LitInt, LitStr, Meta, Result, Token};

#[derive(Default)]
pub struct Options {
    pub category: String,
    pub timeout_ms: String,
    pub requires: String,
    pub isolate: bool,
    pub expect_fault: Option<LitStr>,
    pub cases: Vec<(Ident, Expr)>,
    pub ignore: Option<String>,
    pub should_panic: Option<String>,
}

impl Options {
    /// Reads the options, and takes `#[ignore]` and `#[should_panic]` out of `attributes`.
    pub fn parse(tokens: TokenStream, attributes: &mut Vec<Attribute>) -> Result<Self> {
        let mut options = Self::default();
        let mut seen = Vec::new();
        syn::meta::parser(|meta| {
            let name = meta.path.require_ident()?.to_string();
            if seen.contains(&name) {
                return Err(meta.error(format!("`{name}` is given twice")));
            }
            options.read(&name, meta)?;
            seen.push(name);
            Ok(())
        })
        .parse2(tokens)?;

        for attribute in std::mem::take(attributes) {
            if attribute.path().is_ident("ignore") {
                options.ignore = Some(argument(&attribute, "reason")?);
            } else if attribute.path().is_ident("should_panic") {
                if options.expect_fault.is_some() {
                    let why = "a test ends in a panic or in a fault: remove this or `expect_fault`";
                    return Err(Error::new_spanned(attribute, why));
                }
                options.should_panic = Some(argument(&attribute, "expected")?);
            } else {
                attributes.push(attribute);
            }
        }
        Ok(options)
    }

    fn read(&mut self, name: &str, meta: ParseNestedMeta) -> Result<()> {
        match name {
            "category" => {
                let literal: LitStr = meta.value()?.parse()?;
                self.category = word(&literal.value(), &literal)?;
                if self.category.eq_ignore_ascii_case("all") {
                    let why = "`all` selects every category: pick another name";
                    return Err(Error::new_spanned(literal, why));
                }
            }
            "requires" => {
                let literal: LitStr = meta.value()?.parse()?;
                let text = literal.value();
                let words = text.split(',').map(|w| word(w.trim(), &literal));
                self.requires = words.collect::<Result<Vec<_>>>()?.join(",");
            }
            "timeout_ms" => {
                let literal: LitInt = meta.value()?.parse()?;
                self.timeout_ms = literal.base10_parse::<std::num::NonZeroU32>()?.to_string();
            }
            "expect_fault" => {
                let why = r#"name the exception, as in `expect_fault = "page fault"`"#;
                let literal: LitStr = meta.value().map_err(|_| meta.error(why))?.parse()?;
                let text = literal.value();
                if text.trim().is_empty() {
                    return Err(Error::new_spanned(literal, why));
                }
                self.expect_fault = Some(LitStr::new(text.trim(), literal.span()));
            }
            "isolate" => self.isolate = true,
            "cases" => self.read_cases(meta)?,
            "ignore" | "should_panic" => {
                return Err(meta.error(format!("write `#[{name}]` on a line below this one")));
            }
            _ => {
                return Err(meta.error(
                    "unknown option: use `category`, `timeout_ms`, `requires`, `isolate`, `expect_fault` or `cases`",
                ));
            }
        }
        Ok(())
    }

    fn read_cases(&mut self, meta: ParseNestedMeta) -> Result<()> {
        if meta.input.peek(Token![=]) {
            let list: ExprArray = meta.value()?.parse()?;
            let named =
                |(n, value): (usize, Expr)| (format_ident!("case_{n}", span = value.span()), value);
            self.cases = (1..).zip(list.elems).map(named).collect();
        } else {
            meta.parse_nested_meta(|case| {
                let name = case.path.require_ident()?;
                if self.cases.iter().any(|(earlier, _)| earlier == name) {
                    return Err(case.error("two cases have this name"));
                }
                self.cases.push((name.clone(), case.value()?.parse()?));
                Ok(())
            })?;
        }
        if self.cases.is_empty() {
            return Err(meta.error("with no cases the test would never run"));
        }
        Ok(())
    }
}

/// A name that can stand in `boot.conf`, a make target and a command line.
fn word(text: &str, literal: &LitStr) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if text.is_empty() || text.starts_with('-') || !text.chars().all(allowed) {
        let why = "expected a name of letters, digits, `_`, `-` and `.`";
        return Err(Error::new_spanned(literal, why));
    }
    Ok(text.to_owned())
}

/// The text of `#[name = "text"]` or `#[name(key = "text")]`; empty for `#[name]`.
fn argument(attribute: &Attribute, key: &str) -> Result<String> {
    let mut literal = None;
    match &attribute.meta {
        Meta::Path(_) => {}
        Meta::NameValue(pair) => {
            literal = Some(syn::parse2(quote::ToTokens::to_token_stream(&pair.value))?);
        }
        Meta::List(list) => list.parse_nested_meta(|meta| {
            if !meta.path.is_ident(key) {
                return Err(meta.error(format!("expected `{key} = \"...\"`")));
            }
            literal = Some(meta.value()?.parse::<LitStr>()?);
            Ok(())
        })?,
    }
    match literal {
        Some(text) if text.value().contains('\0') => {
            Err(Error::new_spanned(text, "this text cannot hold a NUL"))
        }
        text => Ok(text.map(|t| t.value()).unwrap_or_default()),
    }
}
