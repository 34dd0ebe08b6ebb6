#!/bin/bash
# Usage: scenario.sh <image> <test program> <folder of the product's programs>
set -euo pipefail

readonly MAC=BC:24:11:00:00:01 ADDRESS=10.200.0.110
connect=$(cat backends/src/proxmox/connect.sh)
work=$(mktemp -d -p /var/tmp)
trap 'kill "${qemu:-}" 2>/dev/null; rm -rf "$work"' EXIT
mkdir "$work/programs"
cp "$2" "$work/programs/suite"
cp "$3"/bb-box{,-agent,-controller} "$work/programs"
cd "$work"

ip link set lo up
ssh-keygen -q -t ed25519 -N '' -f key
mke2fs -q -t ext4 -L programs -d programs programs.disk 1G >/dev/null
truncate --size=1G pool.disk
# Larger than the image, as a box's disk is.
qemu-img create -q -f qcow2 -F raw -b "$1" system.disk 8G
nice qemu-system-x86_64 -accel tcg -smp 2 -m 2G -nodefaults -display none -vga std -no-reboot -serial file:console.log \
    -device virtio-scsi-pci -drive if=none,id=system,file=system.disk -device scsi-hd,drive=system,bootindex=0 \
    -drive if=virtio,format=raw,file=programs.disk -drive if=virtio,format=raw,file=pool.disk \
    -chardev socket,id=agent,path=agent.sock,server=on,wait=off -device virtio-serial \
    -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0 -device virtio-rng-pci \
    -nic "user,model=virtio-net-pci,mac=$MAC,net=10.200.0.0/24,restrict=on,hostfwd=tcp:127.0.0.1:2222-$ADDRESS:22" &
qemu=$!

# Repeats a command until it succeeds, for up to 15 minutes.
eventually() {
    local deadline=$((SECONDS + 900))
    until "$@" 2>/dev/null; do
        if ((SECONDS > deadline)) || ! kill -0 "$qemu"; then
            tail -n 30 console.log >&2
            return 1
        fi
        sleep 1
    done
}

# Usage: ask_agent <request> <jq filter of the answer>
ask_agent() {
    socat -t 5 - UNIX-CONNECT:agent.sock,shut-none <<<"$1" | jq -ers "last | $2 // empty"
}

enter() {
    ssh -F none -n -i key -p 2222 -o BatchMode=yes -o ConnectTimeout=30 -o StrictHostKeyChecking=yes \
        -o HostKeyAlias=box -o UserKnownHostsFile=known-host root@127.0.0.1 "$@"
}

echo "The VM boots, and the guest agent lets the host in"
eventually ask_agent '{"execute": "guest-ping"}' .return >/dev/null
request=$(jq -cn '{execute: "guest-exec", arguments: {path: "/bin/sh", arg: $ARGS.positional, "capture-output": true}}' \
    --args -- -c "$connect" connect "$MAC" "$ADDRESS/24" 10.200.0.1 192.0.2.1 "$(cat key.pub)")
pid=$(ask_agent "$request" .return.pid)
status=$(eventually ask_agent "{\"execute\": \"guest-exec-status\", \"arguments\": {\"pid\": $pid}}" '(.return | select(.exited))')
jq -r '."err-data" // "" | @base64d' <<<"$status" >&2
echo "box $(jq -er 'select(.exitcode == 0)."out-data" | @base64d' <<<"$status")" >known-host
eventually enter true

echo "Its filesystem has grown with its disk, and no unit has failed"
(($(enter df --output=size --block-size=1G / | tail -n 1) == 8))
enter 'systemctl is-system-running --wait || { systemctl --failed; false; }'

echo "The tests on a real thin pool, and of the firewall"
enter 'set -e; mount -L programs /mnt; vgcreate -q pve /dev/vdb; lvcreate -q -L 512M -T pve/data
    modprobe br_netfilter
    BB_BOX_TEST_WHOLE_KERNEL=1 BB_BOX_TEST_PROGRAMS=/mnt /mnt/suite --include-ignored --nocapture --test-threads=2 thin_pool:: network::'
