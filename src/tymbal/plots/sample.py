"""The comparison of the study's sample with recorded data."""

from typing import Any

import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tymbal.plots.style import escape_mathtext, new_figure

_SELECTION_TITLE = "Background images with 200 to 450 counts"
_AXES_OPTIONS: dict[str, dict[str, Any]] = {
    "total": {"title": "Background", "xlabel": "Quantile (%)", "ylabel": "Total counts"},
    "occupancy": {"title": "Background", "xlabel": "Total counts", "ylabel": "Share of regions with counts"},
    "eta": {"title": _SELECTION_TITLE, "xlabel": "Eta column", "ylabel": "Share of counts"},
    "spectrum": {"title": _SELECTION_TITLE, "xlabel": "Counts in a region", "ylabel": "Regions per image and count"},
    "score": {"xlabel": "Share of events above (%)", "ylabel": "Teacher's score"},
    "efficiency": {"xlabel": "Rate (kHz)", "ylabel": "Teacher's efficiency", "ylim": (0, 1)},
}
_STUDY_STYLE = {"color": "#3f90da", "marker": "."}
_PUBLISHED_STYLE = {"color": "black", "marker": "s", "linestyle": "none"}
_FILE_COLOURS = ("#bd1f01", "#ffa90e", "#832db6", "#717581")


def plot_sample_tuning(table: pl.DataFrame, signal: str, origin: str) -> Figure:
    """Plot one panel per quantity in `table`, for the background and the sample named `signal`.

    The first `source` in `table` is the study, the second the published values, and the rest are data files. `origin`
    is the figure's title.
    """
    figure, grid = new_figure(2, 3, origin=origin, panel_size=(5.2, 4.2))
    panels = dict(zip(_AXES_OPTIONS, grid.flat, strict=True))
    legend_handles = []
    for index, rows in enumerate(table.partition_by("source")):
        file_style = {"color": _FILE_COLOURS[(index - 2) % len(_FILE_COLOURS)], "marker": "o", "linestyle": ":"}
        style: dict[str, Any] = (_STUDY_STYLE, _PUBLISHED_STYLE, file_style)[min(index, 2)]
        legend_handles.append(Line2D([], [], label=escape_mathtext(rows["source"][0]), **style))
        for curve in rows.drop_nulls("y").partition_by("quantity"):
            quantity = curve["quantity"][0]
            if quantity.endswith("_score"):
                panels["score"].plot(
                    100 - curve["x"],
                    curve["y"],
                    fillstyle="none" if quantity == "signal_score" else "full",
                    **style | {"marker": "s"},
                )
            else:
                panels[quantity].plot(curve["x"], curve["y"], **style)
                interval_rows = curve.drop_nulls("y_low")
                panels[quantity].vlines(
                    interval_rows["x"], interval_rows["y_low"], interval_rows["y_high"], style["color"]
                )
    for name, panel in panels.items():
        panel.set(**_AXES_OPTIONS[name])
    panels["spectrum"].set(xscale="log", yscale="log", xlim=(0.8, 64), ylim=(1e-4, 200))
    panels["score"].set(xscale="log", xlim=(70, 0.07), title=f"Background (full), {escape_mathtext(signal)} (open)")
    panels["efficiency"].set(xscale="log", title=f"{escape_mathtext(signal)}, with 68 % intervals")
    panels["total"].legend(handles=legend_handles)
    return figure
