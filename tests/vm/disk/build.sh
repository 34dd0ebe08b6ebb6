#!/bin/bash
# Builds a plain Debian 12 machine: `disk`, and the `kernel` and `initrd` that boot it. Run as root.
# Usage: build.sh <new folder>
set -euo pipefail

umask 022
target=$1
here=$(dirname "$(readlink -f "$0")")
packages=(
    linux-image-amd64 initramfs-tools e2fsprogs kmod udev
    systemd systemd-sysv systemd-resolved dbus libpam-systemd
    sudo openssh-server dnsmasq-base iproute2 jq procps
    runc btrfs-progs nftables
)

mkdir "$target"
trap 'rm -rf --one-file-system "$target/root"' EXIT
# shellcheck disable=SC2016  # mmdebstrap gives each hook the machine's root as $1.
DISK_SCRIPTS=$here unshare --mount --pid --fork --kill-child --mount-proc \
    mmdebstrap --mode=root --variant=minbase \
    --include="${packages[*]}" \
    --dpkgopt=force-unsafe-io \
    --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d" && echo MODULES=list >"$1/etc/initramfs-tools/conf.d/small"' \
    --customize-hook='chroot "$1" bash <"$DISK_SCRIPTS/customize.sh"' \
    bookworm "$target/root"

install --mode=644 "$target"/root/boot/vmlinuz-* "$target/kernel"
install --mode=644 "$target"/root/boot/initrd.img-* "$target/initrd"
mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$target/root" "$target/disk" 20G
