"""Complete raw runs and tables, as a calibration reads them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.drift.decode.text import is_run_head
from tymbal.drift.pipeline import Batch, Pipeline, feed_blocks, read_batches
from tymbal.drift.settings import Reconstruction
from tymbal.io.frames import convert_to_polars
from tymbal.io.lines import require_streamable
from tymbal.io.paths import split_object_path
from tymbal.io.tables import list_index_columns, read_table
from tymbal.io.text import parse_text
from tymbal.monitor.adapters.base import Adapter, SourceData
from tymbal.monitor.adapters.drift_tubes import (
    QUALITY_COLUMNS,
    create_raw_schema,
    declare_features,
    is_drift_event_table,
)
from tymbal.monitor.adapters.tables import infer_table_schema
from tymbal.monitor.batch import EventBatch
from tymbal.monitor.schema import Schema
from tymbal.monitor.settings import CalibrationSettings
from tymbal.sources.base import HEAD_BYTES
from tymbal.sources.blocks import read_blocks
from tymbal.sources.listing import BINARY_TABLE_SUFFIXES, list_data_files
from tymbal.sources.registry import get_source_kind

type CalibrationInput = str | Path | SourceData
"""A file, directory, pipe or topic, or data in memory."""
type _Content = pl.DataFrame | Iterable[Batch]


def is_raw_file(path: str | Path) -> bool:
    """Return whether the file `path` holds a raw run rather than an event table. A workbook raises `InputError`."""
    file = split_object_path(path)[0]
    if file.suffix.lower() in BINARY_TABLE_SUFFIXES:
        return False
    head = next(read_blocks(file, HEAD_BYTES), b"")
    require_streamable(head, str(file))
    return is_run_head(head)


def _read_stream(name: str, remaining_blocks: Iterator[bytes], settings: Reconstruction) -> _Content:
    """Decode `remaining_blocks` of the pipe or topic `name`, in the format detected from the first block."""
    head = next(remaining_blocks, b"")
    require_streamable(head, name)
    blocks = itertools.chain([head], remaining_blocks)
    return feed_blocks(blocks, Pipeline(settings, name)) if is_run_head(head) else parse_text(b"".join(blocks), name)


class Recording:
    """Consecutive files, directories, pipes, frames or batches, which hold either raw runs or event tables."""

    def __init__(
        self,
        inputs: Sequence[CalibrationInput],
        name: str,
        settings: Reconstruction,
        time_column: str | None = None,
        time_format: str | None = None,
    ) -> None:
        """Open `inputs`, with the reconstruction `settings`. `name` identifies in-memory data in messages.

        The rows of a topic's partitions are merged by `time_column` in `time_format`, or by an inferred column.
        """
        require(inputs, f"{name} is empty. Give a raw run or an event table.")
        require(not settings.networks, "a calibration cannot hold a study's own networks. Use the packaged networks.")
        self.name = str(inputs[0]) if isinstance(inputs[0], str | Path) else name
        self._settings = settings
        self._read_blocks = partial(read_blocks, time_column=time_column, time_format=time_format)
        self._index_columns: list[str] = []
        self._parts = [part for item in inputs for part in self._open_input(item, name)]
        table_names = [part_name for part_name, content in self._parts if isinstance(content, pl.DataFrame)]
        run_names = [part_name for part_name, content in self._parts if not isinstance(content, pl.DataFrame)]
        require(
            not (run_names and table_names),
            f"{run_names[:1]} and {table_names[:1]}: one is a raw run and one a table. Give one kind.",
        )
        self.has_channels = bool(run_names)

    def infer_schema(self, settings: CalibrationSettings) -> Schema:
        """Infer the schema of the data. Column roles that `settings` specifies take precedence."""
        if self.has_channels:
            require(
                not (settings.columns or settings.group_column or settings.time_column or settings.time_format),
                f"{self.name}: is a raw run, whose columns are fixed. "
                "Omit --columns, --group-by, --time-column and --time-format.",
            )
            require(not settings.conditions, f"{self.name}: is a raw run, which has no conditions. Omit them.")
            return create_raw_schema(self._settings)
        tables = [content for _, content in self._parts if isinstance(content, pl.DataFrame)]
        is_drift = is_drift_event_table(tables[0].columns)
        ignored_columns = QUALITY_COLUMNS if is_drift and "good" in tables[0] else ()
        schema = infer_table_schema(tables, self.name, settings, self._index_columns, ignored_columns)
        if not is_drift:
            return schema
        pairs = zip(schema.features, declare_features(schema.feature_names), strict=True)
        return replace(
            schema,
            features=tuple(
                drift_feature if table_feature.in_joint_test else table_feature
                for table_feature, drift_feature in pairs
            ),
        )

    def read_batches(self, adapter: Adapter) -> Iterator[EventBatch]:
        """Yield the batches that `adapter` converts. Each table is released after use, so call this only once."""
        while self._parts:
            name, content = self._parts.pop(0)
            for data in [content] if isinstance(content, pl.DataFrame) else content:
                yield adapter.convert(data, name)

    def _open_input(self, item: CalibrationInput, name: str) -> Iterator[tuple[str, _Content]]:
        """Yield (source name, content) for each file of `item`. In-memory data get the source name `name`."""
        if isinstance(item, Batch):
            yield name, [item]
        elif not isinstance(item, str | Path):
            self._index_columns += list_index_columns(item)
            yield name, convert_to_polars(item, name, include_index=True)
        elif get_source_kind(item) in ("pipe", "kafka"):
            yield str(item), _read_stream(str(item), self._read_blocks(item), self._settings)
        else:
            files = list_data_files([item])
            if Path(item).is_dir() and (skipped_files := sorted(set(Path(item).iterdir()) - set(files))):
                log.info("%s: skips %s.", item, ", ".join(file.name for file in skipped_files[:5]))
            for file in files:
                yield str(file), read_batches(file, self._settings) if is_raw_file(file) else read_table(file)
                self._index_columns += list_index_columns(file)
