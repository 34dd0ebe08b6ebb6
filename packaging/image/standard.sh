#!/bin/bash
# Builds the standard image from Debian 12's packages. Run as root.
# Usage: [MORE_PACKAGES=<names>] standard.sh <empty folder | file.tar> [<another package>…]
set -euo pipefail

umask 022
target=$1
here=$(dirname "$(readlink -f "$0")")
packages=(
    systemd systemd-sysv dbus libpam-systemd
    sudo openssh-server ca-certificates
    curl gh git iproute2 less nano procps
    docker.io
    "${@:2}"
)

# A Debian host's own mirror is the one that its network is known to reach.
# shellcheck disable=SC2016  # apt expands the field, not the shell.
mapfile -t mirror < <(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | grep -m1 '^http')
sources=()
if ((${#mirror[@]})); then
    sources=("deb ${mirror[0]} bookworm main" "deb ${mirror[0]} bookworm-updates main")
    # shellcheck disable=SC2016
    mapfile -t security < <(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian-Security' | grep -m1 '^http')
    if ((${#security[@]})); then
        sources+=("deb ${security[0]} bookworm-security main")
    fi
fi

# The host's proxy and its rules on a mirror's dates apply to the build, and are not kept.
mapfile -t apt_options < <(apt-config dump | grep -iE '^Acquire::(https?::Proxy|Check-Date|Check-Valid-Until) ')

# The namespaces take the build's mounts and processes with them if it is cut short.
# shellcheck disable=SC2016  # mmdebstrap gives each hook the image's root as $1.
IMAGE_SCRIPTS=$here exec unshare --mount --pid --fork --kill-child --mount-proc \
    mmdebstrap --mode=root --variant=minbase \
    --include="${packages[*]}${MORE_PACKAGES:+ $MORE_PACKAGES}" \
    "${apt_options[@]/#/--aptopt=}" \
    --dpkgopt=force-unsafe-io \
    --customize-hook='[ ! -d /usr/local/share/ca-certificates ] || cp -rL /usr/local/share/ca-certificates "$1/usr/local/share/"' \
    --customize-hook='chroot "$1" bash <"$IMAGE_SCRIPTS/customize.sh"' \
    --customize-hook='install "$IMAGE_SCRIPTS/bb-box-feature" "$1/usr/local/bin/"' \
    --customize-hook='chroot "$1" bash <"$IMAGE_SCRIPTS/record.sh" >/dev/null' \
    bookworm "$target" "${sources[@]}"
