"""The source for one named file, which may grow, be truncated or be rotated."""

import os
import re
from dataclasses import asdict
from pathlib import Path

from tymbal.core.errors import require, require_file
from tymbal.io.paths import split_object_path
from tymbal.sources.base import STATE_MISMATCH_REMEDY, Chunk, Source, SourceOptions, SourceState, StreamStart
from tymbal.sources.decompression import GZIP_SIGNATURE
from tymbal.sources.file_reader import FileChangedError, FileOffset, FileReader


class FileSource(Source):
    """Reads the file at a path to its end, even after a rename, and then each file that has had the path since."""

    def __init__(self, location: str, options: SourceOptions, state: SourceState | None) -> None:
        """Open the path `location`, which may end in `:TREE` or `:GROUP`, at its start or at `state`."""
        self._path, self._object_name = split_object_path(location)
        self._follow = options.follow
        self._notify = options.notify
        self._read_table = options.read_table
        self._reader: FileReader | None = None
        self._reported_reader: FileReader | None = None
        """The last reader whose error was reported."""
        self.ended = self.caught_up = self.needs_checkpoint = False
        offset = FileOffset(**state["mark"]) if state and state["mark"] else None
        if not self._follow or not (offset or self._path.exists()):
            require_file(self._path)
        if offset and offset.size:
            if offset.matches_file(self._path):
                self._reader = FileReader(self._path, offset, self._read_table, self._object_name)
            else:
                require(
                    self._follow and offset.name == self._path.name,
                    f"{self._path}: is not the file '{offset.name}' that the state has read. {STATE_MISMATCH_REMEDY}",
                )
                self._reopen_moved_file(offset)

    def _list_siblings(self) -> list[Path]:
        """List the other files in the directory of the source's path."""
        return [path for path in self._path.parent.iterdir() if path != self._path and path.is_file()]

    def _find_next_rotated_file(self, reader: FileReader) -> Path | None:
        """Find the oldest file that was rotated after that of `reader`. Their names differ only in added numbers."""

        def strip_numbers(path: Path) -> list[str]:
            """Return the non-numeric parts of the name of `path`, after the source's stem."""
            return re.split(r"\d+", path.name.removeprefix(self._path.stem))

        current_status = reader.get_status()
        statuses = {path: path.stat() for path in self._list_siblings() if path.name.startswith(self._path.stem)}
        patterns = [
            strip_numbers(path) for path, status in statuses.items() if os.path.samestat(current_status, status)
        ]
        newer_paths = [
            path for path, status in statuses.items() if status.st_size and status.st_mtime > current_status.st_mtime
        ]
        unread_paths = (
            path for path in newer_paths if strip_numbers(path) in patterns and not reader.offset.matches_file(path)
        )
        return min(unread_paths, key=lambda path: statuses[path].st_mtime, default=None)

    def _reopen_moved_file(self, offset: FileOffset) -> None:
        """Resume at `offset` in the renamed or copied file, if it is in the same directory."""
        moved_path = next(filter(offset.matches_file, self._list_siblings()), None)
        self._reader = FileReader(moved_path, offset, self._read_table, self._object_name) if moved_path else None
        self._notify(
            f"{self._path}: was rotated. Its end is read from {moved_path.name}."
            if moved_path
            else f"{self._path}: was truncated or replaced after {offset.size:,} bytes. Any later bytes are lost, "
            "and it is read again from its start."
        )

    def _get_path_status(self) -> os.stat_result | None:
        """Return the status of the file now at the path, or None until it is long enough to detect compression."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status if status.st_size >= (len(GZIP_SIGNATURE) if self._follow else 1) else None

    def _open_next_file(self) -> StreamStart:
        """Open the file at the path, or first one that was rotated since the current file."""
        previous_reader = self._reader
        rotated_path = previous_reader and self._find_next_rotated_file(previous_reader)
        self.close()
        self._reader = FileReader(
            rotated_path or self._path, FileOffset(self._path.name), self._read_table, self._object_name
        )
        head = self._reader.read_head()
        if rotated_path:
            # A checkpoint must identify this file even before its first chunk.
            self._reader.update_digest(len(head))
            self._notify(f"{self._path}: was rotated again, so {rotated_path.name} is read first.")
        elif previous_reader:
            self._notify(f"{self._path}: is a new file, and is read from its start.")
        return StreamStart(str(self._reader.path), head)

    def read(self, max_bytes: int) -> Chunk | None:
        """Return the next chunk of at most `max_bytes`, or None if there is none now."""
        # Checking for a successor before reading leaves no window in which the old file's last bytes are missed.
        status = self._get_path_status()
        self.caught_up = False
        if reader := self._reader:
            try:
                chunk = reader.read(max_bytes)
            except FileChangedError:
                reader.close()
                self._reopen_moved_file(reader.offset)
                return None
            if chunk is not None:
                self.caught_up = not reader.get_backlog_bytes()
                return chunk
            is_replaced = status and not os.path.samestat(status, reader.get_status())
            if self._follow and not is_replaced:
                if reader.error and not reader.is_binary_table and self._reported_reader is not reader:
                    self._reported_reader = reader
                    self._notify(reader.error)
                self.caught_up = True
                return None
            require(self._follow or not reader.error, reader.error)
            if reader.problem:
                self._notify(reader.problem)
        self.ended = not self._follow and bool(reader or not status)
        self.caught_up = self.ended or not status
        return None if self.caught_up else self._open_next_file()

    def get_backlog_bytes(self) -> int:
        """Return the number of unread bytes in the open file."""
        return self._reader.get_backlog_bytes() if self._reader else 0

    def get_state(self) -> SourceState:
        """Return the offset in the open file."""
        return {"kind": "file", "mark": self._reader and asdict(self._reader.offset)}

    def commit(self) -> None:
        """Do nothing, since a file can be read again."""

    def close(self) -> None:
        """Close the open file."""
        if self._reader:
            self._reader.close()
