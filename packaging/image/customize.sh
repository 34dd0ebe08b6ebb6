#!/bin/bash
# Runs as root inside a new standard image, after its packages are installed.
set -euo pipefail

useradd --uid 1000 --create-home --shell /bin/bash --groups docker box
cat >/etc/sudoers.d/box <<'SUDOERS'
Defaults:box env_keep += "http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY"
box ALL=(ALL) NOPASSWD: ALL
SUDOERS
chmod 0440 /etc/sudoers.d/box
cat >>/home/box/.bashrc <<'BASHRC'

[ ! -r ~/.config/bb-box/env ] || . ~/.config/bb-box/env
BASHRC
echo 'LANG=C.UTF-8' >/etc/default/locale

# Takes in the host's extra certificate authorities, which its mirrors and proxies may need.
update-ca-certificates

# Left to choose, Docker makes btrfs subvolumes, which a snapshot would not hold.
mkdir -p /etc/docker
echo '{ "storage-driver": "overlay2" }' >/etc/docker/daemon.json

# Docker and SSH start on first use, so an idle box pays for neither.
systemctl disable docker.service containerd.service ssh.service
systemctl enable docker.socket ssh.socket

# A container has no console, hardware or kernel of its own, and a box runs no upkeep unasked.
systemctl mask \
    console-getty.service getty.target getty-static.service \
    systemd-modules-load.service systemd-pstore.service systemd-remount-fs.service \
    systemd-journald-audit.socket systemd-firstboot.service \
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
    dev-hugepages.mount sys-fs-fuse-connections.mount modprobe@.service \
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer \
    e2scrub_all.timer e2scrub_reap.service fstrim.timer
systemctl set-default multi-user.target

# Do now what systemd would otherwise do at each box's first boot.
journalctl --update-catalog
systemd-sysusers
touch /etc/.updated /var/.updated

mkdir -p /usr/share/bb-box
date -u +%Y%m%dT%H%M%SZ >/usr/share/bb-box/apt-snapshot

# Nothing of one machine, or of the build, stays.
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /etc/hostname /etc/resolv.conf
rm -f /etc/apt/apt.conf.d/99mmdebstrap /etc/dpkg/dpkg.cfg.d/99mmdebstrap
: >/etc/machine-id
find /var/log -type f -delete
