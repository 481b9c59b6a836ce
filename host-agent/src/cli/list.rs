//! `kharness list`: the tests of an image, without booting it.

use std::path::PathBuf;

use crate::config::{SelectionOptions, heading};
use crate::error::{Result, exit};
use crate::image::{Image, cargo};
use crate::outcome::Update;
use crate::run::Selection;

/// Lists the tests of an image, without booting it
#[derive(clap::Args)]
pub struct Args {
    /// The kernel's ELF file, or a disk image that holds it
    image: PathBuf,
    #[command(flatten)]
    selection: SelectionOptions,
    /// The kernel's ELF file, for a disk image
    #[arg(long, value_name = "FILE", help_heading = heading::IMAGE)]
    elf: Option<PathBuf>,
    /// List the categories, not the tests
    #[arg(long, help_heading = heading::OUTPUT)]
    categories: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let image = Image::open(&args.image)?;
    let elf = args.elf.as_deref().map(Image::open).transpose()?;
    let kernel = image
        .kernel(elf.as_ref())?
        .ok_or_else(|| image.not_ours("it cannot be listed"))?;
    let elf_path = args.elf.as_ref().unwrap_or(&args.image);
    if let Some(warning) = cargo::check_for_lost_tests(elf_path, &kernel)? {
        super::run::print_notice(Update::Notice(warning));
    }
    let selection = Selection::new(&args.selection, &args.image)?;
    let chosen = selection.choose(&kernel)?;
    if chosen.is_empty() {
        return Err(selection.nothing_chosen(&kernel));
    }
    let tests = selection.shard_of(chosen).into_iter();
    let mut lines = Vec::from_iter(tests.map(|index| match args.categories {
        true => kernel.tests[index].category,
        false => &kernel.tests[index].name,
    }));
    if args.categories {
        lines.sort_unstable();
        lines.dedup();
    }
    super::print_lines(lines)?;
    Ok(exit::PASSED)
}
