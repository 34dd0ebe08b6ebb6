#!/bin/bash
# `down` leaves boxes running, and a purge leaves the machine as install.sh found it.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

bb-box run runs 'touch /run/lock/this-boot'
bb-box down
expect_output 'down ends the controller and the agent' '' awk '/bb-box-(agent|controll)/' <(ps -e -o comm=)
bb-box up
expect 'the box ran on meanwhile' bb-box run runs 'test -e /run/lock/this-boot'

bb-box down --purge --yes
sudo dpkg --purge bb-box
traces >traces-after
expect 'a purge leaves no mount, loop device, link, route, table, cgroup, file or process' diff traces-before traces-after
