"""Bytes to lines of text, for every text format."""

import codecs
import re

import numpy as np
from numpy.typing import NDArray

from tymbal.core.errors import require

MAX_LINE_BYTES = 1 << 20
INVALID_CHARACTER = "\0"
"""Replaces each byte that is not UTF-8. No valid row contains it."""
NOT_UTF8 = "is not UTF-8 text, or has a NUL byte. Save it as 'CSV UTF-8'."

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
_BINARY_TABLE_SIGNATURES = (b"PAR1\x15", b"\x93NUMPY", b"\x89HDF\r\n", b"root\0")
_UTF16_SAMPLE_BYTES = 4096
_SEARCH_BLOCK_BYTES = 1 << 18


def is_utf16(head: bytes) -> bool:
    """Return whether `head` starts UTF-16 text. Raw words may start with the same mark, but are not mostly ASCII."""
    if not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    text = head[:_UTF16_SAMPLE_BYTES].decode("utf-16", "replace")
    return 2 * sum(map(str.isascii, text)) > len(text)


def require_streamable(head: bytes, name: str) -> None:
    """Raise `InputError` if the file `name`, which starts with `head`, is a workbook, a binary table or UTF-16."""
    require(
        not head.startswith(_WORKBOOK_SIGNATURES),
        f"{name}: is a workbook or a zip archive. Save the sheet as 'CSV UTF-8'. "
        "If it holds NumPy arrays, name it as a file that ends in .npz.",
    )
    require(
        not head.startswith(_BINARY_TABLE_SIGNATURES),
        f"{name}: is a Parquet, NumPy, HDF5 or ROOT table, which cannot be streamed. "
        "Name such a table's file, with its format's extension, or send CSV.",
    )
    require(not is_utf16(head), f"{name}: is not UTF-8 text, but UTF-16. Save it as 'CSV UTF-8'.")


def find_byte(text: bytes, character: str) -> NDArray[np.intp]:
    """Return the offsets at which the ASCII `character` occurs in the non-empty `text`."""
    codes = np.frombuffer(text, np.uint8)
    # Blocks keep the temporary masks in the cache.
    starts = range(0, len(codes), _SEARCH_BLOCK_BYTES)
    blocks = (np.flatnonzero(codes[start : start + _SEARCH_BLOCK_BYTES] == ord(character)) + start for start in starts)
    return np.concatenate(list(blocks))


def split_complete_lines(data: bytes, name: str) -> tuple[bytes, bytes]:
    """Split `data` into complete lines, each ending in LF or CRLF, and the unterminated remainder.

    A bare CR becomes LF. A final CR stays in the remainder, since its LF may follow. Errors start with `name`.
    """
    if b"\r" in data:
        codes = np.frombuffer(data, np.uint8)
        cr_offsets = find_byte(data, "\r")
        cr_offsets = cr_offsets[cr_offsets < len(data) - 1]
        if len(bare_cr_offsets := cr_offsets[codes[cr_offsets + 1] != ord("\n")]):
            codes = codes.copy()
            codes[bare_cr_offsets] = ord("\n")
            data = codes.tobytes()
    end = data.rfind(b"\n") + 1
    require_line_length(len(data) - end, name)
    return data[:end], data[end:]


def require_line_length(length: int, name: str) -> None:
    """Raise `InputError` if `length`, of a line of the file `name`, exceeds `MAX_LINE_BYTES`."""
    require(length <= MAX_LINE_BYTES, f"{name}: has a line of over {MAX_LINE_BYTES:,} bytes. Write one event a line.")


def decode_text(text: bytes) -> str:
    """Decode the complete lines in `text` as UTF-8, without carriage returns and byte-order marks."""
    decoded_text = text.decode("utf-8", "surrogateescape")
    if not decoded_text.isascii():
        # Concatenated files have a byte-order mark each.
        decoded_text = _ESCAPED_BYTE.sub(INVALID_CHARACTER, decoded_text).replace("\ufeff", "")
    return decoded_text.replace("\r", "")


def decode_lines(text: bytes) -> list[str]:
    """Return the lines of `decode_text(text)`, without their terminators."""
    return decode_text(text).split("\n")[:-1]
