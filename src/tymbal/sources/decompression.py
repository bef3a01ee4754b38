"""Incremental gzip decompression."""

import zlib
from collections.abc import Callable

from tymbal.core.errors import InputError

GZIP_SIGNATURE = b"\x1f\x8b"
TRUNCATED_GZIP = "the gzip stream is truncated. The data up to that point were used."
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS


class GzipDecompressor:
    """Decompresses a stream that may pause at any byte, which the `gzip` module would report as truncation."""

    def __init__(self, name: str, read_compressed: Callable[[int], bytes]) -> None:
        """Decompress the bytes that `read_compressed(max_bytes)` returns. Errors start with `name`."""
        self._name = name
        self._read_compressed = read_compressed
        self._compressed = b""
        self._member = zlib.decompressobj(_GZIP_WINDOW_BITS)
        self.is_incomplete = False
        """Whether the stream would be truncated if it ended here."""

    def read(self, max_bytes: int) -> bytes:
        """Return at most `max_bytes` decompressed bytes. The result is empty only if no input is available."""
        while True:
            if self._member.eof:
                self._compressed = self._member.unused_data
                self._member = zlib.decompressobj(_GZIP_WINDOW_BITS)
            compressed_bytes = self._compressed or self._read_compressed(max_bytes)
            # Block devices and tape tools pad the last member with zeros.
            payload = compressed_bytes if self.is_incomplete else compressed_bytes.lstrip(b"\0")
            try:
                data = self._member.decompress(payload, max_bytes)
            except zlib.error as error:
                self._compressed = compressed_bytes
                raise InputError(f"{self._name}: the gzip stream is damaged ({error}). Copy it again.") from error
            self._compressed = self._member.unconsumed_tail
            self.is_incomplete = not self._member.eof and (self.is_incomplete or bool(payload))
            if data or not compressed_bytes:
                return data
