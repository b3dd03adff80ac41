# The README's commands, as a new user runs them, on the three systems. Windows has no make, so it takes
# the commands of docs/running.md.
name: README

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: readme-${{ github.ref }}
  cancel-in-progress: true

jobs:
  with-make:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11" }
          - { os: macos-latest, python: "3.12" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install torch's CPU build, as the CUDA one could fill the runner's disk
        if: runner.os == 'Linux'
        run: |
          python3 -m venv .venv
          .venv/bin/pip install "$(grep '^torch==' requirements.txt)" --index-url https://download.pytorch.org/whl/cpu
      - name: Install OpenMP, for LightGBM
        if: runner.os == 'macOS'
        run: brew install libomp
      - run: make study
      - name: make lab
        run: |
          make lab ARGS="--no-browser --port 8899" &
          curl --fail --silent --retry 30 --retry-delay 2 --retry-connrefused http://127.0.0.1:8899/api
      - run: make test

  windows:
    runs-on: windows-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      # A step for each command, since PowerShell goes on after a program that fails.
      - run: py -3.13 -m venv .venv
      - run: .venv\Scripts\python -m pip install -r requirements.txt
      - run: .venv\Scripts\python -m pip install --no-deps --editable .
      - run: .venv\Scripts\python -m nbhelpers run
      - run: .venv\Scripts\python -m jupyterlab --version
      - run: .venv\Scripts\python -m pytest -m "not slow"
