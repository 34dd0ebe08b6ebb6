#!/bin/bash
# Runs an LXD of its own until stdin closes. Its processes, mounts, links and firewall rules are in
# namespaces that end with it.
# Usage: LXD_DIR=<empty folder> lxd.sh <unpacked packages> <prefix of its containers' names>
set -euo pipefail

unpacked=$1
prefix=$2

remove_cgroups() {
    local find=(find /sys/fs/cgroup -ignore_readdir_race -depth -type d)
    # All of LXC shares this one, so it goes only if it came with this LXD.
    [[ -n $had_pivot ]] || "${find[@]}" -name lxc.pivot -delete 2>/dev/null || true
    "${find[@]}" -path "*/lxc.*.$prefix*" -delete
}

if (($$ != 1)); then
    had_pivot=$(find /sys/fs/cgroup -ignore_readdir_race -name lxc.pivot -print -quit)
    trap remove_cgroups EXIT
    unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
    exit
fi

mount -t overlay overlay -o "ro,lowerdir=$unpacked/usr:/usr" /usr
mount -t tmpfs tmpfs /run

# Only a sysfs that is mounted in a network namespace shows that namespace's links.
mkdir /run/cgroup
mount --rbind /sys/fs/cgroup /run/cgroup
mount -t sysfs sysfs /sys
mount --move /run/cgroup /sys/fs/cgroup

echo root:1000000:1000000000 >/run/ids
for file in /etc/subuid /etc/subgid; do
    [[ ! -f $file ]] || mount --bind /run/ids "$file"
done

ip link set lo up
lxd &
cat >/dev/null
