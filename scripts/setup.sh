#!/usr/bin/env bash
# Makes .venv and installs the project in it, with any extras given: scripts/setup.sh dev
# It does nothing when that is already done.
set -euo pipefail
cd "$(dirname "$0")/.."

extras="${1:-}"
stamp=".venv/installed-${extras:-base}"
if ! cmp -s pyproject.toml "$stamp"; then
    # Until an install has finished, start afresh: the last try may have had the wrong Python.
    compgen -G ".venv/installed-*" > /dev/null || "${PYTHON:-python3}" -m venv --clear .venv
    .venv/bin/python -m pip install --editable ".${extras:+[$extras]}"
    cp pyproject.toml "$stamp"
fi
