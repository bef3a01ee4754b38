"""Run the benchmarks `bench_NAME.py`, and print their tables. With `--write`, also put them in docs/benchmarks.md."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.page import PAGE, measure_section, replace_section

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; all by default")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark is named {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    for name in arguments.names or NAMES:
        # A process each, so that none inherits another's thread settings or memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            section = process.submit(measure_section, name).result()
        print(section or f"{name}: nothing here can be measured on this machine.\n", flush=True)
        if section and arguments.write:
            PAGE.write_text(replace_section(PAGE.read_text(), name, section))
