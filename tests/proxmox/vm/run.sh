#!/bin/bash
# Boots the image of Proxmox's VMs under QEMU, and runs the tests that need a real thin pool inside it.
# Usage: run.sh [disk]. With `disk`, it only builds the VM's disk.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../../.."

# shellcheck source=tests/prepare.sh
source tests/prepare.sh
install_packages qemu-system-x86 qemu-utils e2fsprogs fdisk openssh-client jq socat
target=$(readlink -f "${CARGO_TARGET_DIR:-target}")

# Built once, and again only when its scripts change.
image=$target/proxmox-vm-$(cat packaging/image/*.sh | sha256sum | cut -c1-12).raw
if [[ ! -f $image ]]; then
    echo "Building the VM's disk" >&2
    as_root env MORE_PACKAGES='lvm2 thin-provisioning-tools nftables' packaging/image/proxmox.sh qemu "$image.new" \
        2>"$image.log" >&2 || { tail -n 30 "$image.log" >&2; exit 1; }
    as_root mv "$image.new" "$image"
fi
[[ ${1:-} != disk ]] || exit 0

suite=$(cargo build --locked --workspace --bins --test proxmox --message-format=json |
    jq -r 'select(.target.name == "proxmox").executable')

# The VM and its forwarded port live in a network of their own, which leads nowhere.
as_root unshare --net tests/proxmox/vm/scenario.sh "$image" "$suite" "$target/debug"
