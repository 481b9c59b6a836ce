//! The last step: leave long mode, move the kernel into place, and jump to it.
//!
//! The move may overwrite the firmware's stack and page tables, and the loader itself. So it runs
//! from a page of its own, with paging off and no stack.

use core::arch::{asm, global_asm};

use uefi::boot::MemoryType;

use crate::Result;
use crate::memory::Place;

/// Copy `bytes` from `from` to `to`, then add `zeros`.
#[repr(C)]
pub struct Move {
    pub from: u32,
    pub to: u32,
    pub bytes: u32,
    pub zeros: u32,
}

// Takes the start info in edi, the moves in esi and the entry in edx.
global_asm!(
    r#"
    .globl trampoline_start, trampoline_end
    .balign 8
trampoline_start:
    cli
    cld
    mov %edi, %ebx
    mov %esi, %ebp
    lea 4f(%rip), %rax
    push %rax
    pushw $23
    lgdt (%rsp)
    pushq $0
    pushq $0
    lidt (%rsp)
    mov $0x20, %eax                 // PAE alone: PCID and CET forbid turning paging off
    mov %cr4, %rcx
    and $0x1000, %ecx               // LA57 cannot change in long mode
    or %rcx, %rax
    mov %rax, %cr4
    pushq $8
    lea 1f(%rip), %rax
    push %rax
    lretq

    .code32
1:  mov $16, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    mov %eax, %fs
    mov %eax, %gs
    mov %edx, %esp
    mov $0x11, %eax                 // protected mode without paging
    mov %eax, %cr0
    xor %eax, %eax
    xor %edx, %edx
    mov $0xc0000080, %ecx           // EFER
    wrmsr
    mov %eax, %cr4

2:  mov 0(%ebp), %esi
    test %esi, %esi
    jz 3f
    mov 4(%ebp), %edi
    mov 8(%ebp), %ecx
    shr $2, %ecx
    rep movsl
    mov 8(%ebp), %ecx
    and $3, %ecx
    rep movsb
    mov 12(%ebp), %ecx
    and $3, %ecx
    rep stosb
    mov 12(%ebp), %ecx
    shr $2, %ecx
    rep stosl
    add $16, %ebp
    jmp 2b
3:  jmp *%esp

    .code64
    .balign 8
4:  .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff     // flat 32-bit code and data
trampoline_end:
    "#,
    options(att_syntax)
);

unsafe extern "C" {
    static trampoline_start: u8;
    static trampoline_end: u8;
}

/// A copy of the code above, and the moves that it is to make.
pub struct Trampoline {
    code: *const u8,
    moves: *const Move,
}

impl Trampoline {
    /// Puts both below 4 GiB, outside the kernel's `place`.
    pub fn new(moves: &[Move], place: &Place) -> Result<Self> {
        let start = &raw const trampoline_start;
        let size = &raw const trampoline_end as usize - start as usize;
        let code = place.allocate_outside(size, MemoryType::LOADER_CODE, u32::MAX)?;
        // SAFETY: the two labels enclose code of this program.
        code.copy_from_slice(unsafe { core::slice::from_raw_parts(start, size) });

        // A move from address 0 ends the list.
        let size = size_of_val(moves) + size_of::<Move>();
        let list = place.allocate_outside(size, MemoryType::LOADER_DATA, u32::MAX)?;
        list.fill(0);
        let list = list.as_mut_ptr().cast::<Move>();
        // SAFETY: `list` starts a page, and has room for the moves.
        unsafe { list.copy_from_nonoverlapping(moves.as_ptr(), moves.len()) };
        Ok(Self {
            code: code.as_ptr(),
            moves: list,
        })
    }

    /// Makes the moves and jumps to `entry`.
    ///
    /// # Safety
    /// Boot services must have ended, and no move may overwrite what a later one reads.
    pub unsafe fn enter(self, entry: u32, start_info: u32) -> ! {
        // SAFETY: UEFI maps memory one to one, so the code stays where it is when paging ends.
        unsafe {
            asm!(
                "jmp {}",
                in(reg) self.code,
                in("edi") start_info,
                in("rsi") self.moves,
                in("edx") entry,
                options(noreturn),
            )
        }
    }
}
