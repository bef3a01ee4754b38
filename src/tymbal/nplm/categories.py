"""One-hot encoding of text columns, so that all categories are equally far apart."""

from collections.abc import Sequence

import polars as pl

from tymbal.core.errors import require
from tymbal.io.roles import Role, classify_column

MAX_CATEGORY_COUNT = 100


def _is_categorical(column: pl.Series) -> bool:
    """Return whether `column` is categorical or text. A numeric column with some invalid text cells is neither."""
    is_text = column.dtype == pl.String and classify_column(column.alias("text")) == Role.OTHER
    return is_text or isinstance(column.dtype, pl.Categorical | pl.Enum)


def encode_categories(frames: Sequence[pl.DataFrame], source: str) -> list[pl.DataFrame]:
    """Replace each column that is categorical in all `frames` by indicators `NAME=VALUE`, for every value in any frame.

    The frames have the same columns in the same order. A missing value sets no indicator. An error names `source`.
    """
    encoded_frames: list[list[pl.Series]] = [[] for _ in frames]
    for columns in zip(*frames, strict=True):
        non_null_columns = [column for column in columns if column.count()]
        categories = []
        if non_null_columns and all(map(_is_categorical, non_null_columns)):
            categories = sorted({value for column in non_null_columns for value in column.unique().drop_nulls()})
        require(
            len(categories) <= MAX_CATEGORY_COUNT,
            f"{source}: column '{columns[0].name}' has {len(categories):,} categories, and the limit is "
            f"{MAX_CATEGORY_COUNT}. Merge categories, or select other columns.",
        )
        for encoded_columns, column in zip(encoded_frames, columns, strict=True):
            indicators = [
                column.cast(pl.String).eq_missing(value).alias(f"{column.name}={value}") for value in categories
            ]
            encoded_columns.extend(indicators or [column])
    return list(map(pl.DataFrame, encoded_frames))
