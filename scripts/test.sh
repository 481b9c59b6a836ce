#!/usr/bin/env bash
# Sets up, builds, and runs the example kernel's tests.
#   scripts/test.sh [KEY=VALUE...]
#     SUITE=mm        one category               FILTER=text     tests whose name holds this
#     QUIET=1         failures and the summary   BOOT=uefi       direct (the default) or uefi
#     CI_PARITY=1     the same emulator as CI    TIMEOUT=30      seconds for each test
#     JUNIT=FILE, JSON=FILE, TAP=FILE            reports
# SUITE, QUIET and CI_PARITY may also come from the environment.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")

usage() { sed -n '3,8s/^# \{0,1\}//p' "$0"; }

misuse() {
    echo "error: $1" >&2
    usage >&2
    exit 2
}

is_on() {
    case ${given[$1],,} in
    1 | true | yes | on) return 0 ;;
    '' | 0 | false | no | off) return 1 ;;
    *) misuse "$1 must be 1 or 0, not ${given[$1]@Q}" ;;
    esac
}

declare -A given=([SUITE]=${SUITE:-} [QUIET]=${QUIET:-} [CI_PARITY]=${CI_PARITY:-}
    [FILTER]='' [BOOT]='' [TIMEOUT]='' [JUNIT]='' [JSON]='' [TAP]='')
for argument; do
    [[ $argument != -h && $argument != --help ]] || { usage && exit; }
    key=${argument%%=*}
    [[ $argument == ?*=* && ${given[${key^^}]+known} ]] || misuse "unknown key ${key@Q}"
    given[${key^^}]=${argument#*=}
done

flags=(--config "$root/kernel-example/kharness.toml")
cargo_flags=()
[[ -z ${given[SUITE]} || ${given[SUITE],,} == all ]] || flags+=("--category=${given[SUITE]}")
given[BOOT]=${given[BOOT],,}
for key in BOOT TIMEOUT JUNIT JSON TAP; do
    [[ -z ${given[$key]} ]] || flags+=("--${key,,}=${given[$key]}")
done
[[ ${given[FILTER]} != -* ]] || misuse "FILTER is part of a test's name, which never starts with -"
[[ -z ${given[FILTER]} ]] || flags+=("${given[FILTER]}")
if is_on QUIET; then
    flags+=(--quiet)
    cargo_flags+=(--quiet)
fi
is_on CI_PARITY && parity=1 || parity=0

if ! "$root/scripts/build" "${cargo_flags[@]}"; then
    # An earlier run's green report must not stand for this one.
    for report in "${given[JUNIT]}" "${given[JSON]}" "${given[TAP]}"; do
        [[ ! -f $report || $report == /dev/* ]] || : >"$report"
    done
    exit 3
fi

if ((parity)); then
    qemu=/usr/bin/qemu-system-x86_64 cpu=qemu64 machine=microvm,acpi=off
    [[ ${given[BOOT]} != uefi ]] || machine=q35
    version=$("$qemu" --version) || exit 3
    echo "CI parity: $qemu (${version%%$'\n'*}), TCG, machine $machine, CPU $cpu" >&2
    flags+=(--qemu "$qemu" --accel tcg --machine "$machine" --cpu "$cpu")
fi
exec "$root/target/release/kharness" run "$root/target/kernel-example.elf" "${flags[@]}"
