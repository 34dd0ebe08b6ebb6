#!/bin/bash
# Makes a machine and plays one scenario on it. Run as root, in an empty network namespace.
# Usage: scenario.sh <name> <folder of disk/build.sh> <folder of programs> <box image> <work folder>
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tests/vm/checks/expect.sh
source "$here/checks/expect.sh"
# shellcheck source=tests/vm/machine.sh
source "$here/machine.sh"

stage() {
    printf '\n== %s [%d:%02d]\n' "$1" $((SECONDS / 60)) $((SECONDS % 60))
}

check() {
    enter "/payload/checks/$1.sh" "${@:2}"
}

clean_up() {
    if (($1 != 0)); then
        echo "The logs are in $PWD." >&2
        ((${#powered[@]} == 0)) || enter 'tail -n 200 .local/state/bb-box/*.log; sudo journalctl --boot' >machine.log || true
    fi
    cut_power
    rm -rf payload ./*.disk ./*.sock ./*.pid
}

rm -rf "$5"
mkdir -p "$5/payload"
cd "$5"
trap 'clean_up $?' EXIT
"$here/../../packaging/deb.sh" "$3" payload >/dev/null
cp "$4" payload/image.tar
cp -r "$here/checks" "$here/../../packaging/tour.sh" payload
make_machine "$2" payload

stage 'Install the package'
boot
check install
# shellcheck source=/dev/null
source "$here/scenarios/$1.sh"
stage 'All passed'
