name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions: {}
concurrency: {group: "ci-${{ github.ref }}", cancel-in-progress: true}

jobs:
  check:
    name: check
    runs-on: ubuntu-latest
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: ">=0.13,<0.14"
      - name: Install actionlint
        run: GOBIN="$HOME/.local/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
      - run: bash .ci/run

  # The unit tests, and one whole run on stand-in wheels.
  portability:
    name: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - name: Keep the test data's line endings
        run: git config --global core.autocrlf false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          version: ">=0.13,<0.14"
          python-version: "3.12"
      - run: >-
          uv run --group test pytest -n auto tests/unit
          tests/integration/pipeline/test_run.py::test_a_new_failure_stands_apart_from_broken_trunk
