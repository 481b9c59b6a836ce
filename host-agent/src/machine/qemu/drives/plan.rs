//! Finds the drives among the user's QEMU options, and splits each in two: what the guest's device
//! needs, and what opens the image. A drive that cannot be given an overlay is refused.

use std::path::PathBuf;

use super::properties::{Properties, last_part};
use crate::error::{Error, Result};
use crate::machine::qemu::command_line::UserOption;

/// The options that are short for a `-drive`, with what they add to its `file`.
const SHORTHANDS: [(&str, &str); 9] = [
    ("-hda", "index=0,media=disk"),
    ("-hdb", "index=1,media=disk"),
    ("-hdc", "index=2,media=disk"),
    ("-hdd", "index=3,media=disk"),
    ("-fda", "if=floppy,index=0"),
    ("-fdb", "if=floppy,index=1"),
    ("-sd", "if=sd,index=0"),
    ("-pflash", "if=pflash"),
    ("-mtdblock", "if=mtd"),
];

/// The keys of a `-drive` that are about the guest's device, and not about the image.
const DEVICE_KEYS: [&str; 12] = [
    "if",
    "id",
    "bus",
    "unit",
    "index",
    "media",
    "rerror",
    "werror",
    "discard",
    "detect-zeroes",
    "group",
    "node-name",
];

/// How further such keys begin.
const DEVICE_KEY_STARTS: [&str; 4] = ["bps", "iops", "throttling.", "stats-"];

/// The keys that say how the host writes the image, which it no longer does.
const WRITING_KEYS: [&str; 6] = ["cache", "aio", "snapshot", "copy-on-read", "readonly", "rw"];

/// The interfaces, and the starts of the names of devices, that have no write cache to flush.
const WITHOUT_CACHE: [&str; 7] = [
    "pflash",
    "mtd",
    "floppy",
    "sd",
    "emmc",
    "at24c",
    "spapr-nvram",
];

/// The starts of the names of devices whose writes go past QEMU's block layer.
const PASSED_THROUGH: [&str; 6] = [
    "vhost-user-blk",
    "vhost-user-scsi",
    "vhost-scsi",
    "vhost-vdpa-device",
    "scsi-block",
    "scsi-generic",
];

/// The block drivers that act on writes. Under an overlay they would see none.
const WRITE_FILTERS: [&str; 4] = ["blkdebug", "blkverify", "blklogwrites", "blkreplay"];

/// The objects that opening an image may need.
const IMAGE_OBJECTS: [&str; 3] = ["secret", "tls-creds", "throttle-group"];

/// Where a drive's base comes from.
#[derive(Debug, PartialEq, Eq)]
pub enum Source {
    /// A regular file in the format `raw`.
    Raw(PathBuf),
    /// The block node of this name, which [`Plan::reader`] opens.
    Node(String),
}

/// A drive that gets an overlay.
#[derive(Debug)]
pub struct Drive {
    /// What reports call it.
    pub name: String,
    pub source: Source,
    pub has_cache: bool,
    /// The index in [`Plan::guest`] of its option, which lacks the properties that find the disk.
    pub option: usize,
}

/// What becomes of the user's options.
#[derive(Debug, Default)]
pub struct Plan {
    pub drives: Vec<Drive>,
    /// The options for the QEMU that runs the kernel.
    pub guest: Vec<UserOption>,
    /// The arguments for the QEMU that reads images.
    pub reader: Vec<String>,
    /// Whether a drive is left for QEMU to write, because the user asks for that.
    pub writes_in_place: bool,
}

impl Plan {
    /// With `write_drives`, only the drives for which QEMU would make an overlay get ours.
    pub fn new(options: &[UserOption], write_drives: bool) -> Result<Self> {
        let parsed = options.iter().map(Parsed::new);
        let parsed = parsed.collect::<Result<Vec<_>>>()?;
        let all_are_snapshots = options.iter().any(|(flag, _)| flag == "-snapshot");
        let mut plan = Self::default();
        for (option, given) in parsed.iter().zip(options) {
            let properties = &option.properties;
            let is_snapshot = properties.switch("snapshot").unwrap_or(all_are_snapshots);
            let is_writable = option.is_writable_drive();
            if !write_drives {
                option.refuse_if_unprotected(&parsed)?;
            }
            match option.flag {
                "-drive" if is_writable && (is_snapshot || !write_drives) => {
                    plan.add_drive(properties.clone(), &parsed);
                    continue;
                }
                "-blockdev" if !write_drives => {
                    plan.add_blockdev(properties.clone(), &parsed);
                    continue;
                }
                "-object" if !option.is_kind_of(&IMAGE_OBJECTS) => {}
                "-object" | "-iscsi" => {
                    plan.reader.push(given.0.clone());
                    plan.reader.extend(given.1.clone());
                }
                _ => plan.writes_in_place |= is_writable || option.is_passed_through(&parsed),
            }
            plan.guest.push(given.clone());
        }
        Ok(plan)
    }

    fn add_drive(&mut self, mut image: Properties, all: &[Parsed]) {
        let mut device = image.take(|key| {
            DEVICE_KEYS.contains(&key) || DEVICE_KEY_STARTS.iter().any(|it| key.starts_with(it))
        });
        // The guest sees this as a disk whose write cache is off.
        if matches!(image.get("cache"), Some("writethrough" | "directsync"))
            || image.switch("cache.writeback") == Some(false)
        {
            device.add("cache", "writethrough");
        }
        // Else `-snapshot` would put QEMU's own overlay above ours.
        device.add("snapshot", "off");
        let file = image.get("file").or(image.get("file.filename"));
        let name = device.get("id").or(file).unwrap_or("-drive").to_owned();
        let has_cache = !device
            .get("if")
            .is_some_and(|it| WITHOUT_CACHE.contains(&it))
            && (device.get("id")).is_none_or(|id| users_of(id, all).all(Parsed::has_cache));
        make_read_only(&mut image);
        let source = match (image.get("format"), image.get("file").map(PathBuf::from)) {
            (Some("raw"), Some(path)) if image.0.len() == 2 && path.is_file() => Source::Raw(path),
            _ => {
                let node = format!("kharness{}", self.drives.len());
                let option = format!("{image},if=none,read-only=on,node-name={node}");
                self.reader.extend(["-drive".into(), option]);
                Source::Node(node)
            }
        };
        self.add("-drive", &device, name, source, has_cache);
    }

    /// Moves a node to the reader. Each part of it that the guest uses gets an overlay.
    fn add_blockdev(&mut self, mut image: Properties, all: &[Parsed]) {
        let names = image.0.iter();
        for (_, name) in names.filter(|(key, _)| last_part(key) == "node-name") {
            if users_of(name, all).next().is_none() {
                continue;
            }
            let mut node = Properties::default();
            node.add("node-name", name);
            if image.switch("read-only") == Some(true) {
                node.add("read-only", "on");
            }
            let (source, has_cache) = (name.clone(), users_of(name, all).all(Parsed::has_cache));
            self.add(
                "-blockdev",
                &node,
                name.clone(),
                Source::Node(source),
                has_cache,
            );
        }
        make_read_only(&mut image);
        (self.reader).extend(["-blockdev".into(), format!("{image},read-only=on")]);
    }

    fn add(
        &mut self,
        flag: &str,
        value: &Properties,
        name: String,
        source: Source,
        has_cache: bool,
    ) {
        self.drives.push(Drive {
            name,
            source,
            has_cache,
            option: self.guest.len(),
        });
        self.guest.push((flag.into(), Some(value.to_string())));
    }
}

/// Removes all that would let QEMU write `image`, or stop it from opening it read-only.
fn make_read_only(image: &mut Properties) {
    image.take(|key| {
        let is_about_writing = |part: &str| WRITING_KEYS.contains(&part);
        key.split('.').any(is_about_writing) || last_part(key).ends_with("read-only")
    });
    for (_, value) in &mut image.0 {
        if value.starts_with("fat:") {
            *value = value.replacen(":rw:", ":", 1);
        }
    }
}

/// The options that attach the drive or the node `name` to the guest.
fn users_of<'a>(name: &'a str, all: &'a [Parsed]) -> impl Iterator<Item = &'a Parsed<'a>> {
    all.iter().filter(move |option| {
        let refers = |key: &str| match option.flag {
            "-device" => last_part(key).starts_with("drive"),
            "-machine" | "-global" => true,
            "-drive" => !option.is_writable_drive() && key.contains('.'),
            _ => false,
        };
        (option.properties.0.iter()).any(|(key, value)| value == name && refers(key))
    })
}

/// One of the user's options. A shorthand has become a `-drive`.
struct Parsed<'a> {
    given: &'a UserOption,
    flag: &'a str,
    /// Empty for an option that has nothing to do with drives.
    properties: Properties,
}

impl<'a> Parsed<'a> {
    fn new(given: &'a UserOption) -> Result<Self> {
        let (mut flag, value) = (&*given.0, given.1.as_deref().unwrap_or_default());
        let shorthand = SHORTHANDS.iter().find(|(short, _)| *short == flag);
        let properties = match (flag, shorthand) {
            (_, Some((_, properties))) => Properties::parse(properties, None),
            ("-blockdev" | "-device", _) => Properties::parse(value, Some("driver")),
            ("-object", _) => Properties::parse(value, Some("qom-type")),
            ("-drive" | "-machine" | "-global", _) => Properties::parse(value, None),
            _ => Ok(Properties::default()),
        };
        let mut properties = properties.map_err(|error| {
            let cause = format!("cannot read QEMU's option {flag} {value}: {error}");
            Error::usage(cause, "write it as standard JSON, or as KEY=VALUE,...")
        })?;
        if shorthand.is_some() {
            flag = "-drive";
            properties.add("file", value);
        }
        Ok(Self {
            given,
            flag,
            properties,
        })
    }

    /// Whether it is a device or an object whose type begins with one of `starts`.
    fn is_kind_of(&self, starts: &[&str]) -> bool {
        let kind = (self.properties.get("driver")).or(self.properties.get("qom-type"));
        kind.is_some_and(|kind| starts.iter().any(|start| kind.starts_with(start)))
    }

    /// Whether what it attaches a drive to has a write cache. A machine's own drives are flash.
    fn has_cache(&self) -> bool {
        self.flag == "-device" && !self.is_kind_of(&WITHOUT_CACHE)
    }

    /// Whether it names an image that QEMU may write. A drive with no medium names none.
    fn is_writable_drive(&self) -> bool {
        let properties = &self.properties;
        let names_image = |(key, value): &(String, String)| {
            (key == "file" || key == "driver" || key.starts_with("file.")) && !value.is_empty()
        };
        matches!(self.flag, "-drive" | "-blockdev")
            && properties.0.iter().any(names_image)
            && properties.get("media") != Some("cdrom")
            && (properties.switch("readonly")).or(properties.switch("read-only")) != Some(true)
    }

    /// Whether it is a disk whose writes reach the host without a `-drive` or a `-blockdev`.
    fn is_passed_through(&self, all: &[Parsed]) -> bool {
        let is_shared_file = |memory: &Parsed| {
            memory.is_kind_of(&["memory-backend-file"])
                && memory.properties.get("id") == self.properties.get("memdev")
                && memory.properties.switch("share") == Some(true)
                && memory.properties.switch("readonly") != Some(true)
        };
        self.flag == "-device"
            && (self.is_kind_of(&PASSED_THROUGH)
                || self.is_kind_of(&["nvdimm", "virtio-pmem"]) && all.iter().any(is_shared_file))
    }

    fn refuse_if_unprotected(&self, all: &[Parsed]) -> Result<()> {
        let value = self.given.1.as_deref().unwrap_or_default();
        let any_value = |test: &dyn Fn(&str, &str) -> bool| {
            (self.flag == "-blockdev" || self.is_writable_drive())
                && (self.properties.0.iter()).any(|(key, value)| test(last_part(key), value))
        };
        let is_filter = |key: &str, value: &str| match key {
            "driver" | "format" => WRITE_FILTERS.contains(&value),
            "file" => (value.split_once(':')).is_some_and(|it| WRITE_FILTERS.contains(&it.0)),
            _ => false,
        };
        let declares_drive = |text: String| text.lines().any(|it| it.trim().starts_with("[drive"));
        let why = match self.flag {
            _ if self.is_passed_through(all) => "its writes do not go through QEMU's block layer",
            _ if any_value(&is_filter) => "its filter would see none of the kernel's writes",
            _ if any_value(&|_, value| value.starts_with("/dev/fdset/")) => {
                "only one QEMU process can open its file descriptor"
            }
            "-drive"
                if self.is_writable_drive()
                    && self.properties.switch("snapshot") == Some(false) =>
            {
                "snapshot=off asks for none"
            }
            "-readconfig" if std::fs::read_to_string(value).is_ok_and(declares_drive) => {
                "the file declares a drive, and only those on the command line get one"
            }
            "-set" if value.starts_with("drive.") => {
                "it changes a drive that is declared elsewhere"
            }
            "-loadvm" => "it loads a snapshot from inside a drive's image",
            _ => return Ok(()),
        };
        Err(Error::usage(
            format!(
                "{} {value} cannot be given a throwaway overlay: {why}",
                self.given.0
            ),
            "name a plain image with -drive, or give --write-drives to let the tests change it",
        ))
    }
}
