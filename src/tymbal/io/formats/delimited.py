"""Tables in delimited text."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tymbal.io.text import read_text


def read_frame(path: Path, object_name: str, columns: Sequence[str] | None) -> pl.DataFrame:
    """Read all columns of the text table `path`. `object_name` and `columns` are ignored."""
    return read_text(path)
