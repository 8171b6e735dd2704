#!/usr/bin/env bash
# The official x402 clients, paywalls and facilitator code, and a local chain. Exports ANVIL and TEST_PYTHON.

# Prints a short digest of the named files, so that an install is redone exactly when they change.
clients_digest() {
    cat "$@" | cksum | cut -d ' ' -f 1
}

# Gives a folder of the checkout its node_modules, which are kept in $TOOLS.
clients_link_packages() {
    local source="$ROOT/$1" packages
    packages="$TOOLS/node-$(clients_digest "$source/package-lock.json")"
    if [[ ! -e "$packages/installed" ]]; then
        echo "Installing the npm packages of $1 in $packages"
        mkdir -p "$packages"
        cp "$source"/{package.json,package-lock.json,.npmrc} "$packages"
        npm ci --prefix "$packages" --no-audit --no-fund --loglevel error || return
        touch "$packages/installed"
    fi
    [[ -L "$source/node_modules" ]] || rm -rf "$source/node_modules"
    ln -sfn "$packages/node_modules" "$source/node_modules"
}

clients_install_node() {
    PATH="$PATH:$TOOLS/nodejs/bin"
    if ! command -v npm >/dev/null; then
        if ! command -v micromamba >/dev/null; then
            echo "The tests need Node.js 20.19 or later, with npm. Install it, or micromamba." >&2
            return 1
        fi
        echo "Installing Node.js from conda-forge in $TOOLS/nodejs"
        micromamba create --quiet --yes --prefix "$TOOLS/nodejs" --channel conda-forge nodejs || return
    fi

    clients_link_packages tests/node && clients_link_packages examples/express || return

    # The binary itself, since stopping the package's launcher would leave the chain running.
    local binaries=("$ROOT"/tests/node/node_modules/@foundry-rs/anvil-*/bin/anvil)
    export ANVIL="${binaries[0]}"
}

clients_build_node() {
    local source="$ROOT/tests/node" inputs=() file digest
    while IFS= read -r file; do inputs+=("$file"); done \
        < <(find "$source/src" "$ROOT/tests/contracts" -type f | sort)
    digest="$(clients_digest "$source/package-lock.json" "$source/tsconfig.json" "${inputs[@]}")"
    [[ -e "$source/dist/built-$digest" ]] && return

    echo "Compiling tests/node and tests/contracts"
    rm -rf "$source/dist"
    "$source/node_modules/.bin/tsc" --project "$source" --noCheck || return
    node "$source/dist/compile-contracts.js" || return
    touch "$source/dist/built-$digest"
}

clients_install_python() {
    local requirements="$ROOT/tests/python/requirements.txt" environment
    environment="$TOOLS/python-$(clients_digest "$requirements")"
    if [[ ! -e "$environment/installed" ]]; then
        echo "Installing x402, FastAPI, MCP, ruff and mypy from PyPI in $environment"
        python3 -m venv "$environment" || return
        "$environment/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements" || return
        touch "$environment/installed"
    fi
    export TEST_PYTHON="$environment/bin/python"
}

clients_install_node && clients_build_node && clients_install_python
