# Builds the release artifacts with .ci/release, and attaches them to the run. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RELEASE_TAG: ${{ github.ref_type == 'tag' && github.ref_name || '' }}

jobs:
  build:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        # The container's glibc is older than the runner's, so the Linux files run on more systems.
        include:
          - {name: linux-x86_64, runner: ubuntu-24.04, container: "rust:1.100-bookworm", artifacts: binary wheel npm}
          - {name: linux-aarch64, runner: ubuntu-24.04-arm, container: "rust:1.100-bookworm", artifacts: binary wheel npm}
          - {name: macos-x86_64, runner: macos-15-intel, artifacts: binary wheel npm}
          - {name: macos-aarch64, runner: macos-15, artifacts: binary wheel npm}
          - {name: image-x86_64, runner: ubuntu-24.04, artifacts: image}
          - {name: image-aarch64, runner: ubuntu-24.04-arm, artifacts: image}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        if: contains(matrix.artifacts, 'npm')
        with:
          node-version: 26
          package-manager-cache: false
      - name: Install Debian packages
        if: matrix.container
        run: apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev python3-venv
      - name: Install protoc
        if: runner.os == 'macOS'
        run: brew install protobuf
      - name: Install Rust
        if: ${{ !matrix.container }}
        run: rustup toolchain install 1.100 --profile minimal --no-self-update && rustup default 1.100
      - name: Build
        run: .ci/release ${{ matrix.artifacts }}
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.name }}
          path: dist/
          if-no-files-found: error
