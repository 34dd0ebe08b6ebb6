#!/bin/bash
# Tests the release programs on an emulated Debian 12 machine: its own kernel, systemd and cgroup v2.
# Usage: run.sh [<scenario>...]. BB_BOX_TEST_PROGRAMS names a folder of programs to test instead.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

# shellcheck source=tests/prepare.sh
source tests/prepare.sh
install_packages qemu-system-x86 nbdkit e2fsprogs openssh-client
[[ -n ${BB_BOX_TEST_PROGRAMS:-} ]] || cargo build --locked --release --package bb-box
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
(($#)) || set -- life services
for scenario in "$@"; do
    as_root unshare --net tests/vm/scenario.sh "$scenario" "$machine" \
        "$(readlink -f "${BB_BOX_TEST_PROGRAMS:-$target/release}")" "$BB_BOX_TEST_IMAGE" "$target/vm-run"
done
