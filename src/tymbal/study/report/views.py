"""Result tables formatted for the report: selected columns, rounded, with standard deviations over seeds."""

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from tymbal.study.experiments.performance import HEADLINE_KHZ
from tymbal.study.report.results import format_mean_and_sd

type TextTable = list[list[str]]
"""The header row, followed by the data rows."""
type Row = dict[str, Any]
type CellFormatter = Callable[[Row], str]

_TOO_FEW_EVENTS = "too few events"


def _make_formatter(column: str, format_spec: str = "") -> CellFormatter:
    """Return a formatter of `column`, which appends `column`_sd if the row has it."""
    return lambda row: format_mean_and_sd(row[column], row.get(f"{column}_sd"), format_spec)


def _format_rows(table: pl.DataFrame, columns: Mapping[str, CellFormatter]) -> TextTable:
    """Format each row of `table` with `columns`, which maps headings to formatters. Omit empty columns."""
    cells = [[heading, *map(format_cell, table.iter_rows(named=True))] for heading, format_cell in columns.items()]
    nonempty_columns = [column for column in cells if any(column[1:])] or cells
    return [list(row) for row in zip(*nonempty_columns, strict=True)]


def _format_pivot(
    table: pl.DataFrame,
    corner_heading: str,
    format_row_label: CellFormatter,
    format_column_label: CellFormatter,
    format_cell: CellFormatter,
) -> TextTable:
    """Pivot `table` by its row and column labels, with `format_cell` of each row as the value."""
    cells = {(format_row_label(row), format_column_label(row)): format_cell(row) for row in table.iter_rows(named=True)}
    rows = dict.fromkeys(row for row, _ in cells)
    columns = dict.fromkeys(column for _, column in cells)
    return [[corner_heading, *columns], *([row, *(cells.get((row, column), "") for column in columns)] for row in rows)]


def _aggregate_seeds(table: pl.DataFrame, keys: list[str], *columns: str) -> pl.DataFrame:
    """Compute the mean and standard deviation of `columns` by `keys`. A mean is null if any seed lacks a value."""
    means = (pl.when(~pl.col(name).has_nulls()).then(pl.mean(name)) for name in columns)
    return table.group_by(keys, maintain_order=True).agg(*means, pl.col(columns).std().name.suffix("_sd"))


def _format_interval(row: Row) -> str:
    return "" if row["eff_10khz_low"] is None else f"{row['eff_10khz_low']:.3f} to {row['eff_10khz_high']:.3f}"


def _format_fault(row: Row) -> str:
    return f"{row['fault']} {row['level']:g}"


def _format_tool(row: Row) -> str:
    if not row["tool"]:
        return ""
    name = f"{row['tool'].removesuffix('-published').title()} {row['version'] or ''}".strip()
    return f"{name}, misses its clock" if row["meets_timing"] == "false" else name


def format_students(table: pl.DataFrame) -> TextTable:
    """Format the student `table`: each model's FPGA cost and physics performance."""
    return _format_rows(
        table,
        {
            f"Model, on {table['signal'][0]}": lambda row: row["model"].removeprefix(
                "published-" if row["source"] == "published" else ""
            ),
            "Tool": _format_tool,
            "LUT": _make_formatter("lut", ",.0f"),
            "FF": _make_formatter("ff", ",.0f"),
            "DSP": _make_formatter("dsp", ",.0f"),
            "Cycles": _make_formatter("latency_cycles", ".3g"),
            "Interval": _make_formatter("interval", ".3g"),
            "Error": _make_formatter("mae", ".1f"),
            "Distance": _make_formatter("emd", ".1f"),
            "AUC": _make_formatter("auc", ".3f"),
            "Efficiency at 10\N{NO-BREAK SPACE}kHz": lambda row: (
                _TOO_FEW_EVENTS if row["reason"] else _make_formatter("eff_10khz", ".3f")(row)
            ),
            "68 % interval": _format_interval,
        },
    )


def format_performance(table: pl.DataFrame) -> TextTable:
    """Format the AUC and the distance to the teacher in `table`, by model and sample."""
    means = _aggregate_seeds(table, ["model", "sample"], "auc", "emd")
    auc_table = _format_pivot(
        means.drop_nulls("auc"),
        "Model",
        _make_formatter("model"),
        lambda row: f"AUC, {row['sample']}",
        _make_formatter("auc", ".3f"),
    )
    distance_table = _format_pivot(
        means,
        "Model",
        _make_formatter("model"),
        lambda row: f"Distance, {row['sample']}",
        _make_formatter("emd", ".2f"),
    )
    return [auc_row + distance_row[1:] for auc_row, distance_row in zip(auc_table, distance_table, strict=True)]


def format_working_points(table: pl.DataFrame) -> TextTable:
    """Format the efficiency on the first signal in `table`, by model and rate."""
    means = _aggregate_seeds(table.filter(signal=table["signal"][0]), ["model", "rate_khz"], "efficiency")
    return _format_pivot(
        means,
        f"Model, on {table['signal'][0]}",
        _make_formatter("model"),
        lambda row: f"{row['rate_khz']:g} kHz",
        lambda row: _make_formatter("efficiency", ".3f")(row) or _TOO_FEW_EVENTS,
    )


def format_trigger_gain(table: pl.DataFrame) -> TextTable:
    """Format the efficiency gain at the headline rate in `table`, by model and signal."""

    def format_gain(row: Row) -> str:
        seed_spread = "" if row["gain_sd"] is None else f" ({row['gain_sd']:.3f})"
        return (
            _TOO_FEW_EVENTS
            if row["gain"] is None
            else format_mean_and_sd(row["gain"], row["error"], "+.3f") + seed_spread
        )

    means = _aggregate_seeds(table.filter(rate_khz=HEADLINE_KHZ), ["model", "signal"], "gain", "error")
    return _format_pivot(means, "Model", _make_formatter("model"), _make_formatter("signal"), format_gain)


def format_paired_differences(table: pl.DataFrame) -> TextTable:
    """Format the efficiency differences at 10 kHz on the first signal in `table`, by baseline and student."""
    if table["student"].has_nulls():
        return _format_rows(table, {"Nothing to show": _make_formatter("reason")})
    rows = table.filter(signal=table["signal"][0], measure="eff_10khz").with_columns(
        difference_sd=(pl.col("error") ** 2 + pl.col("seed_error").fill_null(0) ** 2).sqrt()
    )
    return _format_pivot(
        rows,
        f"Baseline, on {table['signal'][0]}",
        _make_formatter("baseline"),
        _make_formatter("student"),
        lambda row: _make_formatter("difference", "+.3f")(row) or _TOO_FEW_EVENTS,
    )


def format_image_test(table: pl.DataFrame) -> TextTable:
    """Format the two-sample test results in `table`. Values at the limit of the toys are marked as bounds."""
    return _format_rows(
        table,
        {
            "Data": _make_formatter("sample"),
            "Events": _make_formatter("data_events", ",.0f"),
            "Of them signal": _make_formatter("signal_events", ",.0f"),
            "Reference events": _make_formatter("reference_events", ",.0f"),
            "Toys": _make_formatter("toys", ",.0f"),
            "t": _make_formatter("t", ".1f"),
            "p-value": lambda row: ("at most " if row["p_low"] == 0 else "") + f"{row['p_value']:.2g}",
            "Z": lambda row: ("at least " if row["p_low"] == 0 else "") + f"{row['z']:.2f}",
        },
    )


def format_faults(table: pl.DataFrame) -> TextTable:
    """Format the power and median Z in `table` by fault and method, at the median batch size."""
    batch_sizes = table["batch_size"].unique().sort()
    batch_size = batch_sizes[len(batch_sizes) // 2]
    return _format_pivot(
        table.filter(batch_size=batch_size),
        f"Fault and level, with {batch_size:,.0f} events",
        _format_fault,
        lambda row: row["method"].replace(":", ": "),
        lambda row: f"{row['power']:.2f} ({row['median_z']:.1f}{'*' if row['z_extrapolated'] == 'true' else ''})",
    )


def format_fault_half_events(table: pl.DataFrame) -> TextTable:
    """Format the default test's power in `table` next to that of the paper's settings with twice the events."""
    return _format_pivot(
        table.filter(method="default"),
        "Fault and level",
        _format_fault,
        lambda row: f"Default with {row['batch_size']:,.0f} / paper's with {row['paper_batch_size']:,.0f}",
        lambda row: f"{row['power']:.2f} / {row['paper_power']:.2f}",
    )


def format_fault_diagnosis(table: pl.DataFrame) -> TextTable:
    """Format the diagnosis outcomes in `table` by case and batch size, weighted by alarm count."""
    fraction_columns = {
        "Right": "right",
        "Right, with others": "with_others",
        "Called unknown": "missed",
        "Wrong": "wrong",
    }
    pooled_fractions = (pl.col(name).dot("alarms") / pl.sum("alarms") for name in fraction_columns.values())
    rows = table.group_by("case", "batch_size").agg(pl.sum("alarms"), *pooled_fractions).sort("case", "batch_size")
    count_columns = {
        "Case": _make_formatter("case"),
        "Events": _make_formatter("batch_size", ",.0f"),
        "Alarms": _make_formatter("alarms", ",.0f"),
    }
    return _format_rows(
        rows, count_columns | {heading: _make_formatter(name, ".3f") for heading, name in fraction_columns.items()}
    )


def format_variants(table: pl.DataFrame) -> TextTable:
    """Format each variant in `table` with its changed settings and recomputed results."""
    names = pl.col("result").str.extract(r"/([^/.]+)").drop_nulls().unique(maintain_order=True)
    return _format_rows(
        table.group_by("variant", "changes", maintain_order=True).agg(names.str.join(", ")),
        {
            "Variant": _make_formatter("variant"),
            "Changes": _make_formatter("changes"),
            "Results made again": lambda row: row["result"] or "none",
        },
    )


def format_inputs(table: pl.DataFrame) -> TextTable:
    """Format the size and SHA-256 of each input file in `table`."""
    return _format_rows(
        table,
        {
            "File": _make_formatter("file"),
            "Bytes": _make_formatter("bytes", ",.0f"),
            "SHA-256": _make_formatter("sha256"),
        },
    )
