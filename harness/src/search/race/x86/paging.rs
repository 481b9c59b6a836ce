//! Translates a side's addresses, by walking the kernel's page tables as the CPU does.
//!
//! A search needs this to see that two addresses name the same memory, that an access depends on a
//! page table entry, and that an address belongs to a device.
//!
//! The tables hold physical addresses. A *window* is the mapping through which the kernel reaches
//! them. No hook names it, so the first search of a boot tries the usual ones.

use x86_64::registers::control::{Cr3, Cr4, Cr4Flags};
use x86_64::registers::model_specific::{ApicBase, Msr};
use x86_64::structures::paging::PageTableFlags as Flags;

use super::cpu::Idt;
use crate::base::arena::Region;
use crate::base::once::Once;
use crate::search::race::scheduler::{List, SIDES};

pub const PAGE_SIZE: usize = 4096;
const GIB: usize = 1 << 30;
const FRAME_BITS: usize = 0x000f_ffff_ffff_f000;
const CACHED_PAGES: usize = 32;

static LAYOUT: Once<Layout> = Once::new();

/// What an address leads to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Backing {
    /// Nothing: an access faults.
    #[default]
    Unmapped,
    /// RAM, or anything if the page tables cannot be read.
    Ram,
    /// The registers of a device, which the CPU does not cache.
    Device,
    /// The local APIC, of which each CPU sees its own.
    LocalApic,
}

/// The translation of one virtual page.
#[derive(Clone, Copy, Default)]
pub struct Page {
    /// The virtual address, and the value of [`Translations::flushes`] when it was translated.
    key: (usize, u64),
    /// The physical address, or the virtual one if that is not known.
    pub frame: usize,
    pub backing: Backing,
    pub writable: bool,
    /// The physical addresses of the entries that map it, from the top table down, and then zeros.
    pub entries: [usize; 5],
    /// For each side, whether its reads of `entries` have been recorded.
    pub recorded: [bool; SIDES],
}

/// How the kernel reaches its page tables.
#[derive(Clone, Copy)]
enum Window {
    /// All physical memory is mapped from this address on.
    Direct(usize),
    /// The top table's entry with this index points at that table.
    Recursive(usize),
}

/// The facts that stay the same for a whole boot.
struct Layout {
    window: Option<Window>,
    levels: usize,
    apic: usize,
    /// The base and mask of each memory type range (MTRR), and whether it is uncached.
    ranges: heapless::Vec<(usize, usize, bool), 16>,
    /// Whether memory outside those ranges is uncached, or `None` if no firmware has set them up.
    uncached_by_default: Option<bool>,
}

/// A cache of translations. Like a TLB, it is flushed by `invlpg`.
pub struct Translations {
    layout: &'static Layout,
    idt: Idt,
    pages: List<Page>,
    flushes: u64,
    /// Whether any address could not be translated, because a page table was out of reach.
    pub missed_a_table: bool,
}

impl Translations {
    /// The room that [`Self::new`] needs.
    pub const BYTES: usize = (CACHED_PAGES + 1) * size_of::<Page>();

    pub fn new(room: Region<Page>, idt: Idt) -> Self {
        let mut pages = List::new(room);
        (0..CACHED_PAGES).for_each(|_| _ = pages.push(Page::default()));
        let layout = LAYOUT.get().or_else(|| LAYOUT.set(Layout::find(idt)));
        Self {
            layout: layout.expect("only one search runs at a time"),
            idt,
            pages,
            flushes: 1,
            missed_a_table: false,
        }
    }

    #[inline(always)]
    pub fn flush(&mut self) {
        self.flushes = self.flushes.wrapping_add(1);
    }

    /// The page that holds `address`. The stepping IDT must be loaded, or a table that is out of
    /// reach crashes the kernel.
    #[inline(always)]
    pub fn page(&mut self, address: usize) -> &mut Page {
        let key = (address & !(PAGE_SIZE - 1), self.flushes);
        let page = &mut self.pages[address / PAGE_SIZE % CACHED_PAGES];
        if (page.key.0 != key.0) | (page.key.1 != key.1) | (page.backing == Backing::Unmapped) {
            *page = Page {
                key,
                frame: key.0,
                ..Page::default()
            };
            let layout = self.layout;
            if (layout.window).is_none_or(|w| layout.walk(w, self.idt, page).is_none()) {
                layout.guess(page);
                self.missed_a_table = true;
            }
        }
        page
    }
}

impl Layout {
    #[cold]
    fn find(idt: Idt) -> Self {
        const HAS_MTRRS: u32 = 1 << 12;
        const ENABLED: usize = 1 << 11;
        let mut layout = Self {
            window: None,
            levels: 4 + usize::from(Cr4::read().contains(Cr4Flags::L5_PAGING)),
            apic: ApicBase::read_raw().0.start_address().as_u64() as usize,
            ranges: heapless::Vec::new(),
            uncached_by_default: None,
        };
        // SAFETY: it reads only MTRRs, once `cpuid` and their count have shown that they exist.
        let mtrr = |number: usize| unsafe { Msr::new(number as u32).read() } as usize;
        let is_uncached = |memory_type: usize| memory_type as u8 == 0;
        if core::arch::x86_64::__cpuid(1).edx & HAS_MTRRS != 0 && mtrr(0x2ff) & ENABLED != 0 {
            layout.uncached_by_default = Some(is_uncached(mtrr(0x2ff)));
            let pairs = (0..mtrr(0xfe) & 0xff).map(|n| (mtrr(0x200 + 2 * n), mtrr(0x201 + 2 * n)));
            for (base, mask) in pairs.filter(|(_, mask)| mask & ENABLED != 0) {
                _ = (layout.ranges).push((base, mask & FRAME_BITS, is_uncached(base)));
            }
        }
        layout.window = idt.while_loaded(|| layout.find_window(idt));
        layout
    }

    /// The first usual window through which the top table turns out to map itself.
    fn find_window(&self, idt: Idt) -> Option<Window> {
        let root = root_table();
        // A kernel's stack, its arena or its code often lies in the direct map.
        let inside = [
            &raw const root as usize,
            idt.address(),
            root_table as *const () as usize,
        ];
        let nearby =
            (0..8).flat_map(|gib| inside.map(|a| (a & !(GIB - 1)).wrapping_sub(gib * GIB)));
        let slots = (1..512).map(|index| self.canonical(index << self.shift(0)));
        let direct = [0].into_iter().chain(nearby).chain(slots);
        let recursive = (0..512).rev().map(Window::Recursive);
        direct.map(Window::Direct).chain(recursive).find(|&window| {
            let mut page = Page::default();
            page.key.0 = self.table_address(window, root, 0, 0);
            self.walk(window, idt, &mut page).is_some()
                && (page.backing, page.frame) == (Backing::Ram, root)
        })
    }

    /// How many low bits of an address lie below the index into the table at `depth`.
    fn shift(&self, depth: usize) -> usize {
        12 + 9 * (self.levels - 1 - depth)
    }

    fn canonical(&self, address: usize) -> usize {
        let unused = 64 - 9 - self.shift(0);
        ((address << unused) as isize >> unused) as usize
    }

    /// Where to read the table that is at the physical address `table`, `depth` levels below the
    /// top, on the way to `address`.
    #[inline(always)]
    fn table_address(&self, window: Window, table: usize, depth: usize, address: usize) -> usize {
        match window {
            Window::Direct(start) => start.wrapping_add(table),
            Window::Recursive(index) => {
                let (top, below) = (self.shift(0), (1 << (self.shift(0) + 9)) - 1);
                let above = |address: usize, _| index << top | (address & below) >> 9;
                self.canonical((depth..self.levels).fold(address, above) & !(PAGE_SIZE - 1))
            }
        }
    }

    /// Fills `page` in. Gives `None` if a table is out of reach.
    #[inline(never)]
    fn walk(&self, window: Window, idt: Idt, page: &mut Page) -> Option<()> {
        let (address, mut table, mut writable) = (page.key.0, root_table(), true);
        if self.canonical(address) != address {
            return Some(());
        }
        for depth in 0..self.levels {
            let offset = (address >> self.shift(depth)) % 512 * size_of::<u64>();
            let entry = idt.try_read(self.table_address(window, table, depth, address) + offset)?;
            let flags = Flags::from_bits_retain(entry as u64);
            page.entries[depth] = table + offset;
            if !flags.contains(Flags::PRESENT) {
                break;
            }
            (table, writable) = (
                entry & FRAME_BITS,
                writable && flags.contains(Flags::WRITABLE),
            );
            if depth + 1 == self.levels || flags.contains(Flags::HUGE_PAGE) {
                let within = (1 << self.shift(depth)) - 1;
                (page.frame, page.writable) = (table & !within | address & within, writable);
                page.backing = self.backing(page.frame, flags.contains(Flags::NO_CACHE));
                break;
            }
        }
        Some(())
    }

    fn backing(&self, frame: usize, mapped_uncached: bool) -> Backing {
        let is_device = match (frame, self.uncached_by_default) {
            _ if frame == self.apic => return Backing::LocalApic,
            // A PC has no RAM here, and emulators do not mind how the kernel maps it.
            (0xa_0000..0xc_0000 | 0xe000_0000..0x1_0000_0000, _) => true,
            (..0x10_0000, _) => false,
            (_, None) => (3 * GIB..4 * GIB).contains(&frame),
            (_, Some(default)) => (self.ranges.iter())
                .filter(|(base, mask, _)| (frame ^ base) & mask == 0)
                .map(|&(_, _, uncached)| uncached)
                .max()
                .unwrap_or(default),
        };
        match is_device || mapped_uncached {
            true => Backing::Device,
            false => Backing::Ram,
        }
    }

    /// Without its tables, a page is RAM unless its address ends like an interrupt controller's.
    #[cold]
    fn guess(&self, page: &mut Page) {
        page.writable = true;
        page.backing = match page.frame as u32 as usize {
            low @ 0xfec0_0000..0xfef0_0000 => self.backing(low, true),
            _ => Backing::Ram,
        };
    }
}

fn root_table() -> usize {
    Cr3::read_raw().0.start_address().as_u64() as usize
}
