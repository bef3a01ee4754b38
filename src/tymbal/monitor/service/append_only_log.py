"""An append-only file of JSON lines that contains each line exactly once, across kills and log rotation."""

import os
from contextlib import suppress
from itertools import product
from pathlib import Path

from tymbal.monitor.service.errors import UnexpectedFileError


def _read_bytes(path: Path, offset: int, max_size: int) -> bytes:
    with path.open("rb") as file:
        return os.pread(file.fileno(), max_size, offset)


class AppendOnlyLog:
    """A log file whose new lines are checkpointed as `pending` before the write, so a restart can complete it.

    The file may be renamed, deleted or truncated to zero length at any time. A new file starts with a complete line.
    """

    def __init__(self, path: Path, rotated_size: int = 0, size: int = 0, pending: bytes = b"") -> None:
        self.path = path
        self.rotated_size = rotated_size
        """Bytes in earlier files of this name, which were rotated away."""
        self.size = size
        """Bytes in the current file before `pending`."""
        self.pending = bytearray(pending)
        file_size = path.stat().st_size if path.exists() else 0
        if pending and not file_size:
            self._discard_rotated_lines()
        self._discard_written_lines(self._synchronize_with_file(file_size))

    @property
    def total_size(self) -> int:
        """Bytes before `pending`, in the current file and all rotated ones."""
        return self.rotated_size + self.size

    def _discard_rotated_lines(self) -> None:
        """Discard the pending lines that were written before a kill, if the rotated file is in the same directory."""
        # The pending lines are at offset 0 if the file had also been rotated just before they were written.
        for sibling_path, offset in product(filter(Path.is_file, self.path.parent.iterdir()), (self.size, 0)):
            with suppress(PermissionError):
                written_bytes = _read_bytes(sibling_path, offset, len(self.pending) + 1)
                if b"\n" in written_bytes and self.pending.startswith(written_bytes):
                    self._discard_written_lines(len(written_bytes))
                    return

    def _discard_written_lines(self, written_size: int) -> None:
        """Remove from `pending` the complete lines in its first `written_size` bytes, which are already written."""
        byte_count = self.pending.rfind(b"\n", 0, written_size) + 1
        del self.pending[:byte_count]
        self.size += byte_count

    def _synchronize_with_file(self, file_size: int) -> int:
        """Detect a rotation, and return how many pending bytes the file of `file_size` bytes already contains."""
        # A new file contains only pending lines. Otherwise they follow the first `size` bytes.
        for offset in (0, self.size):
            written_size = file_size - offset
            if not 0 <= written_size <= len(self.pending):
                continue
            if not written_size or self.pending.startswith(_read_bytes(self.path, offset, written_size)):
                self.rotated_size = self.total_size - offset
                self.size = offset
                return written_size
        raise UnexpectedFileError(
            f"{self.path}: its {file_size:,} bytes are not the {self.size + len(self.pending):,} bytes that the "
            "monitor wrote. Move the file away, and the monitor starts a new one."
        )

    def append_line(self, line: str) -> None:
        """Add `line`, which has no line break, to the pending lines."""
        self.pending += line.encode() + b"\n"

    def write_pending(self) -> None:
        """Append `pending` to the file, after it is checkpointed. The call can be retried after an `OSError`."""
        if not self.pending and self.path.exists():
            return
        with self.path.open("ab") as file:
            file.write(self.pending[self._synchronize_with_file(file.tell()) :])
            file.flush()
            os.fsync(file.fileno())
            # The position after the write also accounts for a truncation between the check and the write.
            self.rotated_size = self.total_size + len(self.pending) - file.tell()
            self.size = file.tell()
        self.pending = bytearray()
