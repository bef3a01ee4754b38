#!/usr/bin/env bash
set -euo pipefail
python -m pip install --no-deps --requirement "$TYMBAL_ENVS/hgq.txt"
