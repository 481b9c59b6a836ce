//! A redo journal that changes a run of sectors all at once, or not at all.
//!
//! New values go to the *log* first. The *commit record* then says how many they are, and only
//! after that are they copied *home*. Recovery copies a committed log again.

use crate::disk::Disk;

const COMMIT_RECORD: usize = 1;
const LOG: usize = 2;
const HOME: usize = 32;

/// The flush that a journal with a planted bug leaves out.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Nothing,
    FlushOfLog,
    FlushOfHome,
}

pub struct Journal {
    disk: Disk,
    missing: Missing,
    /// The power is cut after this many more writes.
    writes_left: usize,
}

impl Journal {
    pub fn open(missing: Missing) -> Self {
        Self {
            disk: Disk::open(),
            missing,
            writes_left: usize::MAX,
        }
    }

    pub fn cut_power_after(&mut self, writes: usize) {
        self.writes_left = writes;
    }

    pub fn read(&mut self, index: usize) -> u8 {
        self.disk.read(HOME + index)
    }

    /// Sets the first `count` sectors to `value`.
    pub fn fill(&mut self, count: usize, value: u8) {
        (0..count).for_each(|index| self.write(LOG + index, value));
        self.flush_unless(Missing::FlushOfLog);
        self.write(COMMIT_RECORD, count as u8);
        self.disk.flush();
        self.recover();
    }

    pub fn recover(&mut self) {
        for index in 0..self.disk.read(COMMIT_RECORD).into() {
            let value = self.disk.read(LOG + index);
            self.write(HOME + index, value);
        }
        self.flush_unless(Missing::FlushOfHome);
        self.write(COMMIT_RECORD, 0);
        self.disk.flush();
    }

    fn write(&mut self, sector: usize, value: u8) {
        self.disk.write(sector, value);
        self.writes_left -= 1;
        if self.writes_left == 0 {
            kharness::power_cut();
        }
    }

    fn flush_unless(&mut self, flush: Missing) {
        if self.missing != flush {
            self.disk.flush();
        }
    }
}
