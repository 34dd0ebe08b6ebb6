#!/bin/bash
# The start of refresh.sh, browser.sh and node.sh, which run as root and install what comes from upstream.
# The controller sets PINS to pins.tsv: each tool's name and version, then its npm package and program.
set -uo pipefail

SHARE=/usr/share/bb-box
WORK=$(mktemp -d) && cd "$WORK" || exit
trap 'rm -rf "$WORK"' EXIT

pin_of() { awk -v name="$1" '$1 == name { print $2 }' <<<"$PINS"; }

# Takes an upstream's word for x86-64.
arch_as() { if [[ $(uname -m) == x86_64 ]]; then echo "$1"; else echo arm64; fi; }

get() { curl --fail --silent --show-error --location --connect-timeout 10 --speed-limit 1000 --speed-time 30 "$@"; }

require_sum() {
    [[ $(sha256sum "$1") == "$2  $1" ]] || { echo "$1 does not match its published SHA-256" >&2; return 1; }
}

# Downloads a file and checks it against the list of sums beside it. Prints its sum.
get_checked() {
    local folder=$1 file=$2 sum
    sum=$(get "$folder/$3" | awk -v file="$file" '$2 == file { print $1 }')
    get --output "$file" "$folder/$file"
    require_sum "$file" "$sum"
    echo "$sum"
}

update_lists() { apt-get update --quiet --error-on=any -o Acquire::Retries=0 >&2; }
install_packages() { apt-get install --quiet --yes --no-install-recommends "$@" >&2; }

# Each install_ function prints the version and the sum of what it installed.
install_node() {
    local version file sum
    version=$(pin_of node)
    file=node-v$version-linux-$(arch_as x64).tar.gz
    sum=$(get_checked "$NODE_URL/v$version" "$file" SHASUMS256.txt)
    # What is left of an older npm would break the new one.
    rm -rf /usr/local/lib/node_modules/{npm,corepack} /usr/local/include/node
    tar --extract --file "$file" --directory /usr/local --strip-components=1 --no-same-owner --wildcards '*/*/*'
    printf '%s\t%s' "$version" "$sum"
}

# Ends a function at its first error. Bash ignores that within a condition, so test $? afterwards.
strictly() (
    set -e
    shopt -s inherit_errexit
    "$@"
)

# Runs a function, and notes for the record how it went. What cannot be had stops nothing else.
add() {
    local name=$1 result status why
    result=$(strictly "${@:2}" 2>log </dev/null)
    status=$?
    cat log
    if ((status)); then
        # npm ends its errors with advice, and apt with a summary.
        why=$(grep -m 1 -E '^(E: |npm error )' log || grep . log | tail -n 1)
        printf '%s\t%s\n' "$name" "$why" | tee --append $SHARE/missing-tools.tsv | sed 's/^/Missing: /'
    elif [[ -n $result ]]; then
        printf '%s\t%s\n' "$name" "$result" | tee --append $SHARE/tools.tsv | sed 's/^/Installed: /'
    fi
}
