#!/bin/bash
# Times the Proxmox backends' own work, and prints the results as Markdown. See docs/proxmox.md.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

# shellcheck source=tests/prepare.sh
source tests/prepare.sh
cargo build --locked --release --package bb-box
cargo_as_root bench --locked --package bb-box-tests --bench proxmox-benchmark -- "$@"
