#!/bin/bash
# Takes the flush out from under the product, until the next boot: the pool's commits stay in the
# page cache of the pool's file.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

sync
sudo mount -o remount,nobarrier "$(pool_mount)"
# Direct writes would reach the drive, and any other program's flush would save them.
sudo losetup --direct-io=off "$(findmnt --noheadings --output SOURCE --mountpoint "$(pool_mount)")"
