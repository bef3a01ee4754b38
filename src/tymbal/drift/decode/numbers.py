"""Compiled scanners for lines of numbers.

Test-beam lines differ in length, so a table parser cannot read them. Undamaged rows of bare numbers have a fast path,
which takes a third of the processor time of Polars.
"""

import codecs
import re
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tymbal.drift.kernels import NO_REFERENCE_COUNTS, compile_allocation_free_kernel
from tymbal.io.cells import SPREADSHEET_ERROR

COMMENT_LINE = re.compile(rf"^(?!{SPREADSHEET_ERROR})#.*\n?".encode(), re.MULTILINE)
"""A run has no column of labels, so a `#` starts a comment unless it starts a spreadsheet's error."""

_NEWLINE, _RETURN, _SPACE, _QUOTE, _HASH, _COMMA, _POINT, _MINUS, _PLUS, _ZERO, _EXPONENT = b'\n\r "#,.-+0e'
_LOWER_CASE_BIT = 32
_MAX_DIGITS = 18


class NumberLines(NamedTuple):
    """The fields of line i are `values[starts[i] : starts[i + 1]]`. A field that is not a number is NaN."""

    values: NDArray[np.float64]
    starts: NDArray[np.int64]


@njit(cache=True, nogil=True, inline="always", **NO_REFERENCE_COUNTS)
def _parse_digits(text: NDArray[np.uint8], position: int, prefix: float) -> tuple[int, float]:
    """Append the digits at `position` in `text` to the number `prefix`. Return the end offset and the value."""
    digits_value = 0
    start = position
    while 0 <= text[np.uint64(position)] - _ZERO <= 9 and position - start < _MAX_DIGITS:
        digits_value = digits_value * 10 + (text[np.uint64(position)] - _ZERO)
        position += 1
    return position, prefix * 10.0 ** (position - start) + digits_value if prefix else float(digits_value)


@njit(cache=True, nogil=True, inline="always", **NO_REFERENCE_COUNTS)
def _parse_number(text: NDArray[np.uint8], position: int, separator: int) -> tuple[int, float]:
    """Return the end and the value of the number at `position` in `text`. A comma is a decimal mark or `separator`."""
    sign = -1.0 if text[position] == _MINUS else 1.0
    start = position + (text[position] == _MINUS or text[position] == _PLUS)
    position, magnitude = _parse_digits(text, start, 0.0)
    digit_count = position - start
    decimal_exponent = 0.0
    if text[position] == _POINT or (text[position] == _COMMA and separator != _COMMA):
        start = position + 1
        position, magnitude = _parse_digits(text, start, magnitude)
        digit_count += position - start
        decimal_exponent = float(start - position)
    if text[position] | _LOWER_CASE_BIT == _EXPONENT:
        is_negative = text[position + 1] == _MINUS
        start = position + 1 + (is_negative or text[position + 1] == _PLUS)
        position, exponent = _parse_digits(text, start, 0.0)
        digit_count *= position > start
        decimal_exponent += -exponent if is_negative else exponent
    if decimal_exponent:
        magnitude = magnitude * 10.0**decimal_exponent if decimal_exponent > 0 else magnitude / 10.0**-decimal_exponent
    return position, sign * magnitude if digit_count else np.nan


@njit(cache=True, nogil=True, inline="always", **NO_REFERENCE_COUNTS)
def _is_padding(byte: int, separator: int) -> bool:
    """Return whether `byte` is a quote or white space that does not end a field."""
    return (byte <= _SPACE or byte == _QUOTE) and byte != _NEWLINE and (byte != separator or separator == _SPACE)


@compile_allocation_free_kernel
def _scan_lines(
    text: NDArray[np.uint8], separator: int, values: NDArray[np.float64], line_starts: NDArray[np.int64]
) -> int:
    """Parse newline-terminated `text` into `values` and `line_starts` (see `NumberLines`). Return the line count."""
    position = value_count = line_count = 0
    while position < len(text):
        line_starts[line_count] = value_count
        # Comments are already removed, so a `#` starts a spreadsheet's error in place of a number.
        has_number = text[position] == _HASH
        while text[position] != _NEWLINE:
            while _is_padding(text[position], separator):
                position += 1
            position, value = _parse_number(text, position, separator)
            has_number |= not np.isnan(value)
            number_end = position
            while _is_padding(text[position], separator):
                position += 1
            if separator != _SPACE or position == number_end:
                while text[position] != separator and text[position] != _NEWLINE:
                    position += 1
                    value = np.nan
                position += text[position] != _NEWLINE
            values[value_count] = value
            value_count += 1
        position += 1
        # Empty fields at the end are a spreadsheet's padding.
        while value_count > line_starts[line_count] + 1 and np.isnan(values[value_count - 1]):
            value_count -= 1
        if has_number:
            line_count += 1
        else:
            value_count = line_starts[line_count]
    line_starts[line_count] = value_count
    return line_count


def parse_number_lines(text: bytes, separator: str) -> NumberLines:
    """Parse the lines of `text` that hold a number and are not comments. A space as `separator` is any white space."""
    text = text.removeprefix(codecs.BOM_UTF8)
    text_bytes = np.frombuffer((COMMENT_LINE.sub(b"", text) if b"#" in text else text) + b"\n", np.uint8)
    values = np.empty(len(text_bytes))
    starts = np.empty(len(text_bytes) // 2 + 2, np.int64)
    line_count = _scan_lines(text_bytes, ord(separator), values, starts)
    return NumberLines(values[: starts[line_count]], starts[: line_count + 1])


@compile_allocation_free_kernel
def _scan_plain_rows(text: NDArray[np.uint8], separator: int, values: NDArray[np.float64]) -> int:
    """Fill `values`, of shape (capacity, field_count), from the lines `text`. Return the row count, or -1."""
    position = row = 0
    while position < len(text):
        for column in range(values.shape[1]):
            delimiter = separator if column < values.shape[1] - 1 else _NEWLINE
            end, value = _parse_digits(text, position, 0.0)
            if end == position or text[np.uint64(end)] != delimiter:
                # Most fields are bare digits. Passing a comma as the separator excludes a decimal comma.
                end, value = _parse_number(text, position, _COMMA)
                end += delimiter == _NEWLINE and text[end] == _RETURN
                if text[end] != delimiter or not np.isfinite(value):
                    return -1
            values[np.uint64(row), np.uint64(column)] = value
            position = end + 1
        row += 1
    return row


def parse_plain_rows(text: bytes, separator: str, field_count: int) -> NDArray[np.float64] | None:
    """Parse the complete lines `text` to shape (row_count, `field_count`), or None unless all fields are numbers."""
    if not text.endswith(b"\n"):
        # The scanner has no bounds checks, and relies on the final line feed.
        return None if text else np.empty((0, field_count))
    values = np.empty((len(text) // (2 * field_count) + 1, field_count))
    row_count = _scan_plain_rows(np.frombuffer(text, np.uint8), ord(separator), values)
    return values[:row_count] if row_count >= 0 else None
