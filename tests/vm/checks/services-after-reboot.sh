#!/bin/bash
# All comes back with no command given. Then the services are removed, and all data stays.

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

within 600 bb-box run runs true
expect_output 'the box was shut down cleanly, and is back' clean bb-box run runs 'cat /shutdowns'
expect_output 'the stopped box stays stopped' stopped state_of stopped
within 120 is_online second
expect 'the doctor finds no fault' bb-box doctor

bb-box run runs 'sudo systemctl start count && touch /run/lock/this-boot'
bb-box service uninstall
sudo bb-box-agent uninstall
expect_output 'no service is left' '' find /etc/systemd -name '*bb-box*'
bb-box up
expect_ran_on 'the removal of the services'
expect 'the records came back to the home' grep -q 'Took "served"' <(bb-box log runs)
sudo bb-box-agent install
within 120 is_online second
sudo bb-box-agent uninstall --purge --yes
