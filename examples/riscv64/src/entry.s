.pushsection .text.entry, "ax"
.globl _start
_start:
    # A reset leaves RAM as it was.
    la t0, bss_start
    la t1, bss_end
1:  sd zero, (t0)
    addi t0, t0, 8
    bltu t0, t1, 1b

    la t0, vector
    csrw stvec, t0
    la sp, stack_top
    li s0, 0                            # ends the chain of frame pointers
    tail kernel_main

.balign 4
vector:
    csrr a0, sepc
    mv a1, s0
    csrr a2, scause
    csrr a3, stval
    tail trap
.popsection
