#!/usr/bin/env bash
# Lints and type-checks the TypeScript, Solidity and Python that the tests use. Needs tests/setup/clients.sh.
set -euo pipefail

(
    cd "$ROOT/tests/node"
    node_modules/.bin/tsc --noEmit
    node_modules/.bin/eslint --max-warnings 0 src
)
(
    cd "$ROOT/tests/contracts"
    ../node/node_modules/.bin/solhint --disc --noPoster --max-warnings 0 ./*.sol
)
(
    cd "$ROOT/tests/python"
    "$TEST_PYTHON" -m ruff check --no-cache
    "$TEST_PYTHON" -m ruff format --no-cache --check
    "$TEST_PYTHON" -m mypy --cache-dir "$TOOLS/mypy" .
)
