#!/usr/bin/env bash
# Makes .venv and installs the project in it, with any extras given: scripts/setup.sh dev
# It does nothing when that is already done.
set -euo pipefail
cd "$(dirname "$0")/.."

extras="${1:-}"
stamp=".venv/installed-${extras:-base}"
if ! cmp -s .python-version .venv/made-for; then
    python="${PYTHON:-python$(cat .python-version)}"
    if ! "$python" -c "" 2> /dev/null; then
        echo "$python was not found. Install Python $(cat .python-version), or set PYTHON to its path." >&2
        exit 1
    fi
    "$python" -m venv --clear .venv
fi
if ! cmp -s pyproject.toml "$stamp"; then
    .venv/bin/python -m pip install --editable ".${extras:+[$extras]}"
    cp pyproject.toml "$stamp"
    cp .python-version .venv/made-for  # only now: an install that failed may have had the wrong Python
fi
