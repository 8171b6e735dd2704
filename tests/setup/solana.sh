#!/usr/bin/env bash
# LiteSVM, and the official Solana facilitator and client. Needs tests/setup/clients.sh, which finds Node.js.

solana_install() {
    local source="$ROOT/tests/solana" packages
    packages="$TOOLS/solana-$(clients_digest "$source/package-lock.json")"
    if [[ ! -e "$packages/installed" ]]; then
        echo "Installing LiteSVM and the x402 packages for Solana from npm in $packages"
        mkdir -p "$packages"
        cp "$source"/{package.json,package-lock.json,.npmrc} "$packages"
        npm ci --prefix "$packages" --no-audit --no-fund --loglevel error || return
        touch "$packages/installed"
    fi
    [[ -L "$source/node_modules" ]] || rm -rf "$source/node_modules"
    ln -sfn "$packages/node_modules" "$source/node_modules"
}

solana_build() {
    local source="$ROOT/tests/solana" digest
    digest="$(clients_digest "$source/package-lock.json" "$source/tsconfig.json" "$source"/src/*)"
    [[ -e "$source/dist/built-$digest" ]] && return

    echo "Compiling tests/solana"
    rm -rf "$source/dist"
    "$source/node_modules/.bin/tsc" --project "$source" --noCheck || return
    touch "$source/dist/built-$digest"
}

solana_install && solana_build
