#!/bin/bash
# Leaves the box `runs`, which adds a line to /shutdowns each time that its own systemd stops it.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

bb-box acquire --name runs
bb-box run runs 'sudo tee /etc/systemd/system/count.service >/dev/null' <<'UNIT'
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop=sh -c 'echo clean >>/shutdowns'
[Install]
WantedBy=multi-user.target
UNIT
bb-box run runs 'sudo systemctl enable --now count && touch /run/lock/this-boot'
bb-box snapshot take runs --name early
bb-box snapshot fork runs early --name stopped
expect_output 'the fork is another machine' stopped bb-box run stopped hostname
bb-box stop stopped
