//! The tests that both sides run, in Rust and in C. Each is a function of its own.

/// What a test does. The number keeps any two functions from being merged.
#[derive(Clone, Copy, PartialEq)]
pub enum Test {
    /// Allocates 64 bytes, writes the number, checks it and frees.
    Passes(usize),
    /// The same, but expects another number.
    Fails(usize),
    /// Writes to an address that is not mapped.
    Crashes(usize),
}

/// How many tests must pass and how many must fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counts {
    pub passed: usize,
    pub failed: usize,
}

/// A list of tests. The name is that of KUnit's suite and of our image.
#[derive(Clone, Copy)]
pub struct Suite {
    pub name: &'static str,
    pub size: usize,
    pub test: fn(usize) -> Test,
}

pub const ONE: Suite = Suite::passing("one", 1);
pub const THOUSAND: Suite = Suite::passing("k1", 1_000);
pub const TEN_THOUSAND: Suite = Suite::passing("k10", 10_000);
pub const FAILURES: Suite = Suite {
    name: "fail100",
    size: 100,
    test: Test::Fails,
};
pub const CRASHES: Suite = Suite {
    name: "crash20",
    size: 40,
    test: |i| {
        if i % 2 == 1 {
            Test::Crashes(i)
        } else {
            Test::Passes(i)
        }
    },
};
/// One small file, of which a test is edited.
pub const EDITED: Suite = Suite::passing("edited", 10);

impl Suite {
    pub const fn passing(name: &'static str, size: usize) -> Self {
        Self {
            name,
            size,
            test: Test::Passes,
        }
    }

    pub fn tests(self) -> Vec<Test> {
        (0..self.size).map(self.test).collect()
    }

    /// Its tests, with one that differs from its last version and from every earlier one.
    pub fn edited(self) -> Vec<Test> {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut tests = self.tests();
        tests[0] = Test::Passes(now.as_millis() as usize % 1_000_000_000);
        tests
    }

    pub fn counts(self) -> Counts {
        let passed = self
            .tests()
            .iter()
            .filter(|t| matches!(t, Test::Passes(_)))
            .count();
        Counts {
            passed,
            failed: self.size - passed,
        }
    }
}

/// Modules of a thousand tests.
pub fn in_rust(tests: &[Test]) -> String {
    let work = |value, expected| {
        format!(
            "let p = unsafe {{ alloc(BLOCK) }}.cast::<u64>(); require!(!p.is_null()); \
             unsafe {{ p.write_volatile({value}) }}; \
             check_eq!(unsafe {{ p.read_volatile() }}, {expected}); \
             unsafe {{ dealloc(p.cast(), BLOCK) }};"
        )
    };
    let mut source = String::from(
        "#[allow(unused_imports)] use {alloc::alloc::{Layout, alloc, dealloc}, kharness::{check_eq, require}};\n\
         #[allow(dead_code)] const BLOCK: Layout = Layout::new::<[u64; 8]>();\n",
    );
    for (part, tests) in tests.chunks(1000).enumerate() {
        source += &format!("mod part{part} {{\n#[allow(unused_imports)] use super::*;\n");
        for (i, test) in tests.iter().enumerate() {
            let body = match *test {
                Test::Passes(n) => work(n, n),
                Test::Fails(n) => work(n, n + 1),
                Test::Crashes(n) => format!("unsafe {{ (8 as *mut u32).write_volatile({n}) }};"),
            };
            source += &format!("#[kharness::test] fn t{i}() {{ {body} }}\n");
        }
        source += "}\n";
    }
    source
}

/// A KUnit suite.
pub fn in_c(name: &str, tests: &[Test]) -> String {
    let work = |value, expected| {
        format!(
            "u64 *p = kmalloc(64, GFP_KERNEL); KUNIT_ASSERT_NOT_NULL(t, p); \
             WRITE_ONCE(*p, {value}); KUNIT_EXPECT_EQ(t, READ_ONCE(*p), {expected}); kfree(p);"
        )
    };
    let (mut functions, mut cases) = (String::new(), String::new());
    for (i, test) in tests.iter().enumerate() {
        let body = match *test {
            Test::Passes(n) => work(n, n),
            Test::Fails(n) => work(n, n + 1),
            Test::Crashes(n) => format!("WRITE_ONCE(*(volatile int *)8, {n});"),
        };
        functions += &format!("static void {name}_{i}(struct kunit *t) {{ {body} }}\n");
        cases += &format!("KUNIT_CASE({name}_{i}),\n");
    }
    format!(
        "{functions}static struct kunit_case {name}_cases[] = {{\n{cases}{{}} }};\n\
         static struct kunit_suite {name}_suite = {{ .name = \"{name}\", .test_cases = {name}_cases }};\n\
         kunit_test_suite({name}_suite);\n"
    )
}
