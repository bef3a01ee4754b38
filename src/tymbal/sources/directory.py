"""The source for a directory in which files appear, possibly under a temporary name or partly written."""

import os
import time
from collections import deque
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from tymbal.core.errors import require
from tymbal.sources.base import STATE_MISMATCH_REMEDY, Chunk, Source, SourceOptions, SourceState, StreamStart
from tymbal.sources.decompression import GZIP_SIGNATURE
from tymbal.sources.file_reader import FileChangedError, FileOffset, FileReader, get_file_version
from tymbal.sources.listing import TEMPORARY_NAME, has_data_suffix, sort_naturally

SETTLE_SECONDS = 1.0
"""The next file is opened once the current one has not changed for this long."""
# The interval between scans, in units of the last scan's duration. It bounds the cost of a large directory.
_SCAN_INTERVAL_FACTOR = 20


class _ProcessedFile(NamedTuple):
    version: list[int] | None
    """The `get_file_version` at which the file was read to its end, or None if it must be examined again."""
    offset: FileOffset


class DirectorySource(Source):
    """Reads the files in the natural order of their names, and follows the last. It tracks only existing files."""

    def __init__(self, location: str, options: SourceOptions, state: SourceState | None) -> None:
        """Open the directory `location`, at its first file or at `state`."""
        self._path = path = Path(location)
        self._follow = options.follow
        self._notify = options.notify
        self._read_table = options.read_table
        self._reader: FileReader | None = None
        self._processed = {
            name: _ProcessedFile(version, FileOffset(*fields))
            for name, (version, *fields) in (state["done"] if state else {}).items()
        }
        self._queue: deque[tuple[str, int]] = deque()
        """The name and size of each file that waits to be read."""
        self._ignored_names: set[str] = set()
        self._next_scan_time = self._idle_start_time = 0.0
        self.ended = self.caught_up = self.needs_checkpoint = False
        if state and state["mark"]:
            offset = FileOffset(**state["mark"])
            if offset.matches_file(path / offset.name):
                self._reader = FileReader(path / offset.name, offset, self._read_table)
            else:
                require(
                    state["name"] == path.resolve().name and (self._follow or not (path / offset.name).exists()),
                    f"{path}: is not the directory '{state['name']}', with '{offset.name}', that the state has read. "
                    + STATE_MISMATCH_REMEDY,
                )
                self._record_lost_file(offset)
        self._scan_directory()
        require(
            self._follow or state or self._queue, f"{path}: holds no data files. Name another, or wait with --follow."
        )

    def _record_lost_file(self, offset: FileOffset) -> None:
        """Keep the `offset` of a file that has changed, so that a scan can find it under another name."""
        self._processed[offset.name] = _ProcessedFile(None, offset)
        self._notify(
            f"{self._path / offset.name}: was moved, truncated or replaced after {offset.size:,} bytes were read."
        )

    def _list_files(self) -> dict[str, os.stat_result]:
        """Return the status of each data file by name, and report other files once."""
        statuses = {}
        ignored_names = set()
        with os.scandir(self._path) as entries:
            for entry in entries:
                if entry.is_file() and not TEMPORARY_NAME.search(entry.name):
                    if entry.name in self._processed or has_data_suffix(entry.name):
                        with suppress(FileNotFoundError):
                            statuses[entry.name] = entry.stat()
                    else:
                        ignored_names.add(entry.name)
        if new_names := sorted(ignored_names - self._ignored_names):
            self._notify(f"{self._path}: skips files without a data extension: {', '.join(new_names[:5])}.")
        self._ignored_names = ignored_names
        return statuses

    def _is_processed(self, name: str, status: os.stat_result) -> bool:
        """Return whether the file `name`, whose status is `status`, is unchanged since it was read to its end."""
        return name in self._processed and self._processed[name].version == get_file_version(status)

    def _track_renames(self, statuses: dict[str, os.stat_result], changed_names: list[str]) -> None:
        """Drop the offsets of removed or replaced files, or move them to the `changed_names` that match them."""
        lost_names = [name for name in self._processed if name not in statuses]
        known_names = (name for name in changed_names if name in self._processed)
        lost_names += [name for name in known_names if not self._processed[name].offset.matches_file(self._path / name)]
        lost_offsets = [self._processed.pop(name).offset for name in lost_names]
        for name in changed_names:
            matches = (offset for offset in lost_offsets if offset.size and offset.matches_file(self._path / name))
            if name in self._processed:
                offset = self._processed[name].offset
            elif match := next(matches, None):
                lost_offsets.remove(match)
                offset = replace(match, name=name)
            else:
                continue
            is_complete = offset.size == statuses[name].st_size
            self._processed[name] = _ProcessedFile(get_file_version(statuses[name]) if is_complete else None, offset)

    def _scan_directory(self) -> None:
        """Rebuild the queue from the files that are new or have grown."""
        start_time = time.monotonic()
        statuses = self._list_files()
        self._next_scan_time = time.monotonic() + _SCAN_INTERVAL_FACTOR * (time.monotonic() - start_time)
        open_name = self._reader.offset.name if self._reader else None
        if self._reader and not (
            open_name in statuses and os.path.samestat(statuses[open_name], self._reader.get_status())
        ):
            # The open file was renamed. Its new name is looked up once it has been read to its end.
            self._queue = deque((name, 0) for name in statuses if name not in self._processed)
            return
        changed_names = [
            name for name in statuses if name != open_name and not self._is_processed(name, statuses[name])
        ]
        self._track_renames(statuses, changed_names)
        unread_names = sort_naturally(name for name in changed_names if not self._is_processed(name, statuses[name]))
        self._queue = deque(
            (name, statuses[name].st_size) for name in unread_names if statuses[name].st_size >= len(GZIP_SIGNATURE)
        )

    def _open_next_file(self) -> StreamStart | None:
        """Open the first file of the queue, or report why that fails and return None."""
        name, _ = self._queue.popleft()
        path = self._path / name
        previous_offset = self._processed[name].offset if name in self._processed else FileOffset(name)
        try:
            self._reader = reader = FileReader(path, FileOffset(name), self._read_table)
        except FileNotFoundError:
            self._notify(f"{path}: was removed or renamed before it was read.")
            return None
        except PermissionError:
            self._processed[name] = _ProcessedFile(get_file_version(path.stat()), previous_offset)
            self._notify(f"{path}: is skipped: permission denied.")
            return None
        self._processed.pop(name, None)
        if reader.is_binary_table:
            reader.offset = previous_offset
        elif previous_offset.taken:
            self._notify(f"{path}: has grown since it was read. The appended bytes are read now.")
        self._idle_start_time = 0.0
        return StreamStart(str(path), reader.read_head(), 0 if reader.is_binary_table else previous_offset.taken)

    def _has_settled(self, status: os.stat_result) -> bool:
        """Return whether the open file, whose status is `status`, has been unchanged for `SETTLE_SECONDS`."""
        # The modification time may come from another machine's clock, so it can only shorten the wait.
        self._idle_start_time = self._idle_start_time or time.monotonic()
        idle_seconds = max(time.time() - status.st_mtime, time.monotonic() - self._idle_start_time)
        return not self._follow or idle_seconds >= SETTLE_SECONDS

    def _release_reader(self) -> None:
        """Close the open file, and discard its reader."""
        self.close()
        self._reader = None

    def read(self, max_bytes: int) -> Chunk | None:
        """Return the next chunk of at most `max_bytes`, or None if there is none now."""
        self.caught_up = False
        if not self._queue and self._follow and time.monotonic() >= self._next_scan_time:
            self._scan_directory()
        if reader := self._reader:
            status = reader.get_status()
            try:
                chunk = reader.read(max_bytes)
            except FileChangedError:
                self._record_lost_file(reader.offset)
                self._release_reader()
                self._scan_directory()
                return None
            if chunk is not None:
                self._idle_start_time = 0.0
                self.caught_up = not (self._queue or reader.get_backlog_bytes())
                return chunk
            is_finished = (self._queue or not self._follow) and self._has_settled(status)
            if is_finished and reader.problem:
                self._notify(reader.problem)
            if is_finished and self._queue:
                is_renamed = not reader.path.exists() or not os.path.samestat(status, reader.path.stat())
                version = None if is_renamed else get_file_version(status)
                self._processed[reader.offset.name] = _ProcessedFile(version, reader.offset)
                self._release_reader()
                if is_renamed:
                    self._scan_directory()
        if self._queue and not self._reader:
            return self._open_next_file()
        self.caught_up = True
        self.ended = not self._follow
        return None

    def get_backlog_bytes(self) -> int:
        """Return the number of unread bytes in the open file and the queued files."""
        return sum(size for _, size in self._queue) + (self._reader.get_backlog_bytes() if self._reader else 0)

    def get_state(self) -> SourceState:
        """Return the offsets in the open file and in the processed files."""
        return {
            "kind": "folder",
            "name": self._path.resolve().name,
            "mark": self._reader and asdict(self._reader.offset),
            "done": {name: [version, *vars(offset).values()] for name, (version, offset) in self._processed.items()},
        }

    def commit(self) -> None:
        """Do nothing, since files can be read again."""

    def close(self) -> None:
        """Close the open file."""
        if self._reader:
            self._reader.close()
