"""Helpers of the check scripts: smoke studies in one working directory, and the comparison of their tables."""

import argparse
import subprocess
import sys
from pathlib import Path

import polars as pl

# Columns with this in their names are times or speeds. Every other cell of every table must be the same text.
TIMING_COLUMN_MARKER = "second"


def create_parser(description: str) -> argparse.ArgumentParser:
    """Create the parser of the arguments that every check takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "work_directory", type=lambda text: Path(text).absolute(), help="A directory that the checks can share."
    )
    parser.add_argument("--targets", nargs="+", default=[], help="Only these targets of the smoke study.")
    return parser


def create_study_directory(work_directory: Path, name: str) -> Path:
    """Create the directory of the run `name`. The environments of QKeras and HGQ are built once for all."""
    for directory in (work_directory / "envs", work_directory / name):
        directory.mkdir(parents=True, exist_ok=True)
    if not (work_directory / name / ".envs").is_symlink():
        (work_directory / name / ".envs").symlink_to(work_directory / "envs")
    return work_directory / name


def build_smoke_command(*arguments: str, python: str | Path = sys.executable) -> list[str]:
    """Build the command of the smoke study, with additional `arguments`."""
    return [str(Path(python).with_name("tymbal")), "run", *arguments, "--profile", "profiles/smoke"]


def run_command(command: list[str], directory: Path) -> None:
    """Run `command` in `directory`, and append its output to `output.txt` there. Exit if it fails."""
    with (directory / "output.txt").open("a") as output:
        if subprocess.run(command, cwd=directory, stdout=output, stderr=output).returncode:
            sys.exit(f"{' '.join(command)} failed. See {output.name}.")


def run_reference_study(work_directory: Path, targets: list[str], python: str | Path = sys.executable) -> Path:
    """Run `targets` on one core without interruption, and return the study directory."""
    directory = create_study_directory(work_directory, "reference")
    run_command(build_smoke_command(*targets, "--cores", "1", python=python), directory)
    return directory


def _read_tables(directory: Path) -> dict[str, pl.DataFrame]:
    results = directory / "results/smoke"
    paths = [*results.glob("tables/*.csv"), *results.glob("figures/*.csv")]
    return {str(path.relative_to(results)): pl.read_csv(path, infer_schema=False, glob=False) for path in sorted(paths)}


def compare_tables(directory: Path, reference_directory: Path, is_complete: bool) -> None:
    """Exit unless each table in `directory` equals the reference table. With `is_complete`, none may be missing."""
    actual_tables, expected_tables = _read_tables(directory), _read_tables(reference_directory)
    if (
        not actual_tables
        or actual_tables.keys() - expected_tables.keys()
        or (is_complete and expected_tables.keys() - actual_tables.keys())
    ):
        unmatched_names = sorted(actual_tables.keys() ^ expected_tables.keys())
        sys.exit(f"{directory} has {len(actual_tables)} tables. It or the reference lacks {unmatched_names}.")
    mismatched_names = []
    for name, table in actual_tables.items():
        timing_columns = [column for column in table.columns if TIMING_COLUMN_MARKER in column]
        if timing_columns:
            print(f"{name}: not comparing {', '.join(timing_columns)}")
        if not table.drop(timing_columns).equals(expected_tables[name].drop(timing_columns)):
            mismatched_names.append(name)
    if mismatched_names:
        sys.exit(f"{directory} differs from the reference in {', '.join(mismatched_names)}.")
    print(f"{directory.name}: all {len(actual_tables)} tables equal the reference's.")
