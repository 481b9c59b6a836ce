#!/bin/sh
# Plays a board on the far end of a serial line: turns it off, then boots IMAGE if there is one.
#   board.sh LINE [IMAGE]
[ ! -e "$1.pid" ] || kill "$(cat "$1.pid")"
[ $# = 2 ] || exit 0
exec qemu-system-x86_64 -M microvm,acpi=off -m 256 -nodefaults -display none -no-reboot \
    -chardev "serial,id=line,path=$1" -serial chardev:line -daemonize -pidfile "$1.pid" -kernel "$2"
