"""Import what the GPU tests and benchmarks import, and each module of the packages that ruff targets at Python 3.12."""

import importlib
import re
import sys
import tomllib
from pathlib import Path

sys.path.insert(0, "")
targets = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
packages = re.search(r"src/tymbal/\{(.*?)\}", " ".join(targets))[1].split(",")
files = [file.relative_to("src") for package in packages for file in Path("src/tymbal", package).rglob("*.py")]
files += [*Path("tests/gpu").glob("*.py"), Path("benchmarks/bench_gpu.py"), Path("benchmarks/__main__.py")]
# The event display imports `drift`, which no GPU test needs.
files.remove(Path("tymbal/operations/drift_display.py"))
for file in files:
    importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))
print(f"{len(files)} modules import on Python {sys.version.split()[0]}.")
