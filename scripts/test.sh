#!/usr/bin/env bash
# Installs the project, then runs every check. Arguments go to pytest.
set -euo pipefail
[ -z "${MONAI_SURG_DATA:-}" ] || MONAI_SURG_DATA="$(cd "$MONAI_SURG_DATA" && pwd)"
cd "$(dirname "$0")/.."

scripts/setup.sh dev
export PATH="$PWD/.venv/bin:$PATH"
python -c "import importlib.metadata as m; m.version('monailabel')" 2> /dev/null || monai-surg label-install
ruff check .
ruff format --check .
lint-imports
mypy
if command -v npm > /dev/null; then
    npm ci --silent --ignore-scripts --no-audit --no-fund
    npm run --silent check
else
    echo "The pages' scripts are not checked, because Node.js is not installed." >&2
fi
OMP_NUM_THREADS=1 pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
