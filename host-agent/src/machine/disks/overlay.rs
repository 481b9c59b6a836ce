//! What has been written to one disk. The bytes go to the end of a private file and never change
//! there, so a copy of an overlay copies only its index.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Base, SECTOR};
use crate::os::{FileExt, PrivateFile};

/// For each sector that was written, where its latest bytes are in the [`Store`].
type Index = BTreeMap<u64, u64>;

/// The file with the bytes of every write.
struct Store {
    file: PrivateFile,
    length: AtomicU64,
}

#[derive(Clone)]
struct Write {
    sectors: Range<u64>,
    stored_at: u64,
}

impl Write {
    fn entries(&self) -> impl Iterator<Item = (u64, u64)> + use<> {
        (self.sectors.clone()).zip((self.stored_at..).step_by(SECTOR as usize))
    }
}

/// The writes to one disk. Offsets and lengths are whole sectors.
#[derive(Clone, Default)]
pub struct Overlay {
    /// Made by the first write.
    store: Option<Arc<Store>>,
    flushed: Index,
    unflushed: Vec<Write>,
    /// The index of `unflushed`.
    cached: Index,
}

impl Overlay {
    /// Whether anything has been written.
    pub fn is_written(&self) -> bool {
        self.store.is_some()
    }

    /// The sectors of each unflushed write, the oldest first.
    pub fn unflushed(&self) -> impl Iterator<Item = Range<u64>> {
        self.unflushed.iter().map(|write| write.sectors.clone())
    }

    /// Fills `buffer` with what a kernel reads at `offset`.
    pub fn read(&self, base: &dyn Base, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        base.read(buffer, offset)?;
        let Some(store) = &self.store else {
            return Ok(());
        };
        for (sector, bytes) in (offset / SECTOR..).zip(buffer.chunks_mut(SECTOR as usize)) {
            if let Some(&at) = self.cached.get(&sector).or(self.flushed.get(&sector)) {
                store.file.0.read_exact_at(bytes, at)?;
            }
        }
        Ok(())
    }

    /// Adds an unflushed write.
    pub fn write(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let store = match &mut self.store {
            Some(store) => store,
            none => none.insert(Arc::new(Store {
                file: PrivateFile::on_disk()?,
                length: AtomicU64::new(0),
            })),
        };
        let length = bytes.len() as u64;
        let stored_at = store.length.fetch_add(length, Ordering::Relaxed);
        store.file.0.write_all_at(bytes, stored_at)?;
        let sectors = offset / SECTOR..(offset + length) / SECTOR;
        let write = Write { sectors, stored_at };
        self.cached.extend(write.entries());
        self.unflushed.push(write);
        Ok(())
    }

    /// Makes every write so far outlast a power cut.
    pub fn flush(&mut self) {
        self.unflushed.clear();
        self.flushed.extend(std::mem::take(&mut self.cached));
    }

    /// Takes one of `survivors` for each unflushed write, and undoes the write if that is `false`.
    pub fn cut_power(&mut self, survivors: &mut dyn Iterator<Item = bool>) {
        self.cached.clear();
        for (write, _) in self.unflushed.drain(..).zip(survivors).filter(|it| it.1) {
            self.flushed.extend(write.entries());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SECTORS: usize = 8;

    /// A disk in which each byte is 0xff.
    struct Erased;

    impl Base for Erased {
        fn size(&self) -> u64 {
            SECTORS as u64 * SECTOR
        }

        fn read(&self, buffer: &mut [u8], _: u64) -> io::Result<()> {
            buffer.fill(0xff);
            Ok(())
        }
    }

    fn contents(overlay: &Overlay) -> Vec<u8> {
        let mut bytes = vec![0; Erased.size() as usize];
        overlay.read(&Erased, &mut bytes, 0).unwrap();
        bytes
    }

    proptest! {
        #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_power_cut_leaves_the_flushed_writes_and_the_survivors(
            steps in prop::collection::vec((0..SECTORS - 2, 1..=3usize, any::<bool>(), 0..4), 0..20)
        ) {
            let mut overlay = Overlay::default();
            let (mut seen, mut after_cut) = (contents(&overlay), contents(&overlay));
            let mut survivors = Vec::new();
            for (value, (first, count, survives, flush)) in (0..).zip(steps) {
                let bytes = first * SECTOR as usize..(first + count) * SECTOR as usize;
                overlay.write(&vec![value; bytes.len()], bytes.start as u64).unwrap();
                seen[bytes.clone()].fill(value);
                survivors.push(survives);
                if flush == 0 {
                    overlay.flush();
                    (after_cut, survivors) = (seen.clone(), Vec::new());
                } else if survives {
                    after_cut[bytes].fill(value);
                }
            }
            prop_assert_eq!(overlay.unflushed().count(), survivors.len());
            let mut copy = overlay.clone();
            copy.cut_power(&mut survivors.into_iter());
            prop_assert_eq!(contents(&copy), after_cut);
            prop_assert_eq!(contents(&overlay), seen);
        }
    }
}
