/* The layout of a kernel that boots through kharness-boot. It runs where it is loaded.
   Sections that are not named here, such as the harness's, follow those of their kind. */
ENTRY(pvh_start)

SECTIONS {
    . = 1M;
    pvh_image_start = .;

    /* The stack comes first, where pages are small: its lowest page is the unmapped guard. */
    .stack : { KEEP(*(.pvh_stack)) }

    .note.Xen : { KEEP(*(.note.Xen)) }
    .rodata : { *(.rodata .rodata.*) }
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) }
    .got : { *(.got .got.*) }

    /* Code shares no page with data: an emulator checks each write to a page that holds code. */
    .text : ALIGN(4K) { *(.text .text.*) }

    .data : ALIGN(4K) { *(.data .data.*) }
    .bss : ALIGN(8) {
        pvh_bss_start = .;
        *(.bss .bss.* COMMON)
        . = ALIGN(8);
        pvh_bss_end = .;
    }

    . = ALIGN(4K);
    pvh_image_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
