"""Reading one file from a stored offset, while other processes may write to it."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tymbal.core.errors import InputError
from tymbal.sources.base import HEAD_BYTES, TableReader
from tymbal.sources.decompression import GZIP_SIGNATURE, TRUNCATED_GZIP, GzipDecompressor
from tymbal.sources.listing import BINARY_TABLE_SUFFIXES

_ROWS_PER_CHUNK = 50_000


class FileChangedError(Exception):
    """The bytes that were read from a file are no longer in it."""


@dataclass
class FileOffset:
    """A read position. It identifies the file by content, so that file and state may be renamed, moved or copied.

    The field names and their order are stored in checkpoints.
    """

    name: str
    taken: int = 0
    """Number of decompressed bytes delivered, or of rows for a binary table."""
    size: int = 0
    """Number of bytes of the file that were read to deliver those."""
    digest: int = 0
    """CRC-32 of the first and last `HEAD_BYTES` of the `size` bytes."""

    def matches_file(self, path: Path) -> bool:
        """Return whether the file at `path` starts with the bytes that were read."""
        try:
            with path.open("rb") as file:
                return _compute_digest(file.fileno(), self.size) == self.digest
        except OSError:
            return False


def _compute_digest(descriptor: int, size: int) -> int:
    """Compute `FileOffset.digest` for the first `size` bytes of the open file `descriptor`."""
    length = min(size, HEAD_BYTES)
    return zlib.crc32(os.pread(descriptor, length, 0) + os.pread(descriptor, length, size - length))


def get_file_version(status: os.stat_result) -> list[int]:
    """Return the size and modification time in `status`, which change whenever the file is written."""
    return [status.st_size, status.st_mtime_ns]


class FileReader:
    """Delivers a file's decompressed bytes, or the rows of a binary table."""

    def __init__(self, path: Path, offset: FileOffset, read_table: TableReader, object_name: str = "") -> None:
        """Open `path` at `offset`, which each read advances. `read_table` reads the `object_name` of a binary file."""
        self._read_table = read_table
        self.path = path
        self.offset = offset
        self.is_binary_table = Path(offset.name).suffix.lower() in BINARY_TABLE_SUFFIXES
        """Whether the file can be read only once it is complete."""
        self.error = ""
        """Why the last attempt to read failed, or empty."""
        self._table_name = f"{path}:{object_name}" if object_name else str(path)
        self._table: pl.DataFrame | None = None
        self._table_version: list[int] = []
        self._file = path.open("rb", buffering=0)
        self._descriptor = self._file.fileno()
        is_compressed = self.read_head().startswith(GZIP_SIGNATURE)
        self._decompressor = GzipDecompressor(str(path), self._read_raw) if is_compressed else None
        # A gzip stream cannot be entered in the middle, so resuming decompresses and discards its start.
        self._position = 0 if is_compressed else offset.taken
        self._skip_bytes = offset.taken - self._position

    def get_status(self) -> os.stat_result:
        """Return the status of the open file, even if it was renamed or removed."""
        return os.fstat(self._descriptor)

    def read_head(self) -> bytes:
        """Read the first `HEAD_BYTES` bytes, without advancing the offset."""
        return os.pread(self._descriptor, HEAD_BYTES, 0)

    def get_backlog_bytes(self) -> int:
        """Return the number of unread bytes. For a binary table, estimate it from the unread rows."""
        size = self.get_status().st_size
        if self._table is not None:
            return size - size * self.offset.taken // len(self._table)
        return max(size - self._position, 0)

    @property
    def problem(self) -> str:
        """The message to report if the file ends here, or empty."""
        is_truncated = self._decompressor and self._decompressor.is_incomplete
        return self.error or (f"{self.path}: {TRUNCATED_GZIP}" if is_truncated else "")

    def update_digest(self, size: int = 0) -> None:
        """Verify the offset's digest, or raise `FileChangedError`. Then extend it to the first `size` bytes."""
        # The check follows the read, so that it also detects a truncation between the two.
        if _compute_digest(self._descriptor, self.offset.size) != self.offset.digest:
            raise FileChangedError
        if size > self.offset.size:
            self.offset.size = size
            self.offset.digest = _compute_digest(self._descriptor, size)

    def _read_raw(self, max_bytes: int) -> bytes:
        """Read up to `max_bytes` bytes without decompression, and extend the digest over them."""
        data = os.pread(self._descriptor, max_bytes, self._position)
        self.update_digest(self._position + len(data))
        self._position += len(data)
        return data

    def _read_bytes(self, max_bytes: int) -> bytes:
        """Read up to `max_bytes` decompressed bytes, skipping those before the resume offset."""
        if not self._decompressor:
            return self._read_raw(max_bytes)
        while (data := self._decompressor.read(max_bytes)) and len(data) <= self._skip_bytes:
            self._skip_bytes -= len(data)
        if data:
            data = data[self._skip_bytes :]
            self._skip_bytes = 0
        return data

    def _read_rows(self) -> pl.DataFrame:
        """Return the next rows of a binary table, loading it again whenever the file has changed."""
        status = self.get_status()
        if get_file_version(status) != self._table_version:
            self.update_digest()
            self._table_version = get_file_version(status)
            self._table = None
            self._table = self._read_table(self._table_name)
            self.error = ""
            self.update_digest(status.st_size)
        return pl.DataFrame() if self._table is None else self._table.slice(self.offset.taken, _ROWS_PER_CHUNK)

    def read(self, max_bytes: int) -> bytes | pl.DataFrame | None:
        """Return up to `max_bytes` bytes or the next rows, or None at the current end or after an `error`."""
        try:
            chunk = self._read_rows() if self.is_binary_table else self._read_bytes(max_bytes)
        except InputError as error:
            self.error = str(error)
            self.update_digest()
            return None
        self.offset.taken += len(chunk)
        return chunk if len(chunk) else None

    def close(self) -> None:
        """Close the file."""
        self._file.close()
