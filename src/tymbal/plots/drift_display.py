"""The drift-tube event display."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tymbal.plots.style import new_figure


def _draw_chamber(axes: Axes, cells: pl.DataFrame, hits: pl.DataFrame, stubs: pl.DataFrame) -> None:
    """Draw one chamber's `cells`, `hits` and `stubs` on `axes`, with positions in mm."""
    width, height = cells.select("width_mm", "height_mm").row(0)
    hit_cells = set(hits.select("layer", "wire").iter_rows())
    for layer, wire, x, z in cells.select("layer", "wire", "x_mm", "z_mm").iter_rows():
        colour = "#ffe2b0" if (layer, wire) in hit_cells else "none"
        axes.add_patch(Rectangle((x - width / 2, z - height / 2), width, height, fc=colour, ec="0.75", lw=0.6))
    axes.plot(cells["x_mm"], cells["z_mm"], ".", color="0.5", ms=2)
    for hit in hits.iter_rows(named=True):
        axes.plot(hit["x_mm"] + np.array([-1, 1]) * hit["drift_mm"], [hit["z_mm"]] * 2, "x", color="C2", ms=6, mew=1.5)
    z = np.array([-2.3, 2.3]) * height
    for stub in stubs.iter_rows(named=True):
        label = f"{stub['after_ns']:+.0f} ns, {np.degrees(np.arctan(stub['slope'])):.0f}°" + ", good" * stub["good"]
        axes.plot(stub["x0_mm"] + stub["slope"] * z, z, "-" if stub["good"] else "--", lw=1.5, label=label)
    if len(stubs):
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), title="Stub", title_fontsize=10.5)
    axes.set(ylim=z, yticks=[])


def plot_event_display(table: pl.DataFrame, origin: str) -> Figure:
    """Plot one panel per chamber, with the hit cells, both candidate positions of each hit, and the stubs.

    `table` has one row per cell, hit or stub (column `part`), with positions in mm. `origin` is the figure's title.
    """
    chambers = table["chamber"].unique().sort()
    origin += ". Crosses are the two possible positions of each hit"
    figure, grid = new_figure(len(chambers), origin=origin, panel_size=(13.0, 1.5), sharex=True)
    for axes, chamber in zip(grid[:, 0], chambers, strict=True):
        _draw_chamber(axes, *(table.filter(chamber=chamber, part=part) for part in ("cell", "hit", "stub")))
        axes.set_ylabel(f"Chamber {chamber}", fontsize=11, loc="center")
    cells = table.filter(part="cell")
    x = cells["x_mm"].to_numpy()
    half_width = cells["width_mm"][0] / 2
    grid[-1, 0].set(xlabel="x (mm)", xlim=(x.min() - half_width, x.max() + half_width))
    return figure
