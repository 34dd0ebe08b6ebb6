#!/bin/bash
# The layer that makes a `linux` box a `linux-desktop-cpu` one: an X server on :0, which is also a VNC
# server on the box's loopback, and a light desktop.
set -euo pipefail

packages=(tigervnc-standalone-server jwm xterm x11-apps netpbm fonts-dejavu-core)
if ! dpkg-query --show "${packages[@]}" &>/dev/null; then
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${packages[@]}"
fi

cat >/usr/local/bin/bb-box-picture <<'PICTURE'
#!/bin/bash
# Writes the screen to stdout, as a JPEG of at most 320 px.
set -o pipefail
xwd -display :0 -root -silent | xwdtopnm -quiet | pamscale -xyfit 320 320 | pamdepth 255 | pnmtojpeg
PICTURE
chmod 0755 /usr/local/bin/bb-box-picture
echo 'export DISPLAY=:0' >/etc/profile.d/bb-box-desktop.sh

# A restored or forked disk holds the lock and the socket of a server that does not run.
cat >/etc/systemd/system/bb-box-screen.service <<'UNIT'
[Unit]
Description=The screen

[Service]
User=box
ExecStartPre=+rm -f /tmp/.X0-lock /tmp/.X11-unix/X0
ExecStartPre=+install -d -m 1777 /tmp/.X11-unix
ExecStart=Xtigervnc :0 -geometry 1280x800 -depth 24 -localhost -rfbport 5900 -SecurityTypes None -noreset
ExecStartPost=sh -c 'until [ -S /tmp/.X11-unix/X0 ]; do sleep 0.02; done'
Restart=always
UNIT

cat >/etc/systemd/system/bb-box-desktop.service <<'UNIT'
[Unit]
Description=The desktop
BindsTo=bb-box-screen.service
After=bb-box-screen.service

[Service]
User=box
WorkingDirectory=~
Environment=DISPLAY=:0
ExecStart=sh -c 'xterm -fa Monospace -geometry 90x28+60+60 & exec jwm'
Restart=always

[Install]
WantedBy=multi-user.target bb-box-screen.service
UNIT

# The script may run while the box still boots.
until systemctl daemon-reload 2>/dev/null; do sleep 0.05; done
systemctl enable --now bb-box-desktop.service
