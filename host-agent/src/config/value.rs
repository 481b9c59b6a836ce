//! The kinds of value that settings have. Each says what it expects when it meets another.

use std::time::Duration;

use clap::ValueEnum;
use serde::de::{Deserialize, Deserializer, Error};

/// What is read from a key of `kharness.toml`.
type Key<'de, D, T> = Result<Option<T>, <D as Deserializer<'de>>::Error>;

/// The word among `known` that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distance = |word| (strsim::osa_distance(&typed, word), word);
    let (distance, word) = known.into_iter().map(distance).min()?;
    (distance <= word.len().div_ceil(3)).then_some(word)
}

/// One of the words that the flag of the same meaning takes, in any letter case.
pub fn word<'de, D: Deserializer<'de>, T: ValueEnum>(input: D) -> Result<Option<T>, D::Error> {
    let typed = String::deserialize(input)?;
    T::from_str(typed.trim(), true).map(Some).map_err(|_| {
        let known = T::value_variants().iter().filter_map(T::to_possible_value);
        let known: Vec<_> = known.map(|word| format!("`{}`", word.get_name())).collect();
        let known = known.join(", ");
        Error::custom(format!("unknown value `{typed}`, expected one of {known}"))
    })
}

/// A flag's time in seconds, whole or not.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().parse().ok();
    let time = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.filter(|time| !time.is_zero())
        .ok_or("give a number of seconds above 0, such as 30 or 0.5")
}

/// A flag's whole number, as one of the `NonZero` types.
pub fn count<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    (text.trim().parse()).or(Err("expected a whole number, from 1"))
}

pub(super) fn count_u32(text: &str) -> Result<u32, &'static str> {
    count(text).map(std::num::NonZeroU32::get)
}

/// A flag's number that something is multiplied by.
pub fn factor(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok();
    let sensible = number.filter(|number| *number > 0.0 && *number <= 1e6);
    sensible.ok_or("expected a number above 0 and up to 1000000, such as 2.5")
}

pub(super) fn seconds_key<'de, D: Deserializer<'de>>(input: D) -> Key<'de, D, Duration> {
    let expected = "a number of seconds above 0, such as 30 or 0.5";
    let seconds = number(input, expected, |n| n > 0.0)?;
    Ok(Some(Duration::from_secs_f64(seconds)))
}

/// Text to look for in each line of a console.
pub fn signature(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("an empty signature would pass any output"),
        text if text.contains('\n') => Err("a signature must fit on one line"),
        text => Ok(text.to_owned()),
    }
}

pub(super) fn signature_key<'de, D: Deserializer<'de>>(input: D) -> Key<'de, D, String> {
    let typed = String::deserialize(input)?;
    signature(&typed).map(Some).map_err(Error::custom)
}

pub(super) fn cpus<'de, D: Deserializer<'de>>(input: D) -> Key<'de, D, u32> {
    number(input, "a number of CPUs, from 1", is_count).map(|n| Some(n as u32))
}

pub(super) fn mebibytes<'de, D: Deserializer<'de>>(input: D) -> Key<'de, D, u32> {
    number(input, "a whole number of MiB, such as 256", is_count).map(|n| Some(n as u32))
}

fn is_count(number: f64) -> bool {
    number >= 1.0 && number.fract() == 0.0
}

/// A number up to `u32::MAX`, whole or not, that `fits`.
fn number<'de, D: Deserializer<'de>>(
    input: D,
    expected: &str,
    fits: fn(f64) -> bool,
) -> Result<f64, D::Error> {
    let number = f64::deserialize(input).ok();
    let fitting = number.filter(|&n| fits(n) && n <= u32::MAX.into());
    fitting.ok_or_else(|| Error::custom(format!("invalid value, expected {expected}")))
}

/// Parses a line of `boot.conf`.
pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let is_key =
        |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_graphic() && c != '#');
    match text.split_once('=') {
        Some((key, value)) if is_key(key.trim()) => Ok((key.trim().into(), value.trim().into())),
        _ => Err("expected KEY=VALUE, such as log_level=debug"),
    }
}
