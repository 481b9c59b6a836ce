//! Quotes words for a POSIX shell.

/// Quotes and joins `words`, so that each stays one word.
pub fn join(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quote = |word: &str| quoter.quote(word).unwrap_or_default().into_owned();
    Vec::from_iter(words.into_iter().map(|word| quote(word.as_ref()))).join(" ")
}
