#!/bin/bash
# Takes, wrecks, restores, undoes and forks a real box, and checks each step. BB Box must be up.
set -euo pipefail

box=tour-$$
fork=tour-$$-fork
trap 'set +e; bb-box release "$fork" &>/dev/null; bb-box release "$box" &>/dev/null' EXIT

heading() {
    printf '\n== %s\n' "$1"
}

# Shows a call, makes it, and says how long the whole of it took. What it printed stays in $printed.
show() {
    local word words=() began
    for word in "$@"; do
        [[ $word == *[[:space:]]* ]] && word="'$word'"
        words+=("$word")
    done
    echo "\$ bb-box ${words[*]}"
    began=${EPOCHREALTIME/[.,]/}
    printed=$(bb-box "$@" </dev/null)
    [[ -z $printed ]] || echo "$printed"
    echo "   [$(((${EPOCHREALTIME/[.,]/} - began) / 1000)) ms]"
}

expect() {
    local claim=$1
    shift
    "$@" || { echo "The tour failed: it expected that $claim." >&2; exit 1; }
}

identity='cat /etc/machine-id /sys/class/net/eth0/address; hostname -I; ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub'

heading 'Get a box. The very first one also builds the standard image.'
show acquire --name "$box"

heading 'Write a file, and take a snapshot.'
show run "$box" 'echo a day of work > notes.txt'
show snapshot take "$box" --name good
show run "$box" "$identity"
own_identity=$printed

heading 'Wreck the box.'
show run "$box" 'echo ruined > notes.txt; sudo rm -rf /usr/share /usr/bin/git; cat notes.txt'

heading 'Restore it. It is the same machine, with its work back.'
show snapshot restore "$box" good --replace
show run "$box" 'cat notes.txt; git --version'
expect 'the file is back' grep -q 'a day of work' <<<"$printed"
expect 'the box keeps its identity' test "$(bb-box run "$box" "$identity" </dev/null)" = "$own_identity"

heading 'Undo the restore. Even the wreck was not lost.'
show snapshot list "$box"
undo=$(grep 'before the restore' <<<"$printed" | grep -oE 'sn[a-z2-7]{12}')
show snapshot restore "$box" "$undo" --replace
show run "$box" 'cat notes.txt'
expect 'the wreck is back' test "$printed" = ruined

heading 'Fork the good snapshot. It has the work, and is another machine.'
show snapshot fork "$box" good --name "$fork"
show run "$fork" 'cat notes.txt'
expect 'the fork has the work' test "$printed" = 'a day of work'
show run "$fork" "$identity"
expect 'the fork shares no line of its identity' test -z "$(comm -12 <(sort <<<"$printed") <(sort <<<"$own_identity"))"

heading 'Release both.'
show release "$box"
show release "$fork"
echo
