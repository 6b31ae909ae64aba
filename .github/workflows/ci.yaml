name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.part }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        part: [ci, controllers]
    steps:
      # The Go modules and their build cache take 15 GB, and PyTorch half as much.
      - name: Make room on the disk
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache: false
      - id: built
        uses: actions/cache@v4
        with:
          path: .tools/addons
          key: addons-${{ matrix.part }}-${{ hashFiles('tests/lab/tools/*/go.*') }}
      # A fresh checkout is newer than the cache, so make would build it all again.
      - if: steps.built.outputs.cache-hit == 'true'
        run: touch .tools/addons/*/.installed
      - name: Lint, test, and train on a real cluster
        run: sudo --preserve-env env "PATH=$PATH" .ci/run ${{ matrix.part }}
