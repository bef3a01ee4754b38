#!/usr/bin/env bash
set -euo pipefail
bash "$TYMBAL_ENVS/install.sh" "$CONDA_PREFIX/bin/python"
"$CONDA_PREFIX/bin/python" -c 'import os, site; print(os.environ["TYMBAL_LIBRARY"], file=open(site.getsitepackages()[0] + "/tymbal.pth", "w"))'
