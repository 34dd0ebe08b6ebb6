#!/bin/bash
# Times BB Box beside LXD, and prints the results as Markdown. See docs/performance.md.
# Usage: run.sh [docker | far-host | contents-speed | front_ends | images | draft]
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

BB_BOX_BENCH_LXD=$(readlink -m "${CARGO_TARGET_DIR:-target}/lxd")
export BB_BOX_BENCH_LXD
mkdir -p "$(dirname "$BB_BOX_BENCH_LXD")"
[[ -d $BB_BOX_BENCH_LXD || -n ${1:-} ]] || unpack_lxd "$BB_BOX_BENCH_LXD"

cargo build --locked --release --package bb-box
[[ ${1:-docker} == docker ]] && bench=benchmark || bench=$1
cargo_as_root bench --locked --package bb-box-tests --bench "$bench" -- "$@"
