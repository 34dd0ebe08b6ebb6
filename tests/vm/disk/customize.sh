#!/bin/bash
# Runs as root inside the new machine, after its packages are installed.
set -euo pipefail

printf '%s\n' virtio_pci virtio_blk ext4 crc32c >>/etc/initramfs-tools/modules
update-initramfs -u

cat >/etc/fstab <<'FSTAB'
/dev/vda  /         ext4  defaults  0 1
/dev/vdb  /payload  ext4  ro        0 0
FSTAB
mkdir /payload

useradd --create-home --shell /bin/bash person
chmod 0700 /home/person
echo 'person ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/person
echo 'PATH=/payload/bin:/usr/local/bin:/usr/bin:/bin' >/etc/environment
echo 'AuthorizedKeysFile /payload/key.pub' >/etc/ssh/sshd_config.d/payload.conf

# QEMU's private network. There is no route out of it.
cat >/etc/systemd/network/qemu.network <<'NETWORK'
[Match]
Driver=virtio_net
[Network]
Address=10.0.2.15/24
IPv6AcceptRA=no
NETWORK

# systemd-resolved is the resolver, as on Ubuntu. dnsmasq plays the name server behind it.
cat >/etc/systemd/system/upstream-dns.service <<'UNIT'
[Service]
Type=forking
ExecStart=dnsmasq --no-resolv --no-hosts --bind-interfaces --listen-address=127.0.0.2 --host-record=upstream.example,192.0.2.7 --local=/#/
[Install]
WantedBy=multi-user.target
UNIT
printf 'DNS=127.0.0.2\nLLMNR=no\n' >>/etc/systemd/resolved.conf
ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
systemctl enable systemd-networkd.service upstream-dns.service

echo debian >/etc/hostname
echo '127.0.0.1 localhost debian' >/etc/hosts
: >/etc/apt/sources.list

# Emulation is slow enough without upkeep.
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer \
    e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target
