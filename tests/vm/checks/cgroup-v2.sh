#!/bin/bash
# systemd, limits, Docker and the guest server, under a host whose systemd owns the cgroups.
# shellcheck disable=SC2016  # The box's shell expands these.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

bb-box acquire --name unified --cores 1 --memory-gib 0.5
run() { bb-box run unified "$1"; }
limits='cd /sys/fs/cgroup && echo $(cat cpu.max memory.max memory.swap.max pids.max)'

expect_output 'systemd boots with no failed unit' running run 'systemctl is-system-running --wait'
expect_dns unified

expect_output 'its limits are set' '100000 100000 536870912 0 16384' run "$limits"
for file in cpu.max memory.max memory.swap.max pids.max; do
    expect_refusal "its root cannot raise $file" 'Permission denied' run "echo max | sudo tee /sys/fs/cgroup/$file"
done
bystander=$(run 'sleep infinity &>/dev/null & echo $!')
expect_output 'a process that passes the memory limit is killed' 137 \
    run 'choom -n 1000 -- dd if=/dev/zero of=/dev/null bs=600M count=1; echo $?'
expect_output 'the other commands go on' active run "systemctl is-active init.scope && kill -0 $bystander"
bb-box resize unified --memory-gib 1
sudo systemctl daemon-reload
expect_output "a resize applies, and outlasts a reload of the host's systemd" \
    '100000 100000 1073741824 0 16384' run "$limits"

run 'tar -chC / bin/cat $(ldd /bin/cat | grep -o " /[^ ]*\|/lib64/[^ ]*" | cut -d / -f 2-) | docker import - cat'
expect_output 'Docker runs a container with a limit of its own' 67108864 \
    run 'docker run --rm --memory 64m cat /bin/cat /sys/fs/cgroup/memory.max'

find_server() { pgrep --full '^[^ ]*bb-box-guest serve$'; }
is_gone() { [[ ! -e /proc/$1 ]]; }
server=$(find_server)
sudo kill -KILL "$server"
within 60 is_gone "$server"
expect_output 'a killed guest server is revived' box run whoami
expect "the revived server is under the box's limits" grep -q '^0::/bb-box-' "/proc/$(find_server)/cgroup"

bb-box release unified
