//! One entry of `allow_leaks`.

use serde::Deserialize;
use serde::de::{Deserializer, Error};

/// Leaks that fail no test. In a function's name, `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = r#"a table, such as { origin = "sched::enqueue", reason = "the run queue grows" }"#
)]
pub struct AllowedLeak {
    /// A function in the backtrace that acquired the item.
    #[serde(deserialize_with = "function")]
    pub origin: String,
    /// A function further out in that backtrace.
    #[serde(default, deserialize_with = "caller")]
    pub caller: Option<String>,
    /// The name of the item's ledger.
    pub ledger: Option<String>,
    /// Why the leak is no bug.
    #[serde(deserialize_with = "reason")]
    pub reason: String,
}

fn function<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    words(
        input,
        "this would match any leak, expected a function's name, as a leak's report shows it",
    )
}

fn caller<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    function(input).map(Some)
}

fn reason<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    words(
        input,
        "an allowed leak needs a reason, expected why it is no bug",
    )
}

/// Text with at least one letter in it.
fn words<'de, D: Deserializer<'de>>(input: D, otherwise: &str) -> Result<String, D::Error> {
    let text = String::deserialize(input)?;
    match text.contains(char::is_alphabetic) {
        true => Ok(text.trim().to_owned()),
        false => Err(Error::custom(otherwise)),
    }
}
