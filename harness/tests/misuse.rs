//! Misuse of the attributes is a compile error that points at the user's token.

#[test]
fn each_misuse_is_refused_at_its_token() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
