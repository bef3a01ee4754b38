"""Hits and stubs to events, as one Polars query."""

import polars as pl

from tymbal.core.errors import InputError, TymbalError, require
from tymbal.drift.hits import NS_PER_TICK
from tymbal.drift.settings import Reconstruction

LAYERS = (1, 2, 3, 4)
# A hit of an event may be this long before its stub's t0, or this long after the maximum drift time.
_EARLY_MARGIN_NS, _LATE_MARGIN_NS = 50.0, 110.0
# Distances are integers, in 1/32 of the drift distance of a tick (1.4 micrometres), so every engine gives the same.
UNITS_PER_TICK = 32
# A hit's rank packs, from the top: its layer, its distance from the stub, that distance's sign, and its time in ticks.
TIME_BITS = 12
_LAYER_RANK_STEP = 1 << 28
# Each stub is paired with each hit of its window, so memory grows as the square of the number of simultaneous stubs.
_MAX_SIMULTANEOUS_STUBS_PER_CHAMBER = 64


def compute_hit_window(settings: Reconstruction) -> tuple[int, int]:
    """Return the earliest and the latest time of a hit after its stub's t0 under `settings`, in ticks."""
    latest_ns = settings.geometry.max_drift_ns + _LATE_MARGIN_NS
    return -round(_EARLY_MARGIN_NS / NS_PER_TICK), round(latest_ns / NS_PER_TICK)


def compute_units_per_mm(settings: Reconstruction) -> float:
    """Return the scale of the query's integer distances under `settings`."""
    return UNITS_PER_TICK / (NS_PER_TICK * settings.geometry.drift_velocity_mm_per_ns)


def _gather_column(table: pl.DataFrame, column: str, index_column: str) -> pl.Expr:
    """Return the values of `table[column]` at the row indices in the query's `index_column`."""
    return pl.lit(table[column]).gather(pl.col(index_column))


def _cast_unchecked_int32(value: pl.Expr) -> pl.Expr:
    """Cast a `value` that is known to fit. The range check would take five times as long as the cast."""
    return value.cast(pl.Int32, wrap_numerical=True)


def _pair_stubs_with_hits(hits: pl.DataFrame, stubs: pl.DataFrame, settings: Reconstruction) -> pl.LazyFrame:
    """Return the row indices `stub` and `hit` of each stub and each hit in its chamber and window, in stub order.

    `hits` are sorted, so a window is a range of rows, and no hash table is needed.
    """
    min_offset_ticks, max_offset_ticks = compute_hit_window(settings)
    hit_ticks, t0_ticks = pl.lit(hits["ticks"]), pl.col("t0_ticks")
    return (
        stubs.lazy()
        .with_row_index("stub")
        .select(
            "stub",
            "chamber",
            first=hit_ticks.search_sorted(t0_ticks + min_offset_ticks),
            end=hit_ticks.search_sorted(t0_ticks + (max_offset_ticks + 1)),
        )
        .with_columns(count=pl.col("end") - pl.col("first"))
        .filter(pl.col("count") >= 3)
        # Only the lengths of the lists matter, and the type Null costs nothing to repeat. cuDF lacks that type.
        .with_columns(copies=pl.lit(None, pl.Null if settings.engine == "cpu" else pl.Int8))
        # Unsigned indices wrap around, so `offset` may represent a negative number.
        .select(
            "stub", "chamber", pl.col("copies").repeat_by("count"), offset=pl.col("end") - pl.col("count").cum_sum()
        )
        .explode("copies", empty_as_null=False)
        .with_row_index("pair")
        .select("stub", "chamber", hit=pl.col("pair") + pl.col("offset"))
        .filter(_gather_column(hits, "chamber", "hit") == pl.col("chamber"))
    )


def _select_best_ranks(
    pairs: pl.LazyFrame, hits: pl.DataFrame, stubs: pl.DataFrame, settings: Reconstruction
) -> pl.LazyFrame:
    """Return, for each stub of `pairs`, the minimum rank of each layer's `hits` that are within `settings.road_mm`."""
    geometry, units_per_mm = settings.geometry, compute_units_per_mm(settings)
    min_offset_ticks, _ = compute_hit_window(settings)
    stub, layer, time, residual = map(pl.col, ("stub", "layer", "time", "residual"))
    x0 = (pl.lit(stubs["x0_mm"]) * units_per_mm).cast(pl.Int32).gather(stub)
    half_step = (pl.lit(stubs["slope"]) * (units_per_mm * geometry.cell_height_mm / 2)).cast(pl.Int32).gather(stub)
    column = 2 * _gather_column(hits, "wire", "hit").cast(pl.Int32) + ((layer + geometry.stagger[1]) & 1)
    wire_distance = x0 + half_step * (5 - 2 * layer) - column * round(units_per_mm * geometry.cell_width_mm / 2)
    drift_ticks = _gather_column(hits, "ticks", "hit") - _gather_column(stubs, "t0_ticks", "stub")
    pairs = (
        pairs.select("stub", "hit", layer=_gather_column(hits, "layer", "hit"), time=_cast_unchecked_int32(drift_ticks))
        .select("stub", "layer", "time", residual=time * UNITS_PER_TICK - wire_distance.abs())
        .filter(residual.abs() <= round(settings.road_mm * units_per_mm))
    )
    rank = (residual.abs() * 2 + (residual < 0).cast(pl.Int32)) * (1 << TIME_BITS) + (time - min_offset_ticks)
    rank += layer.cast(pl.Int32) * _LAYER_RANK_STEP
    # The exclusive or clears the layer bits of one layer's hits, which then rank first.
    min_ranks = {
        f"rank_{index}": pl.col("rank").xor(index * _LAYER_RANK_STEP).cum_min(reverse=True) for index in LAYERS
    }
    # Each stub's ranks are below those of all later stubs, so a reverse cumulative minimum restarts at each stub. It
    # takes a tenth of a group-by's time, and Polars runs it three times as fast backwards as forwards.
    return (
        pairs.select("stub", rank=rank.cast(pl.Int64) + stub.cast(pl.Int64) * (1 << 32))
        .select("stub", **min_ranks)
        .filter(stub.ne_missing(stub.shift()))
        .select("stub", _cast_unchecked_int32(pl.col(*min_ranks) & (1 << 32) - 1))
    )


def _check_stub_density(stubs: pl.DataFrame, settings: Reconstruction) -> None:
    """Raise `InputError` if too many of the time-ordered `stubs` are within one hit window."""
    t0_ticks = stubs["t0_ticks"].to_numpy()
    min_offset_ticks, max_offset_ticks = compute_hit_window(settings)
    max_count = _MAX_SIMULTANEOUS_STUBS_PER_CHAMBER * settings.geometry.chambers
    dense_ticks = t0_ticks[max_count:][
        t0_ticks[max_count:] - t0_ticks[:-max_count] <= max_offset_ticks - min_offset_ticks
    ]
    require(
        not len(dense_ticks),
        f"over {max_count} stubs are within one drift time, at {dense_ticks[:1].sum()} ticks. "
        "Check that the readout does not repeat its words.",
    )


def build_event_query(hits: pl.DataFrame, stubs: pl.DataFrame, settings: Reconstruction) -> pl.LazyFrame:
    """Build the query of an event for each of `stubs` that has `hits` in three or four layers, in stub order.

    Both tables are sorted by time. In each layer the event takes the hit whose drift circle is closest to the stub,
    within `settings.road_mm`. The columns are `chamber`, the drift times `t_1..t_4` (ns), `theta` = atan(slope)
    (radians), `t0_ticks`, `x0_mm`, `n_hits`, `good`, and `residual_1..residual_4`: the drift distance minus the stub's
    distance from the wire (mm), positive if the hit is late. If `stubs` has a column `reference_ticks`, drift times
    count from that time.
    """
    _check_stub_density(stubs, settings)
    origin_column = "t0_ticks"
    window_start = pl.lit(compute_hit_window(settings)[0], pl.Int32)
    if "reference_ticks" in stubs:
        origin_column = "reference_ticks"
        window_start += (_gather_column(stubs, "t0_ticks", "stub") - pl.col(origin_column)).cast(pl.Int32)
    ranks = [pl.col(f"rank_{layer}") for layer in LAYERS]
    stub_columns = ("chamber", "slope", "x0_mm", "good", origin_column)
    events = (
        _select_best_ranks(_pair_stubs_with_hits(hits, stubs, settings), hits, stubs, settings)
        .with_columns(n_hits=pl.sum_horizontal((rank < _LAYER_RANK_STEP).cast(pl.Int8) for rank in ranks))
        .filter(pl.col("n_hits") >= 3)
        .with_columns(
            *(pl.when(rank < _LAYER_RANK_STEP).then(rank) for rank in ranks),
            **{name: _gather_column(stubs, name, "stub") for name in stub_columns},
        )
    )
    drift_ticks = [(rank & (1 << TIME_BITS) - 1) + window_start for rank in ranks]
    residuals = [rank // (2 << TIME_BITS) * (1 - (rank // (1 << TIME_BITS - 1) & 2)) for rank in ranks]
    mm_per_unit = 1 / compute_units_per_mm(settings)
    return events.select(
        "chamber",
        *((drift_ticks[layer - 1].cast(pl.Float32) * NS_PER_TICK).alias(f"t_{layer}") for layer in LAYERS),
        pl.col("slope").cast(pl.Float64).arctan().cast(pl.Float32).alias("theta"),
        pl.col(origin_column).alias("t0_ticks"),
        "x0_mm",
        pl.col("n_hits").cast(pl.Int8),
        "good",
        *((residuals[layer - 1].cast(pl.Float32) * mm_per_unit).alias(f"residual_{layer}") for layer in LAYERS),
    )


def run_query(query: pl.LazyFrame, settings: Reconstruction) -> pl.DataFrame:
    """Run `query` on `settings.engine`. The GPU engine never falls back to the CPU."""
    if settings.engine == "cpu":
        # The query is already in its best order, and optimising it takes longer than running it on a small batch.
        return query.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())
    try:
        return query.collect(engine=pl.GPUEngine(executor="in-memory", raise_on_fail=True))
    except ImportError as error:
        raise InputError("the GPU engine needs cudf-polars. Install it, or set the engine to cpu.") from error
    except (pl.exceptions.PolarsError, NotImplementedError, RuntimeError) as error:
        raise TymbalError(f"the GPU engine failed ({error}). Set the engine to cpu.") from error
