"""Figures of drift-tube reconstruction, throughput and simulation."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tymbal.plots.style import escape_mathtext, new_figure

_ERROR_LABELS = {"t0_ns": "$t_0$ error (ns)", "x0_mm": "$x_0$ error (mm)", "theta_mrad": "Angle error (mrad)"}
_SUMMARY_COLUMNS = {
    "method": ("Method", "{}"),
    "noise_factor": ("Noise", "x{:g}"),
    "efficiency": ("Efficiency", "{:.1%}"),
    "fake": ("Fake", "{:.2%}"),
    "mistimed": ("Mistimed", "{:.1%}"),
    "t0_width_ns": ("$t_0$ (ns)", "{:.1f}"),
    "x0_width_mm": ("$x_0$ (mm)", "{:.2f}"),
}
_COST_COLUMNS = {
    "model": ("Design", "{}"),
    "tool": ("Tool", "{}"),
    "lut": ("LUT", "{:,.0f}"),
    "ff": ("FF", "{:,.0f}"),
    "dsp": ("DSP", "{:.0f}"),
    "latency_cycles": ("Cycles", "{:.0f}"),
    "interval": ("Interval", "{:.0f}"),
}
_OBSERVABLE_AXES = {
    "noise_hz": ("Noise of a channel (Hz)", "log", "linear"),
    "noise_in_100_ms": ("Noise hits of a channel in 100 ms", "log", "log"),
    "cluster_hits": ("Hits in a muon's cluster", "linear", "log"),
    "drift_ns": ("Drift time in segments (ns)", "linear", "linear"),
    "angle_deg": ("Angle of segments (degrees)", "linear", "linear"),
    "residual_mm": ("Root of the squared residuals' sum (mm)", "linear", "log"),
    "t0_difference_ns": ("$t_0$ difference of two chambers (ns)", "linear", "log"),
}


def _draw_table(axes: Axes, rows: pl.DataFrame, columns: dict[str, tuple[str, str]], title: str) -> None:
    """Draw `rows` as a table. `columns` maps each column name to its heading and format template."""
    cells = [
        ["" if row[name] is None else template.format(row[name]) for name, (_, template) in columns.items()]
        for row in rows.iter_rows(named=True)
    ]
    table = axes.table(
        cellText=cells,
        colLabels=[label for label, _ in columns.values()],
        loc="upper center",
        cellLoc="center",
        edges="B",
    )
    table.auto_set_font_size(False)
    table.set_fontsize(10.5)
    for cell in table.get_celld().values():
        cell.PAD = 0.2
    table.auto_set_column_width(range(len(columns)))
    table.scale(1, 2)
    axes.set_title(title)
    axes.axis("off")


def plot_reconstruction(table: pl.DataFrame, origin: str) -> Figure:
    """Plot stub efficiency against angle, the stub errors, and tables of totals and firmware cost.

    The column `part` of `table` assigns each row to a panel. `origin` is the figure's title.
    """
    figure, ((efficiency_axes, summary_axes, cost_axes), error_axes) = new_figure(
        2, 3, origin=origin, panel_size=(5.3, 4.0)
    )
    summary = table.filter(part="summary")
    methods = summary["method"].unique(maintain_order=True).to_list()
    noise_factors = summary["noise_factor"].unique(maintain_order=True).to_list()
    for method, noise_factor in summary.select("method", "noise_factor").iter_rows():
        rows = table.filter(method=method, noise_factor=noise_factor)
        style = {
            "color": f"C{methods.index(method)}",
            "linestyle": ("-", "--", ":")[noise_factors.index(noise_factor) % 3],
        }
        angles, efficiencies, lower_bounds, upper_bounds = (
            rows.filter(part="efficiency").select("x", "y", "y_low", "y_high").to_numpy().T
        )
        efficiency_axes.errorbar(
            angles,
            efficiencies,
            (efficiencies - lower_bounds, upper_bounds - efficiencies),
            marker=".",
            label=f"{method}, noise x{noise_factor:g}",
            **style,
        )
        for axes, (name, label) in zip(error_axes, _ERROR_LABELS.items(), strict=True):
            axes.step(*rows.filter(part=name).select("x", "y").to_numpy().T, where="mid", **style)
            axes.set(xlabel=label, ylabel="Share of stubs", yscale="log")
    efficiency_axes.set(xlabel="True angle from the vertical (degrees)", ylabel="Efficiency", ylim=(0, 1.03))
    efficiency_axes.legend(loc="lower left")
    _draw_table(summary_axes, summary, _SUMMARY_COLUMNS, "All angles; widths are IQR / 1.349")
    _draw_table(
        cost_axes,
        table.filter(part="cost"),
        _COST_COLUMNS,
        "Firmware cost; a macro-cell's cycles are a hit's, not a stub's",
    )
    return figure


def plot_throughput(table: pl.DataFrame, origin: str) -> Figure:
    """Plot hits/s and GB/s against batch size.

    `table` has one row per input stage (column `start`) and batch size. `origin` is the figure's title.
    """
    figure, ((axes,),) = new_figure(origin=origin, panel_size=(8.0, 5.5))
    for (input_stage,), rows in table.group_by("start", maintain_order=True):
        axes.plot(rows["hits"] / 1e6, rows["hits_per_second"] / 1e6, "o-", label=input_stage)
    gb_per_million_hits = table["gb_per_second"][0] / table["hits_per_second"][0] * 1e6
    axes.secondary_yaxis(
        "right", (lambda rate: rate * gb_per_million_hits, lambda rate: rate / gb_per_million_hits)
    ).set_ylabel("GB/s")
    axes.tick_params(right=False, which="both")
    axes.set(xscale="log", xlabel="Batch size (million hits)", ylabel="Million hits a second")
    axes.set_ylim(0, 1.3 * axes.get_ylim()[1])
    axes.legend(loc="upper left", title="Events from", alignment="left")
    return figure


def plot_simulator_validation(table: pl.DataFrame, origin: str) -> Figure:
    """Plot simulated histograms as lines, recorded ones as points, and the ratios of their summary statistics.

    The first `source` in `table` is the simulation, and the others are recorded runs. `origin` is the figure's title.
    """
    figure, grid = new_figure(3, 3, origin=origin, panel_size=(5.0, 3.8))
    simulated_source, *recorded_sources = table["source"].unique(maintain_order=True)
    for axes, (name, (label, xscale, yscale)) in zip(grid.flat, _OBSERVABLE_AXES.items(), strict=False):
        for (source,), rows in table.filter(part="histogram", name=name).group_by("source", maintain_order=True):
            lower_edges, upper_edges, bin_values, bin_errors = rows.select("low", "high", "value", "error").to_numpy().T
            if source == simulated_source:
                axes.stairs(bin_values, np.append(lower_edges, upper_edges[-1]), color="C0", lw=1.5, label=source)
            else:
                centres = np.sqrt(lower_edges * upper_edges) if xscale == "log" else (lower_edges + upper_edges) / 2
                axes.errorbar(
                    centres,
                    bin_values,
                    bin_errors,
                    fmt=".",
                    color=f"C{recorded_sources.index(source) + 1}",
                    label=escape_mathtext(source),
                )
        axes.set(xlabel=label, ylabel="Share", xscale=xscale, yscale=yscale)
    grid[0, 1].legend()
    grid[-1, -1].remove()
    ratio_axes = grid[-1, 1]
    simulated_rows = table.filter(part="figure", source=simulated_source)
    for colour_index, source in enumerate(recorded_sources, 1):
        ratio_axes.plot(
            simulated_rows["value"] / table.filter(part="figure", source=source)["value"],
            simulated_rows["name"].to_list(),
            "o",
            color=f"C{colour_index}",
            label=escape_mathtext(source),
        )
    ratio_axes.axvline(1, color="C0", lw=1)
    ratio_axes.set(xlabel="Simulation / real run")
    ratio_axes.tick_params(axis="y", labelsize=10.5)
    ratio_axes.minorticks_off()
    ratio_axes.legend(loc="upper left", bbox_to_anchor=(1, 1)).set_in_layout(False)
    return figure
