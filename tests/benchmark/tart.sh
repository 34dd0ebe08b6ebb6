#!/bin/bash
# Times what BB Box adds to Tart's own suspend and resume, on the stand-in Mac. See docs/tart.md.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

# shellcheck source=tests/prepare.sh
source tests/prepare.sh
cargo build --locked --release --package bb-box
cargo_as_root bench --locked --package bb-box-tests --bench tart-overhead
