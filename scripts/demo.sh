#!/usr/bin/env bash
# Installs the project, then trains, scores and draws overlays: scripts/demo.sh [DATA] [--out DIR]
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"

"$root/scripts/setup.sh"
exec "$root/.venv/bin/monai-surg" demo "$@"
