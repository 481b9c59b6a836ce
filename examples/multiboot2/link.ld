ENTRY(_start)
HIGHER_HALF = 0xffffffff80000000;

SECTIONS {
    . = 1M;
    .boot : { KEEP(*(.boot)) }

    . += HIGHER_HALF;
    .text ALIGN(4K) : AT(ADDR(.text) - HIGHER_HALF) { *(.text .text.*) }
    .rodata ALIGN(4K) : AT(ADDR(.rodata) - HIGHER_HALF) { *(.rodata .rodata.*) }
    .data ALIGN(4K) : AT(ADDR(.data) - HIGHER_HALF) { *(.data .data.* .got) }
    .bss ALIGN(4K) : AT(ADDR(.bss) - HIGHER_HALF) {
        *(.bss .bss.*)
        . = ALIGN(16) + 128K;
        stack_top = .;
    }
}
