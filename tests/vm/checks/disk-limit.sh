#!/bin/bash
# A box's disk limit holds with this kernel's quota groups, after a restore and in a fork.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

expect_limit() {
    expect "$2 has room below its limit" bb-box run "$1" 'dd if=/dev/zero of=small bs=1M count=8 conv=fsync status=none'
    expect_refusal "$2 cannot pass its limit" 'Disk quota exceeded' \
        bb-box run "$1" 'dd if=/dev/zero of=large bs=1M count=128 conv=fsync'
}

bb-box acquire --name small --disk-gib 1
# Filling the disk by writing would be slow, so all but 64 MiB of it is only allocated.
used=$(bb-box status small --json | jq .usage.disk)
bb-box run small "fallocate --length $(((1024 - 64) * 2 ** 20 - used)) ballast"
bb-box snapshot take small --name nearly-full
expect_limit small 'a new box'
bb-box snapshot restore small nearly-full --replace
expect_limit small 'a restored box'
bb-box snapshot fork small nearly-full --name small-fork
bb-box release small
expect_limit small-fork 'a fork whose source is released'
bb-box release small-fork
