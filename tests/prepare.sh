#!/bin/bash
# Sourced from the top of the repository: installs what the tests need, and builds their image.

# shellcheck source=packaging/prerequisites.sh
source packaging/prerequisites.sh
install_prerequisites
install_packages e2fsprogs iproute2 iptables openssh-client patch procps strace sudo time tini zstd
# The tests start daemons of their own. Debian's package would replace another build of Docker.
[[ -x /usr/sbin/dockerd || -x /usr/bin/dockerd ]] || install_packages docker.io

install_packages chromium

# The MCP and browser clients, and the plugin's linter and type checker.
command -v npm >/dev/null || install_packages nodejs npm
[[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --ignore-scripts --no-audit --no-fund >&2

# The SSH server of boat.dev's stand-in, and the makers' own builds of msb.
install_packages dropbear-bin openssh-client
BB_BOX_TEST_MSB=${BB_BOX_TEST_MSB:-$(readlink -m "${CARGO_TARGET_DIR:-target}")/msb}
for version in 0.7.7 0.7.11; do
    [[ ! -x $BB_BOX_TEST_MSB/$version/microsandbox/_bundled/bin/msb ]] || continue
    python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip
    python3 -m pip download --quiet --no-deps --only-binary :all: --dest "$BB_BOX_TEST_MSB" "microsandbox==$version" >&2
    python3 -m zipfile --extract "$BB_BOX_TEST_MSB/microsandbox-$version"-*.whl "$BB_BOX_TEST_MSB/$version"
    chmod +x "$BB_BOX_TEST_MSB/$version/microsandbox/_bundled/bin/msb"
done
export BB_BOX_TEST_MSB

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

# With RUST_BACKTRACE set, each error would record one, which is a tenth of the simulation's time.
export RUST_LIB_BACKTRACE=${RUST_LIB_BACKTRACE:-0}

# Runs a cargo command whose programs need root, without building as root.
cargo_as_root() {
    local runner=()
    ((EUID == 0)) || runner=(--config "target.'cfg(all())'.runner = ['sudo', '--preserve-env']")
    cargo "${runner[@]}" "$@"
}
