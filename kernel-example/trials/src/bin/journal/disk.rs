//! The virtio disk of QEMU's `microvm`, through the `virtio-drivers` crate.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use virtio_drivers::device::blk::{SECTOR_SIZE, VirtIOBlk};
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport};
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

/// Where the registers of the first virtio device are, and how many bytes each device has.
const REGISTERS: (usize, usize) = (0xfeb0_0000, 0x200);
const MOST_DEVICES: usize = 8;
const DMA_PAGES: usize = 64;

#[repr(align(4096))]
struct Page(#[expect(dead_code, reason = "the device reads it")] [u8; PAGE_SIZE]);

static mut DMA: [Page; DMA_PAGES] = [const { Page([0; _]) }; _];
static DMA_USED: AtomicUsize = AtomicUsize::new(0);

struct OneToOne;

// SAFETY: Memory is mapped one to one, and each zeroed page of `DMA` is handed out once.
unsafe impl Hal for OneToOne {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let first = DMA_USED.fetch_add(pages, Relaxed);
        assert!(first + pages <= DMA_PAGES, "no DMA page is left");
        let start = (&raw mut DMA).cast::<Page>().wrapping_add(first);
        (start.addr() as _, NonNull::new(start.cast()).unwrap())
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(address: PhysAddr, _: usize) -> NonNull<u8> {
        NonNull::new(address as *mut u8).unwrap()
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        buffer.as_ptr().expose_provenance() as _
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}

/// A disk that keeps one byte in each sector. A write is complete when its call returns.
pub struct Disk(VirtIOBlk<OneToOne, MmioTransport<'static>>);

impl Disk {
    /// Finds the disk. Only one may be open at a time.
    pub fn open() -> Self {
        let mut devices = (0..MOST_DEVICES).filter_map(|index| {
            let header = NonNull::new((REGISTERS.0 + index * REGISTERS.1) as *mut _)?;
            // SAFETY: `microvm` has virtio registers here, and no other transport is open.
            unsafe { MmioTransport::new(header, REGISTERS.1) }.ok()
        });
        let disk = devices.find(|device| device.device_type() == DeviceType::Block);
        Self(VirtIOBlk::new(disk.expect("the machine has no virtio disk")).unwrap())
    }

    pub fn read(&mut self, sector: usize) -> u8 {
        let mut bytes = [0; SECTOR_SIZE];
        self.0.read_blocks(sector, &mut bytes).unwrap();
        bytes[0]
    }

    pub fn write(&mut self, sector: usize, value: u8) {
        self.0.write_blocks(sector, &[value; SECTOR_SIZE]).unwrap();
    }

    pub fn flush(&mut self) {
        self.0.flush().unwrap();
    }
}
