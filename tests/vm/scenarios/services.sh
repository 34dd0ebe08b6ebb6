#!/bin/bash
# Sourced: the services under systemd, over three boots.

# The last stage of a shutdown says so on the console when it has to wait for a process.
shut_down_cleanly() {
    : >console.log
    local began=$SECONDS
    shut_down
    expect "the machine powered off, in $((SECONDS - began)) s" grep -q 'reboot: Power down' console.log
    expect_output 'it waited for no process, and unmounted all' '' \
        awk '/Waiting for process|Failed unmounting|Failed to unmount/' console.log
}

stage 'A box and its fork'
check box-that-counts-shutdowns
stage 'The services'
check services
stage 'A reboot with the services'
shut_down_cleanly
boot
check services-after-reboot
stage 'A reboot without them'
shut_down_cleanly
boot
check services-again
stage 'Down, and purge'
check purge
