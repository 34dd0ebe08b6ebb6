#!/bin/bash
# Installs the last commit with `cargo install --git`, and tours it away from the checkout.
# Arguments go to cargo, such as --debug.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

# shellcheck source=packaging/prerequisites.sh
source packaging/prerequisites.sh
install_prerequisites
# shellcheck source=tests/prepare.sh
[[ -n ${BB_BOX_TEST_IMAGE:-} ]] || source tests/prepare.sh

work=$(mktemp --directory /var/tmp/bb-box-install-XXXXXX)
trap 'as_root rm -rf --one-file-system "$work"' EXIT
git init --quiet --bare "$work/source.git"
git push --quiet "$work/source.git" HEAD:refs/heads/main
git -C "$work/source.git" symbolic-ref HEAD refs/heads/main
cp packaging/tour.sh "$work"
cd "$work"
cargo install --locked --git "file://$work/source.git" --root "$work" "$@" bb-box
rm -rf source.git

# In a network that leads nowhere, and with cargo's own copy of the source hidden.
# shellcheck disable=SC2016  # The inner shell expands these.
as_root env PATH="$work/bin:/usr/sbin:/usr/bin:/sbin:/bin" BB_BOX_HOME="$work/home" \
    unshare --net --mount bash -ec '
    mount -t tmpfs none "$1/git"
    ip link set lo up
    trap "bb-box down --purge --yes --delete-kept" EXIT
    bb-box up --image-archive "$2"
    ./tour.sh' bash "${CARGO_HOME:-$HOME/.cargo}" "$BB_BOX_TEST_IMAGE"
