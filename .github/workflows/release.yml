# crates/x402-idempotency-cli/packaging/README.md says what a release needs. A run by hand only builds.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  packages:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, glibc: ".2.28" }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, glibc: ".2.28" }
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      PROGRAM: target/${{ matrix.target }}/small/x402-idempotency${{ matrix.suffix }}
      RUSTUP_TOOLCHAIN: "1.95"
      MACOSX_DEPLOYMENT_TARGET: "11.0"
      # Windows then needs no assembler to build, and no Visual C++ runtime to run.
      AWS_LC_SYS_PREBUILT_NASM: "1"
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - name: Build for an older C library than the runner's
        if: runner.os == 'Linux'
        env:
          GLIBC: ${{ matrix.glibc }}
        run: |
          pip install cargo-zigbuild==0.24.0
          cargo zigbuild --locked --profile small --package x402-idempotency-cli --target "$TARGET$GLIBC"
      - name: Build
        if: runner.os != 'Linux'
        run: cargo build --locked --profile small --package x402-idempotency-cli --target "$TARGET"
      - name: Compare the tag with the version
        if: github.ref_type == 'tag'
        run: test "$("$PROGRAM" --version)" = "x402-idempotency ${GITHUB_REF_NAME#v}"
      - run: python crates/x402-idempotency-cli/packaging/build dist --program "$PROGRAM" --all-platforms
      - name: Install each package
        env:
          WHEEL: pip install --no-index dist/*.whl && x402-idempotency --version
          NPM: npm install --offline --prefix trial ./dist/*.tgz && trial/node_modules/.bin/x402-idempotency --version
        run: |
          if [[ $TARGET == *-musl ]]; then
            docker run --rm --volume "$PWD/dist:/dist:ro" python:3.13-alpine sh -c "$WHEEL"
            docker run --rm --volume "$PWD/dist:/dist:ro" node:24-alpine sh -c "$NPM"
          else
            bash -c "$WHEEL && $NPM"
          fi
      # Each job writes a launcher. Only the first one's is kept, since Windows changes the ends of its lines.
      - if: strategy.job-index != 0
        run: rm dist/x402-idempotency-[0-9]*.tgz
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.target }}
          path: dist

  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag x402-idempotency:local .
      - name: Make a store on the volume
        run: docker run --rm x402-idempotency:local check --create --store sqlite://x402.db

  draft:
    if: github.event_name == 'push'
    needs: [packages, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          path: dist
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --verify-tag

  publish:
    needs: draft
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          path: dist
          merge-multiple: true
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - run: mkdir wheels && mv dist/*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels
          skip-existing: true
      - name: Publish to npm, with the launcher after the packages that it needs
        run: |
          [[ $GITHUB_REF_NAME == *-* ]] && tag=next || tag=latest
          for package in ./dist/x402-idempotency-[a-z]*.tgz ./dist/x402-idempotency-[0-9]*.tgz; do
            npm publish "$package" --access public --tag "$tag"
          done
