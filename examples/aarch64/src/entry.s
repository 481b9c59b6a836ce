.pushsection .text.entry, "ax"
.globl _start
_start:
    // A reset leaves RAM as it was.
    ldr x0, =bss_start
    ldr x1, =bss_end
1:  stp xzr, xzr, [x0], #16
    cmp x0, x1
    b.lo 1b

    ldr x0, =vectors
    msr vbar_el1, x0
    ldr x0, =stack_top
    mov sp, x0
    mov x29, xzr                        // ends the chain of frame pointers
    b kernel_main

.balign 2048
vectors:
.rept 16
    mrs x0, elr_el1
    mov x1, x29
    mrs x2, esr_el1
    mrs x3, far_el1
    b exception
    .balign 128
.endr
.popsection
