#!/bin/bash
# Writes files that nothing syncs, and takes snapshots, until the power goes. Prints NAME:CHECKSUM
# for each snapshot once it is acknowledged.
# Usage: write-and-take.sh <prefix of the names>

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

bb-box option set general.snapshots.perBox=50 >/dev/null
# With no writeback on a timer, only a flush can have saved a snapshot.
sudo sysctl --quiet vm.dirty_writeback_centisecs=0
sudo mount -o remount,commit=3600 "$(pool_mount)"

# Keeps writes in flight during each take, and at the cut.
bb-box run runs 'while head -c 64K /dev/urandom >noise; do sleep 0.2; done' &>/dev/null &

for round in {1..20}; do
    bb-box run runs "mkdir -p work && cd work && head -c 1M /dev/urandom | split -b 64K - $1-$round- &&
        head -c 5000 /dev/urandom | tee -a appended | dd of=overwritten conv=notrunc status=none"
    checksum=$(checksum_of_work runs)
    bb-box snapshot take runs --name "$1-$round" >/dev/null
    echo "$1-$round:$checksum"
done
