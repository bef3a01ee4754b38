"""A benchmark's section of docs/benchmarks.md: its docstring as heading and method, the machine, and its rows."""

import importlib
import os
import platform
import re
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
COLUMNS = ("Case", "Unit", "Tymbal", "Peer", "Peer's figure", "Ratio", "Target", "Note")


def format_number(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_cells(row):
    figures = format_number(row.ours), row.peer_name, format_number(row.peer), format_number(row.ratio)
    return row.case, row.unit, *figures, row.target, row.note


def describe_machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor_name = processor[1] if processor else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {processor_name}, Python {platform.python_version()}"


def format_section(name, docstring, rows):
    title, _, method = docstring.strip().partition("\n")
    table = "".join(f"| {' | '.join(line)} |\n" for line in [COLUMNS, ["---"] * len(COLUMNS), *map(format_cells, rows)])
    paragraphs = f"## {title.rstrip('.')}: `{name}`", method.strip(), f"Measured on {describe_machine()}.", table
    return "\n\n".join(filter(None, paragraphs))


def measure_section(name):
    """Run a benchmark. Its section is empty if it has no row, as when it needs a GPU or data that are absent."""
    module = importlib.import_module(f"benchmarks.bench_{name}")
    rows = []
    for row in module.run():
        print(f"{name}: {row.case}", file=sys.stderr)
        rows.append(row)
    return format_section(name, module.__doc__, rows) if rows else ""


def replace_section(page, name, text):
    """Return `page` with `text` instead of the section of benchmark `name`, or at its end if it has none."""
    parts = re.split(r"\n(?=## )", page)
    index = next((i for i, part in enumerate(parts) if part.partition("\n")[0].endswith(f": `{name}`")), len(parts))
    return "\n".join([*parts[:index], text, *parts[index + 1 :]])
