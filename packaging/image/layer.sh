#!/bin/bash
# Runs SCRIPT, an image's script or its check, with all of its output on stderr.
set -u

# The host agent sends a command again after a crash, and half a script must not run twice.
if [[ -n $ONCE ]] && ! mkdir "/run/bb-box-layer-$ONCE" 2>/dev/null; then
    echo interrupted
    exit 1
fi

BB_BOX_ARCH=$(uname -m)
export BB_BOX_IMAGE BB_BOX_KIND BB_BOX_BACKEND BB_BOX_ARCH=${BB_BOX_ARCH/aarch64/arm64}
export DEBIAN_FRONTEND=noninteractive
umask 022

file=$(mktemp) || exit
trap 'rm -f "$file"' EXIT
printf %s "$SCRIPT" >"$file" && chmod 755 "$file" || exit
if [[ $SCRIPT == '#!'* ]]; then "$file"; else bash "$file"; fi </dev/null >&2
