#!/bin/sh
# Runs as root in a VM, through QEMU's guest agent. It gives the VM its address, lets the host agent in,
# and prints the SSH host key to expect.
# Usage: connect.sh <MAC address> <address/prefix> <gateway> <resolvers> <public key>
set -eu
umask 022

# A copy makes new host keys, so its identity is decided first.
settle=bb-box-identity-settle.service
[ ! -e "/etc/systemd/system/$settle" ] || systemctl start "$settle"

# A copy has another MAC address, so it never comes up on this address.
mkdir -p /etc/systemd/network /root/.ssh
printf '[Match]\nMACAddress=%s\n\n[Network]\nAddress=%s\nGateway=%s\n' "$1" "$2" "$3" \
    >/etc/systemd/network/10-bb-box.network
systemctl start systemd-networkd.service
networkctl reload
if [ ! -s /etc/resolv.conf ]; then
    for resolver in $4; do echo "nameserver $resolver"; done >/etc/resolv.conf
fi

grep -qsxF "$5" /root/.ssh/authorized_keys || printf '\n%s\n' "$5" >>/root/.ssh/authorized_keys
key=/etc/ssh/ssh_host_ed25519_key
[ -e "$key" ] || ssh-keygen -q -t ed25519 -N '' -f "$key"
cat "$key.pub"
