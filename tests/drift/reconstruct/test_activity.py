import numpy as np
import polars as pl

from tymbal.drift.pipeline import Pipeline
from tymbal.drift.reconstruct.activity import NOISY_CELLS, add_noisy_cell_counts, create_activity_state
from tymbal.drift.reconstruct.events import compute_hit_window
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import Faults


def test_add_noisy_cell_counts_equals_a_direct_count_across_batches():
    settings = Reconstruction()
    run = simulate_run(2, 0, faults=Faults(threshold=0.8, hot=((0, 1, 3, 5000),)))
    pipeline, state = Pipeline(settings), create_activity_state(settings)
    batches = [batch for words in np.array_split(run.words, 40) for batch in pipeline.feed(words.tobytes())]
    batches += pipeline.finish()
    events = pl.concat(add_noisy_cell_counts(batch.tables()[1], batch.hits, settings, state) for batch in batches)
    min_offset_ticks, max_offset_ticks = compute_hit_window(settings)
    previous_t0_ticks, expected_counts = {}, []
    for chamber, t0_ticks in events.select("chamber", "t0_ticks").iter_rows():
        start_ticks = max(
            t0_ticks + min_offset_ticks - 2_400_000, previous_t0_ticks.get(chamber, -(10**12)) + max_offset_ticks
        )
        is_counted = (
            (run.hits.chamber == chamber)
            & (run.hits.ticks > start_ticks)
            & (run.hits.ticks < t0_ticks + min_offset_ticks)
        )
        expected_counts.append(len(set(run.hits.cell[is_counted])))
        previous_t0_ticks[chamber] = t0_ticks
    assert np.mean(expected_counts) > 3
    assert events[NOISY_CELLS].to_list() == expected_counts
