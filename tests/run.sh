#!/bin/bash
# Runs the tests, on real boxes where they need them. Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

# shellcheck source=tests/prepare.sh
source tests/prepare.sh
cargo build --locked --workspace
cargo_as_root test --locked --workspace "$@"
