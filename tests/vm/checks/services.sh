#!/bin/bash
# Makes services of a running install and of a second host. Nothing here may stop the box.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

bb-box service install
controller=$(bb-box up --json | jq .controllerPid)
user=$(stat --format=%u "/proc/$controller")
expect "the controller has a user of its own, $user" test "$user" -ge 61184 -a "$user" -le 65519
# shellcheck disable=SC2016  # It is awk's.
expect_output 'it has no capabilities, and a filter on its system calls' $'0000000000000000\n1\n2' \
    awk '/^(CapBnd|NoNewPrivs|Seccomp):/ { print $2 }' "/proc/$controller/status"
expect_output "it sees no one's home" '' sudo ls "/proc/$controller/root/home"
expect 'its keys have left the home' test ! -e ~/.local/state/bb-box/controller
expect_ran_on 'the install of the services'

sudo bb-box-agent join --install --no-local "$(bb-box host add second)"
within 120 is_online second

sudo systemctl stop 'bb-box-agent-*' 'bb-box-controller-*'
expect_refusal 'the unit that stands for the boxes cannot be stopped' 'refuse' sudo systemctl stop 'bb-box-boxes-*'
bb-box up
expect_ran_on 'a stop of the services'

before=$(bb-box up --json)
sudo dpkg --install /payload/bb-box_*.deb
after=$(bb-box up --json)
for program in controllerPid agentPid; do
    expect "an upgrade of the package gives a new $program" test "$(jq ".$program" <<<"$before")" != "$(jq ".$program" <<<"$after")"
done
expect_ran_on 'the upgrade'

sudo kill -KILL "$(jq .agentPid <<<"$after")"
within 120 bb-box run runs true
expect_ran_on 'a crash of the agent'
bb-box snapshot take runs --name served
