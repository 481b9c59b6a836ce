//! What becomes of each way to name a drive. The end-to-end tests run the common ones in QEMU.

use super::plan::Plan;
use crate::error::Result;
use crate::machine::qemu::command_line::CommandLine;

fn plan(arguments: &str, write_drives: bool) -> Result<Plan> {
    let words = Vec::from_iter(arguments.split(' ').map(String::from));
    let line = CommandLine::new("qemu".into(), &words);
    Plan::new(line.user_options(), write_drives)
}

#[test]
fn the_guest_never_learns_the_name_of_an_image_that_it_could_write() {
    for (arguments, has_cache) in [
        ("-hdb a,b.img", true),
        ("--fda a,b.img", false),
        ("-sd a,b.img", false),
        ("-pflash a,b.img", false),
        ("-mtdblock a,b.img", false),
        ("-drive file=a,,b.img,readonly=off,cache=unsafe", true),
        (
            "-drive if=none,id=d,file=a,,b.img -device sd-card,drive=d",
            false,
        ),
        (
            "-drive if=virtio,file.filename=a,,b.img,file.read-only=off",
            true,
        ),
        (
            "-blockdev file,node-name=d,filename=a,,b.img -M pflash1=d",
            false,
        ),
    ] {
        let plan = plan(arguments, false).unwrap();
        assert!(!format!("{:?}", plan.guest).contains("b.img"), "{plan:?}");
        assert_eq!(plan.drives.len(), 1, "{plan:?}");
        assert_eq!(plan.drives[0].has_cache, has_cache, "{plan:?}");
        let image = &plan.reader[1];
        assert!(image.contains("=a,,b.img,"), "{image}");
        assert!(
            image.contains("read-only=on") && !image.contains("=off"),
            "{image}"
        );
    }
}

#[test]
fn a_drive_that_cannot_be_written_is_left_alone() {
    let arguments = "-cdrom a -drive file=b,media=cdrom -drive file=c,readonly=on -drive if=floppy";
    let plan = plan(arguments, false).unwrap();
    assert_eq!((plan.drives.len(), plan.guest.len()), (0, 4));
    assert!(!plan.writes_in_place);
}

#[test]
fn a_drive_that_cannot_be_protected_is_refused_unless_it_may_be_written() {
    for arguments in [
        "-drive file=a,snapshot=off",
        "-drive file=blkdebug:rules:a",
        "-drive file=/dev/fdset/1",
        "-blockdev blklogwrites,node-name=d,file=a,log=b",
        "-device vhost-user-blk-pci,chardev=c",
        "-object memory-backend-file,id=m,mem-path=a,share=on -device nvdimm,memdev=m",
        "-drive id=d,file=a -set drive.d.file=b",
    ] {
        let error = plan(arguments, false).unwrap_err().to_string();
        assert!(error.contains("--write-drives"), "{error}");
        let plan = plan(arguments, true).unwrap();
        assert!(plan.writes_in_place && plan.drives.is_empty(), "{plan:?}");
    }
}

#[test]
fn a_snapshot_drive_keeps_its_overlay_when_the_others_are_written() {
    for arguments in ["-hda a -snapshot", "-drive file=a,snapshot=on"] {
        let plan = plan(arguments, true).unwrap();
        assert!(!plan.writes_in_place && plan.drives.len() == 1, "{plan:?}");
    }
}
