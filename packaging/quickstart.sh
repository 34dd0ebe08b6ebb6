#!/bin/bash
# Builds and installs BB Box, starts it, and tours it on a real box.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

callers_path=$PATH
# shellcheck source=packaging/prerequisites.sh
source packaging/prerequisites.sh
install_prerequisites
cargo install --locked --path cli

bb-box up
packaging/tour.sh
echo "BB Box is still up, and installed as $(command -v bb-box). \`bb-box down --purge --yes\` removes all that it made."
if ! PATH=$callers_path command -v bb-box >/dev/null; then
    echo "To use it from this shell, run: export PATH=\"$(dirname "$(command -v bb-box)"):\$PATH\""
fi
