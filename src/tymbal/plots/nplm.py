"""Figures of a two-sample test: the null distribution with the observed t, and each feature's learned ratio."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tymbal.plots.style import escape_mathtext, new_figure

_MAX_FEATURE_COUNT = 11


def _draw_null_distribution(axes: Axes, toy_statistics: pl.Series, summary: Mapping[str, Any]) -> None:
    """Draw on `axes` the histogram of `toy_statistics`, with the chi-squared fit and the observed t of `summary`."""
    from scipy.stats import chi2

    observed_t = summary["t"]
    null_statistics = toy_statistics.to_numpy()
    min_t, max_t = null_statistics.min(), null_statistics.max()
    margin = max(max_t - min_t, 1)
    clipped_t = float(np.clip(observed_t, min_t - margin, max_t + margin))
    counts, edges = np.histogram(null_statistics, int(np.clip(len(null_statistics) ** 0.5, 5, 40)))
    axes.stairs(counts, edges, fill=True, alpha=0.5, label=f"{len(null_statistics):,} toys")
    if math.isfinite(summary["chi2_dof"]):
        dof, scale = summary["chi2_dof"], summary["chi2_scale"]
        t_values = np.linspace(edges[0] + np.diff(edges)[0] / 4, edges[-1], 200)
        fit_status = "not accepted" if summary["p_chi2"] is None else "accepted"
        label = rf"{scale:.2f} $\chi^2$({dof:.1f}): fit p = {summary['chi2_goodness']:.2g}, {fit_status}"
        axes.plot(
            t_values, len(null_statistics) * np.diff(edges)[0] * chi2.pdf(t_values, dof, scale=scale), label=label
        )
    label = f"Observed t = {observed_t:.1f}" + (", off the scale" if clipped_t != observed_t else "")
    axes.axvline(clipped_t, ymax=0.68, color="black", linestyle="-" if clipped_t == observed_t else ":", label=label)
    axes.set(
        xlabel="t",
        ylabel="Toys",
        title=rf"p = {summary['p_value']:.2g}, Z = {summary['z']:.2f}; shown at $\sigma$ = {summary['sigma']:.3g}",
        ylim=(0, 1.5 * counts.max()),
    )
    axes.legend(loc="upper right")


def _draw_ratio(axes: Axes, bins: pl.DataFrame) -> None:
    """Draw one feature's counted and learned ratio. The last row of `bins` counts the missing values."""
    data_counts, reference_counts, learned_counts, count_errors = (
        bins.select("data", "reference", "learned", "error").to_numpy().T
    )
    edges = bins["low"].to_numpy()
    bin_width = edges[1] - edges[0]
    centres = np.append(edges[:-1] + bin_width / 2, edges[-1] + 1.5 * bin_width)
    denominator = np.where(reference_counts > 0, reference_counts, np.nan)
    axes.axhline(1, color="grey", linewidth=1)
    axes.errorbar(
        centres, data_counts / denominator, count_errors / denominator, fmt="o", ms=3, color="black", label="Counted"
    )
    axes.stairs((learned_counts / denominator)[:-1], edges, baseline=None, color="C2", linewidth=2, label="Learned")
    y_max = 1.35 * max(
        1.5,
        *np.nan_to_num(learned_counts / denominator),
        *np.nan_to_num(data_counts / denominator)[data_counts > 1.5 * count_errors],
    )
    if (lacks_reference := (reference_counts == 0) & (data_counts > 0)).any():
        axes.plot(
            centres[lacks_reference],
            np.full(lacks_reference.sum(), 0.75 * y_max),
            "^",
            color="C1",
            label="Data, no reference",
        )
    axes.set_xlim(edges[0] - bin_width / 2, edges[-1] + bin_width / 2)
    if data_counts[-1] or reference_counts[-1]:
        axes.set_xlim(right=edges[-1] + 2.5 * bin_width)
        axes.hlines(
            learned_counts[-1] / denominator[-1],
            centres[-1] - bin_width / 2,
            centres[-1] + bin_width / 2,
            color="C2",
            linewidth=2,
        )
        axes.text(centres[-1], 0.04 * y_max, "missing", rotation=90, ha="center", fontsize=10)
    axes.set(xlabel=escape_mathtext(bins["column"][0]), ylabel="Data / reference", ylim=(0, y_max))
    axes.legend(loc="upper left", ncols=3, columnspacing=0.8, frameon=True, edgecolor="none")


def _compute_discrepancy(bins: pl.DataFrame) -> float:
    """Compute the chi-squared of the learned against the reference counts in `bins`."""
    return float(((bins["learned"] - bins["reference"]) ** 2 / bins["error"] ** 2).sum())


def plot_comparison(
    toy_statistics: pl.Series, summary: Mapping[str, Any], ratios: Sequence[pl.DataFrame], origin: str
) -> Figure:
    """Plot the null distribution, and one panel for each of the (at most 11) most discrepant features.

    `toy_statistics` holds t for each pseudo-experiment, `summary` the test result, and `ratios` one table of bins per
    feature. `origin` is the figure's title.
    """
    if len(ratios) > _MAX_FEATURE_COUNT:
        origin += f". The {_MAX_FEATURE_COUNT} most discrepant of {len(ratios)} features"
        ratios = sorted(ratios, key=_compute_discrepancy, reverse=True)[:_MAX_FEATURE_COUNT]
    column_count = 2 if len(ratios) == 3 else min(3, 1 + len(ratios))
    figure, grid = new_figure(math.ceil((1 + len(ratios)) / column_count), column_count, origin=origin)
    _draw_null_distribution(grid[0, 0], toy_statistics, summary)
    for axes, bins in zip(grid.flat[1:], ratios, strict=False):
        _draw_ratio(axes, bins)
    for axes in grid.flat[1 + len(ratios) :]:
        axes.remove()
    return figure
