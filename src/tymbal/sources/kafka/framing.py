"""The formats of messages: the Legnaro readout's words, and JSON or CSV rows."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import polars as pl

from tymbal.core.errors import InputError
from tymbal.io.cells import NUMBER
from tymbal.io.records import WHITESPACE, split_cells
from tymbal.io.roles import Role, classify_column
from tymbal.io.times import parse_times, resolve_time_format
from tymbal.sources.kafka.client import Message
from tymbal.sources.kafka.merge import Record

# The readout writes its 32-bit run number as a little-endian 64-bit word. Text never has these four zero bytes.
_WORD_BYTES = 8
_RUN_PADDING = bytes(4)
_HIT_HEAD = 2
_NS_PER_BX = 25
_BX_PER_ORBIT = 3564
# The median of this many hits is not moved by one corrupt word.
_TIME_SAMPLE_SIZE = 3
_RUN_COLUMN = re.compile(r"run[_ ]?(number|num|nr|no|id)?", re.IGNORECASE)
_JSON_DECODER = json.JSONDecoder()
_JSON_START = re.compile(r"\S")
_LINE = re.compile(r"[^\r\n]*\S[^\r\n]*")

type _Row = tuple[Message, int, str, str]
"""A row's message, its index in that message, its header and its line."""
type _Item = tuple[Message, int, str, bytes, int | None, int | None]
"""A record's message, its index in that message, its header and data, and its time and run if it has them."""


def _decode_text(value: bytes) -> str:
    """Decode the message `value`. The result is empty if it is not UTF-8 text."""
    with suppress(UnicodeDecodeError):
        return "" if b"\0" in value else value.decode().removeprefix("\ufeff")
    return ""


def _parse_json_rows(text: str) -> list[dict[str, Any]]:
    """Parse the objects, or arrays of objects, in `text`. The result is empty if it holds anything else."""
    rows = []
    end_offset = 0
    try:
        while start_match := _JSON_START.search(text, end_offset):
            value, end_offset = _JSON_DECODER.raw_decode(text, start_match.start())
            rows += value if isinstance(value, list) else [value]
    except (ValueError, RecursionError):
        return []
    return rows if all(isinstance(row, dict) for row in rows) else []


def _split_line(line: str, header: str) -> list[str]:
    """Split `line` into cells, at the separator of `header`."""
    return split_cells(line, next((separator for separator in "\t;|," if separator in header), WHITESPACE))


def _has_number(line: str) -> bool:
    """Return whether any cell of `line` is a number."""
    return any(map(NUMBER.fullmatch, _split_line(line, line)))


def _build_text_table(header: str, lines: Sequence[str]) -> pl.DataFrame:
    """Build a table of the cells of `lines`, with the names in `header`. A line of another width gives nulls."""
    names = _split_line(header, header)
    rows = (_split_line(line, header) for line in lines)
    columns = zip(*(row if len(row) == len(names) else [None] * len(names) for row in rows), strict=True)
    return pl.DataFrame(
        {name: pl.Series(cells, dtype=pl.String) for name, cells in zip(names, columns, strict=True) if name}
    )


def _convert_to_numbers(text: pl.Series) -> pl.Series:
    """Convert `text` to integers or floats if most of its cells are numbers, and otherwise return it."""
    floats = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    integers = text.cast(pl.Int64, strict=False)
    if 2 * floats.count() <= text.count():
        return text
    return integers if integers.count() == floats.count() else floats


def _classify_message(value: bytes) -> str | None:
    """Return the format of the message `value`, or None if it is in none or holds only a header."""
    if value[4:_WORD_BYTES] == _RUN_PADDING:
        return "words"
    text = _decode_text(value)
    if text.lstrip().startswith(("{", "[")):
        return "json" if _parse_json_rows(text) else None
    return "csv" if any(map(_has_number, _LINE.findall(text))) else None


def _compute_hit_time_ns(value: bytes) -> int | None:
    """Compute the time of the first hits in the readout's message `value`, or return None if it has no hit."""
    times = []
    for word in memoryview(value)[_WORD_BYTES : len(value) - len(value) % _WORD_BYTES].cast("Q"):
        if word >> 61 == _HIT_HEAD:
            times.append((word >> 17 & 0xFFFFFFFF) * _BX_PER_ORBIT + (word >> 5 & 0xFFF))
            if len(times) == _TIME_SAMPLE_SIZE:
                break
    return sorted(times)[len(times) // 2] * _NS_PER_BX if times else None


@dataclass
class MessageDecoder:
    """Converts messages to records. JSON rows become CSV lines, so that one parser reads the rows of every source."""

    time_column: str | None
    """The column that orders rows. If it is None, the first rows show which. Without one, timestamps order them."""
    time_format: str | None
    format: str | None = None
    """`words`, `json` or `csv`, once `detect_format` has succeeded."""
    header: str = ""
    """The header of rows whose message has none. For JSON, it names every key so far."""
    invalid_count: int = 0
    """The number of messages that were skipped because they are not in that format."""
    _partition_headers: dict[int, str] = field(default_factory=dict)
    _previous_values: dict[int, tuple[int, int | None]] = field(default_factory=dict)
    """The last time and run of each partition, which a record without its own inherits."""

    def detect_format(self, messages: Sequence[Message]) -> None:
        """Set `format` and `header` from the first `messages`, unless none is in a known format."""
        formats = Counter(filter(None, (_classify_message(message.value) for message in messages)))
        self.format = max(formats, key=formats.__getitem__, default=None)
        if self.format == "csv":
            lines = (line for message in messages for line in _LINE.findall(_decode_text(message.value))[:1])
            headers = (line for line in lines if not _has_number(line))
            self.header = max(headers, key=lambda header: len(_split_line(header, header)), default="")

    def decode_messages(self, messages: Sequence[Message], arrival_time: float) -> Iterator[Record]:
        """Yield the records of `messages`, which arrived at `arrival_time`, without those delivered before."""
        items = self._decode_words(messages) if self.format == "words" else self._decode_rows(messages)
        for (
            _,
            timestamp_ms,
            partition,
            offset,
            checksum,
            first_row_index,
        ), row_index, header, data, time, run in items:
            previous_time, previous_run = self._previous_values.get(partition, (0, None))
            time = previous_time if time is None else time
            run = previous_run if run is None else run
            self._previous_values[partition] = time, run
            if row_index >= first_row_index:
                yield Record(
                    time, timestamp_ms, partition, offset, row_index, checksum, arrival_time, run, header, data
                )

    def _decode_words(self, messages: Sequence[Message]) -> Iterator[_Item]:
        """Yield one item for each of `messages` in the readout's format, and count the others as invalid."""
        for message in messages:
            value = message.value
            if value[4:_WORD_BYTES] == _RUN_PADDING:
                run = int.from_bytes(value[:_WORD_BYTES], "little")
                yield message, 0, "", value[_WORD_BYTES:], _compute_hit_time_ns(value), run
            else:
                self.invalid_count += 1

    def _convert_json_rows(self, messages: Sequence[Message]) -> list[_Row]:
        """Convert the JSON objects in `messages` to CSV rows, and add any new keys to `header`."""
        rows_by_message = [_parse_json_rows(_decode_text(message.value)) for message in messages]
        self.invalid_count += rows_by_message.count([])
        rows = [
            (message, *item)
            for message, items in zip(messages, rows_by_message, strict=True)
            for item in enumerate(items)
        ]
        known_columns = next(csv.reader([self.header]))
        columns = list(dict.fromkeys([*known_columns, *(key for _, _, row in rows for key in row)]))
        lines: list[str] = []
        writer = csv.writer(SimpleNamespace(write=lambda line: lines.append(line.removesuffix("\r\n"))))
        writer.writerows([columns, *(map(row.get, columns) for _, _, row in rows)])
        self.header = lines[0]
        return [(message, index, self.header, line) for (message, index, _), line in zip(rows, lines[1:], strict=True)]

    def _is_header(self, line: str, current_header: str) -> bool:
        """Return whether `line` may replace `current_header`. A damaged row has none of its column names."""
        if line == current_header:
            return True
        names = set(_split_line(current_header, current_header)) - {""}
        return not names.isdisjoint(_split_line(line, line)) and not _has_number(line)

    def _split_csv_rows(self, messages: Sequence[Message]) -> list[_Row]:
        """Split `messages` into CSV rows, each with the latest header of its partition."""
        rows = []
        for message in messages:
            lines = _LINE.findall(_decode_text(message.value))
            self.invalid_count += not lines
            header = self._partition_headers.get(message.partition, self.header)
            if lines and self._is_header(lines[0], header):
                header = self._partition_headers[message.partition] = lines.pop(0)
            rows += [(message, index, header, line) for index, line in enumerate(lines)]
        return rows

    def _parse_times(self, table: pl.DataFrame, previous_time_ns: int | None) -> list[int | None] | None:
        """Parse the time of each row of the text `table`, or return None. See `parse_times` for `previous_time_ns`."""
        if self.time_column is None:
            columns = (_convert_to_numbers(column) for column in table)
            self.time_column = next(
                (
                    candidate_column.name
                    for candidate_column in columns
                    if classify_column(candidate_column, True) == Role.TIME
                ),
                "",
            )
        matches = (column for column in table if column.name.casefold() == (self.time_column or "").casefold())
        if (column := next(matches, None)) is None:
            return None
        column = _convert_to_numbers(column)
        with suppress(InputError):
            self.time_format = self.time_format or resolve_time_format(column, "")
        return (
            parse_times(column, self.time_format, previous_time=previous_time_ns).to_list()
            if self.time_format
            else None
        )

    def _decode_rows(self, messages: Sequence[Message]) -> Iterator[_Item]:
        """Yield one item for each JSON or CSV row in `messages`, with its time and run number."""
        messages = sorted(messages, key=attrgetter("partition"))
        all_rows = self._convert_json_rows(messages) if self.format == "json" else self._split_csv_rows(messages)
        for (partition, header), group in groupby(all_rows, lambda row: (row[0].partition, row[2])):
            rows = list(group)
            table = _build_text_table(header, [line for *_, line in rows])
            previous_time_ns, _ = self._previous_values.get(partition, (None, None))
            times = self._parse_times(table, previous_time_ns) or [message.timestamp_ms * 10**6 for message, *_ in rows]
            run_column = next(filter(_RUN_COLUMN.fullmatch, table.columns), None)
            runs = table[run_column].cast(pl.UInt64, strict=False).to_list() if run_column else [None] * len(rows)
            for (message, index, _, line), time, run in zip(rows, times, runs, strict=True):
                yield message, index, header, line.encode(errors="replace") + b"\n", time, run
