use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::existing_disk::boot_confs;
use super::layout::Layout;
use super::*;
use crate::config::Boot;
use crate::config::Settings;
use crate::error::Result;

const LOADER: (&str, &str, &[u8]) = ("BOOT", "BOOTX64.EFI", b"MZ");

fn suite(name: &str) -> Result<BootConfEdit> {
    BootConfEdit::new(&Settings::default(), vec![("test_suite", name.into())])
}

fn disk(files: &[(&str, &str, &[u8])]) -> File {
    let disk = tempfile::tempfile().unwrap();
    uefi_disk::write_disk(&disk, files).unwrap();
    disk
}

fn texts(disk: &File) -> Vec<String> {
    let partition = Layout::read(disk).unwrap().fat_volumes.remove(0);
    let volume = partition.mount().unwrap();
    let files = boot_confs(volume.root_dir()).unwrap().into_iter();
    files.map(|f| io::read_to_string(f).unwrap()).collect()
}

fn refusal(disk: &File) -> String {
    boot_method(disk, None).unwrap_err().to_string()
}

#[test]
fn each_boot_conf_is_patched_whether_it_grows_or_shrinks() {
    let long = format!("test_suite={}\r\nkept = 1", "x".repeat(9000));
    let disk = disk(&[("a", "BOOT.CONF", long.as_bytes()), ("b", "boot.conf", b"")]);
    assert!(patch_boot_conf(&disk, &suite("mm").unwrap()).unwrap());
    assert_eq!(
        texts(&disk),
        ["test_suite=mm\n", "test_suite=mm\r\nkept = 1"]
    );
}

#[test]
fn a_disk_without_boot_conf_says_so() {
    let disk = disk(&[LOADER]);
    assert!(!patch_boot_conf(&disk, &suite("mm").unwrap()).unwrap());
    assert_eq!(boot_method(&disk, None).unwrap(), Boot::Uefi);
}

#[test]
fn bad_values_are_refused_from_the_file_and_from_the_caller() {
    let error = |text, name| {
        let result = suite(name).and_then(|edit| edit.apply(text));
        result.unwrap_err().to_string()
    };
    assert!(error(b"\ntest_quiet=maybe", "mm").contains("line 2: test_quiet"));
    assert!(error(b"\xff\xfea\0", "mm").contains("UTF-16"));
    assert!(error(b"", "mm\nkernel=other").contains("cannot be the value"));
    assert!(error(b"", "m m").contains("\"m m\""));
}

#[test]
fn images_that_cannot_boot_say_why() {
    let disk = disk(&[("a", "boot.conf", b"")]);
    assert!(refusal(&disk).contains(r"\EFI\BOOT"));
    for size in [20 << 20, 600] {
        disk.set_len(size).unwrap();
        assert!(refusal(&disk).contains("truncated"));
    }
    disk.set_len(0).unwrap();
    assert!(refusal(&disk).contains("not bootable"));
    disk.write_all_at(b"QFI\xfb", 0).unwrap();
    assert!(refusal(&disk).contains("qemu-img convert"));
}

#[test]
fn a_copy_of_a_huge_image_is_equal_nameless_and_small() {
    let image = tempfile::NamedTempFile::new().unwrap();
    let file = image.as_file();
    file.write_all_at(&vec![0; 8 << 20], 0).unwrap();
    file.write_all_at(b"far", (5 << 30) + 1).unwrap();
    file.set_len(64 << 30).unwrap();
    let copy = private_copy(image.path()).unwrap().0;
    let mut bytes = [1; 5];
    copy.read_exact_at(&mut bytes, 5 << 30).unwrap();
    assert_eq!(&bytes, b"\0far\0");
    let metadata = copy.metadata().unwrap();
    assert_eq!((metadata.len(), metadata.nlink()), (64 << 30, 0));
    assert!(metadata.blocks() * 512 < 1 << 20);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_to_the_tables_is_survived_or_blamed_on_the_image(
        damage in prop::collection::vec(
            (prop_oneof![440..1200u64, (1u64 << 20)..(1 << 20) + 64], any::<u8>()), 1..4),
    ) {
        let disk = disk(&[LOADER, ("a", "boot.conf", b"")]);
        for (offset, byte) in damage {
            disk.write_all_at(&[byte], offset).unwrap();
        }
        if let Err(error) = patch_boot_conf(&disk, &suite("mm").unwrap()) {
            prop_assert_eq!(error.exit_code(), crate::error::exit::USAGE);
        }
    }
}
