#!/usr/bin/env bash
# Install the pins of the main environment for the given Python; or, given a package too, only what that needs.
set -euo pipefail
python=$1
pins=$(dirname "$0")/main.txt
torch=$(grep '^torch==' "$pins")
# Unlike pip, uv leaves compiling to the first import, and so to every import where Python may not write bytecode.
install() { "$python" -m uv pip install --quiet --system-certs --compile-bytecode --python "$python" "$@"; }

"$python" -m pip install --quiet "$(grep '^uv==' "$pins")"
# On Linux the usual torch is a CUDA build of several GB. With no GPU, try pip's sources and then torch's own for the
# CPU build.
if [[ $(uname) == Linux ]] && ! nvidia-smi --list-gpus >/dev/null 2>&1; then
    "$python" -m pip install --quiet --no-deps "$torch+cpu" 2>/dev/null ||
        install --no-deps --torch-backend cpu "$torch" ||
        echo "No CPU build of torch can be had, so the CUDA build is installed." >&2
fi
if [[ $# == 1 ]]; then
    install --requirements "$pins"
else
    install --constraints "$pins" "$2"
fi
