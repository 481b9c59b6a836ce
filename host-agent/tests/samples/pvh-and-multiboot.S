/* A 64-bit ELF kernel that GRUB can load by Multiboot and QEMU by PVH. It prints one pass. */
    .section .note.Xen, "a", @note
    .long 4, 4, 18
    .asciz "Xen"
    .long _start

    .text
    .code32
    .set MAGIC, 0x1badb002
    .set FLAGS, 3
    .long MAGIC, FLAGS, -(MAGIC + FLAGS)

    .globl _start
_start:
    mov $0x3f8, %dx
    mov $results, %esi
next:
    lodsb
    test %al, %al
    jz exit
    out %al, %dx
    jmp next
exit:
    mov $0x10, %al
    out %al, $0xf4
    hlt
results:
    .asciz "TAP version 14\n1..1\nok 1 - entered\n"
