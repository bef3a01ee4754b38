"""The monitor's side of the relay process; see `relay`."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from tymbal.core.errors import TymbalError
from tymbal.monitor.service import relay
from tymbal.monitor.service.append_only_log import AppendOnlyLog
from tymbal.monitor.service.output import CLOSED_OUTPUT_MESSAGE

_EXIT_TIMEOUT_S = 2.0
_FAILURE_MESSAGE = f"{CLOSED_OUTPUT_MESSAGE} The journal has all lines, and a restart prints the remaining ones."


class RelayClient:
    """Starts the relay for `journal`, which records in `offset_path` how much it has printed.

    The relay reads an anonymous copy of the unprinted lines, so a rotation of the journal does not affect it.
    """

    def __init__(self, journal: AppendOnlyLog, offset_path: Path) -> None:
        self._journal = journal
        with ExitStack() as stack:
            self._offset_descriptor = os.open(offset_path, os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, self._offset_descriptor)
            self._queue = stack.enter_context(tempfile.TemporaryFile(dir=offset_path.parent, buffering=0))
            self._start = self._enqueue_unprinted_lines()
            descriptors = (self._queue.fileno(), self._offset_descriptor)
            # In its own session, the relay survives a kill of the monitor's process group, and exits cleanly.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", relay.__file__, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                bufsize=0,
                pass_fds=descriptors,
                start_new_session=True,
            )
            self._exit_stack = stack.pop_all()

    def _enqueue_unprinted_lines(self) -> int:
        """Copy the journal lines that are not printed yet to the queue. Return the offset of the queue's start."""
        journal = self._journal
        start_offset = max(relay.read_printed_offset(self._offset_descriptor), journal.rotated_size)
        if start_offset < journal.total_size:
            with suppress(FileNotFoundError), journal.path.open("rb") as file:
                file.seek(start_offset - journal.rotated_size)
                shutil.copyfileobj(file, self._queue)
        # The copy is incomplete if the journal has just been rotated.
        return (
            start_offset
            if start_offset <= journal.total_size <= start_offset + self._queue.tell()
            else journal.total_size
        )

    def enqueue_pending_lines(self) -> None:
        """Copy the journal's pending lines to the queue, before the journal writes them. It is idempotent."""
        offset = self._journal.total_size
        if relay.read_printed_offset(self._offset_descriptor) == offset:
            # The relay has printed everything, so the queue can be emptied.
            self._queue.truncate(0)
            self._start = offset
        self._queue.seek(offset - self._start)
        remaining_bytes = bytes(self._journal.pending)
        while remaining_bytes:
            remaining_bytes = remaining_bytes[self._queue.write(remaining_bytes) :]

    def release_lines(self, is_last_message: bool = False) -> None:
        """Send the journal's size to the relay, which prints up to that offset, and exits if `is_last_message`."""
        assert self._process.stdin
        try:
            self._process.stdin.write(relay.MESSAGE.pack(self._start, self._journal.total_size, is_last_message))
        except BrokenPipeError:
            raise TymbalError(_FAILURE_MESSAGE) from None

    def _wait_for_exit(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_S)

    def wait_until_printed(self, is_stop_requested: Callable[[], bool]) -> None:
        """Wait until all lines are printed, or for one more timeout once `is_stop_requested` returns true."""
        self.release_lines(is_last_message=True)
        while self._process.poll() is None:
            is_last_attempt = is_stop_requested()
            self._wait_for_exit()
            if is_last_attempt:
                return
        if self._process.returncode:
            raise TymbalError(_FAILURE_MESSAGE)

    def close(self) -> None:
        """Make the relay exit, and close the files."""
        assert self._process.stdin
        self._process.stdin.close()
        self._wait_for_exit()
        self._exit_stack.close()
