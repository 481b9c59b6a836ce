ENTRY(_start)

SECTIONS {
    . = 0x80200000;
    .text : { KEEP(*(.text.entry)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : ALIGN(4K) { *(.data .data.* .sdata .sdata.*) }
    .bss : ALIGN(16) {
        bss_start = .;
        *(.bss .bss.* .sbss .sbss.*)
        . = ALIGN(16);
        bss_end = .;
        . += 128K;
        stack_top = .;
    }
}
