#!/bin/bash
# Runs as root on a backend's own image, and makes it a standard build: today's packages, and the tools
# that follow upstream. What cannot be had is named in the record, and stops nothing else.
# The controller sets PINNED, NODE_URL, GITHUB_URL, NPM_URL and FEATURE_PROGRAM.
set -uo pipefail

# Node is always at its pin. The others are only with PINNED.
node_pin=24.21.0
gh_pin=2.101.0
npm_pins=(
    "claude-code @anthropic-ai/claude-code 2.1.283 claude"
    "codex @openai/codex 0.157.1 codex"
    "pi @earendil-works/pi-coding-agent 0.87.1 pi"
)

share=/usr/share/bb-box
mkdir -p $share && : >$share/tools.tsv && : >$share/missing-tools.tsv || exit
work=$(mktemp -d) && cd "$work" || exit
trap 'rm -rf "$work"' EXIT
case $BB_BOX_ARCH in
    x86_64) node_arch=x64 gh_arch=amd64 ;;
    *) node_arch=$BB_BOX_ARCH gh_arch=$BB_BOX_ARCH ;;
esac

get() { curl --fail --silent --show-error --location --connect-timeout 10 --speed-limit 1000 --speed-time 30 "$@"; }

# Downloads a file and checks it against the list of sums beside it. Prints its sum.
get_checked() {
    local folder=$1 file=$2 sum
    sum=$(get "$folder/$3" | awk -v file="$file" '$2 == file { print $1 }')
    get --output "$file" "$folder/$file"
    if [[ $(sha256sum "$file") != "$sum  $file" ]]; then
        echo "$file does not match its published SHA-256" >&2
        return 1
    fi
    echo "$sum"
}

# Each of these prints the version and the sum of what it installed.
install_node() {
    local file=node-v$node_pin-linux-$node_arch.tar.gz sum
    sum=$(get_checked "$NODE_URL/v$node_pin" "$file" SHASUMS256.txt)
    tar --extract --file "$file" --directory /usr/local --strip-components=1 --no-same-owner --wildcards '*/*/*'
    printf '%s\t%s' $node_pin "$sum"
}

install_gh() {
    local releases=$GITHUB_URL/cli/cli/releases version=$gh_pin name sum
    if [[ -z $PINNED ]]; then
        version=$(get --output /dev/null --write-out '%{url_effective}' "$releases/latest")
        version=${version##*/v}
    fi
    name=gh_${version}_linux_$gh_arch
    sum=$(get_checked "$releases/download/v$version" "$name.tar.gz" "gh_${version}_checksums.txt")
    tar --extract --file "$name.tar.gz" --directory /usr/local --strip-components=1 --no-same-owner "$name/bin/gh"
    printf '%s\t%s' "$version" "$sum"
}

# npm checks each package against the sum that its registry publishes.
install_from_npm() {
    local package=$1 version=$2 program=$3 sum
    command -v npm >/dev/null || { echo "it needs Node" >&2; return 1; }
    [[ -z $NPM_URL ]] || export npm_config_registry=$NPM_URL
    export npm_config_fetch_retries=1 npm_config_update_notifier=false npm_config_logs_max=0 npm_config_cache=$work/npm
    [[ -n $PINNED ]] || version=$(npm view "$package@latest" version)
    sum=$(npm view "$package@$version" dist.integrity)
    npm install --global --prefix /usr/local --no-audit --no-fund "$package@$version" >&2
    "$program" --version >&2 || { npm uninstall --global --prefix /usr/local "$package" &>/dev/null; echo "it does not run" >&2; return 1; }
    printf '%s\t%s' "$version" "$sum"
}

upgrade_packages() {
    local lacking=() package
    for package in curl git gh; do
        command -v $package >/dev/null || lacking+=("$package")
    done
    [[ -z $PINNED || ${#lacking[@]} != 0 ]] || return 0
    apt-get update --quiet --error-on=any -o Acquire::Retries=0 >&2
    apt-get install --quiet --yes --no-install-recommends "${lacking[@]}" >&2
    [[ -z $PINNED ]] || return 0
    apt-get dist-upgrade --quiet --yes -o Dpkg::Options::=--force-confold >&2
    date -u +%Y%m%dT%H%M%SZ >$share/apt-snapshot
}

# Runs one of the above, which ends at its first error, and notes how it went.
add() {
    local name=$1 result status
    result=$(set -e; shopt -s inherit_errexit; "${@:2}" 2>log)
    status=$?
    cat log
    if ((status)); then
        printf '%s\t%s\n' "$name" "$(grep . log | tail -n 1)" | tee --append $share/missing-tools.tsv | sed 's/^/Missing: /'
    elif [[ -n $result ]]; then
        printf '%s\t%s\n' "$name" "$result" | tee --append $share/tools.tsv | sed 's/^/Installed: /'
    fi
}

printf %s "$FEATURE_PROGRAM" | install /dev/stdin /usr/local/bin/bb-box-feature || exit
add packages upgrade_packages
add node install_node
add gh install_gh
for pin in "${npm_pins[@]}"; do
    read -r name package version program <<<"$pin"
    add "$name" install_from_npm "$package" "$version" "$program"
done
