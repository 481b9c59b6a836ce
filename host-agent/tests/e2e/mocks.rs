//! Mocks replace a function everywhere, end with their test, and are in no other build.

use object::{Object, ObjectSection};

use crate::other_kernels::cargo;
use crate::support::{Run, checkout, trial};
use crate::unreported_crashes::{cargo_test, planted};

const FILE: &str = "kernel-example/trials/src/mocks.rs";

#[test]
fn a_mock_serves_every_caller_and_ends_with_its_test() {
    let run = trial("mocks", &[]);
    let stuck = run.exits(1).test("has_a_call_that_never_returns");
    stuck.is("failed").says("another thread is still in it");
    stuck.points_at(FILE, "at: the slow mock");
    let large = run.test("captures_too_much");
    large.is("failed").says("keep large state in a static");
    large.points_at(FILE, "at: the mock that does not fit");
    let serial = run.test("of_the_serial_driver_hides_no_failure");
    serial.is("failed").says("this still gets out");
    assert_eq!(serial.findings().lines().count(), 1, "{run}");
    let unused = run.test("is_never_called");
    unused
        .is("passed")
        .says("this mock of `next` was never called");
    unused.points_at(FILE, "at: the unused mock");
    let named = [&stuck, &large, &serial, &unused].map(|test| test.name());
    let others = Vec::from_iter(run.tests().filter(|test| !named.contains(&test.name())));
    assert_eq!(others.len(), 12, "{run}");
    for test in others {
        assert!(!test.is("passed").findings().contains("called"), "{run}");
    }
}

#[test]
fn on_aarch64_and_a_cortex_m3() {
    let tests = "
        #[kharness::mockable]
        fn sensor(channel: &u8) -> u8 { *channel }
        #[kharness::test]
        fn sensor_is_mocked() {
            let offset = alloc::boxed::Box::new(5);
            kharness::mock!(sensor, move |channel| sensor(channel) + *offset);
            kharness::check_eq!(sensor(&1), 6);
        }
        #[kharness::test]
        fn sensor_is_taken_for_mocked() { kharness::check_eq!(sensor(&1), 6); }";
    for example in ["aarch64", "cortex-m3"] {
        let folder = planted(example, "mocks", &[("extern crate alloc;", tests)]);
        let run = cargo_test(&folder, &["sensor_is"]);
        run.exits(1).test("sensor_is_mocked").is("passed");
        run.test("sensor_is_taken_for_mocked")
            .is("failed")
            .says("left:  1");
    }
}

#[test]
fn without_enabled_a_mockable_function_has_the_same_instructions() {
    let code = |attribute: &str| {
        let function = format!(
            "{attribute} #[inline(never)] fn scale(value: &u64) -> u64 {{ value.wrapping_mul(77) }}"
        );
        let call = "core::hint::black_box(scale(core::hint::black_box(&3)));";
        let additions = [("extern crate alloc;", &*function), ("init_heap();", call)];
        let (folder, built) = (
            planted("aarch64", "free", &additions),
            checkout("examples/target"),
        );
        Run::of(cargo(&folder).args(["build", "--target-dir"]).arg(&built)).exits(0);
        let image = built.join("aarch64-unknown-none-softfloat/debug/free-aarch64");
        let bytes = std::fs::read(image).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let section = |name| file.section_by_name(name).unwrap();
        (
            section(".text").data().unwrap().to_vec(),
            section(".bss").size(),
        )
    };
    assert!(code("#[kharness::mockable]") == code(""));
}
