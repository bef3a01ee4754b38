"""Detection of a text table's separator, header, column kinds and decimal mark from its first records."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, islice

from tymbal.core.errors import InputError, require
from tymbal.core.progress import log
from tymbal.io.cells import AMBIGUOUS_COMMA, NUMBER, SPREADSHEET_ERROR, has_text
from tymbal.io.histogram_names import classify_histogram_column
from tymbal.io.lines import INVALID_CHARACTER, NOT_UTF8
from tymbal.io.records import WHITESPACE, is_comment, is_mostly_numeric, may_be_labelled_row, split_cells

NO_ROWS = "has no row of numbers. Save a table with a header and one row per event."
AMBIGUOUS_COMMA_CAUSE = "may be a decimal mark or a thousands separator"
DECIMAL_REMEDY = "Save with decimal points and no thousands separator."

# The comma comes late, since a file with another separator may use it as the decimal mark.
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_MIN_SAMPLE_ROWS = 20
_MAX_SAMPLE_RECORDS = 100
# A row this long counts as two, which halves the sample of a wide table.
_WIDE_ROW_CHARACTERS = 500
_MAX_COUNTED_MARKS = 50
_MIN_AMBIGUOUS_POINTS = 3
_AMBIGUOUS_POINT = re.compile(r"[-+\u2212]?[1-9]\d{0,2}\.\d{3}")
_SMALL_INTEGER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}")
_NUMBER_LIKE = re.compile(r"[-+\u2212]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_ERROR_CELL = re.compile(SPREADSHEET_ERROR, re.IGNORECASE)
_MALFORMED_NUMBER = re.compile(r"\b\d+\W\d")
_SEPARATOR_DIRECTIVE = re.compile(r"sep=.")

type _Rows = dict[int, list[str]]
"""The cells of each non-empty record, by line index."""


@dataclass
class TableLayout:
    """How a table is written. The field names are stored in checkpoints."""

    separator: str
    names: list[str]
    """One name per cell of a row. It is empty where the cell belongs to no column, as for a pandas index."""
    first_row: int
    """Number of lines above the first row of values."""
    kinds: list[str] = field(default_factory=list)
    """For each name, `text` if the first rows have text there, and otherwise `number`."""
    decimal_mark: str = ""
    """A point or a comma, or empty until a number shows which."""
    accepts_ambiguous_comma: bool = False
    """Whether a number such as `1,234` may set the decimal mark."""


def _has_values(cells: list[str]) -> bool:
    """Return whether `cells` has a number, or only missing values, booleans and spreadsheet errors."""
    return any(map(_NUMBER_LIKE.fullmatch, cells)) or not has_text(filterfalse(_ERROR_CELL.fullmatch, cells))


def _is_head_comment(record: str, is_first: bool) -> bool:
    """Return whether `record` is a comment, before the separator is known. `is_first` if only comments precede it."""
    if not record.startswith("#"):
        return bool(_SEPARATOR_DIRECTIVE.fullmatch(record))
    can_be_row = may_be_labelled_row(record) and (record[1:2].isdecimal() or not is_first)
    has_number = any(map(NUMBER.fullmatch, re.split(r'[\s,;|"]', record)))
    return is_comment(record, WHITESPACE, 0) and not (can_be_row and has_number)


def _select_sample(records: Sequence[str | None], is_last: bool) -> tuple[dict[int, str], set[int]] | None:
    """Return the non-empty records that decide the layout, by line index, and the indices of the comments among them.

    The sample never depends on how many further records are available. Return None if it needs more.
    """
    sample: dict[int, str] = {}
    comment_indices: set[int] = set()
    numeric_count = 0
    for index, record in enumerate(records):
        if not record or not record.strip(' \t;,|"'):
            continue
        if _is_head_comment(record, is_first=len(sample) == len(comment_indices)):
            comment_indices.add(index)
        elif is_mostly_numeric(record):
            numeric_count += 1 if len(record) < _WIDE_ROW_CHARACTERS else 2
        sample[index] = record
        record_count = len(sample) - len(comment_indices)
        if record_count == _MAX_SAMPLE_RECORDS or numeric_count >= max(_MIN_SAMPLE_ROWS, record_count * 2 / 3):
            return sample, comment_indices
    return (sample, comment_indices) if is_last else None


def _detect_separator(records: list[str]) -> tuple[str, int]:
    """Return the first separator that gives most `records` with a number the same cell count, and that count."""
    text = "".join(records)
    for separator in (separator for separator in _SEPARATORS if separator in text):
        rows = (split_cells(record, separator) for record in records)
        widths = Counter(len(row) for row in rows if any(map(_NUMBER_LIKE.fullmatch, row)))
        width, row_count = widths.most_common(1)[0] if widths else (0, 0)
        if width > 1 and 2 * row_count >= widths.total():
            return separator, width
    return "\t", 1


def _drop_titles(rows: _Rows, value_lines: list[int], text_lines: list[int]) -> list[int]:
    """Drop from `value_lines` titles such as `Run;591`, above the header of a table whose rows start with numbers."""
    first_line = next((index for index in value_lines if _NUMBER_LIKE.fullmatch(rows[index][0])), 0)
    title_lines = [index for index in value_lines if index < first_line]
    has_header_below = title_lines and any(title_lines[-1] < index < first_line for index in text_lines)
    are_titles = has_header_below and not any(_has_values(rows[index][:1]) for index in title_lines)
    return value_lines[len(title_lines) :] if are_titles else value_lines


def _is_numbered_header(row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether `row` is the header 0, 1, 2, ... that pandas writes for unnamed columns.

    Beside a column `run` or `lumi`, the bins of a histogram may be named by any numbers.
    """
    if rows_below and any(
        classify_histogram_column(name) in ("run", "lumi") and _NUMBER_LIKE.fullmatch(cell)
        for name, cell in zip(row, rows_below[0], strict=True)
        if name[:1].isalpha()
    ):
        return True
    numbers = [cell for cell in row if _NUMBER_LIKE.fullmatch(cell)]
    if not (numbers and rows_below) or numbers != [str(index) for index in range(len(numbers))]:
        return False
    columns = list(zip(row, zip(*rows_below, strict=True), strict=True))
    has_name = any(not _has_values([name]) and all(map(_NUMBER_LIKE.fullmatch, cells)) for name, cells in columns)
    # pandas writes an integral float as 0.0. If other cells are bare integers, `row` may hold values too.
    has_integers = any(cell.lstrip("-").isdecimal() for name, cells in columns if name in numbers for cell in cells)
    return row[0] == "" or has_name or (numbers == row and (not has_integers or len(numbers) > 2))


def _find_header(
    name: str, rows: _Rows, candidates: list[int], comment_indices: set[int], used_mask: list[bool]
) -> int | None:
    """Return which of the line indices `candidates` names the columns set in `used_mask`, or None."""
    # A spreadsheet pads a title to the table's width, but only a header fills the columns. An index has no name.
    required_columns = [column for column, is_used in enumerate(used_mask) if is_used][sum(used_mask) > 1 :]
    candidate_indices = (index for index in candidates if required_columns[-1] < len(rows[index]) <= len(used_mask))
    header_indices = [index for index in candidate_indices if all(rows[index][column] for column in required_columns)]
    header_indices = [index for index in header_indices if index not in comment_indices] or header_indices[-1:]
    if not header_indices:
        return None
    *previous_indices, header_index = header_indices
    if sum(used_mask) == 1:
        # With one column, any line may be the header, even a malformed first value. A title has several words.
        previous_indices = [index for index in previous_indices if " " not in rows[index][required_columns[0]]]
        cell = rows[header_index][required_columns[0]]
        require(
            header_index in comment_indices or not _MALFORMED_NUMBER.search(cell),
            f"{name}: line {header_index + 1}, '{cell}', is neither a name nor a number. Correct or delete it.",
        )
    # An empty row separates a title from the header.
    if previous_indices and all(index in rows for index in range(previous_indices[-1], header_index)):
        raise InputError(
            f"{name}: lines {previous_indices[-1] + 1} and {header_index + 1} both look like a header. Keep one."
        )
    return header_index


def _detect_columns(name: str, sample: dict[int, str], comment_indices: set[int]) -> TableLayout:
    """Detect the separator, the column names and the first row of the file `name`. See `_select_sample`."""
    separator, width = _detect_separator([record for index, record in sample.items() if index not in comment_indices])
    rows = {
        index: split_cells(record.lstrip("# ") if index in comment_indices else record, separator) or [""]
        for index, record in sample.items()
    }
    full_lines = [index for index, row in rows.items() if len(row) == width and index not in comment_indices]
    lines_with_values = [index for index in full_lines if _has_values(rows[index])]
    value_lines = _drop_titles(
        rows, lines_with_values, [index for index in full_lines if index not in lines_with_values]
    )
    used_mask = [any(rows[index][column] for index in value_lines) for column in range(width)]
    require(any(used_mask), f"{name}: {NO_ROWS}")

    first_line, *later_lines = value_lines
    lines_above = [index for index in rows if index < first_line and index not in lines_with_values]
    header_index = _find_header(name, rows, lines_above, comment_indices, used_mask)
    is_title = header_index is None or header_index + 1 + sample[header_index].count("\n") not in rows
    if is_title and _is_numbered_header(rows[first_line], [rows[index] for index in later_lines]):
        header_index = first_line
        log.info("%s: line %d counts 0, 1, 2, ... and is taken as the header", name, header_index + 1)
    if header_index is not None:
        for column_name, count in Counter(cell.casefold() for cell in rows[header_index] if cell).items():
            require(count == 1, f"{name}: two columns are named '{column_name}'. Rename one.")
        names = rows[header_index] + [""] * (width - len(rows[header_index]))
        return TableLayout(separator, names, min(index for index in rows if index > header_index))

    remedy = "if the commas are decimal marks, save with decimal points."
    if title_lines := [index for index in lines_above if index not in comment_indices]:
        raise InputError(
            f"{name}: line {title_lines[-1] + 1} does not name the {width} columns below it. "
            f"Delete it, or name each column; or, {remedy}"
        )
    for index in value_lines:
        require(
            separator != "," or not re.search(r"\d,0\d+(,|$)", sample[index]),
            f"{name}: line {index + 1} has a zero after a comma. Add a header; or, {remedy}",
        )
    # Only the outermost empty cells are a spreadsheet's padding. A column between others may get values later.
    named_columns = range(used_mask.index(True), width - used_mask[::-1].index(True))
    return TableLayout(separator, [str(column) * (column in named_columns) for column in range(width)], first_line)


def _split_rows(records: Iterable[str | None], layout: TableLayout) -> Iterator[list[str]]:
    """Yield the cells of those `records` that are rows of the width of `layout`."""
    width = len(layout.names)
    for record in records:
        if record and INVALID_CHARACTER not in record and not is_comment(record, layout.separator, width):
            cells = split_cells(record, layout.separator)
            if len(cells) == width and cells != layout.names:
                yield cells


def _find_decimal_numbers(rows: Iterable[list[str]], kinds: list[str]) -> Iterator[str]:
    """Yield the numbers with a point or a comma in those columns of `rows` whose entry in `kinds` is `number`."""
    cells = (cell for row in rows for cell, kind in zip(row, kinds, strict=True) if kind == "number")
    return (cell for cell in cells if ("." in cell or "," in cell) and NUMBER.fullmatch(cell))


def _count_decimal_marks(rows: Iterable[list[str]], kinds: list[str], max_count: int) -> Counter[str]:
    """Count the first `max_count` points and unambiguous commas of `_find_decimal_numbers(rows, kinds)`."""
    numbers = filterfalse(AMBIGUOUS_COMMA.match, _find_decimal_numbers(rows, kinds))
    return Counter("." if "." in number else "," for number in islice(numbers, max_count))


def _reject_thousands_points(name: str, rows: list[list[str]], kinds: list[str]) -> None:
    """Raise `InputError` if every point in `rows` may group thousands, and a column mixes `1.621` with `168`."""
    numbers = list(_find_decimal_numbers(rows, kinds))
    if len(numbers) >= _MIN_AMBIGUOUS_POINTS and all(map(_AMBIGUOUS_POINT.fullmatch, numbers)):
        for cells in zip(*rows, strict=True):
            number = next(filter(_AMBIGUOUS_POINT.fullmatch, cells), None)
            require(
                not (number and any(map(_SMALL_INTEGER.fullmatch, cells))),
                f"{name}: the point in '{number}' {AMBIGUOUS_COMMA_CAUSE}. "
                "Save with commas between the columns, decimal points and no thousands separator.",
            )


def detect_table_layout(
    name: str, records: Sequence[str | None], is_last: bool, expected_names: Iterable[str]
) -> TableLayout | None:
    """Detect the layout of the file `name` from its first `records`, as `join_quoted_lines` returns them.

    Return None if more records are needed, or if `is_last` is set and they hold at most a header: one record that
    contains any of the case-folded `expected_names`.
    """
    if not (selection := _select_sample(records, is_last)):
        return None
    sample, comment_indices = selection
    raw_run_hint = " If it is a raw run, make its table with `tymbal drift`." * (".dat" in name)
    encoding_message = f"{name}: {NOT_UTF8}{raw_run_hint}"
    first_invalid_line = next((index for index, record in sample.items() if INVALID_CHARACTER in record), None)
    content_records = [record for index, record in sample.items() if index not in comment_indices]
    is_header_only = len(content_records) == 1 and any(
        column_name in content_records[0].casefold() for column_name in expected_names if not column_name.isdecimal()
    )
    if is_header_only or not content_records:
        return None
    try:
        layout = _detect_columns(name, sample, comment_indices)
    except InputError:
        require(first_invalid_line is None, encoding_message)
        raise
    # Below the header, invalid bytes affect only their own row.
    require(first_invalid_line is None or first_invalid_line >= layout.first_row, encoding_message)

    sample_end = max(sample) + 1
    rows = list(_split_rows(records[layout.first_row : sample_end], layout))
    columns = zip([""] * len(layout.names), *rows, strict=True)
    layout.kinds = kinds = ["text" if has_text(set(cells)) else "number" for cells in columns]
    # Spreadsheets write semicolons in the locales that group thousands with a point.
    if layout.separator == ";":
        _reject_thousands_points(name, rows, kinds)
    mark_counts = _count_decimal_marks(rows, kinds, _MAX_COUNTED_MARKS)
    if not mark_counts and (ambiguous_number := next(_find_decimal_numbers(rows, kinds), None)):
        mark_counts = _count_decimal_marks(_split_rows(records[sample_end:], layout), kinds, 1)
        if not mark_counts:
            require(not is_last, f"{name}: the comma in '{ambiguous_number}' {AMBIGUOUS_COMMA_CAUSE}. {DECIMAL_REMEDY}")
            return None
    layout.decimal_mark = mark_counts.most_common(1)[0][0] if mark_counts else ""
    return layout
