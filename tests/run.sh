#!/bin/bash
# Runs the tests, on real boxes where they need them. Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

# shellcheck source=tests/prepare.sh
source tests/prepare.sh
# With a test among the targets, the programs get the tests' features, and nothing is built twice.
cargo build --locked --workspace --bins --test inside
cargo_as_root test --locked --workspace "$@"
