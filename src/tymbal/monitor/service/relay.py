"""The relay process, which prints each journal line to standard output exactly once.

Printing a line and recording its offset are two steps. In a separate process, a kill of the monitor cannot fall
between them, and a stalled reader does not block the monitor. It runs as a script, and imports nothing from tymbal.

The lines are in a queue file. Standard input carries a `MESSAGE` whenever that file changes, and the process exits as
soon as standard input closes. All offsets count bytes from the start of the first journal, including rotated ones.
"""

import fcntl
import os
import select
import signal
import struct
import sys

MESSAGE = struct.Struct("<QQ?")
"""The offsets of the start and the end of the queue file, and whether this is the last message."""
OFFSET_BYTES = 8


def read_printed_offset(offset_descriptor: int) -> int:
    """Read the offset up to which the journal was printed, from the file `offset_descriptor`. An empty file gives 0."""
    return int.from_bytes(os.pread(offset_descriptor, OFFSET_BYTES, 0), "little")


def _write_printed_offset(offset_descriptor: int, offset: int) -> None:
    os.pwrite(offset_descriptor, offset.to_bytes(OFFSET_BYTES, "little"), 0)


def _read_lines(descriptor: int, position: int, max_size: int) -> bytes:
    """Read complete lines at `position`, up to PIPE_BUF and `max_size` bytes, or else one longer line."""
    data = os.pread(descriptor, min(select.PIPE_BUF, max_size), position)
    while b"\n" not in data and (block := os.pread(descriptor, select.PIPE_BUF, position + len(data))):
        line_end, newline, _ = block.partition(b"\n")
        data += line_end + newline
    return data[: data.rindex(b"\n") + 1]


def _copy_lines(queue_descriptor: int, offset_descriptor: int) -> None:
    """Print the queued lines until the last message is handled, or standard input closes."""
    offset = read_printed_offset(offset_descriptor)
    # This allocates the file's block, so that the offset can still be updated when the disk is full.
    _write_printed_offset(offset_descriptor, offset)
    start_offset = end_offset = 0
    is_last_message = False
    while offset < end_offset or not is_last_message:
        readable_descriptors, _, _ = select.select([0], [1] if offset < end_offset else [], [])
        if readable_descriptors:
            if not (message := os.read(0, MESSAGE.size)):
                return
            start_offset, end_offset, is_last_message = MESSAGE.unpack(message)
            offset = max(offset, start_offset)
        else:
            # A writable pipe accepts PIPE_BUF bytes atomically, without blocking.
            offset += os.write(1, _read_lines(queue_descriptor, offset - start_offset, end_offset - offset))
            _write_printed_offset(offset_descriptor, offset)


def main(queue_descriptor: int, offset_descriptor: int) -> None:
    """Print from the inherited file `queue_descriptor`, and record the progress in `offset_descriptor`."""
    # A service manager sends SIGTERM to all processes, and the monitor's last lines follow it.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        # The relay of a killed monitor may still be recording its last line.
        fcntl.flock(offset_descriptor, fcntl.LOCK_EX)
        _copy_lines(queue_descriptor, offset_descriptor)
    except OSError as error:
        sys.exit(f"error: the journal cannot be printed: {error}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
