#!/bin/bash
# The first process of a stand-in's guest, in new namespaces. Stdin is its host's network namespace.
# Usage: guest.sh <root> <mac> <address> [<path> <text>]...
set -euo pipefail
root=$1 mac=$2 address=$3
shift 3

# /proc is still the host's, so this is the number that the host knows this process by.
read -r pid _ </proc/self/stat
ip link set lo up
if [[ -n $mac ]]; then
    ip link add eth0 address "$mac" type veth peer name "guest$pid" netns /proc/self/fd/0
    nsenter --net=/proc/self/fd/0 ip link set "guest$pid" up
fi

mount --bind "$root" "$root"
cd "$root"
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mkdir dev/pts run/local run/host
cp -a /dev/{null,zero,full,random,urandom,tty} dev
mount -t devpts -o newinstance,ptmxmode=0666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
mkdir -p usr/share run/share
for own in local share; do mount --bind usr/$own run/$own; done
mount --bind -o ro /usr usr
for own in local share; do mount --move run/$own usr/$own; done
pivot_root . run/host
umount --lazy /run/host

while (($#)); do
    mkdir -p "$(dirname "$1")"
    printf %s "$2" >"$1"
    shift 2
done
echo "$pid"
exec </dev/null >&2

# In place of systemd: the check, then the network, then what waits for a verdict.
run_unit() {
    local unit=/etc/systemd/system/multi-user.target.wants/$1.service
    [[ ! -e $unit ]] || sed -n 's/^ExecStart=//p' "$unit" | sh
}
set +e
if run_unit bb-box-identity; then
    [[ -z $mac ]] || ip link set eth0 up
    [[ -z $mac || -z $address ]] || ip address add "$address/24" dev eth0
    run_unit bb-box-identity-settle
fi
# A shell reaps orphans while it waits. The guest of a test that was killed ends by itself.
sleep 3600 &
wait $!
