/* A kernel that is not ours. It prints its boot.conf, so a test decides what its console says. */
    .section .note.Xen, "a", @note
    .long 4, 4, 18
    .asciz "Xen"
    .long _start

    .text
    .code32
    .globl _start
_start:
    /* Checks that both ends of a large image arrived, and that what follows it is zero. */
    cmpl $0x5a5a5a5a, first
    jne exit
    cmpl $0x5a5a5a5a, last - 4
    jne exit
    mov $zeros, %edi
    mov $0x100000, %ecx
    xor %eax, %eax
    repe scasl
    jne exit

    mov 16(%ebx), %ebp              /* module 0 */
    mov (%ebp), %esi
    mov 8(%ebp), %ecx
    mov $0x3f8, %dx
    rep outsb
exit:
    mov $0x10, %al
    out %al, $0xf4
    hlt

    /* Together these cover the pages from 8 MiB up that OVMF holds. */
    .data
first:
    .fill 0x1000000, 1, 0x5a
last:
    .bss
zeros:
    .skip 0x400000
