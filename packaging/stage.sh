#!/bin/bash
# Lays out the programs, completions, man pages, docs and the images' timer under a prefix such as /usr/local.
# Usage: stage.sh <folder of programs> <prefix>
# For programs of another platform, BB_BOX_NATIVE names a bb-box that runs on this one.
set -euo pipefail
top=$(dirname "$0")/..
native=${BB_BOX_NATIVE:-$1/bb-box}
share=$2/share

mkdir -p "$2/bin" "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/bb-box/docs}
install -m 755 "$1"/bb-box{,-agent,-controller} "$2/bin"
install -m 644 "$top"/{README,CHANGELOG}.md "$share/doc/bb-box"
install -m 644 "$top"/docs/*.md "$share/doc/bb-box/docs"
install -d "$2/lib/systemd/user"
install -m 644 "$top"/packaging/services/bb-box-images.{service,timer} "$2/lib/systemd/user"
"$native" man-pages "$share/man/man1"

# Usage: write_completions <program> [<flag>]
write_completions() {
    "$native" completions bash "${@:2}" >"$share/bash-completion/completions/$1"
    "$native" completions zsh "${@:2}" >"$share/zsh/site-functions/_$1"
    "$native" completions fish "${@:2}" >"$share/fish/vendor_completions.d/$1.fish"
}
write_completions bb-box
write_completions bb-box-agent --agent
