#!/bin/bash
# Runs as the box user. Without BUILD it prints what the box has of the contract. With it, it checks
# that the box is of that build, and that all which the box under it HAD still works.
set -u

has() {
    case $1 in
        docker) [[ -S /run/docker.sock ]] && command -v docker ;;
        sudo) sudo --non-interactive true ;;
        *) command -v "$1" ;;
    esac &>/dev/null
}

if [[ -z ${BUILD:-} ]]; then
    found=()
    for part in sudo docker git gh bb-box-feature; do
        ! has $part || found+=("$part")
    done
    echo "${found[*]}"
    exit
fi

status=0
fail() {
    echo "$1" >&2
    status=1
}

[[ $(id -un) == "$USER" && -w $HOME ]] || fail "The user $USER is gone, or cannot write its home."
grep -qF "\"build\":\"$BUILD\"" /usr/share/bb-box/image.json || fail "Its record is not this build's."
if [[ -n $BB_APP ]]; then
    digest=$(grep -lxF "$BB_APP" ~/.bb-machines/*/host-artifact.sha256 | head -n 1)
    [[ -x ${digest%/*}/npm/bin/bb-app ]] || fail "BB's host app is not there at its recorded digest."
fi
for part in $HAD; do
    if ! has "$part"; then
        fail "It has lost $part."
    elif [[ $part == docker ]] && ! timeout 120 docker version >/dev/null; then
        fail "Docker does not answer on first use."
    fi
done
exit $status
