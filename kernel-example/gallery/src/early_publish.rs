//! A message is announced before it is written.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use kharness::{check_eq, race};

#[derive(Default)]
struct Mailbox {
    full: AtomicBool,
    message: AtomicU32,
}

fn buggy_send(mailbox: &Mailbox) {
    mailbox.full.store(true, SeqCst); // reported
    mailbox.message.store(42, SeqCst); // reported
}

fn correct_send(mailbox: &Mailbox) {
    mailbox.message.store(42, SeqCst);
    mailbox.full.store(true, SeqCst);
}

fn receive(mailbox: &Mailbox) {
    while !mailbox.full.load(SeqCst) {
        core::hint::spin_loop();
    }
    check_eq!(mailbox.message.load(SeqCst), 42); // reported
}

fn send_and_receive(send: fn(&Mailbox)) {
    race::explore(Mailbox::default, send, receive, |_| ());
}

#[kharness::test(category = "planted")]
fn planted() {
    send_and_receive(buggy_send);
}

#[kharness::test(category = "twin")]
fn twin() {
    send_and_receive(correct_send);
}
