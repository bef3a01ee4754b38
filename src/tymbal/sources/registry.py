"""The registry of source types, by URI scheme."""

from collections.abc import Callable
from pathlib import Path

from tymbal.core.errors import InputError, require
from tymbal.io.paths import split_object_path
from tymbal.io.tables import read_table
from tymbal.sources.base import STATE_MISMATCH_REMEDY, Notify, Source, SourceOptions, SourceState, TableReader
from tymbal.sources.directory import DirectorySource
from tymbal.sources.file import FileSource
from tymbal.sources.pipe import PipeSource


def _open_kafka_source(location: str, options: SourceOptions, state: SourceState | None) -> Source:
    """Open the Kafka topic `location` with `options`, at its oldest messages or at `state`."""
    # The import is deferred, since the client library is slow to load.
    from tymbal.sources.kafka.source import KafkaSource

    return KafkaSource(location, options, state)


SOURCE_TYPES: dict[str, Callable[[str, SourceOptions, SourceState | None], Source]] = {
    "file": FileSource,
    "folder": DirectorySource,
    "pipe": PipeSource,
    "kafka": _open_kafka_source,
}
"""Constructors by URI scheme. Each takes the text after `://`. The keys are stored in checkpoints."""


def _parse_source_name(name: str | Path) -> tuple[str, str]:
    """Return the scheme and the location of `name`. The file system decides the scheme of a plain path."""
    scheme, delimiter, location = str(name).partition("://")
    if delimiter and scheme.isalnum():
        require(
            scheme in SOURCE_TYPES,
            f"{name}: the scheme '{scheme}' is not supported. Name a path, or use one of {', '.join(SOURCE_TYPES)}.",
        )
        return scheme, location
    path = Path(name)
    if path.is_dir():
        return "folder", str(name)
    is_pipe = str(name) == "-" or (path.exists() and not path.is_file())
    return "pipe" if is_pipe else "file", str(name)


def get_source_kind(name: str | Path) -> str:
    """Return the key in `SOURCE_TYPES` for `name`: a path, a URI, or `-` for standard input."""
    return _parse_source_name(name)[0]


def open_source(
    name: str | Path,
    follow: bool,
    notify: Notify,
    state: SourceState | None = None,
    spool_path: Path | None = None,
    time_column: str | None = None,
    time_format: str | None = None,
    read_table: TableReader = read_table,
) -> Source:
    """Open the source `name` at its start, or at `state`. See `SourceOptions` for the other parameters."""
    kind, location = _parse_source_name(name)
    if state and state["kind"] != kind:
        path = split_object_path(location)[0]
        require(kind != "file" or path.exists(), f"{path}: no such file or directory. Check the path.")
        raise InputError(f"{name}: is a {kind}, and the state has read a {state['kind']}. {STATE_MISMATCH_REMEDY}")
    options = SourceOptions(follow, notify, spool_path, time_column, time_format, read_table)
    return SOURCE_TYPES[kind](location, options, state)
