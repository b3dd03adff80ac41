#!/usr/bin/env bash
# Build the wheel and use it as someone without the checkout would. Needs `make install`.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" .
cd "$scratch"
"$python" -m venv --without-pip env
"$python" -m pip --python env/bin/python install --quiet --no-deps nbhelpers-*.whl

# Borrow .venv's dependencies. Python does not read the .pth files of a folder added this way,
# so the editable install of the checkout stays out of sight.
site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
"$python" -c "$site_packages" >"$(env/bin/python -c "$site_packages")/dependencies.pth"
env/bin/python -c 'import sys, nbhelpers; assert nbhelpers.__file__.startswith(sys.prefix), nbhelpers.__file__'

env/bin/nbhelpers init study
cd study
../env/bin/nbhelpers run 00 01 06 08 -p preset smoke
