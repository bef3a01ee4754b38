"""Access to the result tables of a completed study."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from tymbal.study.config.settings import Study

# These columns are strings even if they are empty, or if a model has a numeric name such as 2000.
_STRING_COLUMNS = (
    *("model", "student", "baseline", "sample", "signal", "fault", "variant", "file"),
    *("tool", "version", "measure", "case", "result", "sha256", "origin"),
)


def read_result_table(path: Path) -> pl.DataFrame:
    """Read the result CSV file `path`. Columns with only numbers become Float64, and the others String."""
    string_table = pl.read_csv(path, infer_schema=False, glob=False)
    numeric_table = string_table.select(pl.exclude(_STRING_COLUMNS).cast(pl.Float64, strict=False))
    return string_table.with_columns(
        column for column in numeric_table if column.null_count() == string_table[column.name].null_count()
    )


class StudyResults:
    """A study's config, and the CSV file of each figure and table. A figure's PNG is in the same directory."""

    def __init__(self, config: Study, files: Iterable[str | Path]) -> None:
        self.config = config
        self.files = {path.stem: path for path in map(Path, files) if path.suffix == ".csv"}

    def read_table(self, name: str) -> pl.DataFrame:
        """Read the CSV file of the figure or table `name`."""
        return read_result_table(self.files[name])

    @property
    def is_smoke_study(self) -> bool:
        return self.config.preset == "smoke"


def format_mean_and_sd(mean: float | None, sd: float | None, format_spec: str) -> str:
    """Format `mean` by `format_spec`, followed by the standard deviation `sd` if there is one. None gives ''."""
    if mean is None:
        return ""
    return f"{mean:{format_spec}}" + (f" ±\N{NO-BREAK SPACE}{sd:{format_spec.lstrip('+')}}" if sd is not None else "")
