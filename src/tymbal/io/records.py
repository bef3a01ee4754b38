"""Lines to records, and records to cells. A record is one line, or several if a quoted cell has line breaks."""

import re
from functools import cache

from tymbal.io.cells import NUMBER, SPREADSHEET_ERROR

WHITESPACE = " "
"""The separator that stands for any run of spaces and tabs."""
MAX_RECORD_LINES = 100

_QUOTED_CELL = r'"(?:[^"]|"")*+"'
_OPEN_QUOTE = re.compile(r'(?!#\D)(?:[^"]*"[^"]*")*(?:[^"]*[,;|\s])?"(?:[^"]|"")*+')
# NumPy wraps a printed array, and indents the lines after the first.
_ARRAY_CONTINUATION = re.compile(r" [^,;|]*")
_TOKEN = re.compile(r'[^\s,;|"]+')
_NUMERIC_TOKEN = re.compile(r'(?<![^\s,;|"])[-+\u2212]?\.?\d')
_SAMPLE_CHARACTERS = 200
_HASH_CELL = re.compile(rf"{SPREADSHEET_ERROR}|#\d+ *(?:[,;|\t]|$)")
# A space or a number after the `#` marks a comment, or a row that was commented out.
_HASH_LABEL = re.compile(r"#(?![\s#]|[-+]|\d*\.\d)")


def is_mostly_numeric(line: str) -> bool:
    """Return whether most tokens at the start of `line` begin like numbers, whatever its separator is."""
    sample = line[:_SAMPLE_CHARACTERS]
    return 2 * len(_NUMERIC_TOKEN.findall(sample)) > len(_TOKEN.findall(sample))


def join_quoted_lines(lines: list[str], is_last: bool) -> list[str | None]:
    """Return the record that starts at each of `lines`, or None where a line continues the previous record.

    A quote that is still open after `MAX_RECORD_LINES`, or at a row of numbers, invalidates only its own line.
    Unless `is_last` is set, the result ends before a quote that later lines may still close.
    """
    records: list[str | None] = list(lines)
    for start in (index for index, line in enumerate(lines) if line.count('"') % 2):
        if records[start] is None or not _OPEN_QUOTE.fullmatch(lines[start]):
            continue
        is_array = lines[start].rpartition('"')[2].startswith("[")
        for end in range(start + 1, start + MAX_RECORD_LINES):
            if end == len(lines) and not is_last:
                return records[:start]
            if end < len(lines) and lines[end].count('"') % 2:
                records[start : end + 1] = ["\n".join(lines[start : end + 1]), *[None] * (end - start)]
                break
            if end == len(lines):
                break
            if is_mostly_numeric(lines[end]) and not (is_array and _ARRAY_CONTINUATION.fullmatch(lines[end])):
                break
    return records


@cache
def _compile_patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the patterns of one cell and of a valid record, for `separator`."""
    characters = " \t" if separator == WHITESPACE else separator
    delimiter = "[ \t]+" if separator == WHITESPACE else f"[{separator}]"
    padding = "" if separator == WHITESPACE else " *+"
    cell = rf'{padding}(?:({_QUOTED_CELL}){padding}(?={delimiter}|\Z)|(?!")([^{characters}]*+))'
    return re.compile(rf"{delimiter}{cell}"), re.compile(rf"(?:{delimiter}{cell})*+")


def has_valid_quotes(record: str, separator: str) -> bool:
    """Return whether the quotes in `record` are paired, and each quoted cell ends at `separator` or at the end."""
    record = record.strip(" \t") if separator == WHITESPACE else record
    return not record.count('"') % 2 and bool(_compile_patterns(separator)[1].fullmatch(separator + record))


def split_cells(record: str, separator: str) -> list[str]:
    """Split `record` at `separator` into stripped, unquoted cells. Invalid quotes are kept as text."""
    if '"' not in record or not has_valid_quotes(record, separator):
        return record.split() if separator == WHITESPACE else list(map(str.strip, record.split(separator)))
    record = record.strip(" \t") if separator == WHITESPACE else record
    matches = _compile_patterns(separator)[0].findall(separator + record)
    return [(quoted_cell[1:-1].replace('""', '"') or unquoted_cell).strip() for quoted_cell, unquoted_cell in matches]


def may_be_labelled_row(record: str) -> bool:
    """Return whether `record` starts like a cell such as `#jet` or `#12`, as opposed to a comment."""
    return bool(_HASH_LABEL.match(record))


def is_comment(record: str, separator: str, width: int) -> bool:
    """Return whether `record` is a comment in a table of `width` columns.

    It is a row if its first cell is like `#12` or `#DIV/0!`, or is like `#jet` and the other cells fit the table.
    """
    if not record.startswith("#") or _HASH_CELL.match(record):
        return False
    cells = split_cells(record, separator)
    return not (may_be_labelled_row(record) and len(cells) == width and any(map(NUMBER.fullmatch, cells)))


def is_empty(record: str, separator: str, width: int) -> bool:
    """Return whether all cells of `record` are empty. If `width` is 1, `""` is how pandas writes a missing value."""
    return not record.strip(" \t" if width == 1 else f' \t"{separator}')
