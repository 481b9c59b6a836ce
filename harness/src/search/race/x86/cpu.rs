//! Single-stepping on x86_64: the trap flag, the debug trap, and what tells one CPU from another.

use core::arch::{asm, naked_asm};
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicUsize;

use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{CS, SS, Segment};
use x86_64::instructions::tables::{DescriptorTablePointer, lidt, sidt};
use x86_64::registers::model_specific::{FsBase, GsBase};
use x86_64::structures::idt::{Entry, HandlerFunc};

use crate::base::arch::InterruptsOff;
use crate::base::arena::Region;

pub const TRAP_FLAG: usize = 1 << 8;
pub const INTERRUPT_FLAG: usize = 1 << 9;

pub const RCX: usize = 1;
pub const RSI: usize = 6;
pub const RDI: usize = 7;

type Gate = Entry<HandlerFunc>;

/// A stopped side. It lies on the side's stack, where the trap left it.
#[repr(C)]
pub struct Registers {
    /// In the order of their numbers in an instruction.
    pub general: [usize; 16],
    pub rip: usize,
    cs: usize,
    pub flags: usize,
    pub rsp: usize,
    ss: usize,
}

impl Registers {
    /// Lays out a call of `entry` with `arguments` on the stack that ends at `top`, whose selector
    /// is `ss`.
    ///
    /// # Safety
    /// Nothing else uses the stack, and `top` is aligned to 16.
    #[inline]
    pub unsafe fn for_call(
        top: usize,
        entry: usize,
        arguments: [usize; 2],
        ss: usize,
    ) -> *mut Self {
        let cs = CS::get_reg().0.into();
        let rsp = top - size_of::<usize>();
        let registers = (rsp - size_of::<Self>()) as *mut Self;
        // SAFETY: all of it lies at the top of the stack, which nothing else uses.
        unsafe {
            // Word by word, because `memset` is slow under emulation. The zero return address and
            // frame pointer end a backtrace.
            (rsp as *mut usize).write_volatile(0);
            for number in 0..16 {
                (&raw mut (*registers).general[number]).write_volatile(0);
            }
            let registers = &mut *registers;
            [registers.general[RDI], registers.general[RSI]] = arguments;
            (registers.rip, registers.cs, registers.flags) = (entry, cs, TRAP_FLAG);
            (registers.rsp, registers.ss) = (rsp, ss);
        }
        registers
    }
}

/// The stack segment's selector. Long mode ignores it until `iretq`, so many kernels keep their
/// loader's, which their own GDT lacks. Then this gives the null selector, which ring 0 may use.
pub fn stack_selector() -> usize {
    let mut selector = usize::from(SS::get_reg().0);
    // SAFETY: `verw` only tests a selector, and never faults.
    unsafe {
        asm!("verw {0:x}", "cmovnz {0}, {1}", inout(reg) selector, in(reg) 0usize, options(nomem, nostack));
    }
    selector
}

/// The stack pointer of whoever is inside [`step`].
static STEPPER: AtomicUsize = AtomicUsize::new(0);

/// Resumes a side until its next debug trap, and gives its new registers.
///
/// # Safety
/// [`Idt::load`] is in force on this CPU, interrupts are off, and no other CPU is stepping.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn step(registers: *mut Registers) -> *mut Registers {
    naked_asm!(
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "    push \\register",
        ".endr",
        "mov [rip + {stepper}], rsp",
        "mov rsp, rdi",
        // The first rbp takes the place of rsp, which `iretq` restores.
        ".irp register, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15",
        "    pop \\register",
        ".endr",
        "iretq",
        stepper = sym STEPPER,
    )
}

/// The debug trap's handler, which returns from [`step`].
#[unsafe(naked)]
unsafe extern "sysv64" fn trap() {
    naked_asm!(
        ".irp register, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp",
        "    push \\register",
        ".endr",
        // The side's rsp lies past those eleven, rip, cs and the flags.
        "push [rsp + 14 * 8]",
        ".irp register, rbx, rdx, rcx, rax",
        "    push \\register",
        ".endr",
        "mov rax, rsp",
        "mov rsp, [rip + {stepper}]",
        "cld",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "    pop \\register",
        ".endr",
        "ret",
        stepper = sym STEPPER,
    )
}

/// Reads a word, with nothing on its stack but the return address.
#[unsafe(naked)]
unsafe extern "sysv64" fn read_word(address: usize) -> usize {
    naked_asm!("mov rax, [rdi]", "ret")
}

/// The handler of a fault in [`read_word`], which then gives all ones. It takes the stack pointer
/// from the exception's frame, since `iretq` may refuse the kernel's stack selector.
#[unsafe(naked)]
unsafe extern "sysv64" fn skip_read() {
    naked_asm!("mov rsp, [rsp + 4 * 8]", "mov rax, -1", "ret")
}

/// Copies `size` bytes with accesses of that size, which a device may require.
///
/// # Safety
/// `from` can be read and `to` can be written. `size` is 1, 2, 4, 8 or 16.
pub unsafe fn copy(from: usize, to: usize, size: u32) {
    // SAFETY: it touches only those bytes. Assembly allows an address that is not aligned.
    unsafe {
        asm!(
            "cmp ecx, 2", "jae 2f", "movsb", "jmp 5f",
            "2: ja 3f", "movsw", "jmp 5f",
            "3: shr ecx, 3", "jnz 4f", "movsd", "jmp 5f",
            "4: rep movsq",
            "5:",
            inout("rsi") from => _, inout("rdi") to => _, inout("ecx") size => _, options(nostack),
        );
    }
}

#[inline]
fn gate_to(handler: unsafe extern "sysv64" fn()) -> Gate {
    let mut gate = Gate::missing();
    // SAFETY: both handlers of this file take the frame that their exceptions push.
    unsafe { gate.set_handler_addr(VirtAddr::new_unsafe(handler as usize as u64)) };
    gate
}

/// Where an interrupt descriptor table is.
#[derive(Clone, Copy)]
pub struct Idt(DescriptorTablePointer);

impl Idt {
    /// The room that [`Self::for_stepping`] needs.
    pub const BYTES: usize = 257 * size_of::<Gate>();

    /// A copy of the kernel's table, with the debug trap led to [`step`].
    pub fn for_stepping(room: Region<Gate>) -> Self {
        const DEBUG: usize = 1;
        let DescriptorTablePointer { limit, base } = sidt();
        let (room, start) = (
            room[..256].as_mut_ptr().cast::<Gate>(),
            base.as_u64() as usize,
        );
        let count = ((usize::from(limit) + 1) / size_of::<Gate>()).min(256);
        let ours = Self(DescriptorTablePointer {
            limit: 256 * size_of::<Gate>() as u16 - 1,
            base: VirtAddr::from_ptr(room),
        });
        // A kernel that has loaded no table has the one from real mode, or the firmware's, which
        // it may no longer map.
        let last = start + (count * size_of::<Gate>()).saturating_sub(size_of::<usize>());
        let is_mapped = || {
            [start, last]
                .iter()
                .all(|&word| ours.try_read(word).is_some())
        };
        let count = if start != 0 && ours.while_loaded(is_mapped) {
            count
        } else {
            0
        };
        // SAFETY: `room` has 256 gates, and the first `count` of the kernel's are mapped.
        unsafe {
            let kernels = |vector| (start as *const Gate).add(vector).read_unaligned();
            (0..count).for_each(|vector| room.add(vector).write(kernels(vector)));
            (count..256).for_each(|vector| room.add(vector).write(Gate::missing()));
            room.add(DEBUG).write(gate_to(trap));
        }
        ours
    }

    /// Runs `work` with interrupts off, and with this table from [`Self::for_stepping`] loaded.
    pub fn while_loaded<T>(&self, work: impl FnOnce() -> T) -> T {
        let _off = InterruptsOff::new();
        // SAFETY: the table lies in the arena, and the kernel's is put back below.
        let kernels = unsafe { self.load() };
        let result = work();
        // SAFETY: it is the table that the kernel had loaded.
        unsafe { kernels.load() };
        result
    }

    pub fn address(&self) -> usize {
        self.0.base.as_u64() as usize
    }

    /// Reads the word at `address`, or gives `None` if that faults. This table comes from
    /// [`Self::for_stepping`] and is loaded, and interrupts are off.
    #[inline]
    pub fn try_read(&self, address: usize) -> Option<usize> {
        const GENERAL_PROTECTION_AND_PAGE_FAULT: usize = 13;
        // SAFETY: the table has 256 gates. Only the read can fault while two of them are replaced.
        unsafe {
            let gates = (self.address() as *mut Gate)
                .add(GENERAL_PROTECTION_AND_PAGE_FAULT)
                .cast();
            let kernels = core::ptr::replace(gates, MaybeUninit::new([gate_to(skip_read); 2]));
            let word = read_word(address);
            gates.write(kernels);
            (word != usize::MAX).then_some(word)
        }
    }

    /// Makes this the calling CPU's table, and gives the one that was.
    ///
    /// # Safety
    /// The table stays valid until another is loaded.
    #[inline]
    pub unsafe fn load(&self) -> Self {
        let former = Self(sidt());
        // SAFETY: the caller keeps the table valid.
        unsafe { lidt(&self.0) };
        former
    }
}

/// The segment bases through which a kernel finds its per-CPU data and its current task.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Identity {
    pub fs: u64,
    pub gs: u64,
}

impl Identity {
    #[inline]
    pub fn current() -> Self {
        // SAFETY: every x86_64 CPU has both registers.
        let (fs, gs) = unsafe { (FsBase::MSR.read(), GsBase::MSR.read()) };
        Self { fs, gs }
    }

    /// Gives the calling CPU, which has this identity, the `next`.
    ///
    /// # Safety
    /// Interrupts are off, and no other CPU is using `next`.
    #[inline]
    pub unsafe fn change_to(self, next: Self) {
        for (mut msr, old, new) in [
            (FsBase::MSR, self.fs, next.fs),
            (GsBase::MSR, self.gs, next.gs),
        ] {
            if old != new {
                // SAFETY: no handler can see a half-changed identity, and no other CPU has it.
                unsafe { msr.write(new) };
            }
        }
    }
}
