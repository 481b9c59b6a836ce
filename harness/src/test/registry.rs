//! The tests and fixtures that the linker gathers from all crates.

use kharness_protocol::registry::{Description, flags};

use super::callback::Callback;

/// A test's entry. `kharness_protocol::registry` describes the layout to the host.
#[repr(C)]
pub struct Test {
    pub(crate) run: Callback,
    description: *const u8,
    description_size: u32,
    flags: u32,
}

// SAFETY: the pointer is that of a `&'static str`.
unsafe impl Sync for Test {}

impl Test {
    /// An entry for `#[kharness::test]`.
    pub const fn new(run: fn(), description: &'static str, flags: u32, root_crate: bool) -> Self {
        Self {
            run: Callback::rust(run),
            description: description.as_ptr(),
            description_size: description.len() as u32,
            flags: flags | flags::RUST | if root_crate { flags::ROOT_CRATE } else { 0 },
        }
    }

    fn text(&self) -> &'static str {
        let size = self.description_size as usize;
        // SAFETY: `new` took both parts from a `&'static str`.
        unsafe { str::from_utf8_unchecked(core::slice::from_raw_parts(self.description, size)) }
    }

    pub(crate) fn describe(&self) -> Description<'static> {
        Description::parse(self.text())
    }

    pub(crate) fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn name(&self) -> impl core::fmt::Display {
        core::fmt::from_fn(|f| write!(f, "{}", self.describe().name(self.flags)))
    }

    /// Whether the two have one module and one function name.
    pub(crate) fn is_named_as(&self, other: &Self) -> bool {
        let mut separators = 0;
        let pairs = self.text().bytes().zip(other.text().bytes());
        pairs.take_while(|(a, b)| a == b).any(|(byte, _)| {
            separators += u8::from(byte == 0);
            separators == 2
        })
    }
}

/// When a fixture runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Before the test.
    Setup,
    /// After it.
    Teardown,
}

/// A module's set-up or teardown.
pub struct Fixture {
    /// The function.
    pub run: Callback,
    /// The module that it stands in.
    pub module: &'static str,
    /// When it runs.
    pub stage: Stage,
    /// Runs all the fixtures of a stage. Only a kernel that has one links the code for that.
    pub run_stage: fn(&[Fixture], &Test, Stage) -> bool,
}

impl Fixture {
    pub(crate) fn covers(&self, test: &Test) -> bool {
        let rest = test.text().as_bytes().strip_prefix(self.module.as_bytes());
        matches!(rest, Some([b':' | 0, ..]))
    }
}

/// Puts an entry in a link section. The host knows a library that has tests by the entry's name.
#[cfg(feature = "enabled")]
#[doc(hidden)]
#[macro_export]
macro_rules! __register {
    ($section:literal, $name:ident: $kind:ident $($value:tt)*) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = $section)]
            static $name: $crate::__private::$kind = $crate::__private::$kind $($value)*;
        };
    };
}

/// Checks an entry and drops it, so that tests neither rot nor cause warnings in a normal build.
#[cfg(not(feature = "enabled"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __register {
    ($section:literal, $name:ident: $kind:ident $($value:tt)*) => {
        const _: $crate::__private::$kind = $crate::__private::$kind $($value)*;
    };
}

/// Defines a function that gives all the entries of a link section.
macro_rules! section {
    ($function:ident, $name:literal, $entry:ty $(, $directive:literal)?) => {
        #[cfg(feature = "enabled")]
        pub fn $function() -> &'static [$entry] {
            // Makes the section exist when nothing else is in it.
            #[used]
            #[unsafe(link_section = $name)]
            static NONE: [$entry; 0] = [];
            unsafe extern "Rust" {
                #[link_name = concat!("__start_", $name)]
                safe static START: [$entry; 0];
                #[link_name = concat!("__stop_", $name)]
                safe static STOP: [$entry; 0];
            }
            $(
                #[cfg(target_os = "none")]
                // SAFETY: emits no instruction.
                unsafe { core::arch::asm!($directive, options(nomem, nostack, preserves_flags)) };
            )?
            // The compiler must not conclude that an empty array has nothing after it.
            let (start, stop) = core::hint::black_box((START.as_ptr(), STOP.as_ptr()));
            let count = (stop.addr() - start.addr()) / size_of::<$entry>();
            // SAFETY: the linker puts only entries of this type between the two symbols.
            unsafe { core::slice::from_raw_parts(start, count) }
        }

        #[cfg(not(feature = "enabled"))]
        pub fn $function() -> &'static [$entry] {
            &[]
        }
    };
}

// The symbols are weak, so linking succeeds if a script discards the tests, and the host can explain.
section!(
    tests,
    "kharness_tests",
    Test,
    ".weak __start_kharness_tests, __stop_kharness_tests"
);
section!(fixtures, "kharness_fixtures", Fixture);
section!(tracked_heaps, "kharness_heaps", u8);

/// Adds a byte to [`tracked_heaps`] if the calling function is compiled into the image. So the
/// runner knows of a tracked allocator that nothing has used yet.
#[inline(always)]
pub fn declare_tracked_heap() {
    #[cfg(all(feature = "enabled", target_os = "none"))]
    // SAFETY: emits no instruction.
    unsafe {
        core::arch::asm!(
            ".pushsection kharness_heaps, \"aR\"",
            ".byte 1",
            ".popsection",
            options(nomem, nostack, preserves_flags)
        );
    }
}
