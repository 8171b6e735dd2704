#!/usr/bin/env bash
# Chromium and its driver, for the dashboard's pages. The tests take `chromedriver` from PATH.

browser_install() {
    command -v chromedriver >/dev/null && return
    if ! command -v apt-get >/dev/null || [[ $EUID -ne 0 ]]; then
        echo "The tests need Chromium and chromedriver on PATH. On Debian: apt-get install chromium chromium-driver" >&2
        return 1
    fi
    echo "Installing Chromium from Debian"
    apt-get -qq update || return
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends chromium chromium-driver >/dev/null
}

browser_install
