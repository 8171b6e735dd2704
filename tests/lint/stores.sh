#!/usr/bin/env bash
# Lints the Redis store's Lua scripts.
set -euo pipefail

if ! command -v luacheck >/dev/null; then
    echo "Installing lua-check from Debian"
    apt-get update -qq && apt-get install -qq --yes lua-check
fi
luacheck --quiet --std lua51 --max-line-length 110 --read-globals redis struct KEYS ARGV \
    -- "$ROOT/crates/x402-idempotency-redis/src/scripts"
