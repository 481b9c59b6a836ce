fn plain() {}

struct Disk;

impl Disk {
    fn read(&self) {}
}

fn main() {
    kharness::mock!(plain, || ());
    kharness::mock!(Disk::read, |_| ());
}
