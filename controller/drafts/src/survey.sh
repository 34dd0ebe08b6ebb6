#!/bin/bash
# Prints what this box has beyond its image, as records of "kind name" that end in NUL.
# It prints names alone, never what a file holds, so that no secret leaves the box.
export LC_ALL=C
record=/usr/share/bb-box

say() { sed -z "s/^/$1 /"; }
say_lines() { tr '\n' '\0' | say "$1"; }
new() { find "$@" -print0 2>/dev/null | grep -azvxFf <(tr '\0' '\n' <"$record/files.list") | sort -z; }

[[ -r $record/template-packages.tsv && -r $record/files.list ]] || { printf 'unrecorded \0'; exit; }
tr -d ' \n' <"$record/image.json" | grep -o '"image":"[^"]*"' | cut -d'"' -f4 | say_lines image

recorded() { cut -f1 "$record/template-packages.tsv" | cut -d: -f1 | sort -u; }
apt-mark showmanual | sort -u | comm -23 - <(recorded) | say_lines package
# shellcheck disable=SC2016  # dpkg expands the fields.
dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort -u |
    comm -13 - <(recorded) | say_lines removed

new /etc/apt/sources.list.d -mindepth 1 | say source
new /etc/profile.d -mindepth 1 ! -name 'bb-box*' | say profile
new ~/.local/share/mise/installs -mindepth 2 -maxdepth 2 -type d | say mise
new ~/.rustup/toolchains -mindepth 1 -maxdepth 1 -type d | say rustup
new ~/.nvm/versions/node -mindepth 1 -maxdepth 1 -type d | say node
new ~/.pyenv/versions -mindepth 1 -maxdepth 1 -type d | say python
new /opt /usr/local /usr/local/{bin,sbin,lib,share,lib/node_modules} ~/{bin,go/bin} ~/.[!.]*/bin \
    -mindepth 1 -maxdepth 1 ! -name 'bb-box*' | say tool
printf 'end \0'
