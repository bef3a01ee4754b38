"""The parser of delimited text. It gives the same rows whether a file arrives whole or in pieces of any size."""

import codecs
import gzip
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from tymbal.core.errors import InputError, require
from tymbal.core.progress import log
from tymbal.io.layout import NO_ROWS, TableLayout, detect_table_layout
from tymbal.io.lines import decode_lines, require_line_length, require_streamable, split_complete_lines
from tymbal.io.records import MAX_RECORD_LINES, has_valid_quotes, is_comment, is_empty, join_quoted_lines, split_cells
from tymbal.io.rows import BadRow, ParsedRows, RowParser

# Most layouts are decided by the first lines. Long titles and ambiguous commas need more.
_HEAD_LINE_COUNTS = (32, 10_000)
_MAX_HEADER_BYTES = 1 << 16
_MAX_FOOTER_LINES = 20
_SUMMARY_WORD = r"(?i)total|sum|mean|average"
_SUMMARY_CELL = re.compile(r"(?:grand )?(total|sum|mean|average)s?:?", re.IGNORECASE)


def _find_summary_words(text: bytes) -> set[str]:
    """Return which of the words that label a summary row occur in `text`, in lower case."""
    # Each word has one of these letters, and searching for a single byte is far faster than a pattern.
    if not any(letter in text for letter in b"lmvLMV"):
        return set()
    words = pl.Series([text.decode(errors="replace")]).str.extract_all(rf"(?-u:\b)(?:{_SUMMARY_WORD})s?(?-u:\b)")
    return {word.lower().removesuffix("s") for word in words[0].unique()}


def _find_line_start(text: bytes, end: int, line_count: int = 1) -> int:
    """Return the offset in `text` that is `line_count` lines before the line start `end`, or 0."""
    for _ in range(line_count):
        end = text.rfind(b"\n", 0, max(end - 1, 0)) + 1
    return end


def _find_open_record(text: bytes) -> int:
    """Return the offset in `text` of a last record whose quote may yet be closed, or the length of `text`."""
    if b'"' in text:
        last_lines = text[_find_line_start(text, len(text), MAX_RECORD_LINES) :].split(b"\n")
        if any(line.count(b'"') % 2 for line in last_lines):
            lines = decode_lines(text)
            return _find_line_start(text, len(text), len(lines) - len(join_quoted_lines(lines, is_last=False)))
    return len(text)


def _load_layout(state: Mapping[str, Any], key: str) -> TableLayout | None:
    """Load the layout `state[key]`. Monitor state 2 has one list of kinds beside the layouts, and no decimal mark."""
    defaults = {"kinds": state.get("kinds"), "accepts_ambiguous_comma": True}
    return TableLayout(**defaults | state[key]) if state.get(key) else None


class TableParser:
    """Parses a sequence of text tables incrementally. It reports each bad row, and continues."""

    def __init__(
        self,
        name: str,
        numeric_columns: Iterable[str] = (),
        text_columns: Iterable[str] = (),
        state: Mapping[str, Any] | None = None,
    ) -> None:
        """Start the file `name`, or resume from `state`, a result of `get_state`.

        Text in one of `numeric_columns` makes a row bad. `text_columns` are always strings, as are columns with text
        in the first rows. Any other column has the narrowest of Int64, Float64, Boolean and String that fits the rows
        of one call. Names match in any letter case.
        """
        state = state or {}
        self._name = name
        self._numeric_columns = {column.casefold() for column in numeric_columns}
        self._text_columns = {column.casefold() for column in text_columns}
        self._previous_layout = _load_layout(state, "before")
        self._row_parser = self._create_row_parser(_load_layout(state, "layout"))
        self._line_count: int = state.get("line_count", 0)
        """Number of lines of this file that were consumed."""
        self._seen_words = set(state.get("seen_words", ()))
        """The summary words in the consumed rows. A label that other rows have too is a category."""
        self.pending = bytes.fromhex(state.get("rest", ""))
        """The bytes that are not yet consumed."""
        self.bad_row_count: int = state.get("corrupt", 0)

    @property
    def layout(self) -> TableLayout | None:
        """The layout of the current file, once its first rows have arrived."""
        return self._row_parser.layout if self._row_parser else None

    def get_state(self) -> dict[str, Any]:
        """Return the parser's state as JSON values."""
        return {
            "layout": self.layout and dict(vars(self.layout)),
            "before": self._previous_layout and dict(vars(self._previous_layout)),
            "line_count": self._line_count,
            "seen_words": sorted(self._seen_words),
            "rest": self.pending.hex(),
            "corrupt": self.bad_row_count,
        }

    def start_file(self, name: str) -> None:
        """Continue with the file `name`, after `feed(b"", last=True)`. Without a header, it inherits column names."""
        self.bad_row_count += bool(self.layout and self.pending)
        self._name = name
        self._previous_layout = self.layout or self._previous_layout
        self._row_parser = None
        self._line_count = 0
        self._seen_words = set()
        self.pending = b""

    def has_known_header(self, head: bytes) -> bool:
        """Return whether the first line of `head` is the header of the latest table."""
        layout = self.layout or self._previous_layout
        if not layout or layout.first_row != 1:
            return False
        first_line = re.split(rb"[\r\n]", head[:_MAX_HEADER_BYTES], maxsplit=1)[0]
        return split_cells(decode_lines(first_line + b"\n")[0], layout.separator) == layout.names

    def _create_row_parser(self, layout: TableLayout | None) -> RowParser | None:
        """Create the row parser of `layout`, or return None if `layout` is None."""
        return RowParser(layout, self._numeric_columns, self._text_columns) if layout else None

    def _detect_layout(self, text: bytes, is_last: bool) -> TableLayout | None:
        """Detect the layout of a file that starts with the complete lines `text`, or return None to wait for more."""
        previous_layout = self._previous_layout
        if previous_layout and self.has_known_header(text):
            return replace(previous_layout)
        for max_lines in _HEAD_LINE_COUNTS:
            lines = list(islice(io.BytesIO(text), max_lines))
            require_line_length(max(map(len, lines), default=0), self._name)
            is_final = (is_last and len(lines) < max_lines) or len(lines) == _HEAD_LINE_COUNTS[-1]
            records = join_quoted_lines(decode_lines(b"".join(lines)), is_final)
            if layout := detect_table_layout(self._name, records, is_final, self._numeric_columns):
                if (
                    previous_layout
                    and len(previous_layout.names) == len(layout.names)
                    and "".join(layout.names).isdecimal()
                ):
                    layout.names = previous_layout.names
                return layout
            if len(lines) < max_lines:
                return None
        raise InputError(f"{self._name}: {NO_ROWS}")

    def _find_footer(self, text: bytes, layout: TableLayout) -> tuple[int, dict[int, str]]:
        """Find the empty rows, comments and summary rows at the end of `text`.

        Return their offset, and the label of each summary row by its line index within the footer.
        """
        width = len(layout.names)
        start = len(text)
        labels: list[str | None] = []
        while start and len(labels) < _MAX_FOOTER_LINES:
            line_start = _find_line_start(text, start)
            line = decode_lines(text[line_start:start])[0]
            if line.count('"') % 2:
                break
            match = None
            if not is_empty(line, layout.separator, width) and not is_comment(line, layout.separator, width):
                match = next(filter(None, map(_SUMMARY_CELL.fullmatch, split_cells(line, layout.separator))), None)
                if not match or match[1].lower() in self._seen_words | _find_summary_words(text[:line_start]):
                    break
            labels.insert(0, match[0] if match else None)
            start = line_start
        return start, {index: label for index, label in enumerate(labels) if label}

    def _consume_header(self, text: bytes, is_last: bool) -> int:
        """Detect the layout from the first complete lines `text`. Return the number of bytes above the first row."""
        self._row_parser = self._create_row_parser(self._detect_layout(text, is_last))
        self._line_count = self.layout.first_row if self.layout else 0
        if not self.layout:
            return 0
        if not self._line_count and text.startswith(codecs.BOM_UTF8):
            return len(codecs.BOM_UTF8)
        return sum(map(len, islice(io.BytesIO(text), self._line_count)))

    def read_file(self, file: BinaryIO) -> ParsedRows:
        """Parse the whole of the seekable `file`. It equals one call of `feed`, without a copy of the rows' bytes."""
        head = file.read(_MAX_HEADER_BYTES)
        require_streamable(head, self._name)
        is_large = len(head) == _MAX_HEADER_BYTES
        file.seek(self._consume_header(split_complete_lines(head, self._name)[0], is_last=False) if is_large else 0)
        return self.feed(file.read(), last=True)

    def feed(self, data: bytes, *, last: bool = False) -> ParsedRows:
        """Parse the rows that `data` completes. `last` marks the current end of the file, which may still grow.

        Raise `InputError` if the file is not a table, or if its layout is ambiguous.
        """
        data = self.pending + data
        text, remainder = split_complete_lines(data, self._name)
        if last and remainder:
            text = b"".join([text, remainder, b"\n"])
        if not self._row_parser:
            require_streamable(data, self._name)
            text = text[self._consume_header(text, last) :]
        if not self._row_parser:
            self.pending = data
            return ParsedRows()

        layout = self._row_parser.layout
        # Whether a row labelled `Total` is the last is known only at the end, so a possible footer stays pending.
        end = len(text) if last else _find_open_record(text)
        end, summary_labels = self._find_footer(text, layout) if end == len(text) else (end, {})
        body = text[:end]
        rows = self._row_parser.parse(body, self._line_count + 1)
        self._line_count += rows.line_count
        if last:
            for index, label in summary_labels.items():
                cause = f"is a summary: the last row, '{label}', aggregates the others. Delete it."
                rows.bad_rows.append(BadRow(self._line_count + 1 + index, cause))
            self._line_count += text.count(b"\n", end)
            self.pending = b""
            if remainder and not remainder.endswith(b"\r"):
                self._defer_truncated_row(remainder, rows, layout)
        else:
            self._seen_words |= _find_summary_words(body)
            self.pending = text[end:] + remainder
        self.bad_row_count += len(rows.bad_rows)
        return rows

    def _defer_truncated_row(self, unterminated_line: bytes, rows: ParsedRows, layout: TableLayout) -> None:
        """Move the last of `rows.bad_rows` back to `pending`, if it is `unterminated_line` and lacks cells."""
        line = decode_lines(unterminated_line + b"\n")[0]
        is_short = len(split_cells(line, layout.separator)) < len(layout.names)
        is_bad = rows.bad_rows and rows.bad_rows[-1].line_number == self._line_count
        if is_bad and (is_short or not has_valid_quotes(line, layout.separator)):
            rows.truncated_row = rows.bad_rows.pop()
            self.pending = unterminated_line
        # Any further bytes continue this line.
        self._line_count -= 1


def _read_valid_table(file: BinaryIO, name: str, numeric_columns: Iterable[str]) -> pl.DataFrame:
    """Read the table `name` from `file`, and raise `InputError` at its first bad row."""
    parser = TableParser(name, numeric_columns)
    rows = parser.read_file(file)
    require(parser.layout, f"{name}: {NO_ROWS}")
    if bad_row := next(iter(rows.bad_rows), rows.truncated_row):
        raise InputError(f"{name}: {bad_row}")
    if rows.skipped_count:
        log.info("%s: skipped %d empty rows, comments or repeated headers", name, rows.skipped_count)
    return rows.frame


def parse_text(data: bytes, name: str, numeric_columns: Iterable[str] = ()) -> pl.DataFrame:
    """Parse `data`, the whole UTF-8 table `name`, and raise `InputError` at its first bad row.

    Without a header, the columns are named 0, 1, 2, ... See `TableParser` for `numeric_columns` and the types.
    """
    return _read_valid_table(io.BytesIO(data), name, numeric_columns)


def read_text(path: Path, numeric_columns: Iterable[str] = ()) -> pl.DataFrame:
    """Read the table at `path`, which is gzipped if it ends in `.gz`. See `parse_text` for `numeric_columns`."""
    if path.suffix.lower() == ".gz":
        return parse_text(gzip.decompress(path.read_bytes()), str(path), numeric_columns)
    with path.open("rb", buffering=0) as file:
        return _read_valid_table(file, str(path), numeric_columns)
