#!/usr/bin/env bash
# create_venv.sh DIRECTORY [PYTHON]: create a virtual environment on the Python version in .python-version.
# It tries PYTHON, pythonX.Y and python3, and then uv, which finds or downloads that version.
set -uo pipefail
directory=$1
version=$(<"$(dirname "$0")/../.python-version")

has_version() { [[ $("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) == "$version" ]]; }

has_version "$directory/bin/python" && "$directory/bin/python" -m pip --version >/dev/null 2>&1 && exit
rm -rf "$directory"
for python in "${@:2}" "python$version" python3; do
    has_version "$python" && "$python" -m venv "$directory" >/dev/null 2>&1 && exit
done

uv=$(command -v uv)
if [[ ! $uv ]]; then
    bootstrap=$(mktemp -d)
    trap 'rm -rf "$bootstrap"' EXIT
    uv=$bootstrap/bin/uv
    # Outside the checkout, .python-version does not make pyenv refuse to run python3.
    (cd "$bootstrap" && python3 -m venv . && bin/python -m pip install uv) >/dev/null 2>&1
fi
"$uv" venv --quiet --system-certs --no-project --clear --seed --python "$version" "$directory" 2>/dev/null && exit
rm -rf "$directory"
echo "error: Python $version is not installed, and uv could not fetch it. Install python$version with its venv module." >&2
exit 1
