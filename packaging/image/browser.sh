#!/bin/bash
# Follows tools.sh in the standard build of a desktop. apt checks each package by its archive's signature.

install_browser() {
    update_lists
    install_packages "$1"
    # shellcheck disable=SC2016  # dpkg expands the field.
    dpkg-query --show --showformat='${source:Upstream-Version}' "$1"
}

# Its archive is left out of the image, as a rebuild is what updates it.
install_chrome() {
    trap 'rm -f /etc/apt/sources.list.d/bb-box-chrome.list /usr/share/keyrings/bb-box-chrome.asc' EXIT
    get --output /usr/share/keyrings/bb-box-chrome.asc "$CHROME_URL/linux_signing_key.pub"
    echo "deb [signed-by=/usr/share/keyrings/bb-box-chrome.asc] $CHROME_URL/chrome/deb stable main" \
        >/etc/apt/sources.list.d/bb-box-chrome.list
    echo 'repo_add_once="false"' >/etc/default/google-chrome
    install_browser google-chrome-stable
}

mkdir -p "$SHARE" || exit
add chrome install_chrome
command -v google-chrome-stable >/dev/null || add chromium install_browser chromium
