#!/bin/bash
# Builds an archive for each target that this machine can build, and a .deb for each Linux one.
# It ends with a list of what was built and what was not, and fails if a target that you name was not.
# Usage: release.sh [<target>...]
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

targets=("$@")
(($#)) || targets=(x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu aarch64-apple-darwin)
native=$(rustc --print host-tuple)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
builds=${CARGO_TARGET_DIR:-target}
output=$builds/release-$version

cross_compiler() {
    echo "${1/-unknown/}-gcc"
}

# Prints why this machine cannot build for a target, if it cannot.
obstacle() {
    if [[ $1 == "$native" ]]; then
        return
    elif [[ ${1#*-} != "${native#*-}" ]]; then
        echo "it needs a machine that runs ${1#*-}"
    elif [[ ! -d $(rustc --print target-libdir --target "$1") ]]; then
        echo "it needs \`rustup target add $1\`"
    elif [[ $1 == *-linux-* ]] && ! command -v "$(cross_compiler "$1")" >/dev/null; then
        echo "it needs $(cross_compiler "$1")"
    fi
}

build() (
    if [[ $1 != "$native" && $1 == *-linux-* ]]; then
        export "CARGO_TARGET_$(tr a-z- A-Z_ <<<"$1")_LINKER=$(cross_compiler "$1")"
    fi
    cargo build --locked --release --package bb-box --target "$1"
)

package() {
    local name=bb-box-$version-$1 programs=$builds/$1/release
    packaging/stage.sh "$programs" "$output/$name"
    tar -czf "$output/$name.tar.gz" -C "$output" "$name"
    rm -r "${output:?}/$name"
    if [[ $1 == *-linux-* ]] && command -v dpkg-deb >/dev/null; then
        packaging/deb.sh "$programs" "$output" >/dev/null
    fi
}

rm -rf "$output"
mkdir -p "$output"
# It writes the completions and man pages for all of them.
build "$native"
export BB_BOX_NATIVE=$builds/$native/release/bb-box

status=0
for target in "${targets[@]}"; do
    why=$(obstacle "$target")
    [[ -n $why ]] || build "$target" || { why='its build failed' && status=1; }
    if [[ -z $why ]]; then
        package "$target"
        echo "built:     $target" >>"$output/TARGETS"
    else
        echo "not built: $target: $why" >>"$output/TARGETS"
        (($# == 0)) || status=1
    fi
done

cd "$output"
find . -name 'bb-box*' -exec shasum --algorithm 256 {} + >SHA256SUMS
echo "In $PWD:"
cat TARGETS
exit $status
