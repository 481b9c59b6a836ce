use kharness::{mock, mockable};

#[mockable]
fn generic<T>(_: T) {}

#[mockable]
fn hidden_argument(_: impl Copy) {}

#[mockable]
fn hidden_result() -> impl Copy {}

#[mockable]
const fn constant() {}

#[mockable]
struct NoFunction;

#[mockable(always)]
fn unknown_option() {}

#[mockable]
fn length(text: &str) -> usize {
    text.len()
}

fn main() {
    mock!(length);
    mock!(length, |_| "four");
}
