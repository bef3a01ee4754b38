"""The text formats of a run, converted back to the words that they describe."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tymbal.core.errors import InputError, require
from tymbal.drift.decode.numbers import COMMENT_LINE, NumberLines, parse_number_lines, parse_plain_rows
from tymbal.drift.geometry import CHANNELS_PER_FPGA
from tymbal.drift.hits import NS_PER_TICK, TICKS_PER_ORBIT, Hits, pack_cell
from tymbal.drift.kernels import compile_inline_kernel, compile_kernel
from tymbal.drift.settings import Geometry
from tymbal.drift.words import (
    CORRUPT_WORD,
    HEAD_HIT,
    HEAD_SLOPE,
    HEAD_T0,
    HEAD_X,
    ORBIT_MODULUS,
    SLOPE_UNIT,
    TRIGGER_WORD,
    X_UNIT_MM,
    Words,
    encode_hits,
)
from tymbal.io.cells import NUMBER
from tymbal.io.layout import TableLayout
from tymbal.io.lines import decode_lines, require_streamable, split_complete_lines
from tymbal.io.records import WHITESPACE, split_cells
from tymbal.io.rows import RowParser
from tymbal.sources.base import HEAD_BYTES

BEAM_T0_TICKS = 3000
"""Test-beam event N is placed in orbit N, with its t0 this many ticks into the orbit."""

_COLUMNS = ("HEAD", "FPGA", "TDC_CHANNEL", "ORBIT_CNT", "BX_COUNTER", "TDC_MEAS")
_FORMAT_REMEDY = f"Provide 64-bit words, text with the columns {','.join(_COLUMNS)}, or test-beam lines."
_PRINTABLE_BYTES = bytes([9, 10, 13, *range(32, 127)])
_NUMBERS = re.compile(r"""[\s"]*\d[\d\s"',;|.eE+-]*""")
_MIN_NUMBERS_IN_DAMAGED_ROW = 4
_BEAM_EVENT_FIELDS = 2
_BEAM_HIT_FIELDS = 5
_LARGEST_GEOMETRY = Geometry(chambers=32, wires=32, chambers_per_fpga=4)


@dataclass(frozen=True)
class RunLayout:
    """How a run is written. The field names are stored in checkpoints."""

    form: Literal["binary", "older", "newer", "beam"]
    skip: int = 0
    """Length in bytes of the title and the header."""
    separator: str = WHITESPACE
    columns: tuple[int, ...] = tuple(range(len(_COLUMNS)))
    """Indices of the fields that hold HEAD, FPGA, TDC_CHANNEL, ORBIT_CNT, BX_COUNTER and TDC_MEAS."""
    fields: int = len(_COLUMNS)
    """Number of fields in a row."""


def _is_damaged_row(line: str, separator: str) -> bool:
    """Return whether `line`, above the first valid row, has too many numbers to be a title."""
    return sum(bool(_NUMBERS.fullmatch(cell)) for cell in split_cells(line, separator)) >= _MIN_NUMBERS_IN_DAMAGED_ROW


def _require_mostly_valid_rows(lines: list[str], first_row: int, layout: RunLayout, source: str) -> None:
    """Raise `InputError` if most `lines` from index `first_row` on are not words, as with a thousands separator."""
    rows = {index: f"{lines[index]}\n".encode() for index in range(first_row, len(lines) - 1)}
    words = parse_words(b"".join(rows.values()), layout, Geometry())
    if 2 * np.count_nonzero(words == CORRUPT_WORD) > len(words):
        invalid_line_index = next(
            index for index, row in rows.items() if CORRUPT_WORD in parse_words(row, layout, Geometry())
        )
        raise InputError(
            f"{source}: line {invalid_line_index + 1}, '{lines[invalid_line_index][:80]}', "
            "and most others are not the fields of a word. "
            f"Save {','.join(_COLUMNS)} as integers, with no thousands separator."
        )


def detect_layout(head: bytes, source: str) -> RunLayout:
    """Detect the layout of the run `source` from `head`, its first `HEAD_BYTES` bytes."""
    require_streamable(head, source)
    if len(head.translate(None, _PRINTABLE_BYTES)) > len(head) // 4:
        return RunLayout("binary")
    lines = [line.strip() for line in decode_lines(b"\n".join([*head.splitlines(), b""]))]
    header_index = next((index for index, line in enumerate(lines) if "ORBIT_CNT" in line.upper()), None)
    numeric_line_indices = (index for index, line in enumerate(lines) if _NUMBERS.fullmatch(line) and len(line) > 2)
    first_row = next(numeric_line_indices, None) if header_index is None else header_index + 1
    if first_row is None:
        raise InputError(f"{source}: its first {HEAD_BYTES} bytes contain no row of numbers. {_FORMAT_REMEDY}")
    # NumPy writes its header as a comment. Without a header, the first row may be truncated to its last field.
    sample_lines = lines[first_row if header_index is None else header_index :]
    sample_line = next((line.lstrip("# ") for line in sample_lines if not line.isdecimal()), "")
    separator = next((character for character in ";\t|," if character in sample_line), WHITESPACE)
    while header_index is None and first_row and _is_damaged_row(lines[first_row - 1], separator):
        first_row -= 1
    header_bytes = sum(map(len, head.splitlines(keepends=True)[:first_row]))
    rows = [split_cells(line, separator) for line in lines[first_row:] if line]

    column_names = list(_COLUMNS) if header_index is None else split_cells(sample_line.upper(), separator)
    missing_columns = [name for name in _COLUMNS if name not in column_names]
    require(not missing_columns, f"{source}: its header lacks {', '.join(missing_columns)}. {_FORMAT_REMEDY}")
    if header_index is None:
        beam_row_count = sum(sum(map(bool, row)) % _BEAM_HIT_FIELDS == _BEAM_EVENT_FIELDS for row in rows)
        if 2 * beam_row_count >= len(rows):
            return RunLayout("beam", header_bytes, separator)
        word_row_count = sum(len(row) >= len(column_names) and not any(row[len(column_names) :]) for row in rows)
        require(
            2 * word_row_count >= len(rows),
            f"{source}: its rows have {len(rows[0])} fields, and no header names ORBIT_CNT. {_FORMAT_REMEDY}",
        )
    columns = tuple(map(column_names.index, _COLUMNS))
    # The older firmware's rows have HEAD 1 or 3 only. In the newer one's, those are a minority beside the hits.
    head_fields = (row[columns[0]].split(".")[0] for row in rows if len(row) > columns[0])
    is_newer_format = 4 * sum(field in ("0", "2", "4", "5") for field in head_fields) > len(rows)
    layout = RunLayout("newer" if is_newer_format else "older", header_bytes, separator, columns, len(column_names))
    _require_mostly_valid_rows(lines, first_row, layout, source)
    return layout


def is_run_head(head: bytes) -> bool:
    """Return whether a file whose decompressed bytes start with `head` is a raw run, as opposed to a table of events.

    Text without a header is a run only if most rows are valid words, since a table may have as many columns.
    """
    head = head[:HEAD_BYTES]
    if b"ORBIT_CNT" in head.upper():
        return True
    try:
        layout = detect_layout(head, "")
    except InputError:
        return False
    if layout.form == "binary":
        # Names in a non-Latin script look binary too. The head may end within a character.
        text = head.decode(errors="replace")[:-1]
        return "\ufffd" in text or "\0" in text or "\n" not in text
    words = parse_words(split_complete_lines(head[layout.skip :], "")[0], layout, _LARGEST_GEOMETRY)
    is_corrupt = words == CORRUPT_WORD
    is_hit = ~is_corrupt & (words >> 61 == HEAD_HIT)
    return bool(3 * is_hit.sum() > len(words) and 10 * is_corrupt.sum() < len(words))


@compile_inline_kernel
def _convert_field(value: float, limit: int) -> int:
    """Return `value` if it is an integer in [0, `limit`), and otherwise -1."""
    return int(value) if 0 <= value < limit and value == int(value) else -1


@compile_kernel
def _encode_rows(fields: NDArray[np.float64], columns: NDArray[np.uint64], is_legacy_format: bool) -> NDArray[np.int64]:
    """Encode `fields`, of shape (row_count, field_count), as one word per row. See `RunLayout` for `columns`.

    A row with a field that does not fit its bits gives `CORRUPT_WORD`. `is_legacy_format` selects the legacy format.
    """
    words = np.full(len(fields), np.int64(CORRUPT_WORD))
    for row in range(len(words)):
        head = _convert_field(fields[row, columns[0]], 8)
        fpga = _convert_field(fields[row, columns[1]], 8)
        channel = _convert_field(fields[row, columns[2]] - is_legacy_format, CHANNELS_PER_FPGA)
        orbit = _convert_field(fields[row, columns[3]], ORBIT_MODULUS)
        bx = _convert_field(fields[row, columns[4]], 4096)
        measurement = fields[row, columns[5]]
        tdc = _convert_field(measurement + is_legacy_format, 32)
        if is_legacy_format:
            head = HEAD_HIT if head == 1 else head if head == 3 else -1
        if head in (1, 3, 6, 7) and not np.isnan(measurement):
            words[row] = np.int64(TRIGGER_WORD)
        elif min(head, fpga, channel, orbit) < 0 or not np.isfinite(measurement):
            continue
        elif head == HEAD_HIT and bx >= 0:
            # The last field of a row that is not a wire hit need not be a TDC count.
            words[row] = head << 61 | fpga << 58 | channel << 49 | orbit << 17 | bx << 5 | max(tdc, 0)
        elif head == HEAD_T0 and min(bx, tdc) >= 0:
            # Stub rows do not name their macro-cell, so it reads as 0. Here the channel column holds the equation.
            words[row] = fpga << 58 | orbit << 22 | bx << 10 | tdc << 5 | channel & 31
        elif head in (HEAD_SLOPE, HEAD_X):
            fixed_point_value = min(max(measurement / (SLOPE_UNIT if head == HEAD_SLOPE else X_UNIT_MM), -32768), 32767)
            words[row] = head << 61 | fpga << 58 | orbit << 22 | round(fixed_point_value) & 0xFFFF
    return words


def _parse_table_rows(text: bytes, layout: RunLayout) -> tuple[NDArray[np.float64], int]:
    """Parse the complete lines `text` as a table. Return `_COLUMNS` as (row_count, 6), and the corrupt row count."""
    separator = layout.separator
    if b"#" in text:
        text = COMMENT_LINE.sub(b"", text)
    if separator != ",":
        text = text.replace(b",", b".")
    # A spreadsheet may pad every row with empty cells. Expecting them keeps the parser on its fast path.
    trailing_cells = split_cells(text[: text.find(b"\n")].decode(errors="replace"), separator)[layout.fields :]
    field_names = [f"field {index}" for index in range(layout.fields)] + ([] if any(trailing_cells) else trailing_cells)
    word_names = [field_names[index] for index in layout.columns]
    table_layout = TableLayout(separator, field_names, 0, ["text"] * len(field_names), ".")
    parser = RowParser(table_layout, word_names, min_width=max(layout.columns) + 1, allows_line_breaks=False)
    parser.value_types = {str(index): pl.Float64() for index in layout.columns}
    rows = parser.parse(text)
    fields = rows.frame[word_names].to_numpy() if rows.frame.height else np.empty((0, len(_COLUMNS)))
    # A line without a number is the title or the header of a concatenated file, and does not count as corrupt.
    lines = decode_lines(text) if rows.bad_rows else []
    invalid_lines = (lines[invalid_row.line_number - 1].replace('"', " ") for invalid_row in rows.bad_rows)
    corrupt_count = sum(
        line[0] == "#" or any(map(NUMBER.match, split_cells(line, separator))) for line in invalid_lines
    )
    return np.require(fields, np.float64, ["C", "W"]), corrupt_count


def _encode_beam_lines(lines: NumberLines, geometry: Geometry) -> Words:
    """Encode the hits of test-beam `lines` in `geometry`, with a `CORRUPT_WORD` for each invalid line or hit."""
    starts = lines.starts[:-1]
    lengths = np.diff(lines.starts)
    is_complete = lengths == _BEAM_EVENT_FIELDS + _BEAM_HIT_FIELDS * lines.values[starts + (lengths > 1)]
    is_hit_field = np.repeat(is_complete, lengths)
    is_hit_field[starts[is_complete]] = is_hit_field[starts[is_complete] + 1] = False
    event_numbers = np.repeat(lines.values[starts[is_complete]], lengths[is_complete] // _BEAM_HIT_FIELDS)
    chamber, layer, left_x, right_x, drift_ns = lines.values[is_hit_field].reshape(-1, _BEAM_HIT_FIELDS).T
    # The file's x starts half a cell before the first wire.
    half_cells = np.rint((left_x + right_x) / geometry.cell_width_mm) - 1
    wire = (half_cells - np.where(layer % 2, *geometry.stagger[:2])) / 2
    is_valid = np.isin(chamber, range(geometry.chambers)) & np.isin(layer, (1, 2, 3, 4))
    is_valid &= np.isin(wire, range(geometry.wires)) & (np.abs(drift_ns) < BEAM_T0_TICKS * NS_PER_TICK)
    is_valid &= (event_numbers >= 0) & (event_numbers < ORBIT_MODULUS)
    t0_ticks = event_numbers[is_valid].astype(np.int64) * TICKS_PER_ORBIT + BEAM_T0_TICKS
    drift_ticks = np.rint(drift_ns[is_valid] / NS_PER_TICK).astype(np.int64)
    hits = Hits(t0_ticks + drift_ticks, pack_cell(chamber[is_valid], layer[is_valid] - 1, wire[is_valid]))
    corrupt_words = np.full(np.count_nonzero(~is_complete) + np.count_nonzero(~is_valid), CORRUPT_WORD)
    return np.concatenate([encode_hits(hits, geometry), corrupt_words])


def parse_words(text: bytes, layout: RunLayout, geometry: Geometry) -> Words:
    """Convert the complete lines `text`, written as `layout`, to words. `geometry` locates test-beam hits.

    Each invalid row gives a `CORRUPT_WORD`. `text` is empty or ends in a line feed.
    """
    if layout.form == "beam":
        return _encode_beam_lines(parse_number_lines(text, layout.separator), geometry)
    is_legacy_format = layout.form == "older"
    if (plain_fields := parse_plain_rows(text, layout.separator, layout.fields)) is not None:
        return np.asarray(_encode_rows(plain_fields, np.array(layout.columns, np.uint64), is_legacy_format)).view(
            np.uint64
        )
    fields, corrupt_count = _parse_table_rows(text, layout)
    words = np.asarray(_encode_rows(fields, np.arange(len(_COLUMNS), dtype=np.uint64), is_legacy_format)).view(
        np.uint64
    )
    return np.concatenate([words, np.full(corrupt_count, CORRUPT_WORD)])
