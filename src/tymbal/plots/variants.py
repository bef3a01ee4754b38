"""The comparison of the baseline's student table with those of its variants."""

import itertools

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from tymbal.plots.style import escape_mathtext, new_figure

_METRIC_LABELS = {"auc": "AUC", "eff_10khz": "Efficiency at 10 kHz", "mae": "Mean absolute error to the teacher"}


def plot_variants(students: pl.DataFrame) -> Figure:
    """Plot the metrics and LUT counts in `students`, with one row per model and one marker per variant.

    Each synthesis tool has a separate panel.
    """
    model_indices = {model: index for index, model in enumerate(students["model"].unique(maintain_order=True))}
    variants = students["variant"].unique(maintain_order=True).to_list()
    metrics = students.unique(["variant", "model"], maintain_order=True)
    panel_data = [
        (metrics, column, label) for column, label in _METRIC_LABELS.items() if metrics[column].is_not_null().any()
    ]
    tool_tables = students.drop_nulls("tool").partition_by("tool")
    panel_data += [(tool_table, "lut", f"LUTs in {tool_table['tool'][0].capitalize()}") for tool_table in tool_tables]
    origin = f"Test samples: {'; '.join(students['origin'].unique(maintain_order=True))}. Bars: spread over seeds"
    height = 1.8 + len(model_indices) * max(0.35, 0.13 * len(variants))
    figure, grid = new_figure(1, len(panel_data), origin=origin, panel_size=(4.2, height), sharey=True)
    offsets = (np.arange(len(variants)) - (len(variants) - 1) / 2) * 0.7 / len(variants)
    for panel, (table, column, label) in zip(grid.flat, panel_data, strict=True):
        for variant, offset, marker in zip(variants, offsets, itertools.cycle("osD^v")):
            variant_rows = table.filter(variant=variant)
            panel.errorbar(
                variant_rows[column].cast(pl.Float64).to_numpy(),
                [model_indices[model] + offset for model in variant_rows["model"]],
                xerr=variant_rows[f"{column}_sd"].to_numpy(),
                fmt=marker,
                label=escape_mathtext(f"{variant} ({metrics.filter(variant=variant)['signal'][0]})"),
            )
        panel.set_xlabel(label)
        if column == "lut":
            log_luts = np.log10(np.maximum(table["lut"].to_numpy(), 1))
            panel.set(xscale="log", xlim=(10 ** np.floor(log_luts.min() - 0.1), 10 ** np.ceil(log_luts.max() + 0.1)))
            panel.tick_params(axis="x", which="minor", labelbottom=False)
        panel.set_yticks(np.arange(len(model_indices) + 1) - 0.5, minor=True)
        panel.tick_params(axis="y", which="both", length=0)
        panel.grid(axis="y", which="minor", color="0.85", linestyle="-")
    grid[0, 0].set(
        yticks=range(len(model_indices)),
        yticklabels=list(map(escape_mathtext, model_indices)),
        ylim=(len(model_indices) - 0.5, -0.5),
    )
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=min(len(variants), 4))
    return figure
