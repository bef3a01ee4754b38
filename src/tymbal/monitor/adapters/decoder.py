"""The decoding of a source's chunks to what the judge takes: batches of drift-tube hits, or event tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.drift.decode.text import is_run_head
from tymbal.drift.pipeline import Pipeline
from tymbal.drift.settings import BLOCK_BYTES, Reconstruction
from tymbal.io.lines import require_streamable
from tymbal.io.text import TableParser
from tymbal.monitor.adapters.base import SourceData
from tymbal.monitor.schema import Schema
from tymbal.sources.base import HEAD_BYTES, Chunk, StreamStart

# A file is rejected if most of its first `_VALIDATION_RECORD_COUNT` words or lines are corrupt.
_VALIDATION_RECORD_COUNT = 10_000
_TABLE_CHUNK_BYTES = 1 << 19
# The format of a slow stream is detected from this many lines, if they are shorter than `HEAD_BYTES`.
_MAX_HEAD_LINE_COUNT = 40


class StreamDecoder:
    """Decodes consecutive files, each in its own format. A muon's hits may be divided between two files."""

    def __init__(self, settings: Reconstruction, schema: Schema) -> None:
        """Create a decoder of raw runs with `settings`, and of tables with the column types of `schema`.

        A table row with a non-numeric value in a numeric feature counts as corrupt.
        """
        self._schema = schema
        self.name = ""
        """The name of the current file."""
        self.row_count = 0
        self.last_row_error: str | None = None
        """The line number and the cause of the latest corrupt row."""
        self._pipeline = Pipeline(settings)
        self._parser = self._create_parser(None)
        self._format = "none"
        """`none` between files and in a skipped one, `unknown` while `_head` grows, then `words` or `rows`."""
        self._head = b""
        self._processed_bytes = 0
        """The remaining length of a prefix that is already processed, and is parsed only for the file's layout."""
        self._start_counts: list[int] | None = None
        """The `_record_counts` at the start of a file that has not yet been validated."""

    @property
    def hit_count(self) -> int:
        return self._pipeline.counts.wire_hits

    @property
    def duplicate_count(self) -> int:
        """The number of hit words that repeat an earlier one."""
        return self._pipeline.counts.duplicate_hits

    @property
    def corrupt_count(self) -> int:
        """The number of skipped words and lines."""
        return self._pipeline.counts.corrupt_words + self._parser.bad_row_count

    @property
    def time_jump_count(self) -> int:
        return self._pipeline.counts.time_jumps

    @property
    def truncated_byte_count(self) -> int:
        """After `finish`, the length of an incomplete last word or line."""
        return {"words": self._pipeline.counts.cut_short_bytes, "rows": len(self._parser.pending)}.get(self._format, 0)

    @property
    def chunk_size_bytes(self) -> int:
        """The preferred chunk size. Each chunk of words has a fixed cost, and a table has more batches per byte."""
        return BLOCK_BYTES if self._format == "words" else _TABLE_CHUNK_BYTES

    @property
    def is_detecting_format(self) -> bool:
        """Whether too few bytes of the current file are buffered to detect its format."""
        return self._format == "unknown"

    @property
    def _record_counts(self) -> list[int]:
        """The numbers of valid and of corrupt words and lines."""
        return [self.hit_count + self.row_count, self.corrupt_count]

    def feed(self, chunk: Chunk) -> list[SourceData]:
        """Decode `chunk`, and return the complete batches or tables.

        Call `end_file` before a new file, and `skip_file` after an error.
        """
        if isinstance(chunk, StreamStart):
            self._start_stream(chunk)
            return []
        if self._format == "none":
            return []
        decoded_data = self._decode_bytes(chunk) if isinstance(chunk, bytes) else self._count_rows(chunk)
        self._validate_file(_VALIDATION_RECORD_COUNT)
        return decoded_data

    def end_file(self) -> list[SourceData]:
        """Decode and return the data buffered at the end of the current file. More bytes may still be appended."""
        decoded_data = self._detect_format() if self._format == "unknown" and self._head else []
        if self._format == "rows":
            decoded_data += self._parse_rows(b"", is_last=True)
        elif self._format == "words":
            decoded_data += self._pipeline.end_file()
        self._validate_file(1)
        return decoded_data

    def finish(self) -> list[SourceData]:
        """Return all data that are still buffered."""
        return [*self.end_file(), *(self._pipeline.finish() if self.hit_count else ())]

    def skip_file(self) -> None:
        """Discard the buffered data and the rest of the current file."""
        self._format = "none"
        self._head = self._parser.pending = b""
        self._start_counts = None
        self._pipeline.discard_pending()

    def get_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the decoder's state, as JSON values and arrays."""
        pipeline_meta, arrays = self._pipeline.state()
        meta = {
            "name": self.name,
            "events": self.row_count,
            "form": self._format,
            "judged": self._processed_bytes,
            "trial": self._start_counts,
            "words": pipeline_meta,
            "rows": self._parser.get_state(),
        }
        return meta, arrays | {"head": np.frombuffer(self._head, np.uint8)}

    def restore_state(self, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Restore the `meta` and `arrays` from `get_state`, which may come from another calibration's decoder."""
        self.name = self._pipeline.source = meta["name"]
        self.row_count = meta["events"]
        self._format = meta["form"]
        self._processed_bytes = meta["judged"]
        self._start_counts = meta["trial"]
        self._head = arrays["head"].tobytes()
        self._pipeline.restore(meta["words"], arrays)
        self._parser = self._create_parser(meta["rows"])

    def _create_parser(self, state: dict[str, Any] | None) -> TableParser:
        schema = self._schema
        # String labels are declared as text, since a chunk with only the labels "1" and "2" would parse as integers.
        text_columns = [schema.group_column] if schema.group_column and isinstance(schema.groups[0], str) else []
        text_columns += [feature.name for feature in schema.features if feature.labels]
        numeric_columns = [feature.name for feature in schema.features if not feature.labels]
        return TableParser(self.name, numeric_columns, text_columns, state)

    def _start_stream(self, start: StreamStart) -> None:
        if not start.is_continuation or self._format == "none":
            self._format = "unknown"
            self._head = b""
            self._processed_bytes = start.processed_bytes
            self._start_counts = None
        elif self._format == "words":
            self._pipeline.start_file(start.name, start.head, True)
        self.name = start.name

    def _detect_format(self) -> list[SourceData]:
        """Set the format from the buffered head of the file, and decode that head."""
        head, self._head = self._head, b""
        require_streamable(head, self.name)
        if not self._parser.has_known_header(head) and is_run_head(head):
            self._format = "words"
            self._pipeline.start_file(self.name, head[:HEAD_BYTES])
        else:
            self._format = "rows"
            self._parser.start_file(self.name)
        self._start_counts = self._record_counts
        return self._decode_bytes(head)

    def _decode_bytes(self, data: bytes) -> list[SourceData]:
        """Decode `data` in the current format, except for the prefix that was processed before."""
        if self._format == "unknown":
            self._head += data
            is_sufficient = len(self._head) >= HEAD_BYTES or self._head.count(b"\n") > _MAX_HEAD_LINE_COUNT
            return self._detect_format() if is_sufficient else []
        processed_data, new_data = data[: self._processed_bytes], data[self._processed_bytes :]
        self._processed_bytes -= len(processed_data)
        if self._format == "words":
            if processed_data:
                self._pipeline.skip_bytes(processed_data, not self._processed_bytes)
            return list(self._pipeline.feed(new_data))
        if processed_data:
            bad_row_count = self._parser.bad_row_count
            self._parser.feed(processed_data, last=not self._processed_bytes)
            self._parser.bad_row_count = bad_row_count
        return self._parse_rows(new_data, is_last=False)

    def _parse_rows(self, data: bytes, is_last: bool) -> list[SourceData]:
        parse_result = self._parser.feed(data, last=is_last)
        if parse_result.bad_rows:
            self.last_row_error = str(parse_result.bad_rows[-1])
        return self._count_rows(parse_result.frame)

    def _count_rows(self, table: pl.DataFrame) -> list[SourceData]:
        self.row_count += len(table)
        return [table] if len(table) else []

    def _validate_file(self, min_record_count: int) -> None:
        """Raise `InputError` if most records of the current file are corrupt, once `min_record_count` are read."""
        if self._start_counts:
            valid_count, corrupt_count = np.subtract(self._record_counts, self._start_counts).tolist()
            if valid_count + corrupt_count >= min_record_count:
                cause = f" The latest: {self.last_row_error}" if self._format == "rows" and self.last_row_error else ""
                require(
                    corrupt_count <= valid_count,
                    f"{self.name}: starts with {corrupt_count:,} corrupt words or lines, and {valid_count:,} hits or "
                    "events. Check that it is an event table, or a drift-tube run of the calibration's "
                    f"chambers.{cause}",
                )
                self._start_counts = None
