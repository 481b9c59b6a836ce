#!/bin/sh
# Plays an emulator that kharness does not know.
exec qemu-system-x86_64 -M microvm,acpi=off -m 256 -nodefaults -display none -no-reboot -serial stdio -kernel "$1"
