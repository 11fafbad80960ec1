name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
        # The oldest, and the newest that has the sandbox.
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Allow user namespaces, which Ubuntu denies to the sandbox and to bubblewrap
        if: runner.os == 'Linux'
        run: sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/test
      - name: Test once more with Linux acting as a Mac
        if: runner.os == 'Linux'
        run: scripts/test_as_mac
      - name: Check that every platform has wheels
        if: runner.os == 'Linux' && matrix.python == '3.11'
        run: .venv/bin/python scripts/check_wheels.py
