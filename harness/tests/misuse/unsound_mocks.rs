use kharness::{mock, mockable};

#[mockable]
fn trim(text: &str) -> &str {
    text
}

fn borrows_a_local() {
    let local = 1;
    mock!(trim, |text| &text[local..]);
}

fn changes_what_it_captured() {
    let mut calls = 0;
    mock!(trim, move |text| {
        calls += 1;
        &text[calls..]
    });
}

fn keeps_an_argument() {
    static KEPT: std::sync::OnceLock<&str> = std::sync::OnceLock::new();
    mock!(trim, |text| KEPT.get_or_init(|| text));
}

fn is_for_one_thread() {
    let calls = std::cell::Cell::new(0);
    mock!(trim, move |text| &text[calls.get()..]);
}

fn main() {}
