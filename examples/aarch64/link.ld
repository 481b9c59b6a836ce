ENTRY(_start)

SECTIONS {
    . = 0x40080000;
    .text : { KEEP(*(.text.entry)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.*) }
    .data : ALIGN(4K) { *(.data .data.*) }
    .bss : ALIGN(16) {
        bss_start = .;
        *(.bss .bss.*)
        . = ALIGN(16);
        bss_end = .;
        . += 128K;
        stack_top = .;
    }
}
