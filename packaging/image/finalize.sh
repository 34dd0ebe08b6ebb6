#!/bin/bash
# Runs as root in a build box that is about to stop, and leaves nothing of that one machine.
set -euo pipefail
shopt -s nullglob dotglob

if [[ -d /run/systemd/system ]]; then
    # What is still starting would write its state again.
    timeout 60 systemctl is-system-running --wait || true
    systemctl stop docker.service containerd.service || true
    journalctl --relinquish-var || true
fi &>/dev/null
if [[ -s /run/docker.pid ]] && kill "$(</run/docker.pid)" 2>/dev/null; then
    timeout 60 tail --pid="$(</run/docker.pid)" --sleep-interval=0.1 --follow /dev/null
fi

# A mount that the provider made, such as Docker's /etc/hostname, stays and is in no snapshot.
rm -rf --one-file-system /var/lib/{docker,containerd}/* /var/log/journal/* \
    /var/lib/apt/lists/*_* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb \
    /tmp/* /var/tmp/* /root/.npm/_{cacache,logs} {/root,/home/*}/.{bash_history,lesshst,viminfo} \
    /etc/hostname 2>/dev/null || true
sed -i '/# BB Box$/d' /etc/hosts 2>/dev/null || true
if grep -qs '^# Written by BB Box' /etc/resolv.conf; then rm /etc/resolv.conf; fi
# Emptied and not removed, as a service may lack the right to make its log again.
find /var/log -type f -exec truncate --size=0 {} +

/usr/local/sbin/bb-box-identity finalize
