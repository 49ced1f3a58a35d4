name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      # With it, .ci/run installs MinIO for the tests of buckets, and actionlint.
      - uses: mamba-org/setup-micromamba@v2
      # Lints, tests, and reproduces every published table from empty results.
      - run: bash .ci/run
