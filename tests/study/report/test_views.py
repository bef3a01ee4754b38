"""Formatting of the report's tables."""

import statistics

import polars as pl

from tests.study.report.synthetic_results import create_tables
from tymbal.study.report import views
from tymbal.study.report.results import read_result_table


def normalize_spaces(text_table):
    return [[cell.replace("\N{NO-BREAK SPACE}", " ") for cell in row] for row in text_table]


def test_format_working_points_averages_only_complete_seeds():
    efficiencies = {10.0: [0.3, 0.4, 0.8], 1.0: [0.1, None, 0.1]}
    rows = [("lgn", "top", rate, value) for rate, values in efficiencies.items() for value in values]
    table = pl.DataFrame(
        [*rows, ("lgn", "other", 10.0, 0.0)], ["model", "signal", "rate_khz", "efficiency"], orient="row"
    )
    assert normalize_spaces(views.format_working_points(table)) == [
        ["Model, on top", "10 kHz", "1 kHz"],
        ["lgn", f"0.500 ± {statistics.stdev(efficiencies[10.0]):.3f}", "too few events"],
    ]


def test_format_paired_differences_combines_event_and_seed_errors():
    assert normalize_spaces(views.format_paired_differences(create_tables()["paired"]))[1] == [
        "qkeras",
        "+0.200 ± 0.050",
        "+0.200 ± 0.050",
    ]


def test_format_fault_diagnosis_weights_by_alarm_count():
    assert views.format_fault_diagnosis(create_tables()["fault_diagnosis"])[1] == [
        "taught",
        "500",
        "200",
        "0.950",
        *["0.000"] * 2,
        "0.050",
    ]


def test_read_result_table_keeps_numeric_names_as_strings(tmp_path):
    (tmp_path / "students.csv").write_text("model,version,lut,reason\n007,0.70,12,\n")
    assert read_result_table(tmp_path / "students.csv").row(0) == ("007", "0.70", 12.0, None)
