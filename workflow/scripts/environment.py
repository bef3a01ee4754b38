"""Build a virtual environment from pinned requirements. Their copy is written last, as the completion marker."""

import shutil
import subprocess
import sys
from pathlib import Path

pins, marker = Path(snakemake.input[0]), Path(snakemake.output[0])
directory = marker.parent
shutil.rmtree(directory)
with Path(snakemake.log[0]).open("w") as log:
    for arguments in (
        ["venv", "--no-project", "--python", sys.executable, directory],
        ["pip", "install", "--no-deps", "--compile-bytecode", "--python", directory, "--requirements", pins],
    ):
        subprocess.run([sys.executable, "-m", "uv", "--system-certs", *arguments], stdout=log, stderr=log, check=True)
shutil.copyfile(pins, marker)
