#!/bin/bash
# Builds the standard image for Proxmox: an archive for containers, or a disk that boots for VMs. Run as root.
# Usage: proxmox.sh lxc <file.tar.zst> | qemu <file.raw>
set -euo pipefail

flavor=$1 target=$2
here=$(dirname "$(readlink -f "$0")")

if ! command -v mmdebstrap >/dev/null; then
    # A node without a subscription cannot read Proxmox's own list, which is not needed here.
    apt-get update || true
    apt-get install --yes --no-install-recommends mmdebstrap debian-archive-keyring
fi

if [[ $flavor == lxc ]]; then
    # Proxmox writes a Debian container's address for ifupdown.
    MORE_PACKAGES="ifupdown ${MORE_PACKAGES:-}" exec bash "$here/standard.sh" "$target"
fi

root=$target.root
trap 'rm -rf --one-file-system "$root"' EXIT
MORE_PACKAGES="linux-image-cloud-amd64 udev e2fsprogs fdisk grub-pc-bin qemu-guest-agent systemd-timesyncd ${MORE_PACKAGES:-}" \
    bash "$here/standard.sh" "$root"

# Unlike a container, a VM has a kernel of its own.
chroot "$root" systemctl unmask systemd-modules-load.service systemd-remount-fs.service fstrim.timer
chroot "$root" systemctl enable systemd-networkd.service
chroot "$root" systemctl mask systemd-networkd-wait-online.service

echo 'LABEL=box / ext4 defaults,discard 0 1' >"$root/etc/fstab"
cat >"$root/etc/systemd/system/bb-box-grow.service" <<'UNIT'
[Unit]
Description=Grow the root filesystem to fill its disk
DefaultDependencies=no
After=systemd-remount-fs.service
Before=local-fs.target

[Service]
Type=oneshot
StandardInputText=,+
ExecStart=sfdisk --quiet --no-reread --no-tell-kernel --partno 1 /dev/sda
ExecStart=partx --update /dev/sda
ExecStart=resize2fs /dev/sda1

[Install]
WantedBy=local-fs.target
UNIT
chroot "$root" systemctl enable bb-box-grow.service

# GRUB is put together as files, so that the build needs no loop device. It boots the newest kernel.
cat >"$root/tmp/grub.cfg" <<'MENU'
linux (hd0,msdos1)/vmlinuz root=LABEL=box ro console=ttyS0 quiet
initrd (hd0,msdos1)/initrd.img
boot
MENU
chroot "$root" grub-mkimage --format=i386-pc --prefix='(hd0,msdos1)/boot/grub' --config=/tmp/grub.cfg \
    --output=/tmp/core.img biosdisk part_msdos ext2 linux boot
truncate --size=4G "$target"
dd if="$root/usr/lib/grub/i386-pc/boot.img" of="$target" bs=440 count=1 conv=notrunc status=none
dd if="$root/tmp/core.img" of="$target" bs=512 seek=1 conv=notrunc status=none
rm "$root"/tmp/{grub.cfg,core.img}
echo 'start=1MiB, bootable' | sfdisk --quiet "$target"
mke2fs -q -t ext4 -L box -E offset=$((1 << 20)),nodiscard -d "$root" "$target" 4095M
