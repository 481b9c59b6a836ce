//! The kernel's own code, in a folder that is named like the harness's.

#[kharness::test(category = "own_folder")]
fn panics_in_its_own_folder() {
    assert!(core::hint::black_box(false)); // at: the panic
}
