#!/bin/bash
# Builds a .deb for Debian 12 or later, Proxmox VE included, and prints its path.
# Usage: deb.sh [<folder of programs> [<output folder>]]. Without a folder it builds the programs.
set -euo pipefail
top=$(dirname "$(readlink -f "$0")")/..
target=${CARGO_TARGET_DIR:-$top/target}

programs=${1:-$target/release}
output=${2:-$target/packages}
(($#)) || cargo build --locked --release --manifest-path "$top/Cargo.toml" --package bb-box

root=$(mktemp --directory)
trap 'rm -rf "$root"' EXIT
umask 022
chmod 755 "$root"
"$top/packaging/stage.sh" "$programs" "$root/usr"
# Debian's own places and forms.
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
gzip -9n "$root"/usr/share/man/man1/*

version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$top/Cargo.toml")
case $(readelf --file-header "$programs/bb-box") in
*X86-64*) architecture=amd64 ;;
*AArch64*) architecture=arm64 ;;
*) echo "The programs in $programs are for neither x86-64 nor arm64." >&2 && exit 1 ;;
esac
glibc=$(readelf --version-info "$root"/usr/bin/* | grep -o 'GLIBC_[0-9.]*' | cut -d _ -f 2 | sort -V | tail -n 1)

install -D --target-directory "$root/DEBIAN" "$top"/packaging/debian/{postinst,prerm}
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@GLIBC@/$glibc/" \
    -e "s/@SIZE@/$(du -sk "$root/usr" | cut -f 1)/" "$top/packaging/debian/control" >"$root/DEBIAN/control"
(cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)

mkdir -p "$output"
package=$output/bb-box_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zzstd -z3 --build "$root" "$package" >&2
readlink -f "$package"
