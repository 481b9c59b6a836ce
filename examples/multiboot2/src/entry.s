# From GRUB's 32-bit entry to long mode, with the first GiB mapped at 0 and at HIGHER_HALF.

.pushsection .boot, "awx"
    .balign 8
    .long 0xe85250d6, 0, 24, (1 << 32) - (0xe85250d6 + 24) # magic, i386, size, checksum
    .long 0, 8                                      # the end tag

.code32
.globl _start
_start:
    lgdt gdt_pointer
    mov $level4, %eax
    mov %eax, %cr3
    mov $0x20, %eax                     # PAE
    mov %eax, %cr4
    mov $0xc0000080, %ecx               # EFER
    rdmsr
    bts $8, %eax                        # long mode
    wrmsr
    mov %cr0, %eax
    bts $31, %eax                       # paging
    mov %eax, %cr0
    ljmp $8, $1f

.code64
1:  movabs $stack_top, %rsp
    xor %ebp, %ebp                      # ends the chain of frame pointers
    movabs $kernel_main, %rax
    call *%rax

    .balign 8
gdt:
    .quad 0, 0x00af9b000000ffff         # 64-bit code
gdt_pointer:
    .word 15
    .long gdt

    .balign 4096
level4:
    .quad level3 + 3
    .fill 510, 8, 0
    .quad level3 + 3
level3:
    .quad level2 + 3
    .fill 509, 8, 0
    .quad level2 + 3, 0
level2:
    .rept 512
    .quad (. - level2) / 8 * 0x200000 + 0x83
    .endr
.popsection
