"""Formats many lines of text with integers, eight bytes per store. In Python this would take most of an export."""

from collections.abc import Sequence

import numba
import numpy as np

from tymbal.core.arrays import Array

PREFIX_SHIFT = 27
"""A value's bits from here up select a prefix, and its lower bits are the number that follows the prefix."""
_WORD_BYTES = 8
_FIRST_FIELD_CODE = 128
"""Templates are ASCII, so the character codes from here on can mark the field of each column."""
_FOUR_DIGITS = (np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + ord("0")).astype(np.uint8).view("<u4")[:, 0]


@numba.njit(cache=True)
def _split_templates(characters: Array, starts: Array) -> tuple[Array, Array, Array]:
    """Split the templates, which begin at `starts` in `characters`, into segments of at most one word of text.

    Return each segment's text, each segment's length and following column (or -1), and each template's first segment.
    """
    words = np.zeros(len(characters), np.uint64)
    segments = np.empty((len(characters), 2), np.int32)
    first_segments = np.zeros(len(starts), np.int32)
    segment_count = 0
    for template in range(len(starts) - 1):
        length = 0
        for index in range(starts[template], starts[template + 1]):
            column = max(characters[index] - _FIRST_FIELD_CODE, -1)
            if column < 0:
                words[segment_count] |= np.uint64(characters[index]) << np.uint64(8 * length)
                length += 1
            if column >= 0 or length == _WORD_BYTES or index + 1 == starts[template + 1]:
                segments[segment_count, 0], segments[segment_count, 1] = length, column
                segment_count += 1
                length = 0
        first_segments[template + 1] = segment_count
    return words, segments, first_segments


@numba.njit(cache=True)
def _write_lines(
    words: Array,
    segments: Array,
    first_segments: Array,
    prefix_words: Array,
    prefix_lengths: Array,
    template_indices: Array,
    rows: Array,
    output: Array,
) -> int:
    """Write one line for each of `rows` to `output`, and return the number of bytes.

    `output` has an overlapping word at every byte, so each store overwrites the unused end of the previous one.
    """
    end = 0
    for row in range(len(rows)):
        template = template_indices[row]
        for segment in range(np.uint32(first_segments[template]), np.uint32(first_segments[template + 1])):
            output[np.uint64(end)] = words[segment]
            end += segments[segment, 0]
            if segments[segment, 1] >= 0:
                value = np.uint32(rows[row, np.uint32(segments[segment, 1])])
                prefix = np.uint32(value >> PREFIX_SHIFT)
                output[np.uint64(end)] = prefix_words[prefix]
                end += prefix_lengths[prefix]
                number = np.uint32(value & (1 << PREFIX_SHIFT) - 1)
                digit_count = 1
                for bound in (10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000):
                    digit_count += int(number >= bound)
                high, low = number // np.uint32(10_000), number % np.uint32(10_000)
                padded_digits = np.uint64(_FOUR_DIGITS[high]) | np.uint64(_FOUR_DIGITS[low]) << np.uint64(32)
                output[np.uint64(end)] = padded_digits >> np.uint64(8 * (_WORD_BYTES - digit_count))
                end += digit_count
    return end


def format_lines(
    templates: Sequence[str], template_indices: Array, rows: Array, prefixes: Sequence[str] = ("",)
) -> str:
    """Return `templates[template_indices[i]].format(*rows[i])` for each row i, joined by newlines.

    Each value of `rows` that a template uses must be `index << PREFIX_SHIFT | number`, with a number below 10**8. It
    is written as `prefixes[index]`, of at most 8 characters, and the number.
    """
    fields = [chr(_FIRST_FIELD_CODE + column) for column in range(rows.shape[1])]
    marked_templates = [f"{template.format(*fields)}\n" for template in templates]
    characters = np.frombuffer("".join(marked_templates).encode("utf-16-le"), "<u2")
    words, segments, first_segments = _split_templates(characters, np.cumsum([0, *map(len, marked_templates)]))
    max_bytes = 3 * _WORD_BYTES * int(np.diff(first_segments) @ np.bincount(template_indices, minlength=len(templates)))
    buffer = np.empty(max_bytes + _WORD_BYTES, np.uint8)
    overlapping_words = np.ndarray(max_bytes + 1, "<u8", buffer, strides=(1,))
    prefix_words = np.array(prefixes, f"S{_WORD_BYTES}").view("<u8")
    prefix_lengths = np.array([len(prefix) for prefix in prefixes])
    end = _write_lines(
        words, segments, first_segments, prefix_words, prefix_lengths, template_indices, rows, overlapping_words
    )
    return str(buffer[: max(end - 1, 0)].data, "ascii")
