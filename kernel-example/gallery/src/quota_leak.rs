//! A message is charged to its sender before it is copied. When the copy fails the charge stays,
//! and the sender's quota shrinks for good. No memory leaks.

use alloc::string::String;
use core::hint::black_box;

use kernel_example::Result;
use kernel_example::mm::fallible::try_string;
use kernel_example::quota::Account;
use kharness::fault;

fn buggy_post(sender: &Account, text: &str) -> Result<String> {
    sender.debit(text.len())?; // reported
    try_string(text) // reported
}

fn correct_post(sender: &Account, text: &str) -> Result<String> {
    sender.debit(text.len())?;
    try_string(text).inspect_err(|_| sender.refund(text.len()))
}

fn post_and_deliver(post: fn(&Account, &str) -> Result<String>) -> Result {
    let sender = Account::new(100)?;
    fault::sweep(|| {
        if let Ok(message) = black_box(post(&sender, "hello")) {
            sender.refund(message.len());
        }
    });
    Ok(())
}

#[kharness::test(category = "planted")]
fn planted() -> Result {
    post_and_deliver(buggy_post)
}

#[kharness::test(category = "twin")]
fn twin() -> Result {
    post_and_deliver(correct_post)
}
