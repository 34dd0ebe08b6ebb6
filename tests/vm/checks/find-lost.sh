#!/bin/bash
# Restores each snapshot, and prints a line for each that is not listed as ready or not whole.
# Usage: find-lost.sh <NAME:CHECKSUM>...

# shellcheck source=tests/vm/checks/common.sh
source /payload/checks/common.sh

ready=$(bb-box snapshot list runs --json | jq --raw-output '.[] | select(.state == "ready") | .name')
for acknowledged in "$@"; do
    name=${acknowledged%:*}
    if ! grep -qxF "$name" <<<"$ready"; then
        echo "$name is not listed as ready"
    elif ! bb-box snapshot restore runs "$name" --replace --no-undo >&2; then
        echo "$name does not restore"
    elif [[ $(checksum_of_work runs) != "${acknowledged#*:}" ]]; then
        echo "$name is damaged"
    fi
done
