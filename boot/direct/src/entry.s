# From the PVH entry to long mode. On entry the CPU is in 32-bit protected mode, paging and
# interrupts are off, there is no stack, and %ebx points to the start info.

.pushsection .note.Xen, "a", @note
    .balign 4
    .long 4, 8, 18                      # name size, value size, XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad pvh_start
.popsection

.pushsection .text.pvh_start, "ax"
.code32
.globl pvh_start
pvh_start:
    lgdt pvh_gdt_pointer
    mov $0x20, %eax                     # PAE
    mov %eax, %cr4
    mov $pvh_level4, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx               # EFER
    mov $0x900, %eax                    # long mode, no-execute
    xor %edx, %edx
    wrmsr
    mov $0x80010033, %eax               # paging, write protection, protected mode
    mov %eax, %cr0
    ljmp $8, $1f

.code64
    # Long mode ignores the data segments, but `iretq` checks the selector that it restores.
1:  xor %eax, %eax
    mov %eax, %ss

    # A reset leaves RAM as it was.
    mov $pvh_bss_start, %edi
    mov $pvh_bss_end, %ecx
    sub %edi, %ecx
    shr $3, %ecx
    cld
    rep stosq

    mov $pvh_stack_top, %esp
    xor %ebp, %ebp                      # ends the chain of frame pointers
    mov %ebx, %edi
    call pvh_main
    ud2
.popsection

.pushsection .rodata.pvh_gdt, "a"
    .balign 8
pvh_gdt:
    .quad 0
    .quad 0x00af9b000000ffff            # 64-bit code
pvh_gdt_pointer:
    .word pvh_gdt_pointer - pvh_gdt - 1
    .long pvh_gdt
.popsection

.pushsection .pvh_stack, "aw", @nobits
    .skip 4096 + 256 * 1024
pvh_stack_top:
.popsection

# The assembler fills the page tables, so that the boot does not have to.
.pushsection .data.pvh_tables, "aw"
    .set .Lsmall, 0x63                  # present, writable, accessed, dirty
    .set .Llarge, 0xe3
    .set .Ltable, 0x23
    .balign 4096
pvh_level4:
    .quad pvh_level3 + .Ltable
    .fill 511, 8, 0
pvh_level3:
    .irp gib, 0, 1, 2, 3
    .quad pvh_level2 + \gib * 4096 + .Ltable
    .endr
    .quad pvh_alias + .Ltable
    .fill 507, 8, 0
# The first 2 MiB again, at 4 GiB: a loader may leave its tables in the null page.
pvh_alias:
    .quad .Llarge
    .fill 511, 8, 0
pvh_level2:
    .quad pvh_level1 + .Ltable
    .set .Laddress, 0x200000
    .rept 2047
    .quad .Laddress + .Llarge
    .set .Laddress, .Laddress + 0x200000
    .endr
pvh_level1:
    .set .Laddress, 0
    .rept 512
    .if .Laddress == 0 || .Laddress == 0x100000
    .quad 0                             # the null page and the stack's guard
    .else
    .quad .Laddress + .Lsmall
    .endif
    .set .Laddress, .Laddress + 0x1000
    .endr
.popsection
