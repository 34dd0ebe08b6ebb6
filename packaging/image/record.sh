#!/bin/bash
# Runs as root in an image. Writes its record, also for people, and its lists of packages and files.
# It prints the record.
# KNOWN is a JSON object of what the controller knows. The first standard image has no controller.
set -euo pipefail

share=/usr/share/bb-box
mkdir -p $share
cd $share
: "${KNOWN:=$(date -u +'{"contract":1,"image":"standard","kind":"linux","build":"build.%Y%m%d-%H%M%S","built":"%FT%TZ"}')}"

text() { printf '"%s"' "$(printf %s "${1:0:200}" | LC_ALL=C tr -cd ' !#-[]-~')"; }

# The first two columns of a file, if it is there.
object() {
    local name value comma=
    printf '{'
    while IFS=$'\t' read -r name value _; do
        printf '%s%s:%s' "$comma" "$(text "$name")" "$(text "$value")"
        comma=,
    done < <(head -n 50 "$1" 2>/dev/null)
    printf '}'
}

# A stock image has no box user, and its backend names another.
home=$(getent passwd box "$(cat /etc/bb-box/user 2>/dev/null)" | cut -d: -f6 | head -n 1) || true

dpkg-query -W >template-packages.tsv 2>/dev/null || true
# A draft from a box takes for new whatever is in neither list.
find /usr/local /opt "$home" /etc/apt /etc/profile.d -xdev -maxdepth 6 -print0 >files.list 2>/dev/null || true
arch=$(uname -m)
os=$(sed -n 's/^PRETTY_NAME=//p' /etc/os-release 2>/dev/null) || true
upgraded=null
[[ ! -s apt-snapshot ]] || upgraded=$(text "$(<apt-snapshot)")
app=$(head --quiet --bytes=64 "$home"/.bb-machines/*/host-artifact.sha256 </dev/null 2>/dev/null) || true
bb_app=null
[[ -z $app ]] || bb_app=$(text "${app:0:64}")
mib=$(du --one-file-system --summarize --block-size=1M / 2>/dev/null | cut -f1) || true

printf '%s,"arch":%s,"os":%s,"aptSnapshot":%s,"bbApp":%s,"tools":%s,"missingTools":%s,"sizeGiB":%d.%02d}\n' \
    "${KNOWN%\}}" "$(text "${arch/aarch64/arm64}")" "$(text "$os")" "$upgraded" "$bb_app" \
    "$(object tools.tsv)" "$(object missing-tools.tsv)" $((mib / 1024)) $((mib % 1024 * 100 / 1024)) >image.json

{
    for key in image kind build built os aptSnapshot bbApp; do
        grep -o "\"$key\":\"[^\"]*" image.json | sed 's/^"//; s/":"/: /' || true
    done
    [[ ! -f tools.tsv ]] || sed 's/\t/: /; s/\t/ /' tools.tsv
    [[ ! -f missing-tools.tsv ]] || sed 's/\t/ is missing: /' missing-tools.tsv
} >template-release
chmod 644 image.json files.list template-packages.tsv template-release
cat image.json
