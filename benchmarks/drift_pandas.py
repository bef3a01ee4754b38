"""Hits and stubs in time order to events, in pandas: the peer of the Polars query, and its test oracle."""

import numpy as np
import pandas as pd
import polars as pl

from tymbal.drift.hits import NS_PER_TICK
from tymbal.drift.reconstruct.events import LAYERS, TIME_BITS, UNITS_PER_TICK, compute_hit_window, compute_units_per_mm

BUCKET_TICKS = 1 << 14


def convert_to_pandas(frame):
    """Convert the Polars `frame`, without pyarrow."""
    return pd.DataFrame({name: frame[name].to_numpy() for name in frame.columns}, copy=False)


def convert_from_pandas(frame):
    """Convert the pandas `frame` to Polars, with NaN as null."""
    return pl.DataFrame({name: frame[name].to_numpy() for name in frame.columns}, nan_to_null=True)


def build_events(hits, stubs, settings):
    """Build the events of the time-ordered frames `hits` and `stubs` under `settings`.

    For speed it uses narrow types and one integer key, drops noise before the merge, and takes one integer minimum
    instead of sorting.
    """
    geometry, scale = settings.geometry, compute_units_per_mm(settings)
    earliest, latest = compute_hit_window(settings)
    stubs = stubs.reset_index(drop=True)
    first_key, last_key = ((stubs.t0_ticks + edge) // BUCKET_TICKS * 32 + stubs.chamber for edge in (earliest, latest))
    tracks = pd.DataFrame(
        {
            "stub": stubs.index.astype("int32"),
            "start": stubs.t0_ticks + earliest,
            "x0": (stubs.x0_mm * scale).astype("int32"),
            "half_step": (stubs.slope * (scale * geometry.cell_height_mm / 2)).astype("int32"),
        }
    )
    tracks = pd.concat([tracks.assign(key=first_key), tracks.assign(key=last_key)[first_key != last_key]])
    # The hits are in time order, so those of an event come at least three within one window. That drops most noise.
    ends_triplet = hits.ticks.diff(2) <= latest - earliest
    hits = hits[ends_triplet | ends_triplet.shift(-1, fill_value=False) | ends_triplet.shift(-2, fill_value=False)]
    hits = hits.assign(key=hits.ticks // BUCKET_TICKS * 32 + hits.chamber).drop(columns="chamber")
    pairs = hits.merge(tracks, on="key")

    time = (pairs.ticks - pairs.start).astype("int32")
    column = 2 * pairs.wire.astype("int32") + ((pairs.layer + geometry.stagger[1]) & 1)
    offset = pairs.x0 + pairs.half_step * (5 - 2 * pairs.layer) - column * round(scale * geometry.cell_width_mm / 2)
    residual = (time + earliest) * UNITS_PER_TICK - offset.abs()
    is_in_road = (residual.abs() <= round(settings.road_mm * scale)) & time.between(0, latest - earliest)
    rank = (residual.abs() * 2 + (residual < 0)) * (1 << TIME_BITS) + time
    min_ranks = rank[is_in_road].groupby((pairs.stub * 4 + pairs.layer - 1)[is_in_road], sort=False).min()
    # Scattering into an array is several times faster than unstack().
    ranks = np.full(4 * len(stubs), -1, np.int32)
    ranks[min_ranks.index] = min_ranks
    ranks = ranks.reshape(-1, 4).T

    has_hit = ranks >= 0
    drift_ns = ((ranks & (1 << TIME_BITS) - 1) + earliest).astype("float32") * NS_PER_TICK
    residual_mm = ((ranks >> TIME_BITS + 1) * (1 - 2 * (ranks >> TIME_BITS & 1))).astype("float32") * (1 / scale)
    table = pd.DataFrame(
        {
            "chamber": stubs.chamber,
            **{f"t_{layer}": np.where(has_hit[layer - 1], drift_ns[layer - 1], np.nan) for layer in LAYERS},
            "theta": np.arctan(stubs.slope.astype("float64")).astype("float32"),
            "t0_ticks": stubs.t0_ticks,
            "x0_mm": stubs.x0_mm,
            "n_hits": has_hit.sum(axis=0, dtype="int8"),
            "good": stubs.good,
            **{f"residual_{layer}": np.where(has_hit[layer - 1], residual_mm[layer - 1], np.nan) for layer in LAYERS},
        }
    )
    return table[table.n_hits >= 3].reset_index(drop=True)


def build_events_in_blocks(hits, stubs, settings, block_size):
    """Apply `build_events` to `hits` and `stubs` under `settings`, `block_size` stubs at a time."""
    earliest, latest = compute_hit_window(settings)
    parts = []
    for start in range(0, len(stubs), block_size):
        block = stubs.iloc[start : start + block_size]
        low, high = hits.ticks.searchsorted([block.t0_ticks.iloc[0] + earliest, block.t0_ticks.iloc[-1] + latest + 1])
        parts.append(build_events(hits.iloc[low:high], block, settings))
    return pd.concat(parts, ignore_index=True)
