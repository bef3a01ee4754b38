"""The protocol that every source implements, and the types that it exchanges with its caller."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from tymbal.io.tables import read_table

HEAD_BYTES = 4096
"""Length of the prefix that identifies a stream and its format. Stored checksums depend on it."""
STATE_MISMATCH_REMEDY = "Name that source, or give this one a new --state directory."

type Notify = Callable[[str], None]
type TableReader = Callable[[str], pl.DataFrame]
type SourceState = dict[str, Any]


@dataclass(frozen=True)
class SourceOptions:
    """How a source is read."""

    follow: bool
    """Whether to wait for more data at the current end of the source."""
    notify: Notify
    """Receives a message for each recoverable problem, such as a rotated file."""
    spool_path: Path | None = None
    """File in which a source that cannot seek keeps the bytes that no checkpoint covers yet."""
    time_column: str | None = None
    """The column by which a source with several partitions merges rows. By default, the source infers it."""
    time_format: str | None = None
    read_table: TableReader = read_table
    """Reads a binary file."""


@dataclass(frozen=True)
class StreamStart:
    """Marks the start of a new file or stream."""

    name: str
    head: bytes
    """The first `HEAD_BYTES` bytes, or fewer. They are also delivered as data."""
    processed_bytes: int = 0
    """Length of the prefix that was processed before, and is delivered again only for format detection."""
    is_continuation: bool = False
    """Whether the stream may continue the previous one, as a pipe does after a restart."""
    run: int | None = None
    """The number of the run that starts here, if the source has run numbers."""


type Chunk = StreamStart | bytes | pl.DataFrame


class Source(Protocol):
    """A sequence of chunks. A source opened with the result of `get_state` resumes after the last chunk read."""

    ended: bool
    """Whether no further chunk will arrive."""
    caught_up: bool
    """Whether the last `read` left no data waiting."""
    needs_checkpoint: bool
    """Whether a caller that stores the state must do so before the next `read`."""
    connection_error: str = ""
    """Why a remote source cannot be read now, or empty. The source reconnects by itself."""

    def read(self, max_bytes: int) -> Chunk | None:
        """Return the next chunk, of about `max_bytes` at most, or None if there is none now. Never block for long."""

    def get_backlog_bytes(self) -> int | None:
        """Return the number of bytes that wait to be read, or None if it is unknown."""

    def get_state(self) -> SourceState:
        """Return the read position as JSON values. The key `kind` holds the source's key in the registry."""

    def commit(self) -> None:
        """Acknowledge that the last result of `get_state` is durably stored."""

    def close(self) -> None:
        """Release the open files."""
