"""The variants' results, stacked with the baseline's. A variant's own files are `variants/NAME/DIRECTORY/FILE`."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from tymbal.study.config.names import BASELINE

# As text, every number keeps the digits that it was written with.
_read_csv_as_text = partial(pl.read_csv, infer_schema=False, glob=False)


def _get_variant_name(path: str | Path) -> str:
    return Path(path).parts[-3]


def _get_result_name(path: str | Path) -> str:
    return "/".join(Path(path).parts[-2:])


def build_changes_table(overrides_by_variant: Mapping[str, Any], files: Sequence[str | Path]) -> pl.DataFrame:
    """Tabulate `overrides_by_variant`, with a row per result in `files`. A variant without one has a null result."""
    rows = [
        (name, json.dumps(settings, ensure_ascii=False), result)
        for name, settings in overrides_by_variant.items()
        for result in [_get_result_name(path) for path in files if _get_variant_name(path) == name] or (None,)
    ]
    return pl.DataFrame(rows, dict.fromkeys(("variant", "changes", "result"), pl.String), orient="row")


def stack_variant_tables(
    baseline_files: Sequence[str | Path],
    variant_files: Sequence[str | Path],
    read_table: Callable[[Any], pl.DataFrame] = _read_csv_as_text,
) -> pl.DataFrame:
    """Concatenate `baseline_files` and `variant_files`, loaded by `read_table`, with a first column `variant`."""
    named_paths = [
        *((BASELINE, path) for path in baseline_files),
        *((_get_variant_name(path), path) for path in variant_files),
    ]
    tables = [read_table(path).select(pl.lit(name).alias("variant"), pl.all()) for name, path in named_paths]
    return pl.concat(tables, how="diagonal_relaxed")


def stack_changed_tables(
    baseline_files: Sequence[str | Path], variant_files: Sequence[str | Path]
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield the file name and stacked table of each CSV in `variant_files`, with its match in `baseline_files`."""
    for result in dict.fromkeys(_get_result_name(path) for path in variant_files if Path(path).suffix == ".csv"):
        baseline_paths, variant_paths = (
            [path for path in paths if _get_result_name(path) == result] for paths in (baseline_files, variant_files)
        )
        yield Path(result).name, stack_variant_tables(baseline_paths, variant_paths)
