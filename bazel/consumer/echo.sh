#!/bin/sh
# Prints its arguments, and with --hang never ends.
printf '<%s>\n' "$@"
case $* in *--hang*) exec /bin/sleep 600 ;; esac
