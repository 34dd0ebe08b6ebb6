#!/bin/bash
# The package and the first `up`, on a machine that is what this tier says it is.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

expect "the kernel is Debian 12's: $(uname -r)" grep -qE '^6\.1\.0-[0-9]+-amd64$' /proc/sys/kernel/osrelease
expect_output 'cgroups are version 2' cgroup2fs stat --file-system --format=%T /sys/fs/cgroup
traces >traces-before
sudo dpkg --install /payload/bb-box_*.deb

up=$(bb-box up --json --image-archive /payload/image.tar)
expect_output 'the controller runs as the person' person ps -o user= -p "$(jq .controllerPid <<<"$up")"
expect_output 'the agent runs as root' root ps -o user= -p "$(jq .agentPid <<<"$up")"
expect_output 'a second up finds both' "$up" bb-box up --json
