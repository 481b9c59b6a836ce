//! Checks, requirements, skips and pending contracts.
//!
//! A passing check is one comparison and an untaken branch; all else is in cold functions,
//! because an emulator's time goes into translating the code that runs.

use core::fmt::{Arguments, Debug};

use crate::test::report::{self, Bucket, Note, Place};

/// What a test or a helper returns if it uses `require!`, `skip!` or `?`.
pub type Result<T = ()> = core::result::Result<T, Stop>;

/// Ends a test early. The reason is already recorded.
///
/// `?` turns any `Debug` error into one, failing the test at that line. That conversion is why
/// `Stop` itself cannot be `Debug`.
pub struct Stop(());

impl<E: Debug> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        report::fail(format_args!("`?` met an error: {error:?}"));
        Self(())
    }
}

/// What a test, a fixture or a sweep's closure may return.
#[diagnostic::on_unimplemented(
    message = "a test cannot return `{Self}`",
    label = "return `()`, `kharness::Result` or `Result<(), E>` with `E: Debug`"
)]
pub trait Conclusion {
    /// Fails the test if this is an error.
    #[track_caller]
    fn conclude(self);
}

impl Conclusion for () {
    fn conclude(self) {}
}

impl Conclusion for Result {
    fn conclude(self) {}
}

impl<E: Debug> Conclusion for core::result::Result<(), E> {
    fn conclude(self) {
        if let Err(error) = self {
            report::fail(format_args!("returned an error: {error:?}"));
        }
    }
}

/// The value with which `require!` and `skip!` return.
#[diagnostic::on_unimplemented(
    message = "`require!` and `skip!` cannot leave a function that returns `{Self}`",
    label = "return `()` or `kharness::Result<T>`"
)]
pub trait Leave {
    /// The value.
    fn leave() -> Self;
}

impl Leave for () {
    fn leave() {}
}

impl<T> Leave for Result<T> {
    fn leave() -> Self {
        Err(Stop(()))
    }
}

impl<E: Debug> Leave for core::result::Result<(), E> {
    fn leave() -> Self {
        Ok(())
    }
}

/// Where a check is, and what it claims.
pub struct Check(pub &'static str, pub u32, pub &'static str);

impl Check {
    fn note(&self, bucket: Bucket) -> Note {
        let Self(file, line, _) = *self;
        Note::new(bucket, Place { file, line })
    }

    pub(crate) fn fail(&self, message: Option<Arguments>) -> Note {
        let mut note = self.note(Bucket::Failed);
        match message {
            Some(message) => note.text(format_args!("check failed: {}: {message}", self.2)),
            None => note.text(format_args!("check failed: {}", self.2)),
        };
        note
    }
}

/// Records a failed check of a condition or of one value.
#[cold]
pub fn failed(site: &Check, value: Option<&dyn Debug>, message: Option<Arguments>) {
    let mut note = site.fail(message);
    if let Some(value) = value {
        note.text(format_args!("\n  value: {value:?}"));
    }
}

/// Records a failed comparison.
#[cold]
pub fn compared(site: &Check, left: &dyn Debug, right: &dyn Debug, message: Option<Arguments>) {
    site.fail(message)
        .text(format_args!("\n  left:  {left:?}\n  right: {right:?}"));
}

/// Records a skip.
#[cold]
pub fn skip(site: &Check, why: Arguments) {
    site.note(Bucket::Skipped).text(why);
}

/// Records a pending contract, or its failure.
#[cold]
pub fn pending(site: &Check, holds: bool, why: Arguments) {
    if holds {
        site.note(Bucket::Pending).text(why);
    } else {
        site.fail(Some(why)).text(format_args!(
            "\n  the placeholder behaviour has changed: replace `pending!` with real checks"
        ));
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($($claim:expr),*) => {
        &$crate::__private::Check(::core::file!(), ::core::line!(), ::core::concat!($($claim),*))
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __message {
    () => { ::core::option::Option::None };
    ($($message:tt)+) => { ::core::option::Option::Some(::core::format_args!($($message)+)) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __then {
    (go_on) => {};
    (leave) => {
        return $crate::__private::Leave::leave()
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __holds {
    ($then:ident; $condition:expr $(, $($message:tt)*)?) => {
        match $condition {
            true => {}
            false => {
                $crate::__private::failed(
                    $crate::__site!(::core::stringify!($condition)),
                    ::core::option::Option::None,
                    $crate::__message!($($($message)*)?),
                );
                $crate::__then!($then);
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __compare {
    ($then:ident $operator:tt; $left:expr, $right:expr $(, $($message:tt)*)?) => {
        match (&$left, &$right) {
            (left, right) if *left $operator *right => {}
            (left, right) => {
                $crate::__private::compared(
                    $crate::__site!(
                        ::core::stringify!($left), " ", ::core::stringify!($operator), " ",
                        ::core::stringify!($right)
                    ),
                    &left,
                    &right,
                    $crate::__message!($($($message)*)?),
                );
                $crate::__then!($then);
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __nullness {
    ($then:ident $null:literal $claim:literal; $pointer:expr $(, $($message:tt)*)?) => {
        match $pointer {
            pointer if pointer.is_null() == $null => {}
            pointer => {
                $crate::__private::failed(
                    $crate::__site!(::core::stringify!($pointer), $claim),
                    ::core::option::Option::Some(&pointer),
                    $crate::__message!($($($message)*)?),
                );
                $crate::__then!($then);
            }
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __matches {
    ($then:ident; $value:expr, $pattern:pat $(if $guard:expr)? $(, $($message:tt)*)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            ref value => {
                $crate::__private::failed(
                    $crate::__site!(
                        ::core::stringify!($value), " matches ",
                        ::core::stringify!($pattern $(if $guard)?)
                    ),
                    ::core::option::Option::Some(&value),
                    $crate::__message!($($($message)*)?),
                );
                $crate::__then!($then);
            }
        }
    };
}

/// Defines a `check` macro, which goes on after a failure, and its `require` twin, which returns.
/// `$d` is a dollar sign, which a macro cannot otherwise write.
macro_rules! twins {
    ($d:tt $($check:ident $require:ident $claim:literal $form:ident [$($argument:tt)*];)*) => {$(
        #[doc = concat!("Fails the test unless ", $claim, ", and goes on.")]
        ///
        /// The failure shows the file, the line and the values. A formatted message may follow.
        #[macro_export]
        macro_rules! $check {
            ($d($d input:tt)+) => { $crate::$form!(go_on $($argument)*; $d($d input)+) };
        }

        #[doc = concat!("Fails the test and returns unless ", $claim, ".")]
        ///
        /// In a helper, return [`kharness::Result`](crate::Result) and call it with `?`.
        #[macro_export]
        macro_rules! $require {
            ($d($d input:tt)+) => { $crate::$form!(leave $($argument)*; $d($d input)+) };
        }
    )*};
}

twins! { $
    check require "the condition holds" __holds [];
    check_eq require_eq "the two values are equal" __compare [==];
    check_ne require_ne "the two values differ" __compare [!=];
    check_lt require_lt "the first value is less than the second" __compare [<];
    check_le require_le "the first value is at most the second" __compare [<=];
    check_gt require_gt "the first value is greater than the second" __compare [>];
    check_ge require_ge "the first value is at least the second" __compare [>=];
    check_null require_null "the pointer is null" __nullness [true " is null"];
    check_not_null require_not_null "the pointer is not null" __nullness [false " is not null"];
    check_matches require_matches "the value matches the pattern" __matches [];
}

#[doc(hidden)]
#[macro_export]
macro_rules! __unwrap {
    ($variant:ident; $value:expr $(, $($message:tt)*)?) => {
        match $value {
            $variant(inner) => inner,
            other => {
                $crate::__private::failed(
                    $crate::__site!(::core::stringify!($value), " is ", ::core::stringify!($variant)),
                    // Hides the type inside, which need not be `Debug`.
                    ::core::option::Option::Some(&other.map(|_| ())),
                    $crate::__message!($($($message)*)?),
                );
                $crate::__then!(leave);
            }
        }
    };
}

/// Gives the value in an `Ok`, or fails the test with the error and returns.
#[macro_export]
macro_rules! require_ok {
    ($($input:tt)+) => { $crate::__unwrap!(Ok; $($input)+) };
}

/// Gives the value in a `Some`, or fails the test and returns.
#[macro_export]
macro_rules! require_some {
    ($($input:tt)+) => { $crate::__unwrap!(Some; $($input)+) };
}

/// Returns from the test as skipped, with a formatted reason. An earlier failure or a leak still
/// counts.
#[macro_export]
macro_rules! skip {
    ($($why:tt)+) => {{
        $crate::__private::skip($crate::__site!(), ::core::format_args!($($why)+));
        return $crate::__private::Leave::leave();
    }};
}

/// States a contract for something that is not built yet.
///
/// The condition describes today's placeholder behaviour. While it holds the test counts as
/// pending; once it does not the test fails, so that it gets updated.
#[macro_export]
macro_rules! pending {
    ($condition:expr, $($why:tt)+) => {
        $crate::__private::pending(
            $crate::__site!(::core::stringify!($condition)),
            $condition,
            ::core::format_args!($($why)+),
        )
    };
}
