"""The trigger paper's figures."""

import polars as pl

from tymbal.plots.models import REFERENCE_STYLES, assign_marker_styles
from tymbal.plots.trigger import plot_resources, plot_roc_curves

MODELS = ["qkeras", *(f"{family}-{size}" for family in ("hgq", "compact", "hgq-tables", "mine") for size in range(9))]


def test_plot_resources_connects_each_family_by_increasing_cost():
    rows = [
        ("teacher", None, None, 0.9),
        ("compact", "yosys", 2000, 0.8),
        ("compact-250", "yosys", 250, 0.6),
        ("lgn", "yosys", 900, 0.7),
        ("hgq-a", "yosys", 9000, 0.85),
        ("hgq-b", "yosys", 3000, 0.75),
        ("hgq-a", "vitis", 30_000, 0.85),
    ]
    table = pl.DataFrame(rows, ["model", "tool", "lut", "auc"], orient="row").with_columns(
        **dict.fromkeys(("dsp", "interval", "emd_background", "emd", "emd_sd", "auc_sd", "seeds"), 0.0),
        **dict.fromkeys(("signal", "source", "origin"), pl.lit("toy")),
        meets_timing=True,
    )
    yosys_curves, vitis_curves = (
        {line.get_label(): line.get_xydata().tolist() for line in axes.lines if line.get_label().endswith("*")}
        for axes in plot_resources(table).axes[-2:]
    )
    assert yosys_curves == {"compact*": [[250, 0.6], [2000, 0.8]], "hgq*": [[3000, 0.75], [9000, 0.85]]}
    assert not vitis_curves


def test_plot_roc_curves_produces_each_model_a_distinct_style():
    assert len({tuple(style.values()) for style in assign_marker_styles(MODELS).values()}) == len(MODELS)
    curves = pl.DataFrame({"model": [*REFERENCE_STYLES, *MODELS]}).with_columns(
        **dict.fromkeys(("auc", "achieved_rate_khz", "rate_khz", "efficiency_low", "efficiency_high"), 0.5),
        efficiency=pl.lit(None, pl.Float64),
        signal=pl.lit("top"),
        working_point=True,
    )
    figure = plot_roc_curves(curves, "synthetic")
    panels = [axes.get_legend_handles_labels() for axes in figure.axes]
    plotted_models = [label.split()[0] for _, labels in panels for label in labels]
    assert sorted(plotted_models) == sorted([*MODELS, *list(REFERENCE_STYLES) * len(panels)])
    assert all(len({(line.get_color(), line.get_linestyle()) for line in lines}) == len(lines) for lines, _ in panels)
    assert figure.get_suptitle().endswith("too few for 0.5 kHz")
