"""The adapter for histograms. Each histogram name is a group, and each histogram is one event and one batch."""

import math
from dataclasses import replace

import numpy as np

from tymbal.core.errors import require
from tymbal.io.frames import convert_to_polars, is_table
from tymbal.io.histogram_names import DEFAULT_NAME, remove_serial_numbers
from tymbal.io.histograms import HistogramSeries, split_histograms
from tymbal.monitor.adapters.base import Adapter, SourceData
from tymbal.monitor.batch import NO_TIME, UNKNOWN_GROUP, EventBatch
from tymbal.monitor.schema import HistogramLayout, Schema


def convert_histograms(data: SourceData, source: str, columns: tuple[str, ...]) -> list[HistogramSeries]:
    """Split `data`, a frame or an array of shape (N, *bin_shape), into series. See `split_histograms`."""
    if isinstance(data, np.ndarray) and not is_table(data):
        require(
            data.ndim > 1 and data.dtype.kind in "iuf",
            f"{source}: is a {data.dtype} array of shape {data.shape}. Give numbers, with a histogram per row.",
        )
        no_keys = np.full(len(data), -1)
        return [HistogramSeries(DEFAULT_NAME, data.astype(np.float64), no_keys, no_keys, np.arange(len(data)))]
    return split_histograms(convert_to_polars(data, source, include_index=True), source, columns)


def _has_shape(series: HistogramSeries, layout: HistogramLayout) -> bool:
    """Return whether `series` has the bins of `layout`. Either may be flattened."""
    shape = series.counts.shape[1:]
    is_flattened = 1 in (len(shape), len(layout.shape))
    return shape == layout.shape or (is_flattened and math.prod(shape) == math.prod(layout.shape))


def conform_series(series: HistogramSeries, layout: HistogramLayout, source: str) -> HistogramSeries:
    """Return `series` with the flattened bins of `layout`, or raise an `InputError` that names `source`."""
    if not series.counts.size:
        return replace(series, counts=np.full((len(series.runs), math.prod(layout.shape)), np.nan))
    require(
        _has_shape(series, layout),
        f"{source}: '{series.name}' has bins of shape {series.counts.shape[1:]}, where the reference has "
        f"{layout.shape}. Give histograms of one binning. Those from ROOT count their under- and overflow bins.",
    )
    require(
        len(series.limits) != len(layout.limits) or np.allclose(series.limits, layout.limits, atol=0),
        f"{source}: '{series.name}' has the axis limits {series.limits}, where the reference has {layout.limits}. "
        "Give histograms of one binning.",
    )
    return replace(series, counts=series.counts.reshape(len(series.counts), -1))


def _find_group_index(schema: Schema, series: HistogramSeries) -> int:
    """Return the group index of `series` in `schema`, matched by name or, if either has no name, by shape."""
    layouts = dict(zip(schema.groups, schema.histograms, strict=True))
    if series.name in layouts:
        return schema.groups.index(series.name)
    if (stem := remove_serial_numbers(series.name)) in layouts and layouts[stem].is_numbered:
        return schema.groups.index(stem)
    candidates = [index for index, layout in enumerate(schema.histograms) if not (layout.has_name and series.has_name)]
    if len(candidates) > 1 or series.has_name:
        candidates = [index for index in candidates if _has_shape(series, schema.histograms[index])]
    return candidates[0] if len(candidates) == 1 else UNKNOWN_GROUP


def convert_to_batch(schema: Schema, all_series: list[HistogramSeries], source: str) -> EventBatch:
    """Return the histograms `all_series` of one chunk of `source` as events, in the order of its rows."""
    indexed_series = [(_find_group_index(schema, series), series) for series in all_series]
    known_series = [
        (index, conform_series(series, schema.histograms[index], source))
        for index, series in indexed_series
        if index != UNKNOWN_GROUP
    ]
    no_rows = np.empty(0, np.int64)
    known_rows = [series.row_indices for _, series in known_series]
    all_rows = np.concatenate([no_rows, *(series.row_indices for series in all_series)])
    unknown_rows = np.setdiff1d(all_rows, np.concatenate([no_rows, *known_rows]))
    lengths = [*map(len, known_rows), len(unknown_rows)]
    order = np.argsort(np.concatenate([*known_rows, unknown_rows]), kind="stable")
    offsets = np.split(np.argsort(order), np.cumsum(lengths))
    group_indices = np.repeat([*(index for index, _ in known_series), UNKNOWN_GROUP], lengths)
    entries = np.concatenate([*(series.counts.sum(axis=1) for _, series in known_series), np.zeros(len(unknown_rows))])
    return EventBatch(
        entries[order, None].astype(np.float32),
        group_indices[order],
        np.full(len(order), NO_TIME),
        histograms=tuple(
            (index, replace(series, row_indices=rows))
            for (index, series), rows in zip(known_series, offsets, strict=False)
        ),
    )


class HistogramAdapter(Adapter):
    """Reads tables of histograms, and arrays of shape (N, *bin_shape)."""

    def convert(self, data: SourceData, source: str) -> EventBatch:
        """Convert `data` to a batch whose only feature is each histogram's entries."""
        all_series = convert_histograms(data, source, self.schema.histograms[0].columns)
        return convert_to_batch(self.schema, all_series, source)
