#!/bin/bash
# Leaves one box running, one stopped, and one that powered itself off.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

is_stopped() { [[ $(state_of "$1") == stopped ]]; }

bb-box acquire --name runs
bb-box snapshot take runs --name early
bb-box run runs 'cp /etc/machine-id id-before'

bb-box acquire --name stopped
bb-box run stopped 'echo resting >note'
bb-box stop stopped

bb-box acquire --name powered-off
# The box may end before it answers.
bb-box run powered-off 'sudo systemctl poweroff' || true
within 300 is_stopped powered-off
