"""One pass over the bytes of a source, for commands that neither follow nor resume it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.sources.base import StreamStart
from tymbal.sources.registry import get_source_kind, open_source

_DEFAULT_BLOCK_BYTES = 1 << 23
_MAX_BLOCK_BYTES = 1 << 28
_FILE_CHANGE_MESSAGE = "changed while it was read. Run the command again."
_TOPIC_CHANGE_MESSAGE = (
    "its rows do not all have the same columns. Select a run with ?run=NUMBER, or use another topic."
)


def read_blocks(
    name: str | Path,
    block_bytes: int = _DEFAULT_BLOCK_BYTES,
    time_column: str | None = None,
    time_format: str | None = None,
) -> Iterator[bytes]:
    """Yield the decompressed bytes of the file, pipe or topic `name`, in blocks of about `block_bytes`.

    Only the last block is shorter. `-` is standard input. See `SourceOptions` for `time_column` and `time_format`.
    """
    require(
        1 <= block_bytes <= _MAX_BLOCK_BYTES, f"the block size is {block_bytes} bytes. Use 1 to {_MAX_BLOCK_BYTES}."
    )
    kind = get_source_kind(name)
    require(kind != "folder", f"{name}: is a directory. Name a file in it.")
    parts: list[bytes] = []
    remaining_bytes = block_bytes
    has_started = False
    change_message = _TOPIC_CHANGE_MESSAGE if kind == "kafka" else _FILE_CHANGE_MESSAGE
    with closing(
        open_source(name, follow=False, notify=log.warning, time_column=time_column, time_format=time_format)
    ) as source:
        while not source.ended:
            chunk = source.read(remaining_bytes)
            if isinstance(chunk, StreamStart):
                if has_started and chunk.run is not None and chunk.is_continuation:
                    log.warning("%s: is appended to the previous run. To read one run, add ?run=NUMBER.", chunk.name)
                else:
                    require(not has_started, f"{name}: {change_message}")
                has_started = True
            elif isinstance(chunk, bytes):
                parts.append(chunk)
                remaining_bytes -= len(chunk)
            else:
                require(chunk is None, f"{name}: is a binary table. Name a file of raw words or of text.")
            if remaining_bytes <= 0 or (source.ended and parts):
                yield b"".join(parts)
                parts = []
                remaining_bytes = block_bytes
