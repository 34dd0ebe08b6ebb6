#!/bin/bash
# Times a release build of BB Box, and prints the results as Markdown. See docs/performance.md.
# Usage: run.sh [lxd | streams | growth | boxes | hosts | soak | docker | front_ends | far-host |
#                contents-speed | images | draft | tart-overhead | proxmox-benchmark]
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

# shellcheck source=tests/prepare.sh
source tests/prepare.sh

# LXD is only unpacked. Its packages' scripts would add users and start services on this machine.
unpack_lxd() (
    local folder=$1 missing package
    echo "Downloading LXD" >&2
    as_root apt-get update -qq
    # lxcfs is a daemon of its own, which would only add to the time that LXD takes to start a box.
    mapfile -t missing < <(apt-get install --simulate --no-install-recommends lxd lxd-client dnsmasq-base | awk '$1 == "Inst" && $2 != "lxcfs" { print $2 }')
    rm -rf "$folder.new"
    mkdir "$folder.new"
    cd "$folder.new"
    apt-get download -qq -o APT::Sandbox::User=root lxd lxd-client "${missing[@]}"
    for package in *.deb; do
        dpkg-deb --extract "$package" .
        rm "$package"
    done
    mv "$folder.new" "$folder"
)

what=${1:-lxd}
target=$(readlink -m "${CARGO_TARGET_DIR:-target}")
export BB_BOX_BENCH_LXD=$target/lxd BB_BOX_TEST_PROGRAMS=$target/release
[[ $what != @(lxd|streams) || -d $BB_BOX_BENCH_LXD ]] || unpack_lxd "$BB_BOX_BENCH_LXD"

cargo build --locked --release --package bb-box
# What holds the stopwatch shares the tests' build.
[[ $what == @(lxd|streams|growth|boxes|hosts|soak|docker) ]] && bench=benchmark || bench=$what
cargo_as_root bench --locked --profile dev --workspace --bench "$bench" -- "$what" "${@:2}"
