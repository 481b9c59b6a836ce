//! Frames, the heap and address spaces.

use alloc::{boxed::Box, vec::Vec};
use core::hint::black_box;

use kernel_example::Error;
use kernel_example::mm::paging::{self, Access};
use kernel_example::mm::{AddressSpace, Frame, PAGE_SIZE, Shared, USER_END, USER_START};
use kernel_example::mm::{frames, heap};
use kernel_example::sched::thread;
use kharness::{Result, check, check_eq, check_ge, check_ne, fault};

/// Two pages before the end of what one page table maps, so that longer ranges need a second.
const NEAR_TABLE_END: usize = USER_START + 510 * PAGE_SIZE;

fn space_with_page(access: Access) -> Result<AddressSpace> {
    let mut space = AddressSpace::new()?;
    space.map(USER_START, 1, access)?;
    Ok(space)
}

#[kharness::test]
fn frames_are_counted_out_and_in() -> Result {
    let before = frames::available();
    let pair = (Frame::dirty()?, Frame::dirty()?);
    check_ne!(pair.0.address(), pair.1.address());
    check_eq!(frames::available(), before - 2);
    drop(pair);
    check_eq!(frames::available(), before);
    Ok(())
}

#[kharness::test]
fn a_reused_frame_is_zeroed() -> Result {
    let mut first = Frame::dirty()?;
    first.fill(0xaa);
    let address = first.address();
    drop(first);
    let second = Frame::zeroed()?;
    check_eq!(second.address(), address);
    check!(second.iter().all(|&byte| byte == 0));
    Ok(())
}

#[kharness::test]
fn threads_never_share_a_frame() -> Result {
    thread::in_parallel::<4>(|index| {
        for _ in 0..20 {
            let mut frame = kharness::require_ok!(Frame::dirty());
            frame[100] = index as u8;
            thread::yield_now();
            check_eq!(frame[100], index as u8);
        }
    })?;
    Ok(())
}

#[kharness::test]
fn the_heap_honours_alignment() {
    #[repr(align(4096))]
    struct Page(u8);
    let page = black_box(Box::new(Page(7)));
    check_eq!((&raw const *page).addr() % 4096, 0);
    check_eq!(page.0, 7);
}

#[kharness::test]
fn a_growing_vector_keeps_its_contents() {
    let mut numbers = Vec::new();
    (0..1000u32).for_each(|number| black_box(&mut numbers).push(number));
    check!(numbers.into_iter().eq(0..1000));
}

#[kharness::test]
fn the_heap_counts_its_bytes() {
    let used = || {
        // The harness holds freed blocks back for a while, to catch writes to them.
        kharness::ledger::settle();
        heap::with_usage(|used| used)
    };
    let before = used();
    let block = black_box(Box::new([0u8; 256]));
    check_ge!(used(), before + 256);
    drop(block);
    check_eq!(used(), before);
}

#[kharness::test]
fn more_than_the_heap_is_refused() {
    let mut bytes = Vec::<u8>::new();
    check!(
        black_box(&mut bytes)
            .try_reserve_exact(heap::size() + 1)
            .is_err()
    );
}

#[kharness::test]
fn a_shared_value_lives_until_its_last_reference_goes() -> Result {
    let inner = Shared::new(5)?;
    let first = Shared::new(inner.clone())?;
    let second = first.clone();
    drop(first);
    check_eq!((**second, Shared::references(&inner)), (5, 2));
    drop(second);
    check_eq!(Shared::references(&inner), 1);
    Ok(())
}

#[kharness::test]
fn a_copy_crosses_pages() -> Result {
    let mut space = AddressSpace::new()?;
    space.map(USER_START, 2, Access::ReadWrite)?;
    space.copy_to_user(USER_START + PAGE_SIZE - 2, b"span")?;
    let mut buffer = [0xff; 6];
    space.copy_from_user(&mut buffer, USER_START + PAGE_SIZE - 3)?;
    check_eq!(&buffer, b"\0span\0");
    Ok(())
}

#[kharness::test]
fn spaces_do_not_see_each_other() -> Result {
    let one = space_with_page(Access::ReadWrite)?;
    let other = space_with_page(Access::ReadWrite)?;
    one.copy_to_user(USER_START, &[1])?;
    let mut byte = [0xff];
    other.copy_from_user(&mut byte, USER_START)?;
    check_eq!(byte, [0]);
    check!(!paging::is_readable(USER_START));
    Ok(())
}

#[kharness::test]
fn a_read_only_page_refuses_writes() -> Result {
    let space = space_with_page(Access::ReadOnly)?;
    check_eq!(space.copy_to_user(USER_START, &[1]), Err(Error::BadAddress));
    check_eq!(space.copy_from_user(&mut [0], USER_START), Ok(()));
    Ok(())
}

#[kharness::test]
fn an_unmapped_page_is_gone_at_once() -> Result {
    let mut space = space_with_page(Access::ReadWrite)?;
    space.copy_to_user(USER_START, &[1])?;
    check_eq!(space.unmap(USER_START, 2), Err(Error::BadAddress));
    space.unmap(USER_START, 1)?;
    check_eq!(space.copy_to_user(USER_START, &[1]), Err(Error::BadAddress));
    Ok(())
}

#[kharness::test(cases(
    empty = (USER_START, 0, Error::InvalidArgument),
    unaligned = (USER_START + 1, 1, Error::InvalidArgument),
    in_the_kernel = (0x20_0000, 1, Error::BadAddress),
    past_the_end = (USER_END - PAGE_SIZE, 2, Error::BadAddress),
    overflowing = (USER_START, usize::MAX, Error::BadAddress),
))]
fn a_bad_range_is_not_mapped(start: usize, pages: usize, error: Error) -> Result {
    check_eq!(
        AddressSpace::new()?.map(start, pages, Access::ReadWrite),
        Err(error)
    );
    Ok(())
}

#[kharness::test]
fn an_overlap_maps_nothing() -> Result {
    let mut space = AddressSpace::new()?;
    space.map(USER_START + PAGE_SIZE, 1, Access::ReadWrite)?;
    check_eq!(
        space.map(USER_START, 3, Access::ReadWrite),
        Err(Error::AlreadyExists)
    );
    check!(!space.is_mapped(USER_START));
    check!(space.is_mapped(USER_START + PAGE_SIZE));
    Ok(())
}

#[kharness::test]
fn a_failed_mapping_is_rolled_back() -> Result {
    let mut space = AddressSpace::new()?;
    fault::MAPPING.fail_nth(3);
    check_eq!(
        space.map(USER_START, 3, Access::ReadWrite),
        Err(Error::NoMemory)
    );
    check!(!space.is_mapped(USER_START));
    Ok(())
}

#[kharness::test]
fn sweep_mapping_a_range() {
    fault::sweep(|| {
        let Ok(mut space) = AddressSpace::new() else {
            return;
        };
        let mapped = space.map(NEAR_TABLE_END, 3, Access::ReadWrite).is_ok();
        for page in 0..3 {
            check_eq!(space.is_mapped(NEAR_TABLE_END + page * PAGE_SIZE), mapped);
        }
    });
}
