//! Single-stepping on x86_64: the trap flag, the debug trap, and what tells one CPU from another.

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicUsize;

use x86_64::instructions::segmentation::{CS, Segment};

use crate::base::arena::Region;

pub const TRAP_FLAG: usize = 1 << 8;
pub const INTERRUPT_FLAG: usize = 1 << 9;

pub const RCX: usize = 1;
pub const RSI: usize = 6;
pub const RDI: usize = 7;

const FS_BASE: u32 = 0xc000_0100;
const GS_BASE: u32 = 0xc000_0101;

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
    /// Lays out a call of `entry` with `arguments` on the stack that ends at `top`.
    ///
    /// # Safety
    /// Nothing else uses the stack, and `top` is aligned to 16.
    #[inline]
    pub unsafe fn for_call(top: usize, entry: usize, arguments: [usize; 2]) -> *mut Self {
        let (cs, ss): (usize, usize);
        let rsp = top - size_of::<usize>();
        let registers = (rsp - size_of::<Self>()) as *mut Self;
        // SAFETY: reading selectors has no effect, and the caller vouches for the stack.
        unsafe {
            asm!("mov {:e}, cs", "mov {:e}, ss", out(reg) cs, out(reg) ss,
                options(nomem, nostack, preserves_flags));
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

/// The stack pointer of whoever is inside [`step`].
static STEPPER: AtomicUsize = AtomicUsize::new(0);

/// Resumes a side until its next debug trap, and gives its new registers.
///
/// # Safety
/// [`Gates::load`] is in force on this CPU, interrupts are off, and no other CPU is stepping.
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

/// Reads a word. [`skip_read`] relies on the read's three bytes.
#[unsafe(naked)]
unsafe extern "sysv64" fn read_word(address: usize) -> usize {
    naked_asm!("mov rax, [rdi]", "ret")
}

/// The handler of a fault in [`read_word`], which then gives all ones.
#[unsafe(naked)]
unsafe extern "sysv64" fn skip_read() {
    naked_asm!("pop rax", "add qword ptr [rsp], 3", "mov rax, -1", "iretq")
}

/// An interrupt gate that leads to `handler`.
#[inline]
fn gate_to(handler: unsafe extern "sysv64" fn()) -> [u64; 2] {
    const INTERRUPT_GATE: u64 = 0x8e << 40;
    let (entry, cs) = (handler as usize as u64, u64::from(CS::get_reg().0));
    let low = entry & 0xffff | cs << 16 | INTERRUPT_GATE | (entry >> 16) << 48;
    [low, entry >> 32]
}

/// Where an interrupt descriptor table is.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Gates {
    limit: u16,
    base: *mut [u64; 2],
}

impl Gates {
    /// The room that [`Self::for_stepping`] needs.
    pub const BYTES: usize = 257 * size_of::<[u64; 2]>();

    #[inline]
    fn current() -> Self {
        let mut gates = Self {
            limit: 0,
            base: core::ptr::null_mut(),
        };
        // SAFETY: it writes only `gates`.
        unsafe { asm!("sidt [{}]", in(reg) &raw mut gates, options(nostack, preserves_flags)) };
        gates
    }

    /// A copy of the kernel's table, with the debug trap led to [`step`].
    pub fn for_stepping(room: Region<[u64; 2]>) -> Self {
        const DEBUG: usize = 1;
        let Self { limit, base } = Self::current();
        // A kernel that has loaded no table still has the one from real mode.
        let bytes = if base.is_null() {
            0
        } else {
            usize::from(limit) + 1
        };
        let present = bytes / size_of::<[u64; 2]>();
        for (vector, gate) in room[..256].iter_mut().enumerate() {
            // SAFETY: the CPU's own table is mapped up to its limit.
            let kernels = (vector < present).then(|| unsafe { base.add(vector).read_unaligned() });
            gate.write(kernels.unwrap_or_default());
        }
        room[DEBUG].write(gate_to(trap));
        Self {
            limit: 256 * size_of::<[u64; 2]>() as u16 - 1,
            base: room.as_mut_ptr().cast(),
        }
    }

    pub fn address(&self) -> usize {
        self.base as usize
    }

    /// Reads the word at `address`, or gives `None` if that faults. These gates come from
    /// [`Self::for_stepping`] and are loaded, and interrupts are off.
    #[inline]
    pub fn try_read(&self, address: usize) -> Option<usize> {
        const GENERAL_PROTECTION_AND_PAGE_FAULT: usize = 13;
        // SAFETY: the table has 256 gates. Only the read can fault while two of them are replaced.
        unsafe {
            let gates = self.base.add(GENERAL_PROTECTION_AND_PAGE_FAULT).cast();
            let kernels = core::ptr::replace(gates, [gate_to(skip_read); 2]);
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
        let former = Self::current();
        // SAFETY: the caller's promise.
        unsafe { asm!("lidt [{}]", in(reg) self, options(nostack, preserves_flags)) };
        former
    }
}

/// The segment bases through which a kernel finds its per-CPU data and its current task.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Identity {
    pub fs: usize,
    pub gs: usize,
}

impl Identity {
    #[inline]
    pub fn current() -> Self {
        let (fs, gs) = (read_msr(FS_BASE), read_msr(GS_BASE));
        Self { fs, gs }
    }

    /// Gives the calling CPU, which has this identity, the `next`.
    ///
    /// # Safety
    /// Interrupts are off, and no other CPU is using `next`.
    #[inline]
    pub unsafe fn change_to(self, next: Self) {
        for (msr, old, new) in [(FS_BASE, self.fs, next.fs), (GS_BASE, self.gs, next.gs)] {
            if old != new {
                // SAFETY: the caller's promise.
                unsafe {
                    asm!("wrmsr", in("ecx") msr, in("eax") new as u32, in("edx") (new >> 32) as u32,
                        options(nostack, preserves_flags));
                }
            }
        }
    }
}

#[inline]
fn read_msr(msr: u32) -> usize {
    let (low, high): (u32, u32);
    // SAFETY: every x86_64 CPU has the registers that this module names.
    unsafe {
        asm!("rdmsr", in("ecx") msr, out("eax") low, out("edx") high,
            options(nomem, nostack, preserves_flags));
    }
    (high as usize) << 32 | low as usize
}
