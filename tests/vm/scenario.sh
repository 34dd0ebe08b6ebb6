#!/bin/bash
# One install's life over four boots. Run as root, in an empty network namespace.
# Usage: scenario.sh <folder of disk/build.sh> <folder of programs> <box image> <work folder>
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tests/vm/checks/expect.sh
source "$here/checks/expect.sh"
# shellcheck source=tests/vm/machine.sh
source "$here/machine.sh"

readonly TAKES_BEFORE_A_CUT=5

stage() {
    printf '\n== %s [%d:%02d]\n' "$1" $((SECONDS / 60)) $((SECONDS % 60))
}

check() {
    enter "/payload/checks/$1.sh" "${@:2}"
}

clean_up() {
    if (($1 != 0)); then
        echo "The logs are in $PWD." >&2
        ((${#powered[@]} == 0)) || enter 'tail -n 200 .local/state/bb-box/*.log; sudo journalctl --boot' >machine.log || true
    fi
    cut_power
    rm -rf payload ./*.disk ./*.sock ./*.pid
}

# Cuts the power the moment that an acknowledgement arrives, while the box goes on writing.
# Leaves a NAME:CHECKSUM for each acknowledged snapshot in $acknowledged.
cut_power_among_takes() {
    local line
    acknowledged=()
    while read -r line; do
        acknowledged+=("$line")
        ((${#acknowledged[@]} != TAKES_BEFORE_A_CUT)) || cut_power
    done < <(check write-and-take "$1")
    expect "the power was cut after ${#acknowledged[@]} takes" has_ended
}

rm -rf "$4"
mkdir -p "$4/payload/bin"
cd "$4"
trap 'clean_up $?' EXIT
cp "$2"/bb-box{,-agent,-controller} payload/bin
cp "$3" payload/image.tar
cp -r "$here/checks" "$here/../../packaging/tour.sh" payload
make_machine "$1" payload

stage 'Install, as a person with sudo'
boot
check install
stage 'The tour'
enter /payload/tour.sh
stage 'A box on cgroup v2'
check cgroup-v2
stage 'The disk limit'
check disk-limit

stage 'A clean reboot'
check before-reboot
shut_down
boot
check after-reboot

stage 'A power cut'
enter 'printf flushed | sudo dd of=/dev/vdc oflag=direct conv=sync,fsync status=none'
enter 'printf unflushed | sudo dd of=/dev/vdc seek=128 oflag=direct conv=sync status=none'
cut_power_among_takes flushed
expect_output "the machine's disks keep what was flushed, and lose the rest" flushed tr -d '\0' <spare.disk
boot
enter bb-box up
expect_output 'no acknowledged snapshot is lost or damaged' '' check find-lost "${acknowledged[@]}"

stage "The same cut with the pool's flushes off, which must lose snapshots"
check turn-flushes-off
cut_power_among_takes unflushed
boot
enter bb-box up
lost=$(check find-lost "${acknowledged[@]}")
expect "the same search finds the loss: ${lost//$'\n'/, }" test -n "$lost"

stage 'Down, and purge'
check purge
stage 'All passed'
