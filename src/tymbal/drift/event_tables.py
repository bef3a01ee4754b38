"""Events from a user's own tables of hits and stubs, of any size and order."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from tymbal.core.errors import require
from tymbal.drift.parallel import map_in_parallel
from tymbal.drift.reconstruct.events import build_event_query, compute_hit_window, run_query
from tymbal.drift.settings import Reconstruction
from tymbal.io.frames import convert_to_polars

# The query is fastest while its columns stay in the processor's cache.
_BLOCK_STUB_COUNT = 80_000
_SORT_CHECK_ROW_COUNT = 1 << 21
# Unsigned columns would wrap around in the query's differences.
_HIT_SCHEMA = {"chamber": pl.Int8, "layer": pl.Int8, "wire": pl.Int8, "ticks": pl.Int64}
_STUB_SCHEMA = {"chamber": pl.Int8, "t0_ticks": pl.Int64, "x0_mm": pl.Float32, "slope": pl.Float32, "good": pl.Boolean}


def _cast_and_sort_table(
    frame: Any, name: str, schema: Mapping[str, type[pl.DataType]], time_column: str
) -> pl.DataFrame:
    """Cast the columns of `frame` that `schema` lists, and sort by `time_column`. Errors call the table `name`."""
    table = convert_to_polars(frame, name, include_index=True)
    missing_columns = [column for column in schema if column not in table]
    require(
        not missing_columns, f"the {name} have no column {missing_columns}. Use those of `tymbal drift --to {name}`."
    )
    table = pl.DataFrame([column.cast(schema.get(column.name, column.dtype), strict=False) for column in table])
    for column in schema:
        require(not table[column].has_nulls(), f"the {name}' {column} is missing or invalid in some rows.")
    slice_starts = range(0, len(table), _SORT_CHECK_ROW_COUNT)
    time_slices = (table[time_column][start : start + _SORT_CHECK_ROW_COUNT + 1] for start in slice_starts)
    is_sorted = all(map_in_parallel(pl.Series.is_sorted, time_slices))
    return table if is_sorted else table.sort(time_column, maintain_order=True)


def _check_ranges(table: pl.DataFrame, name: str, **ranges: tuple[float, float]) -> None:
    """Raise `InputError` unless each column of `table` in `ranges` is within its inclusive bounds."""
    for column, (minimum, maximum) in ranges.items():
        values = table[column].to_numpy()
        require(
            not len(values) or (minimum <= values.min() and values.max() <= maximum),
            f"the {name}' {column} has values outside {minimum:g} to {maximum:g}. Check the column and the geometry.",
        )


def _drop_isolated_hits(hits: pl.DataFrame, window_ticks: int) -> pl.DataFrame:
    """Select the `hits` that belong to a triplet within `window_ticks`. Without most noise, they fit in the cache."""
    # The low bits of the times are faster to compare, and their wraparound only retains some extra noise hits.
    ticks = hits["ticks"].cast(pl.UInt16, wrap_numerical=True)
    padding = pl.Series([False, False])
    # Shifts would introduce nulls, and take several times as long as slices.
    starts_triplet = pl.concat([padding, ticks[2:] - ticks[:-2] <= window_ticks, padding], rechunk=True)
    return hits.filter((starts_triplet[:-2] | starts_triplet[1:-1] | starts_triplet[2:])[: len(hits)])


def build_events(hits: Any, stubs: Any, settings: Reconstruction) -> pl.DataFrame:
    """Build the events, in time order, of the pandas or Polars tables `hits` and `stubs`, under `settings`.

    `hits` needs the columns `chamber, layer, wire, ticks`, and `stubs` needs `chamber, t0_ticks, x0_mm, slope, good`.
    The result has the columns of `build_event_query`. On the CPU, the query runs on one block of stubs at a time.
    """
    hit_table = _cast_and_sort_table(hits, "hits", _HIT_SCHEMA, "ticks").select(*_HIT_SCHEMA)
    stub_table = _cast_and_sort_table(stubs, "stubs", _STUB_SCHEMA, "t0_ticks")
    geometry = settings.geometry
    min_offset_ticks, max_offset_ticks = compute_hit_window(settings)
    chamber_range = (0, geometry.chambers - 1)
    width_mm = geometry.wires * geometry.cell_width_mm

    def query_events(block_hits: pl.DataFrame, block_stubs: pl.DataFrame) -> pl.DataFrame:
        _check_ranges(block_hits, "hits", chamber=chamber_range, layer=(1, 4), wire=(0, geometry.wires - 1))
        _check_ranges(block_stubs, "stubs", chamber=chamber_range, x0_mm=(-width_mm, 2 * width_mm), slope=(-100, 100))
        return run_query(build_event_query(block_hits, block_stubs, settings), settings)

    def query_block(block_stubs: pl.DataFrame) -> pl.DataFrame:
        t0_ticks = block_stubs["t0_ticks"]
        start, end = hit_table["ticks"].search_sorted(
            pl.Series([t0_ticks[0] + min_offset_ticks, t0_ticks[-1] + max_offset_ticks + 1])
        )
        block_hits = _drop_isolated_hits(hit_table[start:end].rechunk(), max_offset_ticks - min_offset_ticks)
        return query_events(block_hits, block_stubs.rechunk())

    if stub_table.is_empty() or settings.engine == "gpu":
        return query_events(hit_table, stub_table)
    return pl.concat(map_in_parallel(query_block, stub_table.iter_slices(_BLOCK_STUB_COUNT)))
