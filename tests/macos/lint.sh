#!/bin/bash
# Type-checks and lints the agent, the CLI and the guest for a Mac, on Linux. Nothing is linked or run.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

target=aarch64-apple-darwin
folder=$(realpath -m "${CARGO_TARGET_DIR:-target}")/macos

# `rustup target add aarch64-apple-darwin` is enough. Without it, a toolchain comes from conda-forge.
if [[ ! -d $(rustc --print target-libdir --target "$target") ]]; then
    version=1.96.0
    toolchain=$folder/rust-$version
    if [[ ! -d $toolchain/conda-meta || ! -x $toolchain/bin/cargo ]]; then
        micromamba create --quiet --yes --no-deps --prefix "$toolchain" --channel conda-forge \
            "rust=$version" "rust-std-$(rustc --print host-tuple)=$version" "rust-std-$target=$version"
    fi
    PATH=$toolchain/bin:$PATH
fi

# SQLite and AWS-LC ship their Rust bindings, so their C is handed to a compiler that does nothing.
export CC_aarch64_apple_darwin=$PWD/tests/macos/no-compiler.sh AR_aarch64_apple_darwin=$PWD/tests/macos/no-compiler.sh
export CARGO_TARGET_DIR=$folder CARGO_BUILD_BUILD_DIR=$folder
cargo clippy --locked --target "$target" --package bb-box --package bb-box-guest --package bb-box-host-agent \
    --lib --bins --test tart_on_a_mac "$@" -- --deny warnings
