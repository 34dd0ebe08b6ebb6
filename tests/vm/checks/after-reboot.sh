#!/bin/bash
# `up` brings back what before-reboot.sh left.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

bb-box up
expect_output 'the box that ran is ready' ready state_of runs
expect 'it has its last write and its identity' bb-box run runs 'cmp /etc/machine-id id-before'
expect_dns runs
expect 'the firewall is back' grep -q bb-box <(sudo nft list tables)
expect 'its snapshot restores' bb-box snapshot restore runs early --replace
expect_output 'the stopped box stays stopped' stopped state_of stopped
expect_output 'the box that powered itself off stays stopped' stopped state_of powered-off
bb-box start stopped
expect_output 'the stopped box starts with its files' resting bb-box run stopped 'cat note'
bb-box release stopped
bb-box release powered-off
