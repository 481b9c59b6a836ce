#[kharness::test]
fn returns_a_number() -> u32 {
    1
}

#[kharness::test(cases(wrong = "text"))]
fn takes_a_number(_size: usize) {}

fn helper() -> u32 {
    kharness::require!(false);
    1
}

#[kharness::test]
async fn gives_a_number() -> u32 {
    1
}

fn main() {
    helper();
}
