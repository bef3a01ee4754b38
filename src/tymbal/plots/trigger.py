"""The trigger paper's figures: scores, efficiency against rate, and performance against FPGA cost."""

import math
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from tymbal.plots.models import (
    REFERENCE_STYLES,
    assign_line_styles,
    assign_marker_styles,
    get_model_family,
    group_models,
)
from tymbal.plots.style import escape_mathtext, new_figure

LUTS_PER_DSP = 55
_TOOL_TITLES = {
    "yosys": "Yosys, measured here",
    "vitis": "Vitis, measured here",
    "vivado": "Vivado, measured here",
    "vitis-published": "Published: Vitis estimates, CMS 2017 data",
}
_LEGEND_OPTIONS: dict[str, Any] = {
    "ncols": 2,
    "fontsize": 10,
    "columnspacing": 0.8,
    "handlelength": 1.5,
    "handletextpad": 0.4,
}
_FAMILY_LINE_STYLES = {"compact": "-", "hgq": ":", "hgq-tables": "-."}


def _create_panels(
    table: pl.DataFrame, column: str, origin: str, height: float
) -> tuple[Figure, list[tuple[Axes, pl.DataFrame]]]:
    """Create a panel for each value of `column` and each group of models, paired with its rows of `table`."""
    groups = group_models(table["model"])
    partitions = table.partition_by(column)
    if len(groups) > 1 and len(partitions) < 5:
        column_count = len(partitions)
    else:
        column_count = 2 if len(partitions) == 4 else min(len(partitions), 3)
    row_count = math.ceil(len(partitions) / column_count) * len(groups)
    panel_size = (min(6.0, 16 / column_count), height * (0.85 if len(groups) > 1 else 1))
    figure, grid = new_figure(row_count, column_count, origin=f"Test samples: {origin}", panel_size=panel_size)
    panels = []
    for group, group_panels in zip(groups, grid.reshape(len(groups), -1), strict=True):
        is_in_group = pl.col("model").is_in([*REFERENCE_STYLES, *group])
        panels += [(panel, rows.filter(is_in_group)) for panel, rows in zip(group_panels, partitions, strict=False)]
        for unused_panel in group_panels[len(partitions) :]:
            unused_panel.remove()
    return figure, panels


def plot_scores(histograms: pl.DataFrame, origin: str) -> Figure:
    """Plot each model's score distribution, one panel per sample.

    `histograms` has one row per sample, model and score bin. `origin` describes the test samples.
    """
    styles = assign_line_styles(histograms["model"])
    figure, panels = _create_panels(histograms, "sample", origin, 4.6)
    for panel, sample_rows in panels:
        for bins in sample_rows.partition_by("model"):
            model = bins["model"][0]
            event_counts = bins["events"].to_numpy()
            edges = [*bins["score_low"], bins["score_high"][-1]]
            panel.stairs(event_counts / event_counts.sum(), edges, label=escape_mathtext(model), **styles[model])
        panel.set(
            title=f"{escape_mathtext(sample_rows['sample'][0])}, {event_counts.sum():,} events",
            xlabel="Anomaly score",
            ylabel="Share of events",
            yscale="log",
        )
        panel.margins(x=0)
        if sample_rows["sample"][0] == histograms["sample"][0]:
            panel.legend(loc="upper right")
    return figure


def plot_roc_curves(curves: pl.DataFrame, origin: str) -> Figure:
    """Plot efficiency against rate in kHz, one panel per signal, with 68 % intervals at the working points.

    `curves` has one row per signal, model and point. `origin` describes the test samples.
    """
    styles = assign_line_styles(curves["model"])
    efficiency_counts = curves.filter("working_point").group_by("rate_khz").agg(pl.count("efficiency")).sort("rate_khz")
    missing_rates = ", ".join(f"{rate:g}" for rate in efficiency_counts.filter(efficiency=0)["rate_khz"])
    origin += ". Curves end at 10 background events" + (
        f"; there are too few for {missing_rates} kHz" if missing_rates else ""
    )
    figure, panels = _create_panels(curves, "signal", origin, 6.0)
    for panel, signal_rows in panels:
        for rows in signal_rows.partition_by("model"):
            model = rows["model"][0]
            curve = rows.filter(~pl.col("working_point"))
            panel.plot(
                curve["achieved_rate_khz"],
                curve["efficiency"],
                label=f"{escape_mathtext(model)} (AUC {rows['auc'][0]:.3f})",
                **styles[model],
            )
            working_points = rows.filter("working_point").drop_nulls("efficiency")
            colour = styles[model]["color"]
            panel.vlines(
                working_points["achieved_rate_khz"],
                working_points["efficiency_low"],
                working_points["efficiency_high"],
                colour,
            )
            panel.plot(
                working_points["achieved_rate_khz"], working_points["efficiency"], "o", color=colour, markersize=3.5
            )
        panel.set(
            xscale="log",
            ylim=(0, 1.02),
            xlabel="Trigger rate [kHz]",
            ylabel="Signal efficiency",
            title=escape_mathtext(signal_rows["signal"][0]),
        )
        # The curves cross the whole panel, so the legend is placed below it.
        panel.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=offset_copy(panel.transAxes, figure, y=-42, units="points"),
            **_LEGEND_OPTIONS,
        )
    return figure


def select_synthesized_models(students: pl.DataFrame) -> pl.DataFrame:
    """Select the rows of `students` that have a synthesis tool, and add the paper's cost `resources` (55 DSP + LUT)."""
    return students.drop_nulls("tool").select(
        "model",
        "tool",
        (LUTS_PER_DSP * pl.col("dsp") + pl.col("lut")).alias("resources"),
        *("lut", "dsp", "interval", "meets_timing", "emd_background", "emd", "emd_sd", "auc", "auc_sd"),
        *("seeds", "signal", "source", "origin"),
    )


def _draw_family_curves(panel: Axes, rows: pl.DataFrame, metric: str) -> None:
    """Connect the models of each family in `rows`, as `metric` against increasing resource count."""
    for family, line_style in _FAMILY_LINE_STYLES.items():
        family_rows = rows.filter(
            [get_model_family(model.removeprefix("published-")) == family for model in rows["model"]]
        )
        family_rows = family_rows.drop_nulls(metric)
        if len(family_rows) > 1:
            curve = family_rows.sort("resources").select("resources", metric)
            panel.plot(*curve, color="0.4", linestyle=line_style, linewidth=1.2, zorder=1, label=f"{family}*")


def plot_resources(students: pl.DataFrame) -> Figure:
    """Plot the distance to the teacher and the AUC against FPGA cost, from the student table `students`.

    Each synthesis tool has a separate column, because counts of different tools are not comparable.
    """
    tool_tables = select_synthesized_models(students).partition_by("tool")
    styles = assign_marker_styles(model.removeprefix("published-") for model in students["model"])
    figure, grid = new_figure(
        3, len(tool_tables), origin=f"Measured on: {students['origin'][0]}", panel_size=(6.5, 3.6), sharex="col"
    )
    for panels, rows in zip(grid.T, tool_tables, strict=True):
        signal = escape_mathtext(rows["signal"][0])
        prefix = "published-" if rows["source"][0] == "published" else ""
        labels = {"emd_background": "Distance, background", "emd": f"Distance, {signal}", "auc": f"AUC, {signal}"}
        for panel, (metric, label) in zip(panels, labels.items(), strict=True):
            for row in rows.iter_rows(named=True):
                model = row["model"].removeprefix(prefix)
                value = np.nan if row[metric] is None else row[metric]
                fails_timing = row["meets_timing"] is False
                style = styles[model] | {
                    "label": escape_mathtext(model) + (" (misses its clock)" if fails_timing else ""),
                    "fillstyle": "none" if fails_timing else "full",
                }
                panel.errorbar(row["resources"], value, row.get(f"{metric}_sd"), linestyle="", **style)
            _draw_family_curves(panel, rows, metric)
            panel.set_xscale("log")
            panel.tick_params(which="minor", labelbottom=False)
            panel.set_ylabel(label, fontsize=12)
            if metric != "auc":
                panel.set_ylim(0, 1.15 * np.nanmax(rows[metric].to_numpy(), initial=0.1))
        top_panel, _, auc_panel = panels
        teacher_auc = students.filter(model=f"{prefix}teacher")["auc"][0]
        auc_panel.axhline(teacher_auc, color="black", linewidth=1, linestyle="--")
        auc_panel.annotate("teacher", (0.04, teacher_auc), xycoords=("axes fraction", "data"), va="bottom", fontsize=10)
        aucs = [teacher_auc, *rows["auc"]]
        resources = rows["resources"].to_numpy().clip(1)
        auc_panel.set(
            xlabel=f"{LUTS_PER_DSP} DSP + LUT",
            xlim=(resources.min() / 4, resources.max() * 4),
            ylim=(min(aucs) - 0.02, max(aucs) + 0.02 + 0.1 * np.ptp(aucs)),
        )
        top_panel.set_title(_TOOL_TITLES[rows["tool"][0]])
        legend_options = _LEGEND_OPTIONS | {"ncols": 3, "loc": "upper center", "bbox_to_anchor": (0.5, -0.25)}
        auc_panel.legend(*top_panel.get_legend_handles_labels(), **legend_options)
    return figure
