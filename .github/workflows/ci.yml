name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  CARGO_TERM_COLOR: always
  RUSTUP_TOOLCHAIN: "1.95"

defaults:
  run:
    shell: bash

jobs:
  linux:
    name: Every suite on Linux, and towline.exe under Wine
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt --target x86_64-pc-windows-gnu
      - name: Let the agents' sandboxes make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  macos:
    name: The suite on macOS
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --workspace --locked --no-fail-fast

  release:
    name: Build ${{ matrix.file }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl, file: towline-linux-x86_64 }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl, file: towline-linux-aarch64 }
          - { runner: macos-15, target: aarch64-apple-darwin, file: towline-macos-aarch64 }
          - { runner: macos-15, target: x86_64-apple-darwin, file: towline-macos-x86_64 }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc, file: towline.exe }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      TARGET: ${{ matrix.target }}
      FILE: ${{ matrix.file }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - name: Build a static binary
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq musl-tools
          cp "$(env "CC_${TARGET//-/_}=musl-gcc" scripts/static-build "$TARGET")" "$FILE"
          file "$FILE" | grep -E 'static(ally|-pie) linked'
          scripts/release "./$FILE" dist
      - name: Build
        if: runner.os != 'Linux'
        env:
          SUFFIX: ${{ runner.os == 'Windows' && '.exe' || '' }}
          CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
        run: |
          cargo build --release --locked --bin towline --target "$TARGET"
          cp "target/$TARGET/release/towline$SUFFIX" "$FILE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.file }}
          path: ${{ matrix.file }}
          if-no-files-found: error
      - uses: actions/upload-artifact@v4
        if: runner.os == 'Linux'
        with:
          name: archive-${{ matrix.target }}
          path: dist
          if-no-files-found: error

  windows:
    name: Windows with WSL
    needs: release
    runs-on: windows-2025
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      - run: cargo clippy --locked -p towline -- -D warnings
      - run: cargo test --locked -p towline-proto
      - shell: pwsh
        run: Invoke-ScriptAnalyzer -Path tests/real-wsl.ps1 -EnableExit
      - uses: actions/download-artifact@v4
        with:
          path: towline-windows
          pattern: "{towline.exe,towline-linux-*}"
          merge-multiple: true
      - uses: Vampire/setup-wsl@v6
        with:
          distribution: Ubuntu-24.04
          wsl-version: 2
      - shell: pwsh
        run: ./tests/real-wsl.ps1 towline-windows Ubuntu-24.04
      - name: Keep towline.exe with the Linux binaries beside it
        uses: actions/upload-artifact@v4
        with:
          name: towline-windows
          path: towline-windows
