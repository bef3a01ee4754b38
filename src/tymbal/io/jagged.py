"""Scalar columns derived from a jagged one: `NAME[INDEX]` is an element, counted from 0, and `len(NAME)` the length."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from tymbal.io.frames import find_column

_ELEMENT_NAME = re.compile(r"(.+)\[(\d{1,4})\]")
_LENGTH_NAME = re.compile(r"len\((.+)\)", re.IGNORECASE)


@dataclass(frozen=True)
class JaggedColumn:
    """The element `index` of each list in the column `name`, or the length of each list if `index` is None."""

    name: str
    index: int | None


def parse_jagged_columns(path: Path, names: Collection[str], columns: Sequence[str] | None) -> dict[str, JaggedColumn]:
    """Parse those `columns` that derive from one of the `names` in the file `path`, and are not themselves stored."""
    stored_names = {name.casefold() for name in names}
    jagged_columns = {}
    for column in columns or ():
        if column.casefold() in stored_names:
            continue
        if match := _ELEMENT_NAME.fullmatch(column):
            jagged_columns[column] = JaggedColumn(find_column(match[1], names, path), int(match[2]))
        elif match := _LENGTH_NAME.fullmatch(column):
            jagged_columns[column] = JaggedColumn(find_column(match[1], names, path), None)
    return jagged_columns
