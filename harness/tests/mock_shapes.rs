//! Each shape of function can be made mockable and be named in `mock!`, and with no mock it does
//! what it did. The end-to-end tests run mocks in a kernel.
#![forbid(unsafe_op_in_unsafe_fn)]
#![deny(warnings)]

use std::fmt::Debug;
use std::pin::Pin;

use kharness::{mock, mockable};

mod driver {
    #[kharness::mockable]
    pub fn longer<'a>(first: &'a str, second: &'a str, _: &dyn super::Debug) -> &'a str {
        if first.len() < second.len() {
            second
        } else {
            first
        }
    }

    #[kharness::mockable(name = alloc_mock)]
    pub(crate) fn std(mut size: usize, [ref align, _]: [usize; 2]) -> usize {
        size += *align;
        std::hint::black_box(size)
    }
}

use driver::longer as renamed;

#[mockable]
fn halt() -> ! {
    panic!("halted")
}

#[mockable]
async fn receive(buffer: &mut [u8]) -> usize {
    buffer.len()
}

#[mockable]
unsafe extern "C" fn r#type(pointer: *const u8) -> u8 {
    // SAFETY: the caller gives a valid pointer.
    unsafe { *pointer }
}

struct Queue<T>(Vec<T>);

#[mockable]
impl<T: Copy + 'static> Queue<T> {
    const fn new() -> Self {
        Self(Vec::new())
    }

    fn capacity() -> usize {
        8
    }

    fn with(mut self, item: T) -> Self {
        self.0.push(item);
        self
    }

    fn find(&self, wanted: &dyn Fn(&T) -> bool) -> Option<(&T, std::slice::Iter<'_, T>)> {
        Some((self.0.iter().find(|it| wanted(it))?, self.0.iter()))
    }

    fn pinned(self: Pin<&mut Self>, _: &str) -> &[T] {
        &self.into_ref().get_ref().0
    }

    #[cfg(any())]
    fn absent(_: NoSuchType) {}
}

#[mockable]
impl Iterator for Queue<u8> {
    type Item = u8;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.pop()
    }
}

#[kharness::test]
fn each_can_be_named() {
    mock!(renamed, |first, _, _| &first[1..]);
    mock!(driver::alloc_mock, |size, _| size);
    mock!(halt, || panic!("mocked"));
    mock!(receive, |buffer| buffer.len() / 2);
    mock!(r#type, |_| 0,);
    mock!(Queue::<u8>::capacity, || 1);
    mock!(Queue::<u8>::with, |queue, _| queue);
    mock!(Queue::<u16>::find, |queue, _| Some((
        &queue.0[0],
        [].iter()
    )));
    mock!(Queue::<u8>::pinned, |_, _| &[]);
    mock!(<Queue<u8> as Iterator>::next, |_| None);
}

#[test]
fn with_no_mock_each_is_the_original() {
    assert_eq!(renamed("a", "bc", &0), "bc");
    assert_eq!(driver::std(1, [2, 3]), 3);
    assert!(std::panic::catch_unwind(|| halt()).is_err());
    let (mut buffer, waker) = ([0; 3], std::task::Waker::noop());
    let received = std::pin::pin!(receive(&mut buffer));
    let context = &mut std::task::Context::from_waker(waker);
    assert_eq!(received.poll(context), std::task::Poll::Ready(3));
    // SAFETY: the pointer is to a byte.
    assert_eq!(unsafe { r#type(&5) }, 5);
    let mut queue = Queue::new().with(1u8).with(2);
    assert_eq!(Queue::<u8>::capacity(), 8);
    assert_eq!(Queue::find(&queue, &|it| *it > 1).map(|it| *it.0), Some(2));
    assert_eq!(Pin::new(&mut queue).pinned(""), [1, 2]);
    assert_eq!(queue.next(), Some(2));
}
