"""Calibration on good histograms, and the acceptance of further ones as a running condition."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.io.frames import convert_to_polars, format_names, is_table
from tymbal.io.histogram_names import remove_serial_numbers
from tymbal.io.histograms import HistogramSeries, read_histogram_table
from tymbal.io.text import parse_text
from tymbal.monitor.adapters.base import AdapterSettings
from tymbal.monitor.adapters.histograms import conform_series, convert_histograms, convert_to_batch
from tymbal.monitor.adapters.recording import CalibrationInput
from tymbal.monitor.batch import Feature
from tymbal.monitor.calibration import Calibration, CalibrationHeader
from tymbal.monitor.detection.histogram_conditions import add_running_condition
from tymbal.monitor.histogram_arrays import pack_arrays
from tymbal.monitor.schema import MAX_GROUP_COUNT, HistogramLayout, Schema
from tymbal.monitor.settings import DEFAULT_FALSE_ALARM_LUMISECTIONS, CalibrationSettings
from tymbal.nplm.diagnosis import UNKNOWN
from tymbal.sources.blocks import read_blocks
from tymbal.sources.listing import list_data_files
from tymbal.sources.registry import get_source_kind
from tymbal.stats.histogram_null import HistogramNull
from tymbal.stats.histogram_training import (
    MIN_HISTOGRAM_COUNT,
    GoodHistograms,
    estimate_new_run_alarm_rate,
    find_readable_rows,
    fit_histogram_null,
)

_MAX_HISTOGRAM_COUNT, _MAX_VALUE_COUNT = 10_000, 10_000_000
_MIN_RECOMMENDED_COUNT = 30
_MIN_REPORTED_ALARM_RATE = 0.01
_DIAGNOSES = ("dead", "hot", "low", "shifted", "wider", "narrower", "distorted", "empty", "unreadable", UNKNOWN)
_DEFAULT_SETTINGS = CalibrationSettings()


def _read_inputs(inputs: Sequence[CalibrationInput], name: str) -> Iterator[tuple[str, object]]:
    """Yield (source name, frame or array) for each of `inputs`. In-memory objects get the source name `name`."""
    for item in inputs:
        if not isinstance(item, str | Path):
            yield name, item
        elif get_source_kind(item) in ("file", "folder"):
            yield from ((str(path), read_histogram_table(path)) for path in list_data_files([item]))
        else:
            yield str(item), parse_text(b"".join(read_blocks(item)), str(item))


def _read_reference(inputs: Sequence[CalibrationInput], columns: Sequence[str]) -> list[tuple[str, HistogramSeries]]:
    """Read (source name, series) pairs from `inputs`. `columns` lists bin columns, or histogram name globs."""
    named_series = []
    for source, data in _read_inputs(inputs, "the reference"):
        types: Mapping[str, pl.DataType] = convert_to_polars(data, source).schema if columns and is_table(data) else {}
        are_bins = len(columns) > 1 and all(name in types and types[name].is_numeric() for name in columns)
        all_series = convert_histograms(data, source, tuple(columns) if are_bins else ())
        for pattern in () if are_bins else columns:
            require(
                any(fnmatchcase(series.name, pattern) for series in all_series),
                f"{source}: has no histogram '{pattern}'. Name the columns of its bins, or some of "
                f"{format_names(dict.fromkeys(series.name for series in all_series))}.",
            )
        patterns = columns if columns and not are_bins else ["*"]
        named_series += [
            (source, series) for series in all_series if any(fnmatchcase(series.name, glob) for glob in patterns)
        ]
    return named_series


def _collect_histograms(all_series: Sequence[HistogramSeries], name: str) -> GoodHistograms:
    """Concatenate the flattened `all_series` of the histogram `name`, without empty and unreadable histograms."""
    contents, runs, lumis = map(np.concatenate, zip(*((s.counts, s.runs, s.lumis) for s in all_series), strict=True))
    histograms = GoodHistograms(np.maximum(contents, 0), runs, lumis, np.zeros_like(runs))
    rows = np.flatnonzero(find_readable_rows(contents) & histograms.contents.any(axis=1))
    if len(rows) < len(runs):
        log.warning(
            "%s: excludes %d of %d histograms, which are empty or unreadable.", name, len(runs) - len(rows), len(runs)
        )
    max_count = min(_MAX_HISTOGRAM_COUNT, max(_MAX_VALUE_COUNT // contents.shape[1], 100))
    return histograms.select_rows(rows[:: max(math.ceil(len(rows) / max_count), 1)])


def _group_by_name(
    named_series: Sequence[tuple[str, HistogramSeries]],
) -> Iterator[tuple[str, HistogramLayout, GoodHistograms]]:
    """Group `named_series` by histogram name, and yield (name, layout, histograms) for each group."""
    # Names with serial numbers that rarely repeat (h_0, h_1, ...) form one series. Names that repeat (layer_1, layer_2)
    # form separate series.
    counts_by_name = Counter(series.name for _, series in named_series for _ in series.runs)
    is_numbered = max(counts_by_name.values()) < MIN_HISTOGRAM_COUNT <= len(counts_by_name) and all(
        len(series.runs) == 1 for _, series in named_series
    )
    series_by_name = defaultdict(list)
    for source, series in named_series:
        series_by_name[remove_serial_numbers(series.name) if is_numbered else series.name].append((source, series))
    for name, items in series_by_name.items():
        first_series = next((series for _, series in items if series.counts.size), None)
        if first_series and first_series.counts[0].size > 1:
            layout = HistogramLayout(
                first_series.counts.shape[1:],
                first_series.limits,
                first_series.columns,
                first_series.has_name,
                is_numbered,
            )
            conformed_series = [conform_series(series, layout, source) for source, series in items]
            yield name, layout, _collect_histograms(conformed_series, name)


def _list_warnings(name: str, histograms: GoodHistograms, null: HistogramNull, probability: float) -> Iterator[str]:
    """Yield warnings on the reference `histograms` of `name`, tested under `null` at the p-value `probability`."""
    if len(histograms.runs) < _MIN_RECOMMENDED_COUNT:
        yield (
            f"'{name}' has only {len(histograms.runs)} histograms, which may not show how good data vary. "
            f"Give at least {_MIN_RECOMMENDED_COUNT}, from several runs."
        )
    alarm_rows = np.flatnonzero(null.score_histograms(histograms.contents, histograms.lumis).p_values < probability)
    if len(alarm_rows) > 1 + 5 * probability * len(histograms.runs):
        keys = format_names(
            f"{histograms.runs[row]}:{histograms.lumis[row]}" for row in alarm_rows if histograms.lumis[row] >= 0
        )
        location = f" (run:lumi {keys})" if keys else ""
        yield f"'{name}' alarms on {len(alarm_rows)} histograms of the reference{location}. Check that they are good."
    alarm_rate = estimate_new_run_alarm_rate(histograms, null, probability)
    if alarm_rate and alarm_rate > max(_MIN_REPORTED_ALARM_RATE, 5 * probability):
        yield (
            f"The runs of '{name}' differ: with one left out of the reference, {alarm_rate:.0%} of it alarms on "
            "average. The false-alarm rate holds for runs like these. Give more runs, or --accept a new one."
        )


def calibrate_histograms(
    reference: Sequence[CalibrationInput],
    settings: CalibrationSettings = _DEFAULT_SETTINGS,
    instructions: Mapping[str, str] | None = None,
) -> Calibration:
    """Calibrate on the good histograms `reference`: files, directories, frames, or arrays of shape (N, *bin_shape).

    `settings.batches` is the mean number of histograms between false alarms. `settings.columns` names the bins of a
    table, or selects histograms by name or glob. `instructions` maps a diagnosis to advice for the shift crew.
    """
    require(
        settings == CalibrationSettings(batches=settings.batches, columns=settings.columns, seed=settings.seed),
        "each histogram is one batch, without times or tolerances. With --histograms, set only --false-alarm-batches "
        "and --columns.",
    )
    for diagnosis in instructions or {}:
        require(diagnosis in _DIAGNOSES, f"an instruction is for '{diagnosis}'. Use one of {list(_DIAGNOSES)}.")
    require(len(reference), "the reference is empty. Give good histograms.")
    source = str(reference[0]) if isinstance(reference[0], str | Path) else "the reference"
    all_groups = list(_group_by_name(_read_reference(reference, settings.columns or ())))
    groups = [group for group in all_groups if len(group[2].runs) >= MIN_HISTOGRAM_COUNT]
    small_groups = [
        f"{name} ({len(histograms.runs)})"
        for name, _, histograms in all_groups
        if len(histograms.runs) < MIN_HISTOGRAM_COUNT
    ]
    require(
        groups,
        f"{source}: has too few non-empty histograms of one name: {format_names(small_groups) or 'none'}. "
        f"Give at least {MIN_HISTOGRAM_COUNT} of two or more bins, and hundreds if you can.",
    )
    require(
        len(groups) <= MAX_GROUP_COUNT,
        f"{source}: has {len(groups):,} histogram names, and a calibration holds {MAX_GROUP_COUNT}. "
        f"Select some with --columns, such as '{groups[0][0].rpartition('/')[0]}*'.",
    )
    names, layouts, good_histograms = zip(*groups, strict=True)
    header = CalibrationHeader(
        settings=replace(settings, batches=settings.batches or DEFAULT_FALSE_ALARM_LUMISECTIONS * len(names)),
        batch_size=1,
        schema=Schema((Feature("entries"),), names, histograms=layouts),
        adapter_name="histograms",
        adapter_settings=AdapterSettings(),
        has_channels=False,
        event_counts=tuple(len(histograms.runs) for histograms in good_histograms),
        window_settings=None,
        live_s=0.0,
        examples=(),
        instructions=dict(instructions or {}),
    )
    arrays: dict[str, Array] = {}
    warnings = [f"Too few histograms to test: {format_names(small_groups)}."] if small_groups else []
    for group_index, (name, histograms) in enumerate(zip(names, good_histograms, strict=True)):
        null = fit_histogram_null(histograms)
        arrays |= pack_arrays(histograms, group_index) | pack_arrays(null, group_index)
        warnings += _list_warnings(name, histograms, null, header.batch_false_alarm_probability)
    for warning in warnings:
        log.warning("%s: %s", source, warning)
    return Calibration.create(replace(header, warnings=tuple(warnings)), arrays)


def accept_histograms(calibration: Calibration, inputs: Sequence[CalibrationInput]) -> Calibration:
    """Return `calibration` with the histograms in `inputs` as a further running condition."""
    schema = calibration.header.schema
    require(schema.histograms, "the calibration is for events. Give one that was made with --histograms.")
    series_by_group = defaultdict(list)
    for source, data in _read_inputs(inputs, "the accepted data"):
        batch = convert_to_batch(schema, convert_histograms(data, source, schema.histograms[0].columns), source)
        require(batch.histograms, f"{source}: has none of the histograms {format_names(map(str, schema.groups))}.")
        for group_index, series in batch.histograms:
            series_by_group[group_index].append(series)
    histograms_by_group = {
        index: _collect_histograms(items, str(schema.groups[index])) for index, items in series_by_group.items()
    }
    return add_running_condition(calibration, histograms_by_group)
