#!/bin/bash
# Sourced from the top of the repository: installs what the tests need, and builds their image.

# shellcheck source=packaging/prerequisites.sh
source packaging/prerequisites.sh
install_prerequisites
install_packages e2fsprogs iproute2 iptables openssh-client procps strace sudo tini
# The tests start daemons of their own. Debian's package would replace another build of Docker.
[[ -x /usr/sbin/dockerd || -x /usr/bin/dockerd ]] || install_packages docker.io

install_packages chromium

# The MCP and browser clients, and the plugin's linter and type checker.
command -v npm >/dev/null || install_packages nodejs npm
[[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --ignore-scripts --no-audit --no-fund >&2

# Built once by the product's own script, and again only when that changes.
if [[ -z ${BB_BOX_TEST_IMAGE:-} ]]; then
    mkdir -p "${CARGO_TARGET_DIR:-target}"
    BB_BOX_TEST_IMAGE=$(readlink -f "${CARGO_TARGET_DIR:-target}")/image-$(cat packaging/image/{standard.sh,customize.sh,record.sh,bb-box-feature} | sha256sum | cut -c1-12).tar
    if [[ ! -f $BB_BOX_TEST_IMAGE ]]; then
        echo "Building the tests' image" >&2
        as_root packaging/image/standard.sh "$BB_BOX_TEST_IMAGE.new.tar" 2>"$BB_BOX_TEST_IMAGE.log" || { tail -n 30 "$BB_BOX_TEST_IMAGE.log" >&2; exit 1; }
        mv -f "$BB_BOX_TEST_IMAGE.new.tar" "$BB_BOX_TEST_IMAGE"
    fi
fi
export BB_BOX_TEST_IMAGE

# Runs a cargo command whose programs need root, without building as root.
cargo_as_root() {
    local runner=()
    ((EUID == 0)) || runner=(--config "target.'cfg(all())'.runner = ['sudo', '--preserve-env']")
    cargo "${runner[@]}" "$@"
}
