#!/bin/bash
# Stands in for the program that it is linked as, and records the call.
name=${0##*/}
{
    printf '%s\0' "$(id -un)" "$PWD" $(($# + 1)) "$name" "$@"
    env -0
    printf '\36'
} >>/var/tmp/calls
case "$name $1" in
    # What it fetches is piped to a shell.
    curl*) echo 'exec installer "$@"' ;;
    "mise bin-paths") echo /home/box/tools/bin ;;
    installer*) mkdir -p ~/.rustup ~/.cargo ~/.local/share/mise ;;
esac
