"""Raw bytes to hits, stubs and events: an incremental pipeline, and functions that run it over a file."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.drift.decode.reader import WordReader
from tymbal.drift.decode.slicer import RunCounts, RunSlice, RunSlicer
from tymbal.drift.decode.text import RunLayout
from tymbal.drift.decode.word_decoder import create_decoder_state
from tymbal.drift.hits import NS_PER_TICK, STUB_DTYPE, Hits, Stubs, build_hit_table, build_stub_table, sort_stubs
from tymbal.drift.reconstruct import exhaustive
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.reconstruct.events import build_event_query, run_query
from tymbal.drift.settings import BLOCK_BYTES, Reconstruction
from tymbal.sources.blocks import read_blocks

# If drift times count from the scintillator, an event needs a scintillator time this close to its stub's t0.
_SCINTILLATOR_TOLERANCE_TICKS = round(100.0 / NS_PER_TICK)
_DEFAULT_SETTINGS = Reconstruction()
_FORMAT_REMEDY = "Check that it is a drift-tube run (little-endian words, or UTF-8 text) of the settings' chambers."


def find_stubs(hits: Hits, settings: Reconstruction) -> Stubs:
    """Find the stubs, in time order, by `settings.method`. `hits` are candidates, sorted by chamber and then time."""
    if settings.method != "hybrid":
        return sort_stubs(exhaustive.find_stubs(hits, settings.geometry, settings.fit))
    # The import builds the hybrid method's tables, which the default method does not need.
    from tymbal.drift.hybrid import stubs as hybrid

    return sort_stubs(hybrid.find_stubs(hits, settings.geometry, settings.networks))


@dataclass(frozen=True)
class Batch:
    """An interval of a run. Its stubs and events are computed on demand, and depend on no other batch."""

    slice: RunSlice
    settings: Reconstruction

    @property
    def hits(self) -> Hits:
        """All wire hits, in time order."""
        return self.slice.hits

    def _reconstruct_stubs(self) -> tuple[Hits, Stubs]:
        """Return the candidate hits and the stubs, each in time order."""
        hits_by_chamber, hits_by_time = select_candidate_hits(self.hits, self.settings.geometry)
        if self.settings.method == "firmware":
            return hits_by_time, self.slice.firmware_stubs
        return hits_by_time, find_stubs(hits_by_chamber, self.settings)

    @cached_property
    def stubs(self) -> Stubs:
        """The stubs, in time order."""
        return self._reconstruct_stubs()[1]

    def tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the tables of stubs and of events. `build_stub_table` and `build_event_query` list their columns."""
        hits, stubs = self._reconstruct_stubs()
        stub_table = timed_stub_table = build_stub_table(stubs)
        if self.settings.time == "scintillator":
            timed_stub_table = stub_table.join_asof(
                pl.DataFrame({"reference_ticks": self.slice.scintillator_ticks}),
                left_on="t0_ticks",
                right_on="reference_ticks",
                strategy="nearest",
                tolerance=_SCINTILLATOR_TOLERANCE_TICKS,
            ).drop_nulls("reference_ticks")
        query = build_event_query(build_hit_table(hits), timed_stub_table, self.settings)
        return stub_table, run_query(query, self.settings)


class Pipeline:
    """An incremental decoder of a run in any format. Its concatenated batches do not depend on the block sizes."""

    def __init__(self, settings: Reconstruction = _DEFAULT_SETTINGS, source: str = "the run") -> None:
        self.settings = settings
        self.source = source
        self._reader = WordReader(settings.geometry, source)
        self._slicer = RunSlicer(settings, source)

    @property
    def counts(self) -> RunCounts:
        """The totals so far. `counts.bytes` is the offset at which to resume reading, after decompression."""
        return self._slicer.counts

    def _create_batches(self, slices: Iterable[RunSlice]) -> list[Batch]:
        return [Batch(run_slice, self.settings) for run_slice in slices]

    def feed(self, data: bytes) -> list[Batch]:
        """Return the batches that `data` completes. The last `max_lag_ms` of hits wait for more data, or `finish`."""
        self.counts.bytes += len(data)
        return self._create_batches(self._slicer.feed_words(self._reader.feed(data)))

    def end_file(self) -> list[Batch]:
        """Signal the end of the current input file, and return the batches that its last words complete."""
        return self._create_batches(self._slicer.feed_words(self._reader.feed(b"", is_last=True)))

    def start_file(self, source: str, head: bytes, is_continuation: bool = False) -> None:
        """Continue the run in the file `source`, whose first bytes are `head`. Feed that file from its start.

        With `is_continuation`, the file continues the same byte stream. Otherwise it may have another format, and a
        truncated last word or line of the previous file counts as corrupt.
        """
        self.source = self._slicer.source = source
        if not (is_continuation or self._reader.completes_partial_word(head)):
            self.counts.corrupt_words += bool(self._reader.remainder)
            self._reader = WordReader(self.settings.geometry, source)

    def skip_bytes(self, data: bytes, is_last: bool) -> None:
        """Detect the format from `data`, which was decoded before. With `is_last`, the file then ended after `data`."""
        self._reader.feed(data, is_last=is_last)

    def discard_pending(self) -> None:
        """Discard all buffered input, as after an error. The counts are kept."""
        self._reader = WordReader(self.settings.geometry, self.source)
        self._slicer = RunSlicer(self.settings, self.source, self.counts)

    def finish(self) -> list[Batch]:
        """Return the remaining batches at the end of the run: at least one, which may be empty."""
        words = self._reader.feed(b"", is_last=True)
        self.counts.cut_short_bytes = len(self._reader.remainder)
        return self._create_batches([*self._slicer.feed_words(words, is_last=True), self._slicer.flush_pending()])

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the whole state, as the header and the arrays that `tymbal.core.stored` writes."""
        layout, pending = self._reader.layout, self._slicer.pending
        arrays: dict[str, Array] = {
            "rest": np.frombuffer(self._reader.remainder, np.uint8),
            "unread": self._slicer.undecoded_words,
            "clock": self._slicer.decoder_state,
            "open_stubs": self._slicer.pending_stubs,
            "ticks": pending.hits.ticks,
            "cell": pending.hits.cell,
            "firmware": pending.firmware_stubs,
            "scintillator": pending.scintillator_ticks,
        }
        meta = {"counts": asdict(self.counts), "layout": layout and asdict(layout)}
        return meta, {name: array.copy() for name, array in arrays.items()}

    def restore(self, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Resume from the `meta` and `arrays` that `state` returned under the same settings."""
        layout = meta["layout"] and RunLayout(**meta["layout"] | {"columns": tuple(meta["layout"]["columns"])})
        self._reader = WordReader(self.settings.geometry, self.source, layout, arrays["rest"].tobytes())
        hits = Hits(arrays["ticks"], arrays["cell"])
        # A state of an earlier release lacks the last entry, the stub layout.
        decoder_state = np.append(arrays["clock"], create_decoder_state()[len(arrays["clock"]) :])
        self._slicer = RunSlicer(
            self.settings,
            self.source,
            RunCounts(**meta["counts"]),
            decoder_state,
            arrays["open_stubs"].copy(),
            RunSlice(hits, arrays["firmware"].astype(STUB_DTYPE), arrays["scintillator"]),
            arrays["unread"].copy(),
        )


def _check_corrupt_count(counts: RunCounts, source: str) -> None:
    """Raise `InputError` if the `counts` of `source` have more corrupt words than wire hits."""
    require(
        counts.corrupt_words <= counts.wire_hits,
        f"{source}: has {counts.corrupt_words:,} corrupt words or lines, and {counts.wire_hits:,} wire hits. "
        + _FORMAT_REMEDY,
    )


def _check_finished_run(counts: RunCounts, settings: Reconstruction, source: str) -> None:
    """Raise `InputError` if the `counts` of `source` lack what `settings` need. Log recoverable errors as warnings."""
    _check_corrupt_count(counts, source)
    has_content = counts.wire_hits or (settings.method == "firmware" and counts.firmware_stubs)
    require(has_content, f"{source}: holds no hits. {_FORMAT_REMEDY}")
    require(
        settings.method != "firmware" or counts.firmware_stubs,
        f"{source}: contains no stub words. Use the method exhaustive or hybrid.",
    )
    require(
        settings.time != "scintillator" or counts.scintillator_hits,
        f"{source}: has no scintillator hits on (FPGA, channel) {settings.geometry.scintillator}. Use the stubs' "
        "time, or set geometry.scintillator.",
    )
    for count, message in (
        (counts.cut_short_bytes, "the last word or line is truncated, and its %d bytes are skipped"),
        (counts.corrupt_words, "skipped %d corrupt words or lines, or hits of boards that the geometry lacks"),
        (counts.duplicate_hits, "%d hit words are duplicates, and are kept. Check the readout"),
        (counts.time_jumps, "time steps back %d times, and muons at those steps may be lost"),
        (counts.forced_cuts, "%d cuts of a stream without gaps may each have split a muon"),
    ):
        if count:
            log.warning(f"%s: {message}.", source, count)


def feed_blocks(blocks: Iterable[bytes], pipeline: Pipeline) -> Iterator[Batch]:
    """Feed the `blocks` of a whole run to `pipeline`, and yield its batches.

    Input that is not a run raises `InputError`, and recoverable errors are logged.
    """
    for block in blocks:
        yield from pipeline.feed(block)
        if pipeline.counts.bytes >= BLOCK_BYTES:
            _check_corrupt_count(pipeline.counts, pipeline.source)
    final_batches = pipeline.finish()
    _check_finished_run(pipeline.counts, pipeline.settings, pipeline.source)
    yield from final_batches


def read_batches(path: str | Path, settings: Reconstruction = _DEFAULT_SETTINGS) -> Iterator[Batch]:
    """Read the file or pipe `path` in bounded memory, as batches that are reconstructed under `settings`."""
    return feed_blocks(read_blocks(path), Pipeline(settings, str(path)))


def read_run(path: str | Path, settings: Reconstruction = _DEFAULT_SETTINGS) -> Batch:
    """Read the whole run at `path` into memory, as one batch that is reconstructed under `settings`."""
    return concatenate_batches(read_batches(path, settings), settings)


def concatenate_batches(batches: Iterable[Batch], settings: Reconstruction) -> Batch:
    """Merge one or more `batches` into one batch in time order, which is reconstructed under `settings`."""
    slices = [batch.slice for batch in batches]
    hits = Hits.join([run_slice.hits for run_slice in slices])
    stubs = np.concatenate([run_slice.firmware_stubs for run_slice in slices], dtype=STUB_DTYPE)
    scintillator_ticks = np.concatenate([run_slice.scintillator_ticks for run_slice in slices])
    return Batch(RunSlice(hits.sort_by_time(), sort_stubs(stubs), np.sort(scintillator_ticks)), settings)
