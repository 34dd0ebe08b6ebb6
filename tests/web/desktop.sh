#!/bin/bash
# Tests pictures and forks on a real desktop. A test's boxes reach no mirror, so its image gets the
# desktop's packages beforehand.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tests/prepare.sh
source tests/prepare.sh

image=${BB_BOX_TEST_IMAGE%.tar}-desktop.tar
if [[ ! -f $image ]]; then
    read -ra packages < <(sed -n 's/^packages=(\(.*\))$/\1/p' packaging/image/desktop.sh)
    as_root packaging/image/standard.sh "$image.new.tar" "${packages[@]}"
    mv -f "$image.new.tar" "$image"
fi
BB_BOX_TEST_IMAGE=$image tests/run.sh --test web -- --ignored
