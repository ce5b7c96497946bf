#!/usr/bin/env bash
# Checks training, resuming and prediction on this machine's GPU, and prints their speed. It uses drawn frames and
# random weights, so it needs no network. Without a GPU it runs, smaller, on the CPU.
# It uses the Python that PYTHON names, or else .venv's, or else python3. That must have the project installed.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"

python="${PYTHON:-$([ -x "$root/.venv/bin/python" ] && echo "$root/.venv/bin/python" || echo python3)}"
HF_HUB_OFFLINE=1 exec "$python" "$root/scripts/gpu_check.py"
