"""The source for a pipe or standard input. It cannot seek, so its bytes stay in a spool until the next checkpoint."""

import fcntl
import os
import select
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

from tymbal.core.errors import require
from tymbal.sources.base import HEAD_BYTES, Chunk, Source, SourceOptions, SourceState, StreamStart
from tymbal.sources.decompression import GZIP_SIGNATURE, TRUNCATED_GZIP, GzipDecompressor

_READ_TIMEOUT_SECONDS = 0.05
_PIPE_CAPACITY_BYTES = 1 << 20
_MIN_HEAD_BYTES = 64
_LABEL_BYTES = 8
_INITIAL_STATE: SourceState = {"head": "", "taken": 0, "skip": 0, "held": "", "stage": "new", "spool": 0}


class Spool:
    """A file of the bytes read since the last checkpoint. It starts with a label: that checkpoint's number."""

    def __init__(self, path: Path, checkpoint_number: int) -> None:
        """Open or create the file `path`, and discard its content unless it is labelled `checkpoint_number`."""
        self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0)
        self.checkpoint_number = checkpoint_number
        self.recovered = self._file.read() if self._file.read(_LABEL_BYTES) == self._label else b""
        """The bytes that the previous process read after its last checkpoint."""
        if not self.recovered:
            self.clear()

    @property
    def _label(self) -> bytes:
        """The checkpoint number as little-endian bytes."""
        return self.checkpoint_number.to_bytes(_LABEL_BYTES, "little")

    def clear(self) -> None:
        """Discard the spooled bytes, and write the current label."""
        # Truncating first ensures that old bytes never appear under a new label.
        self._file.truncate(_LABEL_BYTES)
        self._file.seek(0)
        self._file.write(self._label)

    def read_and_append(self, descriptor: int, max_bytes: int) -> bytes:
        """Read up to `max_bytes` from `descriptor`, append them to the spool, and return them."""
        if sys.platform == "linux" and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            # One system call moves the bytes, so a kill cannot lose them between the pipe and the file.
            byte_count = os.splice(descriptor, self._file.fileno(), max_bytes)
            return os.pread(self._file.fileno(), byte_count, self._file.tell() - byte_count)
        data = os.read(descriptor, max_bytes)
        # A full disk must not drop bytes already read. The next checkpoint fails too, and reports it.
        with suppress(OSError):
            self._file.write(data)
        return data

    def close(self) -> None:
        """Close the file."""
        self._file.close()


class PipeSource(Source):
    """Reads one stream per writer. With `follow`, a named pipe waits for the next writer.

    After a restart, a stream with the same head as the previous one is a retransmission, and the part already read is
    skipped. Any other stream is a continuation.
    """

    def __init__(self, location: str, options: SourceOptions, state: SourceState | None) -> None:
        """Open the pipe `location`, or standard input for `-`, and resume from `state` if it is given."""
        is_stdin = location == "-"
        self._name = "standard input" if is_stdin else location
        self._notify = options.notify
        self._descriptor = os.dup(0) if is_stdin else os.open(location, os.O_RDONLY | os.O_NONBLOCK)
        require(not os.isatty(self._descriptor), f"{self._name}: is a terminal. Pipe a run or a table into it.")
        self._awaits_next_writer = options.follow and not is_stdin and Path(location).resolve().is_fifo()
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _PIPE_CAPACITY_BYTES)
        state = state or _INITIAL_STATE
        self._spool = Spool(options.spool_path, state["spool"]) if options.spool_path else None
        self._head = bytes.fromhex(state["head"])
        self._buffer = bytes.fromhex(state["held"]) + (self._spool.recovered if self._spool else b"")
        """Bytes read from the pipe and not yet delivered."""
        self._delivered_bytes: int = state["taken"]
        """Number of decompressed bytes of this stream that were delivered."""
        self._skip_bytes: int = state["skip"]
        self._stage: str = state["stage"]
        """`new` or `rejoining` while a stream's head accumulates, and then `flowing`."""
        if self._stage == "flowing" and self._head.startswith(GZIP_SIGNATURE):
            # The remainder of a gzip stream cannot be decompressed without its start.
            self._buffer = b""
            self._stage = "new"
        self._decompressor: GzipDecompressor | None = None
        self._is_recovering = self._is_first_stream = True
        self._recovered_bytes = 0
        """Length of the prefix of the buffer that the previous process read."""
        self._writer_closed = self.ended = self.caught_up = self.needs_checkpoint = False

    def _read_available(self, max_bytes: int) -> bytes:
        """Read until `max_bytes` have arrived or the timeout expires, since each chunk has a fixed cost."""
        if self._is_recovering:
            return b""
        parts: list[bytes] = []
        remaining_bytes = max_bytes
        deadline = time.monotonic() + _READ_TIMEOUT_SECONDS
        read = self._spool.read_and_append if self._spool else os.read
        while remaining_bytes and not self._writer_closed:
            timeout = deadline - time.monotonic()
            # A blocking read would ignore Ctrl-C: Polars installs its SIGINT handler with SA_RESTART.
            if timeout <= 0 or not select.select([self._descriptor], [], [], timeout)[0]:
                break
            try:
                data = read(self._descriptor, remaining_bytes)
            except OSError as error:
                if parts or isinstance(error, BlockingIOError):
                    break
                raise
            parts.append(data)
            remaining_bytes -= len(data)
            self._writer_closed = not data
        self.caught_up = bool(remaining_bytes)
        return b"".join(parts)

    def _read_raw(self, max_bytes: int) -> bytes:
        """Return the buffered bytes, or up to `max_bytes` from the pipe, and extend the stream's head."""
        data = self._buffer or self._read_available(max_bytes)
        self._buffer = b""
        if not self._skip_bytes:
            self._head += data[: HEAD_BYTES - len(self._head)]
        return data

    def _identify_stream(self, max_bytes: int) -> StreamStart | None:
        """Classify the stream as new, continued or retransmitted, as soon as its head allows."""
        self._buffer += self._read_available(max_bytes)
        recovered_data = self._buffer[: self._recovered_bytes]
        received_data = self._buffer[self._recovered_bytes :]
        previous_head = self._head if self._is_first_stream else b""
        may_be_retransmission = len(received_data) < len(previous_head) and previous_head.startswith(received_data)
        needs_more_bytes = len(received_data) < max(_MIN_HEAD_BYTES, len(recovered_data)) or may_be_retransmission
        if needs_more_bytes and not (self._buffer and self._writer_closed):
            return None
        self._buffer = received_data if received_data.startswith(recovered_data) else recovered_data + received_data
        self._recovered_bytes = 0
        is_compressed = self._buffer.startswith(GZIP_SIGNATURE)
        is_continuation = self._stage == "rejoining" and not is_compressed
        self._stage = "flowing"
        self._is_first_stream = False
        self._decompressor = GzipDecompressor(self._name, self._read_raw) if is_compressed else None
        if previous_head and self._buffer.startswith(previous_head):
            self._head = self._buffer[:HEAD_BYTES]
            self._skip_bytes = self._delivered_bytes
            self._notify(
                f"{self._name}: sends the same stream again. Its first {self._skip_bytes:,} bytes are skipped."
            )
            return None
        self._head = b""
        self._delivered_bytes = self._skip_bytes = 0
        return StreamStart(self._name, self._buffer[:HEAD_BYTES], is_continuation=is_continuation)

    def _end_stream(self) -> None:
        """Prepare for the next stream if the recovered bytes are exhausted or the writer has closed the pipe."""
        # The spool does not delimit streams, so a checkpoint must separate any two.
        if self._is_recovering:
            self._is_recovering = False
            self._is_first_stream = True
            self._recovered_bytes = len(self._buffer)
            self.needs_checkpoint = bool(self._head or self._buffer)
            self._stage = "new" if self._stage == "new" else "rejoining"
        elif self._writer_closed:
            if self._decompressor and self._decompressor.is_incomplete:
                self._notify(f"{self._name}: {TRUNCATED_GZIP}")
            self.needs_checkpoint = self._stage == "flowing"
            self._stage = "new"
            self._decompressor = None
            self._writer_closed = False
            self.caught_up = True
            self.ended = not self._awaits_next_writer

    def read(self, max_bytes: int) -> Chunk | None:
        """Return the next chunk of about `max_bytes` at most, or None if none arrives within the timeout."""
        self.caught_up = False
        if self._stage != "flowing":
            stream_start = self._identify_stream(max_bytes)
            if self._stage == "flowing":
                self.caught_up = False
                return stream_start
        elif data := self._decompressor.read(max_bytes) if self._decompressor else self._read_raw(max_bytes):
            skipped_bytes = min(self._skip_bytes, len(data))
            self._skip_bytes -= skipped_bytes
            self._delivered_bytes += len(data) - skipped_bytes
            return data[skipped_bytes:] or None
        self._end_stream()
        return None

    def get_backlog_bytes(self) -> None:
        """Return None, since the writer's backlog is unknown."""

    def get_state(self) -> SourceState:
        """Return the head of the stream, the position in it, and the undelivered bytes."""
        return {
            "kind": "pipe",
            "head": self._head.hex(),
            "held": self._buffer.hex(),
            "taken": self._delivered_bytes,
            "skip": self._skip_bytes,
            "stage": self._stage,
            "spool": self._spool.checkpoint_number + 1 if self._spool else 0,
        }

    def commit(self) -> None:
        """Clear the spool, whose bytes the stored state now covers."""
        self.needs_checkpoint = False
        if self._spool:
            self._spool.checkpoint_number += 1
            self._spool.clear()

    def close(self) -> None:
        """Close the pipe and the spool."""
        os.close(self._descriptor)
        if self._spool:
            self._spool.close()
