#!/bin/bash
# Follows tools.sh on a backend's own image, and makes that a standard build: today's packages, and the
# tools that follow upstream. The controller sets PINNED, FEATURE_PROGRAM and each URL.

# Node trusts only its own list of authorities, and a mirror or proxy may need one of the image's.
export NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt
export npm_config_fetch_retries=1 npm_config_update_notifier=false npm_config_logs_max=0 npm_config_cache=$WORK/npm
export npm_config_audit=false npm_config_fund=false
[[ -z $NPM_URL ]] || export npm_config_registry=$NPM_URL

# A stock image has no box user, and its backend names another.
user=box
id box &>/dev/null || user=$(cat /etc/bb-box/user)

require_npm() { command -v npm >/dev/null || { echo "it needs Node" >&2; return 1; }; }

install_gh() {
    local releases=$GITHUB_URL/cli/cli/releases version name sum
    version=$(pin_of gh)
    if [[ -z $PINNED ]]; then
        version=$(get --output /dev/null --write-out '%{url_effective}' "$releases/latest")
        version=${version##*/v}
    fi
    name=gh_${version}_linux_$(arch_as amd64)
    sum=$(get_checked "$releases/download/v$version" "$name.tar.gz" "gh_${version}_checksums.txt")
    tar --extract --file "$name.tar.gz" --directory /usr/local --strip-components=1 --no-same-owner "$name/bin/gh"
    printf '%s\t%s' "$version" "$sum"
}

# npm checks each package against the sum that its registry publishes.
install_from_npm() {
    local package=$1 version=$2 program=$3 sum
    require_npm
    [[ -n $PINNED ]] || version=$(npm view "$package@latest" version)
    sum=$(npm view "$package@$version" dist.integrity)
    npm install --global --prefix /usr/local "$package@$version" >&2
    # What a first run writes in its home is one machine's.
    HOME=$WORK "$program" --version >&2 || { npm uninstall --global --prefix /usr/local "$package" &>/dev/null; echo "it does not run" >&2; return 1; }
    printf '%s\t%s' "$version" "$sum"
}

# BB's installer skips its download if it finds the app, and the server's digest beside it.
install_bb_app() {
    local home server folder sum
    require_npm
    home=$(getent passwd "$user" | cut -d: -f6)
    server=${BB_URL#*://} && server=${server%%/*}
    folder=$home/.bb-machines/${server//[^a-zA-Z0-9.-]/-}
    get --dump-header headers --output bb-app.tgz "$BB_URL/install/bb-app.tgz"
    sum=$(awk 'tolower($1) == "x-bb-artifact-sha256:" { sum = substr($2, 1, 64) } END { print sum }' headers)
    require_sum bb-app.tgz "$sum"
    # A build may rest on one that was made for another server.
    rm -rf "$home/.bb-machines"
    npm install --global --allow-scripts=better-sqlite3,node-pty,@parcel/watcher --prefix "$folder/npm" ./bb-app.tgz >&2
    echo "$sum" >"$folder/host-artifact.sha256"
    chown --recursive --no-dereference "$user:" "$home/.bb-machines"
}

upgrade_packages() {
    local lacking=() package
    for package in curl git gh; do
        command -v $package >/dev/null || lacking+=("$package")
    done
    [[ -z $PINNED || ${#lacking[@]} != 0 ]] || return 0
    update_lists
    install_packages "${lacking[@]}"
    [[ -z $PINNED ]] || return 0
    apt-get dist-upgrade --quiet --yes -o Dpkg::Options::=--force-confold >&2
    date -u +%Y%m%dT%H%M%SZ >"$SHARE/apt-snapshot"
}

install_docker() {
    update_lists
    install_packages docker.io
    usermod --append --groups docker "$user"
    systemctl disable --now docker.service containerd.service >&2
    systemctl enable docker.socket >&2
}

mkdir -p "$SHARE" && : >"$SHARE/tools.tsv" && : >"$SHARE/missing-tools.tsv" || exit
printf %s "$FEATURE_PROGRAM" | install /dev/stdin /usr/local/bin/bb-box-feature || exit
add packages upgrade_packages
# Without systemd nothing would start it on first use.
command -v docker >/dev/null || [[ ! -d /run/systemd/system ]] || add docker install_docker
add node install_node
add gh install_gh
while read -r name version package program; do
    [[ -z $package ]] || add "$name" install_from_npm "$package" "$version" "$program"
done <<<"$PINS"
[[ -z $BB_URL ]] || add bb-app install_bb_app
