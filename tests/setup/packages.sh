#!/usr/bin/env bash
# A Node.js that can replace itself with a program, which the npm launcher prefers. Exports NODE_WITH_EXECVE.
# Needs tests/setup/clients.sh, which finds Node.js.

packages_find_node() {
    export NODE_WITH_EXECVE="$TOOLS/nodejs-execve/bin/node"
    if node --eval 'process.exit(process.execve ? 0 : 1)'; then
        NODE_WITH_EXECVE="$(command -v node)"
    elif [[ ! -x "$NODE_WITH_EXECVE" ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "The tests need Node.js 22.15 or later. Put it on PATH, or install micromamba." >&2
            return 1
        fi
        echo "Installing a later Node.js from conda-forge in $TOOLS/nodejs-execve"
        micromamba create --quiet --yes --prefix "$TOOLS/nodejs-execve" --channel conda-forge 'nodejs>=24'
    fi
}

packages_find_node
