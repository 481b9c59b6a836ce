#[kharness::test(catgory = "mm")]
fn unknown_option() {}

#[kharness::test(category = "two words")]
fn category_with_a_space() {}

#[kharness::test(category = "all")]
fn reserved_category() {}

#[kharness::test(category = mm)]
fn category_without_quotes() {}

#[kharness::test(isolate, isolate)]
fn option_twice() {}

#[kharness::test(timeout_ms = 0)]
fn no_time() {}

#[kharness::test(should_panic)]
fn attribute_as_an_option() {}

#[kharness::test]
#[should_panic(expect = "x")]
fn misspelt_expectation() {}

#[kharness::test]
fn argument_without_cases(size: usize) {}

#[kharness::test(cases = [])]
fn no_cases(size: usize) {}

#[kharness::test(cases(a = 1, a = 2))]
fn one_name_for_two_cases(size: usize) {}

#[kharness::test(cases(a = 1))]
fn too_few_values(size: usize, align: usize) {}

#[kharness::test(expect_fault)]
fn fault_with_no_name() {}

#[kharness::test]
unsafe fn not_safe() {}

#[kharness::test]
fn generic<T>() {}

#[kharness::test]
struct NoFunction;

#[kharness::setup]
fn set_up_with_an_argument(size: usize) {}

#[kharness::test(expect_fault = "page fault")]
#[should_panic]
fn fault_and_panic() {}

fn main() {}
