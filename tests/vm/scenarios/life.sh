#!/bin/bash
# Sourced: one install's life over four boots, started by `bb-box up`.

readonly TAKES_BEFORE_A_CUT=5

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
