"""The throughput from hits to events, against the batch size."""

import timeit
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from tymbal.drift.decode.stub_words import encode_stubs
from tymbal.drift.event_tables import build_events
from tymbal.drift.hits import build_hit_table, build_stub_table
from tymbal.drift.parallel import map_in_parallel
from tymbal.drift.pipeline import Batch, Pipeline, concatenate_batches, feed_blocks
from tymbal.drift.reconstruct.events import compute_hit_window
from tymbal.drift.settings import BLOCK_BYTES, Reconstruction
from tymbal.drift.simulate.run import MAX_RUN_SECONDS, simulate_parts
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.drift.words import Words

_REPEAT_COUNT = 3
_WORD_BYTES = 8


def _simulate_words(word_count: int, seed: int, simulation: ChamberSimulation, settings: Reconstruction) -> Words:
    """Return the first `word_count` words of a run in `settings.geometry`, under `seed` and `simulation`."""
    parts: list[Words] = []
    for part in simulate_parts(MAX_RUN_SECONDS, seed, simulation, settings.geometry):
        parts.append(part.words)
        if sum(map(len, parts)) >= word_count:
            break
    return np.concatenate(parts)[:word_count]


def _decode_batches(data: bytes, settings: Reconstruction) -> Iterable[Batch]:
    """Feed the run `data` to a pipeline with `settings`, in blocks of the default size."""
    blocks = (data[start : start + BLOCK_BYTES] for start in range(0, len(data), BLOCK_BYTES))
    return feed_blocks(blocks, Pipeline(settings))


def _count_events(data: bytes, settings: Reconstruction) -> int:
    """Reconstruct the run `data` under `settings`, and return its number of events."""
    return sum(len(events) for _, events in map_in_parallel(Batch.tables, _decode_batches(data, settings)))


def _create_workloads(words: Words, settings: Reconstruction) -> dict[str, Callable[[], int]]:
    """Return, by starting point, a function that builds the events of `words` and returns their number."""
    exhaustive_settings, hybrid_settings = replace(settings, method="exhaustive"), replace(settings, method="hybrid")
    data = words.tobytes()
    batch = concatenate_batches(_decode_batches(data, exhaustive_settings), exhaustive_settings)
    hits, stubs = build_hit_table(batch.hits), build_stub_table(batch.stubs)
    # A board sends a stub's words after its last hit.
    stub_indices = np.searchsorted(batch.hits.ticks, batch.stubs["t0_ticks"] + compute_hit_window(settings)[1])
    words_with_stubs = np.insert(words, stub_indices.repeat(3), encode_stubs(batch.stubs, settings.geometry).ravel())
    return {
        "Tables of hits and stubs": lambda: len(build_events(hits, stubs, settings)),
        "Words with the firmware's stubs": partial(
            _count_events, words_with_stubs.tobytes(), replace(settings, method="firmware")
        ),
        "Words, exhaustive fit": partial(_count_events, data, exhaustive_settings),
        "Words, hybrid method": partial(_count_events, data, hybrid_settings),
    }


def measure_throughput(
    batch_sizes: Iterable[int], seed: int, simulation: ChamberSimulation, settings: Reconstruction
) -> pl.DataFrame:
    """Time the reconstruction under `settings` of each of `batch_sizes` hits, simulated under `seed` and `simulation`.

    A row for each size and starting point has the minimum of three wall times, from memory to events, at 8 bytes a hit.
    """
    batch_sizes, settings = sorted(batch_sizes), replace(settings, time="stub")
    words = _simulate_words(batch_sizes[-1], seed, simulation, settings)
    rows = []
    for batch_size in batch_sizes:
        for name, workload in _create_workloads(words[:batch_size], settings).items():
            event_count = workload()
            rows.append(
                {
                    "start": name,
                    "hits": len(words[:batch_size]),
                    "events": event_count,
                    "seconds": min(timeit.repeat(workload, repeat=_REPEAT_COUNT, number=1)),
                }
            )
    rate = pl.col("hits") / pl.col("seconds")
    return pl.DataFrame(rows).with_columns(hits_per_second=rate, gb_per_second=rate * _WORD_BYTES / 1e9)
