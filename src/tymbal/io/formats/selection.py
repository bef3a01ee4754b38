"""The choice of the columns to read from a binary file, made before any value is read."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from tymbal.core.errors import InputError, require
from tymbal.core.progress import log
from tymbal.io.frames import find_column, format_names

MAX_VALUE_COUNT = 10**9
NOT_SCALAR = "is not one number or text per event"


def check_value_count(path: Path, shapes: Iterable[tuple[int, ...]]) -> None:
    """Raise `InputError` if the `shapes` declared in the file `path` total more than `MAX_VALUE_COUNT` values."""
    value_count = sum(map(math.prod, shapes))
    require(
        value_count <= MAX_VALUE_COUNT,
        f"{path}: holds {value_count:,} values, and a table may have {MAX_VALUE_COUNT:,}. Save fewer rows or columns.",
    )


def match_columns(path: str | Path, names: Collection[str], columns: Sequence[str] | None) -> list[str]:
    """Return those `names` in the table `path` that match `columns`, and log the others. Return none if one is absent.

    An exact match takes precedence over one in another letter case.
    """
    if not columns or not {name.casefold() for name in names}.issuperset(map(str.casefold, columns)):
        return []
    matches = dict.fromkeys(find_column(column, names, path) for column in columns)
    if unused_names := [name for name in names if name not in matches]:
        log.info("%s: reads %s, and excludes %s.", path, format_names(matches), format_names(unused_names))
    return list(matches)


def choose_columns(
    path: Path,
    names: Collection[str],
    columns: Sequence[str] | None,
    explain_unreadable: Callable[[str], str | None] = lambda name: None,
    may_be_nested: bool = False,
) -> list[str]:
    """Return those `names` in the file `path` that match the requested `columns`, or all readable ones for None.

    `explain_unreadable(name)` returns why a column cannot be read, or None. Such a column is an error if it is
    requested, and is otherwise skipped and logged. A requested column that is absent is an error too, unless there
    is only one readable column, or `may_be_nested` states that an entry of `names` may hold several columns.
    """
    if matches := match_columns(path, names, columns):
        for name in matches:
            if reason := explain_unreadable(name):
                raise InputError(f"{path}: column '{name}' {reason}. Choose other columns.")
        return matches

    reasons = {name: explain_unreadable(name) for name in names}
    readable_names = [name for name, reason in reasons.items() if not reason]
    if len(readable_names) != 1 and not may_be_nested:
        for column in columns or ():
            find_column(column, names, path)
    notes = [
        f"{format_names(name for name in names if reasons[name] == reason)} ({reason})"
        for reason in dict.fromkeys(filter(None, reasons.values()))
    ]
    require(notes or readable_names, f"{path}: holds no columns. Store one array per column, with a row per event.")
    require(readable_names, f"{path}: has no column that can be read: {'; '.join(notes)}. Store one number per event.")
    if notes:
        log.info("%s: excludes %s.", path, "; ".join(notes))
    return readable_names
