"""Complete lines of a table with a known layout, to a typed frame and a list of bad rows."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from tymbal.io.cells import AMBIGUOUS_COMMA, MISSING_VALUES, NUMBER, convert_columns, find_text_rows, parse_floats
from tymbal.io.layout import AMBIGUOUS_COMMA_CAUSE, DECIMAL_REMEDY, TableLayout
from tymbal.io.lines import INVALID_CHARACTER, NOT_UTF8, decode_lines, decode_text, find_byte
from tymbal.io.records import WHITESPACE, has_valid_quotes, is_comment, join_quoted_lines, split_cells

_VALUE_TYPES = {pl.Int64, pl.Float64, pl.Boolean}
_MIN_INFERENCE_ROWS = 10
_MAX_INFERENCE_ROWS = 100
_MAX_INFERENCE_CELLS = 10_000
_MAX_COMPARED_NAMES = 8
_MAX_QUOTED_CHARACTERS = 80


@dataclass(frozen=True, order=True)
class BadRow:
    """A row that cannot be used."""

    line_number: int
    """Of its first line, counted from 1."""
    cause: str
    """The cause and the remedy, worded to follow `line 7`."""

    def __str__(self) -> str:
        return f"line {self.line_number} {self.cause}"


@dataclass
class ParsedRows:
    """The result of parsing some lines."""

    frame: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The valid rows. If there are none, it may have no columns."""
    bad_rows: list[BadRow] = field(default_factory=list)
    line_count: int = 0
    skipped_count: int = 0
    """Number of empty rows, comments and repeated headers."""
    truncated_row: BadRow | None = None
    """An unterminated last line that lacks cells. It is not in `bad_rows`, since the file may still grow."""


def _has_only_enclosing_quotes(text: bytes, separator: str) -> bool:
    """Return whether the quotes in the complete lines `text` form pairs that enclose whole cells."""
    codes = np.frombuffer(text, np.uint8)
    quote_offsets = find_byte(text, '"')
    # For a quote at offset 0, index -1 is the final line feed.
    adjacent_bytes = codes.take(quote_offsets[::2] - 1).tobytes() + codes.take(quote_offsets[1::2] + 1).tobytes()
    return not len(quote_offsets) % 2 and not adjacent_bytes.translate(None, f'{separator}"\r\n'.encode())


class RowParser:
    """Classifies each record as a row, a bad row, or a line to skip.

    The classification depends only on the record and on the decimal mark, which the first unambiguous number sets.
    """

    def __init__(
        self,
        layout: TableLayout,
        numeric_columns: Collection[str] = (),
        text_columns: Collection[str] = (),
        *,
        min_width: int | None = None,
        allows_line_breaks: bool = True,
    ) -> None:
        """Parse rows of `layout`. See `TableParser` for the column sets, which hold case-folded names.

        With `min_width`, a row needs only that many cells, and may have surplus empty ones. Without
        `allows_line_breaks`, each line is a record of its own.
        """
        self.layout = layout
        self._min_width = min_width
        self._allows_line_breaks = allows_line_breaks
        self._width = len(layout.names)
        self._keys = [str(index) for index in range(self._width)]
        """The column names used while parsing, since real ones may be empty or look like Polars patterns."""
        self._names = {key: name for key, name in zip(self._keys, layout.names, strict=True) if name}
        self._unnamed_keys = [key for key in self._keys[1:] if key not in self._names]
        self._required_keys = {key for key, name in self._names.items() if name.casefold() in numeric_columns}
        self._value_keys = [
            key
            for key, name in self._names.items()
            if key in self._required_keys
            or (layout.kinds[int(key)] == "number" and name.casefold() not in text_columns)
        ]
        self._text_types: dict[str, pl.DataType] = dict.fromkeys(set(self._keys) - set(self._value_keys), pl.String())
        self.value_types: dict[str, pl.DataType] = {}
        """The types to try first for the columns of numbers and booleans, by index as a string."""

    def parse(self, text: bytes, first_line_number: int = 1) -> ParsedRows:
        """Parse the complete records in `text`, whose first line is line `first_line_number` of its file."""
        if not text:
            return ParsedRows()
        frame = self._read_regular_rows(text)
        rows = self._read_any_rows(text, first_line_number) if frame is None else ParsedRows(frame, [], frame.height)
        types = dict(zip(self._keys, rows.frame.dtypes, strict=True))
        if frame is None or not self.value_types:
            self.value_types = {key: types[key] for key in self._value_keys if types[key] != pl.String}
        if pl.String in types.values() and (frame is None or b" " in text or b"\t" in text or not text.isascii()):
            for index in (int(key) for key in self._names if types[key] == pl.String):
                rows.frame.replace_column(index, rows.frame.to_series(index).str.strip_chars())
        for key in types.keys() - self._names.keys():
            rows.frame.drop_in_place(key)
        rows.frame.columns = list(self._names.values())
        return rows

    def _read_regular_rows(self, text: bytes) -> pl.DataFrame | None:
        """Parse `text` in one Polars call, or return None unless `_read_any_rows` would give the same rows."""
        separator = self.layout.separator
        has_decimal_comma = self.layout.decimal_mark == ","
        # EF starts a byte-order mark. Polars accepts a point even where it expects a decimal comma.
        excluded_bytes = b"\0\xef" + b"." * has_decimal_comma + b"\t" * (separator == WHITESPACE)
        if not self._value_keys or any(byte in text for byte in excluded_bytes):
            return None
        if (has_quotes := b'"' in text) and not _has_only_enclosing_quotes(text, separator):
            return None
        types = self._text_types | self.value_types
        inference_rows = min(max(_MAX_INFERENCE_CELLS // self._width, _MIN_INFERENCE_ROWS), _MAX_INFERENCE_ROWS)
        try:
            frame = pl.read_csv(
                text,
                has_header=False,
                separator=separator,
                new_columns=self._keys,
                schema_overrides=types,
                infer_schema_length=0 if len(types) == self._width else inference_rows,
                decimal_comma=has_decimal_comma,
            )
        except (pl.exceptions.PolarsError, OSError):
            return None
        return frame if frame.width == self._width and self._is_regular(frame, text, has_quotes) else None

    def _is_regular(self, frame: pl.DataFrame, text: bytes, has_quotes: bool) -> bool:
        """Return whether each line of `text` is certainly a valid row, and Polars has read it as one into `frame`."""
        separator = self.layout.separator
        types = dict(zip(self._keys, frame.dtypes, strict=True))
        value_types = {type(types[key]) for key in self._value_keys}
        has_nulls = (frame[key].has_nulls() for key in self._keys)
        # Polars pads a short row with nulls, and reads an empty line as a row of nulls.
        may_be_short = frame[self._keys[-1]].has_nulls() and (
            has_quotes or text.count(separator.encode()) != frame.height * (self._width - 1)
        )
        may_be_empty = all(frame[key].has_nulls() for key in self._value_keys)
        may_be_aligned = separator == WHITESPACE and any(has_nulls)
        may_be_comment = types["0"] == pl.String and b"#" in text and frame["0"].str.starts_with("#").any()
        may_set_decimal_mark = not self.layout.decimal_mark and pl.Float64 in value_types
        has_line_breaks = has_quotes and len(find_byte(text, "\n")) != frame.height
        has_unnamed_values = any(frame[key].count() for key in self._unnamed_keys)
        return value_types <= _VALUE_TYPES and not (
            may_be_short
            or may_be_empty
            or may_be_aligned
            or may_be_comment
            or may_set_decimal_mark
            or has_line_breaks
            or has_unnamed_values
        )

    def _build_skip_pattern(self) -> str:
        """Build the pattern of an empty row, and of the header, which concatenated files repeat."""
        padding = "[ \t]" if self._width == 1 else f'[ \t"{self.layout.separator}]'
        names = list(self._names.values())
        if any(map(NUMBER.fullmatch, names)):
            return f"^{padding}*$"
        delimiter = f'[ \t"{self.layout.separator}]'
        header = f"{delimiter}+".join(map(pl.escape_regex, names[:_MAX_COMPARED_NAMES]))
        return f"(?i)^(?:{padding}*$|{delimiter}*{header}{delimiter}*{'$' * (len(names) <= _MAX_COMPARED_NAMES)})"

    def _requote_record(self, record: str) -> str:
        """Return `record` with every cell quoted, or raise `ValueError` with the cause if it is a bad row."""
        if INVALID_CHARACTER in record:
            raise ValueError(NOT_UTF8)
        if not has_valid_quotes(record, self.layout.separator):
            raise ValueError("has a quotation mark that encloses no whole field. Remove or double it.")
        cells = split_cells(record, self.layout.separator)
        if self._min_width and len(cells) >= self._min_width and not any(cells[self._width :]):
            cells = (cells + [""] * self._width)[: self._width]
        if len(cells) != self._width:
            raise ValueError(f"has {len(cells)} fields, and the table has {self._width}. Complete or delete it.")
        escaped_cells = (cell.replace('"', '""') for cell in cells)
        return self.layout.separator.join(f'"{cell}"' for cell in escaped_cells)

    def _split_records(self, text: bytes, first_line_number: int) -> tuple[ParsedRows, pl.Series]:
        """Return the rows of `text` that have the right width, as strings, and their line numbers."""
        separator = self.layout.separator
        has_quotes = b'"' in text
        if has_quotes and self._allows_line_breaks:
            records = pl.Series(join_quoted_lines(decode_lines(text), is_last=True), dtype=pl.String)
        else:
            records = pl.Series([decode_text(text)]).str.split("\n")[0][:-1]
        if separator == WHITESPACE or self._width == 1:
            records = records.str.strip_chars(" \t")
        if separator == WHITESPACE:
            gap_substitution = (r'((?:"[^"]*"|[^ \t"])+)[ \t]+', "${1} ") if has_quotes else (r"[ \t]{2,}|\t", " ")
            records = records.str.replace_all(*gap_substitution)
        cell_pattern = f'(?:(?:"[^"]*")+|[^"{separator}]*)'
        unquoted_records = records.str.replace_all('"[^"]*"', "") if has_quotes else records
        is_regular = unquoted_records.str.count_matches(separator, literal=True) == self._width - 1
        is_regular &= ~records.str.contains(f"^#|{INVALID_CHARACTER}")
        if has_quotes:
            is_regular &= records.str.contains(f"^{cell_pattern}(?:[{separator}]{cell_pattern})*$")
        is_skipped = records.str.contains(self._build_skip_pattern())
        rows = ParsedRows(line_count=len(records), skipped_count=int(is_skipped.sum()))

        # The few other records are examined one by one.
        indices = (~is_regular & ~is_skipped).arg_true()
        replacements: list[str | None] = []
        for index, record in zip(indices, records.gather(indices), strict=True):
            replacements.append(None)
            if is_comment(record, separator, self._width):
                rows.skipped_count += 1
                continue
            try:
                replacements[-1] = self._requote_record(record)
            except ValueError as error:
                rows.bad_rows.append(BadRow(first_line_number + index, str(error)))
        if replacements:
            records = records.scatter(indices, pl.Series(replacements, dtype=pl.String))
        is_kept = records.is_not_null() & ~is_skipped
        # With a header, Polars cannot misread the first bytes of a row as the signature of a compressed file.
        lines = pl.concat([pl.Series([separator.join(self._keys)]), records.filter(is_kept)])
        body = lines.str.join("\n").cast(pl.Binary).item()
        rows.frame = pl.read_csv(body, separator=separator, infer_schema=False)
        return rows, is_kept.arg_true().cast(pl.Int64) + first_line_number

    def _find_wrong_decimal_marks(self, cells: pl.DataFrame) -> dict[int, str]:
        """Return the cause for each row of `cells` with a wrong or ambiguous mark. Set the mark if it is unknown."""
        mark = self.layout.decimal_mark
        flat_cells = pl.concat(cells.get_column(key) for key in self._value_keys)
        indices = flat_cells.str.contains("[.,]".replace(mark, "") if mark else "[.,]").arg_true()
        numbers = pl.DataFrame(
            {"row": indices % max(cells.height, 1), "cell": flat_cells.gather(indices).str.strip_chars()}
        )
        numbers = numbers.filter(parse_floats(numbers["cell"]).is_not_null()).sort("row", maintain_order=True)
        causes = {}
        if not mark:
            is_ambiguous = pl.col("cell").str.contains(AMBIGUOUS_COMMA.pattern)
            unambiguous_numbers = numbers if self.layout.accepts_ambiguous_comma else numbers.filter(~is_ambiguous)
            first_row, first_cell = unambiguous_numbers.row(0) if unambiguous_numbers.height else (cells.height, "")
            for row, cell in numbers.filter(pl.col("row") < first_row).reverse().iter_rows():
                causes[row] = f"has '{cell}', whose comma {AMBIGUOUS_COMMA_CAUSE}. {DECIMAL_REMEDY}"
            self.layout.decimal_mark = mark = first_cell and ("." if "." in first_cell else ",")
            numbers = numbers.filter(pl.col("row") >= first_row, ~pl.col("cell").str.contains(mark, literal=True))
        for row, cell in numbers.reverse().iter_rows():
            marks = f"a comma ('{cell}') and with a point" if mark == "." else f"a comma and with a point ('{cell}')"
            causes[row] = f"gives the table numbers with {marks}. {DECIMAL_REMEDY}"
        return causes

    def _read_any_rows(self, text: bytes, first_line_number: int) -> ParsedRows:
        """Parse `text` through string cells. This defines which rows are bad."""
        rows, line_numbers = self._split_records(text, first_line_number)
        cells = rows.frame
        may_have_comma = b"," in text and (self.layout.separator != "," or b'"' in text)
        may_have_other_mark = may_have_comma or self.layout.decimal_mark != "."
        causes = self._find_wrong_decimal_marks(cells) if self._value_keys and may_have_other_mark else {}
        values = convert_columns(cells.select(self._value_keys))
        for key in self._unnamed_keys:
            is_present = ~cells[key].str.strip_chars().str.to_lowercase().is_in(MISSING_VALUES)
            cause = f"has a value in column {int(key) + 1}, which has no name. Name it in a header."
            causes |= dict.fromkeys(is_present.arg_true(), cause)
        for key in sorted(self._required_keys - values.keys()):
            for row in find_text_rows(cells[key]):
                cell = cells[key][row].strip()[:_MAX_QUOTED_CHARACTERS]
                causes[row] = (
                    f"has the text {cell!r} in column '{self._names[key]}'. Enter a number, or delete the row."
                )
        if causes:
            rows.bad_rows = sorted(rows.bad_rows + [BadRow(line_numbers[row], cause) for row, cause in causes.items()])
            cells = cells.filter(~pl.int_range(pl.len()).is_in(list(causes)))
            values = convert_columns(cells.select(self._value_keys))
        # The remaining required columns mix booleans and numbers.
        values |= {key: parse_floats(cells[key]) for key in self._required_keys - values.keys()}
        rows.frame = pl.DataFrame(cells.to_dict() | values)
        return rows
