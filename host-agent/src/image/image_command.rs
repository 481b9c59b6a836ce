//! Turns a kernel that QEMU cannot load into an image that it can, with a shell command: the
//! kernel's own `image_command`, or ours for Multiboot.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use kharness_protocol::request::BLOCK_SIZE;

use super::elf::{Elf, Entry};
use super::{Format, Image};
use crate::clipped::Clipped;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::os::{self, Cancel, Capture, Child, Exit, Reading};

/// The variable that names the kernel's ELF file.
const INPUT: &str = "KHARNESS_ELF";
/// The variable that names the file to make. Any longer name is free for scratch files.
const OUTPUT: &str = "KHARNESS_IMAGE";

/// The last bytes of the request block, by which a made image shows that it holds this kernel.
pub(super) type Stamp = [u8; 4];

/// The command that makes an image of `kernel`, if it needs one.
pub fn command(kernel: &Image, settings: &Settings) -> Result<Option<String>> {
    if kernel.format != Format::Elf {
        return Ok(None);
    } else if settings.image_command.is_some() {
        return Ok(settings.image_command.clone());
    }
    Ok(match kernel.elf()?.x86_entry() {
        Some(Entry::Grub(module)) => Some(format!(
            r#"set -e; iso="${OUTPUT}.files"; mkdir -p "$iso/boot/grub"; cp "${INPUT}" "$iso/kernel"; echo '{module} /kernel; boot' >"$iso/boot/grub/grub.cfg"; grub-mkrescue --install-modules='{module} normal' --fonts= --locales= --themes= -o "${OUTPUT}" "$iso""#
        )),
        _ => None,
    })
}

/// A line for the user's shell that runs `script` as [`make`] would, but keeps the `image`.
pub fn in_a_shell(script: &str, kernel: &Path, image: &Path, settings: &Settings) -> String {
    let [folder, kernel, image] = [settings.folder(), kernel, image].map(|path| {
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        absolute.to_string_lossy().into_owned()
    });
    let (input, output) = (format!("{INPUT}={kernel}"), format!("{OUTPUT}={image}"));
    crate::shell::join(["env", "-C", &folder, &input, &output, "sh", "-c", script])
}

/// Makes the image of `kernel`, if it needs one. No file of it outlives the call.
pub fn make(kernel: &Image, settings: &Settings, cancel: &Cancel) -> Result<Option<Image>> {
    let Some(script) = command(kernel, settings)? else {
        return Ok(None);
    };
    super::linker_script::check(&kernel.elf()?)?;
    let cannot_run = |error: io::Error| {
        let cause = format!("cannot run the command that makes the image: {error}");
        let help = match error.kind() {
            io::ErrorKind::Interrupted => "run it again",
            _ => "set TMPDIR to a folder with room for the image",
        };
        Error::cannot_run(cause, help)
    };
    os::catch_interrupts();
    let folder = os::private_folder().map_err(cannot_run)?;
    let [input, output] = ["kernel.elf", "image"].map(|name| folder.path().join(name));
    let (bytes, stamp) = stamped(&kernel.elf()?);
    fs::write(&input, bytes).map_err(cannot_run)?;

    // Nextest starts many of us at once, and a Makefile has one staging folder.
    let lock = settings.image_command.as_ref().and(settings.file.as_ref());
    let lock = lock.map(File::open).transpose().map_err(cannot_run)?;
    lock.iter().try_for_each(File::lock).map_err(cannot_run)?;
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).current_dir(settings.folder());
    shell.env(INPUT, &input).env(OUTPUT, &output);
    let (exit, output_text) = run_to_end(shell, cancel).map_err(cannot_run)?;

    let help = match settings.image_command {
        Some(_) => format!(
            "`image_command` in kharness.toml must turn the file ${INPUT} into the file ${OUTPUT}"
        ),
        None => "a Multiboot kernel boots through GRUB: sudo apt-get install grub-common grub-pc-bin xorriso mtools".into(),
    };
    let failed = |how: &str| {
        let cause = format!("the command that makes the image {how}\n{output_text}");
        Error::cannot_run(cause.trim_end(), &help)
    };
    match exit {
        Exit::Code(0) => {}
        Exit::Code(code) => return Err(failed(&format!("exited with code {code}"))),
        Exit::Signal(_) => return Err(failed("was ended by a signal")),
    }
    let mut image = Image::open(&output).map_err(|_| failed("made none"))?;
    image.path.clone_from(&kernel.path);
    (image.stamp, image.made_for) = (stamp, kernel.elf()?.arch());
    if stamp.is_some() && image.kernel(Some(kernel))?.is_none() {
        return Err(failed(
            "did not put this kernel in it, or compressed the kernel",
        ));
    }
    Ok(Some(image))
}

fn stamped(elf: &Elf) -> (Vec<u8>, Option<Stamp>) {
    let mut bytes = elf.bytes.to_vec();
    let stamp = elf.request_block().map(|block| {
        let stamp = (crc32fast::hash(&elf.loadable_part()) | 1).to_le_bytes();
        let end = block.offset as usize + BLOCK_SIZE;
        bytes[end - stamp.len()..end].copy_from_slice(&stamp);
        stamp
    });
    (bytes, stamp)
}

fn run_to_end(mut command: Command, cancel: &Cancel) -> io::Result<(Exit, String)> {
    command.stdin(Stdio::null());
    let mut child = Child::spawn(command, Capture::Merged)?;
    let (mut output_text, buffer) = (Clipped::default(), &mut [0; 4096]);
    while !cancel.is_cancelled() {
        match child.read(buffer, Duration::from_millis(100))? {
            Reading::Bytes(count) => output_text.push(&buffer[..count]),
            Reading::Quiet => {}
            Reading::Ended(exit) => return Ok((exit, output_text.take())),
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}
