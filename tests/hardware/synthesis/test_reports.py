import random
from contextlib import suppress
from dataclasses import astuple

import pytest

from tests.limits import limit_memory
from tymbal.core.errors import InputError
from tymbal.hardware.synthesis.reports import MAX_REPORT_BYTES, read_report

V7, K26 = "xc7v585t-ffg1761-2", "xck26-sfvc784-2LV-c"
# Version, part, LUT, FF, DSP, BRAM and its size, latency, interval, clock, estimate, slacks, and whether it is met.
REPORTS = {
    "lgn_lt2_csynth.rpt": ("2021.1", V7, 19977, 856, 0, 0, 18, 3, 2, 6.25, 4.537, None, None, True),
    "lgn_log_csynth.rpt": ("2021.1", V7, 13973, 699, 0, 0, 18, 3, 2, 6.25, 4.51, None, None, True),
    "clgn_lt6_csynth.rpt": ("2021.1", V7, 44236, 5389, 0, 0, 18, 5, 3, 6.25, 54.285, None, None, False),
    **{
        f"hls4ml_myproject_csynth.{kind}": (
            *("2020.1", "xc7z020-clg400-1", 2532, 7969, 73, 0, 18, 10, 8, 5, 4.049, None, None, True),
        )
        for kind in ("rpt", "xml")
    },
    "get_discriminant_csynth.rpt": ("2018.2", "xa7a12tcsg325-1q", 0, 0, 0, 0, 18, 0, 0, 10, 0, None, None, True),
    "topk_sort_csynth.xml": ("2022.1", K26, 60979, 52110, 0, 0, 18, 1208, 1003, 10, 5.283, None, None, True),
    "hls4ml_vivado_synth.rpt": ("2020.1", "7z020clg400-1", 1526, 2428, 66, 0, 36, *[None] * 7),
    "dnd_vivado_synth.rpt": ("2020.1", "xczu9egffvb1156-2", 31277, 4555, 0, 0.5, 36, *[None] * 7),
    "divider_utilization_placed.rpt": ("2022.1", "xc7z020clg484-1", 2601, 3757, 0, 4, 36, *[None] * 7),
    "divider_timing_summary_routed.rpt": ("2022.1", "7z020-clg484", *[None] * 7, 10, None, 2.412, 0.029, True),
}
SUMMARY = """== Synthesis Summary Report of 'top'
+ General Information:
    * Version:        2022.2 (Build 1)
    * Target device:  xc7z020-clg400-1

+ Performance & Resource Estimates:

    +---------+-------+------+---------+--------+----------+---------+------+-------+----------+----------+
    | Modules | Issue |      | Latency | Latency| Iteration|         |      |       |          |          |
    | & Loops |  Type | Slack| (cycles)|  (ns)  |  Latency | Interval| BRAM |  DSP  |    FF    |    LUT   |
    +---------+-------+------+---------+--------+----------+---------+------+-------+----------+----------+
    |+ top    | Timing| -0.40|       12|  75.000|         -|        2|     -| 7 (3%)| 310 (~0%)| 1400 (2%)|
    | + inner |      -|  1.10|        4|  25.000|         -|        1|     -| 2 (1%)|  90 (~0%)|  600 (1%)|
    +---------+-------+------+---------+--------+----------+---------+------+-------+----------+----------+

== HW Interfaces
* TOP LEVEL CONTROL
+-----------+-------+
| ap_clk    | clock |
+-----------+-------+
"""
VIVADO = """| Tool Version : Vivado v.2024.2 (lin64)
| Device       : xcvc1902-vsva2197-2MP-e-S

Utilization Design Information

Table of Contents
-----------------
1. {heading}

1. {heading}
------------

+----------+
{rows}
+---------------------------------------------------------------------------------------+
* Note: A remark on the table
"""


@pytest.mark.parametrize("name", REPORTS)
def test_read_report_returns_values_of_real_reports(data, tmp_path, name):
    expected = ("vitis" if "csynth" in name else "vivado", *REPORTS[name])
    assert astuple(read_report(data / "reports" / name)) == expected
    (tmp_path / "saved.txt").write_text(
        (data / "reports" / name).read_text().replace("\n", " \n"), "utf-8-sig", newline="\r\n"
    )
    assert astuple(read_report(tmp_path / "saved.txt")) == expected


@pytest.mark.parametrize("name", REPORTS)
def test_read_report_rejects_truncated_report(data, tmp_path, name):
    original = (data / "reports" / name).read_bytes()
    for percent in (1, 5, 20, 35, 50, 65, 80, 90, 97):
        (tmp_path / name).write_bytes(original[: len(original) * percent // 100])
        with pytest.raises(InputError, match="truncated"):
            read_report(tmp_path / name)


def test_negative_slack_fails_timing(data, tmp_path):
    text = (data / "reports/divider_timing_summary_routed.rpt").read_text().replace(" 2.412 ", "-0.412 ", 1)
    (tmp_path / "timing.rpt").write_text(text.replace("All user specified timing constraints are met", "Not met"))
    report = read_report(tmp_path / "timing.rpt")
    assert (report.slack_ns, report.meets_timing) == (-0.412, False)


def test_unknown_latency_is_none(data, tmp_path):
    text = (data / "reports/lgn_lt2_csynth.rpt").read_text()
    (tmp_path / "loop.rpt").write_text(text.replace("|        3|        3|", "|        ?|        ?|"))
    assert astuple(read_report(tmp_path / "loop.rpt"))[8:10] == (None, 2)


@pytest.mark.parametrize("name", ["csynth.xml", "sort_csynth.xml"])
def test_read_report_selects_top_function_in_project_directory(data, tmp_path, name):
    directory, original = (
        tmp_path / "sort_prj/solution1/syn/report",
        (data / "reports/topk_sort_csynth.xml").read_bytes(),
    )
    directory.mkdir(parents=True)
    (directory / "inner_csynth.xml").write_bytes(original)
    with pytest.raises(InputError, match="did not finish"):
        read_report(tmp_path)
    (directory / name).write_bytes(original)
    assert {read_report(path).lut for path in (tmp_path, directory, *directory.parents[:3])} == {60979}


@pytest.mark.parametrize("name", ["hls4ml_myproject_csynth.rpt", "get_discriminant_csynth.rpt", "dnd_vivado_synth.rpt"])
def test_read_report_rejects_truncated_last_table(data, tmp_path, name):
    original = (data / "reports" / name).read_text().rstrip()
    for removed_count in range(1, 80):
        (tmp_path / name).write_text(original[:-removed_count])
        with pytest.raises(InputError, match="truncated"):
            read_report(tmp_path / name)


def test_read_report_rejects_timing_report_truncated_between_paths(data, tmp_path):
    original = (data / "reports/divider_timing_summary_routed.rpt").read_text()
    for percent in (3, 10, 30):
        (tmp_path / "timing.rpt").write_text(original[: original.index("Slack (MET)", len(original) * percent // 100)])
        with pytest.raises(InputError, match="truncated"):
            read_report(tmp_path / "timing.rpt")


def test_setup_only_timing_report_has_no_hold_slack(data, tmp_path):
    lines = (data / "reports/divider_timing_summary_routed.rpt").read_text().split("\n")
    header_index = next(index for index, line in enumerate(lines) if "WNS(ns)" in line)
    start, stop = (lines[header_index].index(name) for name in ("WHS(ns)", "WPWS(ns)"))
    lines[header_index : header_index + 3] = [
        line[:start] + line[stop:] for line in lines[header_index : header_index + 3]
    ]
    (tmp_path / "timing.rpt").write_text("\n".join(lines))
    assert astuple(read_report(tmp_path / "timing.rpt"))[-3:] == (2.412, None, True)


def test_clock_period_in_microseconds_is_converted(data, tmp_path):
    text = (data / "reports/clgn_lt6_csynth.rpt").read_text()
    (tmp_path / "slow.rpt").write_text(text.replace(" 6.25 ns", " 0.10 us"))
    assert astuple(read_report(tmp_path / "slow.rpt"))[-5:] == (100, 54.285, None, None, True)


def test_vitis_summary_returns_top_row(tmp_path):
    (tmp_path / "csynth.rpt").write_text(SUMMARY)
    expected = ("vitis", "2022.2", "xc7z020-clg400-1", 1400, 310, 7, 0, 18, 12, 2, None, None, -0.4, None, False)
    assert astuple(read_report(tmp_path / "csynth.rpt")) == expected
    for size in range(60, len(SUMMARY) - 1, 7):
        (tmp_path / "csynth.rpt").write_text(SUMMARY[:size])
        with pytest.raises(InputError, match="truncated"):
            read_report(tmp_path / "csynth.rpt")


def test_vitis_2020_summary_ends_early_and_negates_slack(tmp_path):
    """Vitis 2020 prints a slack of -0.87 for a 6.43 ns estimate with a 10 ns period and 27 % uncertainty."""
    (tmp_path / "csynth.rpt").write_text(SUMMARY.replace("2022.2", "2020.2").split("== HW")[0])
    report = read_report(tmp_path / "csynth.rpt")
    assert (report.lut, report.slack_ns, report.meets_timing) == (1400, 0.4, True)


@pytest.mark.parametrize(
    ("heading", "rows"),
    [
        ("Netlist Logic", "| Registers | 20 |\n| CLB LUTs* | 111 |\n| Block RAM Tile | 3.5 |\n| DSP Slices | 7 |"),
        (
            "Utilization by Hierarchy",
            "| Instance | Total LUTs | Logic LUTs | FFs | RAMB36 | RAMB18 | URAM | DSP Blocks |\n"
            "| top | 111(0.01%) | 100 | 20 | 2 | 3 | 9 | 7 |\n|   inner | 50 | 50 | 1 | 0 | 0 | 0 | 0 |",
        ),
    ],
    ids=["versal", "hierarchical"],
)
def test_read_report_parses_versal_and_hierarchical_utilisation(tmp_path, heading, rows):
    (tmp_path / "used.rpt").write_text(VIVADO.format(heading=heading, rows=rows))
    assert astuple(read_report(tmp_path / "used.rpt"))[3:7] == (111, 20, 7, 3.5)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("hls4ml_vivado_synth.rpt", "1526", "1,526"),
        ("hls4ml_myproject_csynth.rpt", " 2532|", "-2532|"),
        ("hls4ml_myproject_csynth.xml", ">4.049<", ">nan<"),
    ],
)
def test_read_report_rejects_malformed_number(data, tmp_path, name, old, new):
    (tmp_path / name).write_text((data / "reports" / name).read_text().replace(old, new))
    with pytest.raises(InputError, match="it has no"):
        read_report(tmp_path / name)


def test_missing_top_row_is_not_replaced_by_inner_function(data, tmp_path):
    text = (data / "reports/hls4ml_myproject_csynth.rpt").read_text()
    start = text.index("    +--", text.index("+ Latency"))
    (tmp_path / "a.rpt").write_text(text[:start] + "    N/A\n" + text[text.index("    + Detail", start) :])
    report = read_report(tmp_path / "a.rpt")
    assert (report.lut, report.latency_cycles, report.interval) == (2532, None, None)
    (tmp_path / "a.rpt").write_text(SUMMARY.replace("|+ top ", "| + top"))
    with pytest.raises(InputError, match="no row for its top"):
        read_report(tmp_path / "a.rpt")


def test_read_report_rejects_concatenated_reports(data, tmp_path):
    names = ("hls4ml_vivado_synth.rpt", "divider_utilization_placed.rpt")
    (tmp_path / "both.rpt").write_text("".join((data / "reports" / name).read_text() for name in names))
    with pytest.raises(InputError, match="holds 2 reports"):
        read_report(tmp_path / "both.rpt")


def test_read_report_rejects_oversized_file_without_reading(tmp_path):
    with (tmp_path / "run.dat").open("wb") as file:
        file.truncate(MAX_REPORT_BYTES + 1)
    with limit_memory(50), pytest.raises(InputError, match="may have"):
        read_report(tmp_path / "run.dat")


@pytest.mark.parametrize("name", [name for name in REPORTS if "lgn" not in name and "timing" not in name])
def test_read_report_with_deleted_lines_fails_or_returns_correct_values(data, tmp_path, name):
    lines = (data / "reports" / name).read_text().splitlines(True)
    expected_values = ("vitis" if "csynth" in name else "vivado", *REPORTS[name])
    rng = random.Random(0)
    results = []
    for start in range(70):
        (tmp_path / name).write_text("".join(lines[:start] + lines[start + rng.choice([1, 1, 2, 5, 20]) :]))
        with suppress(InputError):
            results.append(astuple(read_report(tmp_path / name)))
    # Most deleted lines hold no value that is read, and some hold the version or the part.
    assert 10 <= results.count(expected_values) <= len(results) < 70
    for values in results:
        assert all(value in (None, expected) for value, expected in zip(values, expected_values, strict=True))


def make_timing_report(worst_slack, intra_rows, inter_rows=(), group_rows=()):
    """Make a timing summary with the clocks idle (1 ns), fast (4 ns) and slow (8 ns). A row is its names and slack."""
    tables = ""
    for title, headings, rows in (
        ("Intra Clock", ["Clock"], intra_rows),
        ("Inter Clock", ["From Clock", "To Clock"], inter_rows),
        ("Other Path Groups", ["Path Group", "From Clock", "To Clock"], group_rows),
    ):
        tables += f"| {title} Table\n| -----\n-----\n\n"
        for *names, slack in ([*headings, "WNS(ns)"], ["-----"] * (len(headings) + 1), *rows):
            last_cell = "WPWS(ns)" if slack == "WNS(ns)" else "0.001"
            tables += "".join(f"{name:20}" for name in names) + f"{slack:>12}{last_cell:>12}\n"
        tables += "\n\n"
    paths = "\nFrom Clock:  fast\n" * len([*intra_rows, *inter_rows, *group_rows])
    return (
        "| Tool Version : Vivado v.2025.1 (lin64)\n| Device : xcvc1902\n\nTiming Summary Report\n\n"
        f"| Design Timing Summary\n\n  WNS(ns)  WHS(ns)\n  -------  -------\n  {worst_slack}  0.010\n\n"
        "All user specified timing constraints are met.\n\n| Clock Summary\n\n"
        "idle  {0.000 0.500}  1.000  1000.000\n  fast  {0.000 2.000}  4.000  250.000\n"
        "slow  {0.000 4.000}  8.000  125.000\n"
        f"\n{tables}| Timing Details\n{paths}      slack      {worst_slack}\n\n\n\n"
    )


@pytest.fixture
def case_reports(data):
    """The directory of real reports of 2025 and of Versal parts."""
    return data.parent / "cases/reports"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vitis_2025_csynth.rpt", (127264, 5127, 3334, 4, 18, 20, 7, None, None, 0.28, None, True)),
        ("versal_timing.rpt", (*[None] * 7, 4.0, None, 0.058, 0.01, True)),
        ("trimmed_timing.rpt", (*[None] * 7, 10.0, None, 6.539, None, True)),
    ],
)
def test_read_report_returns_values_of_2025_versal_and_trimmed_reports(case_reports, name, expected):
    assert astuple(read_report(case_reports / name))[3:] == expected


@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n"])
def test_read_report_ignores_trailing_blank_lines(data, case_reports, tmp_path, ending):
    paths = [*(data / "reports" / name for name in REPORTS), *case_reports.glob("*_timing.rpt")]
    for path in paths:
        (tmp_path / path.name).write_text(path.read_text().rstrip() + ending)
        assert read_report(tmp_path / path.name) == read_report(path)


@pytest.mark.parametrize(
    ("intra_rows", "inter_rows", "group_rows", "expected_ns"),
    [
        ([("idle", ""), ("  fast", "0.100"), ("slow", "0.500")], [], [], 4),
        ([("idle", ""), ("  fast", "0.500"), ("slow", "0.100")], [], [], 8),
        ([("  fast", "0.500")], [("fast", "slow", "0.100"), ("slow", "idle", "")], [], 8),
        ([("slow", "0.500")], [], [("**async_default**", "slow", "fast", "0.100")], 4),
        ([("slow", "0.500")], [], [], None),
    ],
    ids=["fast", "slow", "crossing", "path-group", "unknown"],
)
def test_read_report_returns_period_of_clock_with_worst_slack(
    tmp_path, intra_rows, inter_rows, group_rows, expected_ns
):
    (tmp_path / "timing.rpt").write_text(make_timing_report("0.100", intra_rows, inter_rows, group_rows))
    report = read_report(tmp_path / "timing.rpt")
    assert (report.clock_ns, report.slack_ns) == (expected_ns, 0.1)


def test_timing_report_needs_its_last_line_but_no_blank_lines(tmp_path):
    text = make_timing_report("0.100", [("fast", "0.100")]).rstrip()
    (tmp_path / "timing.rpt").write_text(text)
    assert read_report(tmp_path / "timing.rpt").clock_ns == 4
    for removed_count in range(1, 60):
        (tmp_path / "timing.rpt").write_text(text[:-removed_count])
        with pytest.raises(InputError, match="truncated"):
            read_report(tmp_path / "timing.rpt")


def test_vitis_2025_summary_has_one_heading_over_both_latency_columns(tmp_path):
    text = SUMMARY.replace("+ Performance", "* Performance").replace("| Latency | Latency|", "|      Latency     |")
    (tmp_path / "csynth.rpt").write_text(text)
    assert astuple(read_report(tmp_path / "csynth.rpt"))[3:10] == (1400, 310, 7, 0, 18, 12, 2)


@pytest.mark.parametrize(
    ("command", "title"),
    [
        ("report_accelerator_utilization", "Accelerator Utilization Design Information"),
        ("report_power", "Power Report"),
    ],
)
def test_read_report_names_unsupported_vivado_command(tmp_path, command, title):
    text = f"| Command      : {command} -file a.rpt\n" + VIVADO.replace("Utilization Design Information", title)
    (tmp_path / "a.rpt").write_text(text)
    with pytest.raises(InputError, match=f"{command}, which is unsupported") as error:
        read_report(tmp_path / "a.rpt")
    assert "damaged" not in str(error.value)


def test_read_report_rejects_real_accelerator_utilisation(case_reports):
    with pytest.raises(InputError, match="report_accelerator_utilization, which is unsupported"):
        read_report(case_reports / "kernel_utilisation.rpt")


def test_missing_utilisation_row_is_named_without_regular_expression(tmp_path):
    (tmp_path / "a.rpt").write_text(VIVADO.format(heading="Netlist Logic", rows="| Registers | 20 |"))
    with pytest.raises(InputError, match=r"\(it has no row for LUTs\)"):
        read_report(tmp_path / "a.rpt")
