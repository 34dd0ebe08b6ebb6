#!/bin/bash
# Sourced by the checks, which run inside the machine as its person.
set -euo pipefail

# shellcheck source=tests/vm/checks/expect.sh
source /payload/checks/expect.sh

state_of() {
    bb-box status "$1" --json | jq --raw-output .state
}

expect_dns() {
    expect_output "$1 finds a name through the host's systemd-resolved" 192.0.2.7 \
        bb-box run "$1" 'getent hosts upstream.example | cut -d " " -f 1'
}

# Prints one checksum for the names and contents of all that write-and-take.sh has written.
checksum_of_work() {
    bb-box run "$1" 'set -o pipefail; find work -type f | sort | xargs sha256sum | sha256sum | cut -c 1-64'
}

# All on this machine that an install could leave behind.
traces() {
    sudo udevadm settle
    findmnt --list --noheadings --output TARGET | { grep bb-box || true; }
    sudo losetup --list --noheadings
    ip -oneline link | cut -d ' ' -f 2
    ip route
    sudo nft list tables
    sudo find /sys/fs/cgroup /run /etc /home /root /tmp /var -xdev -name '*bb-box*' -not -path /run/bb-box -prune
    [[ ! -d /run/bb-box ]] || sudo find /run/bb-box -mindepth 1 -not -path /run/bb-box/slots -prune
    systemctl list-units --all --plain --no-legend 'bb-box*'
    ps -e -o uid= -o comm= | awk '$1 > 65535 || /bb-box/'
}

pool_mount() {
    findmnt --list --noheadings --types btrfs --output TARGET | grep '/pool$'
}

is_online() {
    [[ $(bb-box host list --json | jq --raw-output --arg name "$1" '.[] | select(.name == $name).state') == online ]]
}

expect_ran_on() {
    expect "the box ran on through $1" bb-box run runs 'test -e /run/lock/this-boot'
}
