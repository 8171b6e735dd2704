#!/usr/bin/env bash
# Lints the fuzz targets, which are outside the workspace. Only running them needs nightly.
set -euo pipefail

cargo fmt --manifest-path "$ROOT/tests/fuzz/Cargo.toml" --check
cargo clippy --manifest-path "$ROOT/tests/fuzz/Cargo.toml" --target-dir "$ROOT/target" --all-targets -- -D warnings
