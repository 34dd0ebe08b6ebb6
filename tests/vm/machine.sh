#!/bin/bash
# Sourced: makes, boots, enters and switches off the emulated machine, in the current folder.

readonly SSH_PORT=2222 BOOT_SECONDS=900
powered=()

# Usage: make_machine <folder of disk/build.sh> <payload folder>
make_machine() {
    ip link set lo up
    ln -s "$1/kernel" "$1/initrd" .
    cp --sparse=always "$1/disk" system.disk
    truncate --size=1M spare.disk
    ssh-keygen -q -t ed25519 -N '' -f key
    cp key.pub "$2"
    chmod -R u=rwX,go=rX "$2"
    mke2fs -q -t ext4 -d "$2" payload.disk 2G >/dev/null
}

# Killing QEMU alone would lose nothing, as its writes are in this host's page cache already. This
# server holds writes back until they are flushed, as a drive's cache does, and dies with QEMU.
serve_disk() {
    rm -f "$1.sock" "$1.pid"
    TMPDIR=. nbdkit --exit-with-parent --unix "$1.sock" --pidfile "$1.pid" \
        --filter=cache file "$1.disk" cache=writeback 2>>qemu.log &
    powered+=($!)
    within 60 test -s "$1.pid"
}

# The kernel's guards against speculation only slow an emulated processor down. On a busy host,
# udev can take longer than systemd would wait.
boot() {
    serve_disk system
    serve_disk spare
    nice qemu-system-x86_64 -accel tcg -smp 1 -m 3G -nodefaults -display none -no-reboot \
        -kernel kernel -initrd initrd -append 'root=/dev/vda console=ttyS0 panic=-1 mitigations=off systemd.default_device_timeout_sec=900' \
        -drive if=virtio,format=raw,file=nbd:unix:system.sock \
        -drive if=virtio,format=raw,file=payload.disk,readonly=on \
        -drive if=virtio,format=raw,file=nbd:unix:spare.sock \
        -nic "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:$SSH_PORT-:22" \
        -chardev file,id=console,path=console.log,append=on -serial chardev:console \
        -device virtio-rng-pci 2>>qemu.log &
    qemu=$!
    powered+=("$qemu")
    within "$BOOT_SECONDS" answers_or_has_ended
    enter systemctl is-system-running --wait --quiet
}

answers_or_has_ended() {
    has_ended || enter true 2>/dev/null
}

has_ended() {
    ! kill -0 "$qemu" 2>/dev/null
}

# Runs a command as the machine's one person, who is not root and has sudo.
enter() {
    ssh -F none -n -i key -p "$SSH_PORT" -o BatchMode=yes -o ConnectTimeout=30 -o LogLevel=ERROR \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null person@127.0.0.1 "$@"
}

cut_power() {
    ((${#powered[@]})) || return 0
    {
        kill -KILL "${powered[@]}" || true
        wait "${powered[@]}" || true
    } 2>/dev/null
    powered=()
}

shut_down() {
    # The connection may end before it has the answer.
    enter sudo systemctl poweroff 2>/dev/null || true
    within "$BOOT_SECONDS" has_ended
    cut_power
}
