//! Decodes a kernel's defmt frames into log lines. Their strings are only in its ELF file.

use std::cell::OnceCell;

#[cfg(feature = "cli")]
use defmt_decoder::Table;
/// Only the command runs a kernel's own tests, so a system test need not compile the decoder.
#[cfg(not(feature = "cli"))]
type Table = ();

/// A longer frame is cut, and then reported as damaged.
const LONGEST_FRAME: usize = 64 * 1024;

/// The defmt log of one machine.
pub struct Defmt<'a> {
    elf: &'a [u8],
    table: OnceCell<Result<Table, String>>,
    frame: Vec<u8>,
}

impl<'a> Defmt<'a> {
    /// Reads nothing until the first frame.
    pub fn new(elf: &'a [u8]) -> Self {
        Self {
            elf,
            table: OnceCell::new(),
            frame: Vec::new(),
        }
    }

    /// Forgets a frame that a dead kernel never finished.
    pub fn reset(&mut self) {
        self.frame.clear();
    }

    /// Takes more of a frame, and gives its line once it is whole.
    pub fn take(&mut self, bytes: &[u8], last: bool, slide: u64) -> Option<String> {
        if self.frame.len() < LONGEST_FRAME {
            self.frame.extend_from_slice(bytes);
        }
        let frame = last.then(|| std::mem::take(&mut self.frame))?;
        Some(match self.decode(&frame, slide) {
            Ok(line) => line + "\n",
            Err(why) => format!("(a defmt line that cannot be decoded: {why})\n"),
        })
    }

    #[cfg(not(feature = "cli"))]
    fn decode(&self, _frame: &[u8], _slide: u64) -> Result<String, String> {
        Err("kharness-host was built without the feature `cli`".into())
    }

    #[cfg(feature = "cli")]
    fn decode(&self, frame: &[u8], slide: u64) -> Result<String, String> {
        // defmt names a string by the low 16 bits of its address, so other text would come out.
        if !slide.is_multiple_of(1 << 16) {
            return Err("load the kernel at a multiple of 64 KiB".into());
        }
        let table = self.table.get_or_init(|| match Table::parse(self.elf) {
            Ok(table) => table.ok_or_else(|| "link the kernel with -Tdefmt.x".into()),
            Err(error) => Err(error.to_string()),
        });
        let (line, _) = table
            .as_ref()?
            .decode(frame)
            .map_err(|_| "it was damaged")?;
        Ok(line.display(false).to_string())
    }
}
