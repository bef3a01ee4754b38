"""Figures of the trigger rate of a student's cut, and of a student's input weights."""

import math
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tymbal.plots.models import assign_marker_styles
from tymbal.plots.style import escape_mathtext, new_figure

_FAULT_LABELS = {
    "all": "none",
    "dead_median": "dead,\nmedian",
    "dead_worst": "dead,\nworst",
    "hot_median": "hot,\nmedian",
    "hot_worst": "hot,\nworst",
}
_MAX_RUN_LABEL_COUNT = 8


def _draw_placeholder(panel: Axes, reason: str) -> None:
    """Replace the axes of `panel` with the text `reason`, which states why it has no data."""
    panel.text(
        0.5, 0.5, escape_mathtext(f"Nothing to show:\n{reason}"), ha="center", va="center", transform=panel.transAxes
    )
    panel.set_axis_off()


def _plot_placeholder(table: pl.DataFrame, origin: str) -> Figure:
    """Create a figure with the title `origin` that shows only the first `reason` of `table`."""
    figure, grid = new_figure(origin=origin)
    _draw_placeholder(grid[0, 0], table["reason"][0])
    return figure


def _draw_rates(panel: Axes, x: Any, rows: pl.DataFrame, style: dict[str, Any], label: str | None = None) -> None:
    """Draw on `panel` the achieved rates of `rows` in kHz, with their intervals, at the positions `x`."""
    panel.vlines(x, rows["achieved_rate_low_khz"], rows["achieved_rate_high_khz"], style["color"])
    panel.plot(x, rows["achieved_rate_khz"], linestyle="", markersize=4.5, label=label, **style)


def plot_trigger_rates(table: pl.DataFrame, rate_khz: float, origin: str) -> Figure:
    """Plot achieved against target rate, and the rate of the cut for `rate_khz` by fault, pile-up and run.

    `table` has one row per model, target rate and `condition`. `origin` describes the background sample.
    """
    origin = f"Cut set on the validation split, rate measured on the test split, 68 % intervals. Background: {origin}"
    if table["model"].has_nulls():
        return _plot_placeholder(table, origin)
    figure, grid = new_figure(2, 2, origin=origin)
    target_panel, fault_panel, pileup_panel, run_panel = grid.flat
    model_tables = table.partition_by("model")
    styles = assign_marker_styles(table["model"])
    for index, rows in enumerate(model_tables):
        model = rows["model"][0]
        offset = 0.7 * ((index + 0.5) / len(model_tables) - 0.5)
        cut_rows = rows.filter(rate_khz=rate_khz)
        inclusive_rows = rows.filter(condition="all")
        label_suffix = "" if cut_rows["reason"][0] is None else ", too few events"
        label = f"{escape_mathtext(model)} ({rate_khz:g} kHz: output > {cut_rows['cut'][0]}{label_suffix})"
        _draw_rates(target_panel, inclusive_rows["rate_khz"] * 1.5**offset, inclusive_rows, styles[model], label)
        fault_rows = pl.concat(cut_rows.filter(condition=condition) for condition in _FAULT_LABELS)
        pileup_rows = cut_rows.filter(condition="pileup").drop_nulls("events")
        run_rows = cut_rows.filter(condition="run").drop_nulls("events")
        for panel, panel_rows in ((fault_panel, fault_rows), (pileup_panel, pileup_rows), (run_panel, run_rows)):
            _draw_rates(panel, np.arange(len(panel_rows)) + offset, panel_rows, styles[model])
    rate_limits = [table["rate_khz"].to_numpy().min() / 2, table["rate_khz"].to_numpy().max() * 2]
    target_panel.plot(rate_limits, rate_limits, "k--", linewidth=1)
    target_panel.set(xscale="log", xlabel="Rate asked for [kHz]")
    figure.legend(*target_panel.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    fault_panel.set(xticks=range(len(_FAULT_LABELS)), xticklabels=_FAULT_LABELS.values(), xlabel="Broken region")
    pileup_panel.set(
        xticks=range(len(pileup_rows)),
        xticklabels=[
            f"{min_pileup}-{max_pileup}" for min_pileup, max_pileup in pileup_rows.select("first", "last").rows()
        ],
        xlabel="Pile-up",
    )
    label_stride = 1 + len(run_rows) // _MAX_RUN_LABEL_COUNT
    run_panel.set_xticks(
        range(0, len(run_rows), label_stride), run_rows["first"][::label_stride].cast(pl.String), rotation=30
    )
    run_panel.set_xlabel("Run")
    for panel in grid.flat:
        # The scale is linear near 0, so that a rate of 0 can be drawn.
        panel.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(2 * rate_limits[0])), linscale=0.5)
        if panel is not target_panel:
            panel.axhline(rate_khz, color="black", linewidth=1, linestyle="--")
            panel.tick_params("x", which="minor", bottom=False, top=False)
            panel.set_title(f"The cut for {rate_khz:g} kHz")
        panel.set(ylabel="Achieved rate [kHz]", ylim=(0, 2 * max(panel.dataLim.y1, rate_khz)))
    for panel, condition in ((pileup_panel, "pileup"), (run_panel, "run")):
        if (rows := cut_rows.filter(condition=condition))["events"].has_nulls():
            panel.clear()
            _draw_placeholder(panel, rows["reason"][0])
    return figure


def plot_student_weights(table: pl.DataFrame, shape: tuple[int, ...], origin: str) -> Figure:
    """Plot two panels per student: its weight by image region, and by eta and threshold or bit value.

    `table` has one row per model and comparison. `shape` is the image's (phi, eta) size, and `origin` describes the
    training sample.
    """
    origin = f"Weight in the sum, traced back through the gates. Trained on: {origin}"
    if table["model"].has_nulls():
        return _plot_placeholder(table, origin)
    model_tables = table.partition_by("model")
    models_per_row = 1 if len(model_tables) < 4 else 2
    figure, grid = new_figure(
        math.ceil(len(model_tables) / models_per_row),
        2 * models_per_row,
        origin=origin,
        panel_size=(6.0, 3.8) if models_per_row == 1 else (4.0, 3.0),
    )
    for unused_panel in grid.flat[2 * len(model_tables) :]:
        unused_panel.remove()
    phi_edges, eta_edges = (np.arange(length + 1) - 0.5 for length in shape)
    for (image_panel, threshold_panel), rows in zip(grid.reshape(-1, 2), model_tables, strict=False):
        if rows["weight"].has_nulls():
            for panel in (image_panel, threshold_panel):
                _draw_placeholder(panel, f"{rows['model'][0]}: {rows['reason'][0]}")
            continue
        thresholds = rows["threshold"].to_numpy().clip(1)
        threshold_edges = 2.0 ** np.arange(int(thresholds.max()).bit_length() + 1)
        for panel, values, edges in (
            (image_panel, rows["phi"], phi_edges),
            (threshold_panel, thresholds, threshold_edges),
        ):
            percentages = np.histogram2d(values, rows["eta"], (edges, eta_edges), weights=100 * rows["share"])[0]
            figure.colorbar(panel.pcolormesh(eta_edges, edges, percentages, vmin=0), label="Weight [%]")
            panel.set(title=escape_mathtext(rows["model"][0]), xlabel=r"$\eta$ index")
        image_panel.set(ylabel=r"$\phi$ index", yticks=range(0, shape[0], 3))
        y_label = "Threshold" if (rows["reads"] == "count").all() else "Threshold or bit value"
        threshold_panel.set(ylabel=f"{y_label} [counts]", yscale="log")
    return figure
