#!/bin/bash
# Tests the release programs on an emulated Debian 12 machine: its own kernel, systemd and cgroup v2.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

# shellcheck source=tests/prepare.sh
source tests/prepare.sh
install_packages qemu-system-x86 nbdkit e2fsprogs openssh-client
cargo build --locked --release --package bb-box
target=$(readlink -f "${CARGO_TARGET_DIR:-target}")

# Built once, and again only when its scripts change.
machine=$target/vm-$(cat tests/vm/disk/*.sh | sha256sum | cut -c1-12)
if [[ ! -d $machine ]]; then
    echo "Building the machine's disk" >&2
    as_root rm -rf --one-file-system "$machine.new"
    as_root tests/vm/disk/build.sh "$machine.new" 2>"$machine.log" >&2 || { tail -n 30 "$machine.log" >&2; exit 1; }
    as_root chown -R "$EUID" "$machine.new"
    mv "$machine.new" "$machine"
fi

# The machine and its forwarded port live in a network of their own, which leads nowhere.
as_root unshare --net tests/vm/scenario.sh "$machine" "$target/release" "$BB_BOX_TEST_IMAGE" "$target/vm-run"
