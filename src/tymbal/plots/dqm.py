"""Figures of the fault campaign."""

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy import stats

from tymbal.plots.style import escape_mathtext, new_figure

_FAULT_COLORMAPS = {"cathode": "Reds", "threshold": "Greens"}
# Label, colour, format and marker size. Markers are unfilled and differ in size, as methods often have equal power.
_METHOD_STYLES = {
    "paper": ("The paper's settings", "black", "s-", 5),
    "default": ("Default", "C0", "o-", 11),
    "default:paper-inputs": ("Default, the paper's inputs", "C0", "o:", 3),
    "ks": ("Kolmogorov-Smirnov", "C1", "^-", 6),
    "chi2": ("Chi-squared", "C2", "v-", 6),
}


def _compute_density(bins: pl.DataFrame) -> pl.Series:
    """Normalise the batch counts of the histogram `bins` to a probability density in t."""
    return bins["batches"] / bins["batches"].sum() / (bins["t_high"] - bins["t_low"])


def plot_test_statistic(table: pl.DataFrame, origin: str) -> Figure:
    """Plot the distribution of t for faulty and healthy batches, with the fitted chi-squared, one panel per fault.

    `table` has one row per fault, level and bin of t, with the healthy rows first. `origin` is the figure's title.
    """
    null_bins = table.filter(fault="healthy")
    faults = table["fault"].unique(maintain_order=True)[1:]
    figure, grid = new_figure(1, len(faults), origin=origin, sharey=True)
    edges = np.append(null_bins["t_low"], null_bins["t_high"][-1])
    dof, scale = null_bins.select("chi2_dof", "chi2_scale").row(0)
    t_values = np.linspace(edges[0], edges[-1], 500)
    for axes, fault in zip(grid[0], faults, strict=True):
        axes.stairs(_compute_density(null_bins), edges, fill=True, color="0.75", label="Healthy")
        fit_label = rf"{scale:.2f} $\chi^2$({dof:.0f})"
        axes.plot(t_values, stats.chi2.pdf(t_values, dof, scale=scale), "k", lw=1, label=fit_label)
        histograms = table.filter(fault=fault).partition_by("level")
        colours = colormaps[_FAULT_COLORMAPS.get(fault, "Blues")](np.linspace(0.45, 1, len(histograms)))
        for bins, colour in zip(histograms, colours, strict=True):
            label = f"Level {bins['level'][0]}: median Z = {bins['median_z'][0]:z.1f}"
            axes.stairs(_compute_density(bins), edges, color=colour, lw=1.8, label=label)
        axes.set(title=escape_mathtext(fault), xlabel="t")
        axes.legend(loc="upper right")
    grid[0, 0].set(ylabel="Probability density", ylim=(0, 1.15 * grid[0, 0].get_ylim()[1]))
    return figure


def plot_power(faults: pl.DataFrame, origin: str) -> Figure:
    """Plot each method's power against the fault level: one column per batch size, one row per multi-level fault.

    `faults` has one row per fault, level, method and batch size. `origin` is the figure's title.
    """
    tables = faults.filter(pl.col("fault") != "healthy").partition_by("fault")
    tables = [table for table in tables if table["level"].n_unique() > 1] or tables
    batch_sizes = faults["batch_size"].unique().sort()
    figure, grid = new_figure(len(tables), len(batch_sizes), origin=origin, panel_size=(5.0, 3.8), sharey=True)
    for axes_row, table in zip(grid, tables, strict=True):
        for axes, batch_size in zip(axes_row, batch_sizes, strict=True):
            for method, (label, colour, style, marker_size) in _METHOD_STYLES.items():
                rows = table.filter(method=method, batch_size=batch_size)
                axes.plot(rows["level"], rows["power"], style, color=colour, ms=marker_size, mfc="none", label=label)
            axes.axhline(table["false_alarm_rate"][0], color="grey", lw=0.8)
            title = f"{escape_mathtext(table['fault'][0])}, {batch_size:,} events"
            axes.set(title=title, xlabel="Level", ylim=(-0.03, 1.03))
            axes.invert_xaxis()
        axes_row[0].set_ylabel("Power")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2 * len(batch_sizes))
    return figure
