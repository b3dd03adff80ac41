#!/usr/bin/env bash
# Run the tests that need a GPU and Gao's Table III, and write a report to send to the project.
# It uses invented text only, and downloads BERT-base.
set -uo pipefail
cd "$(dirname "$0")/.."
python=.venv/bin/python
report=runs/gpu-check.txt
mkdir -p runs

check() {
    local status=0
    echo "== Commit $(git rev-parse --short HEAD), $($python --version), $(uname -sm)"
    nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv
    $python -m pip freeze | grep -E '^(torch|transformers)\b'
    # Without a usable GPU the tests would be skipped, and the check would seem to pass.
    $python - <<'PYTHON' || return 1
import sys
from nbhelpers import InputError
from nbhelpers.networks.device import choose_device
from nbhelpers.settings import NeuralSettings
try:
    choose_device(NeuralSettings(device="cuda"))
except InputError as error:
    sys.exit(str(error))
PYTHON
    echo "== Tests"
    $python -m pytest -q -rs --tb=short tests/test_gpu.py || status=1
    echo "== Table III"
    $python benchmarks/table_three.py --device cuda --documents 100 || status=1
    return $status
}

check 2>&1 | tee "$report"
status=$?
echo "The report is $report. An error in it may name your folders: read it before you send it."
exit $status
