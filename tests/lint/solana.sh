#!/usr/bin/env bash
# Lints and type-checks the TypeScript of the Solana tests. Needs tests/setup/solana.sh.
set -euo pipefail

cd "$ROOT/tests/solana"
node_modules/.bin/tsc --noEmit
node_modules/.bin/eslint --max-warnings 0 src
