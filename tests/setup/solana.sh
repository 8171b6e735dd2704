#!/usr/bin/env bash
# LiteSVM, and the official Solana facilitator and client. Needs tests/setup/clients.sh, which finds Node.js.

solana_build() {
    local source="$ROOT/tests/solana" digest
    digest="$(clients_digest "$source/package-lock.json" "$source/tsconfig.json" "$source"/src/*)"
    [[ -e "$source/dist/built-$digest" ]] && return

    echo "Compiling tests/solana"
    rm -rf "$source/dist"
    "$source/node_modules/.bin/tsc" --project "$source" --noCheck || return
    touch "$source/dist/built-$digest"
}

clients_link_packages tests/solana && solana_build
