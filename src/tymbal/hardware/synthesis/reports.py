"""Reads AMD's reports: HLS estimates as text or XML, and Vivado's utilisation and timing summaries.

A parser raises `ValueError` with the cause, which `read_report` converts to an `InputError` that names the file.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tymbal.core.errors import require, require_file, translate_read_errors

MAX_REPORT_BYTES = 200_000_000
_NANOSECONDS_PER_UNIT = {"": 1, "ns": 1, "us": 1000, "ms": 1_000_000}
_UTILISATION_ROWS = {
    "LUTs": "(?:Slice|CLB) LUTs",
    "registers": "(?:Slice |CLB )?Registers",
    "DSPs": "DSP(?:s| Slices)",
    "block RAM": "Block RAM Tile",
}
_TIMING_LAST_LINE = re.compile(
    r"(\n +slack +-?\d+\.\d{3}"  # a constrained path
    r"|\n +(\S+ +){1,2}[rf]  \S+|\n +-{20,} +-{10,}"  # an unconstrained path, to a register or to a port
    r"|\n(M(in|ax) (Period|Skew)|(Low|High) Pulse Width) .* -?\d+\.\d{3} +\S+ +\S+"  # a pulse width check
    r"|\n-{80,})\n*\Z"  # a section with no path
)


@dataclass(frozen=True)
class VendorReport:
    """The values in a report. A value that the report does not contain is None."""

    tool: str
    """`vitis` for an HLS estimate, also one from Vivado HLS, and `vivado` for a synthesised netlist."""
    version: str
    part: str
    lut: int | None = None
    ff: int | None = None
    dsp: int | None = None
    bram: float | None = None
    bram_kbit: int | None = None
    """The size of the blocks that `bram` counts: 18 in HLS and 36 in Vivado."""
    latency_cycles: int | None = None
    interval: int | None = None
    """Latency and interval are both the worst case."""
    clock_ns: float | None = None
    """The target period. With several clocks, that of the clock which captures the path with the worst slack."""
    estimated_clock_ns: float | None = None
    slack_ns: float | None = None
    """The setup slack. HLS first subtracts its clock uncertainty from the period."""
    hold_slack_ns: float | None = None
    meets_timing: bool | None = None


def _extract_match(pattern: str, text: str, description: str) -> str:
    """Return group 1 of the first match of `pattern` in `text`. If there is none, the error names `description`."""
    if match := re.search(pattern, text, re.MULTILINE):
        return match[1].strip()
    raise ValueError(f"it has no {description}")


def _extract_after(text: str, heading: str) -> str:
    """Return the part of `text` after the first `heading`."""
    if heading not in text:
        raise ValueError(f"it has no section '{heading.strip()}'")
    return text.split(heading, 1)[1]


def _extract_hls_section(text: str, heading: str) -> str:
    """Return `text` from `heading` to the next heading, so that a missing table is not read from a later section."""
    return re.split(r"\n(?:== |\+ Latency)", _extract_after(text, heading), maxsplit=1)[0]


def _parse_table(text: str) -> list[list[str]]:
    """Return the cells in each row of the first table in `text`."""
    table = _extract_match(r"((?:^ *[+|].*[+|]\n)+)", text + "\n", "table")
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if "|" in line]


def _require_closed_table(text: str) -> None:
    """Raise `ValueError` unless `text` ends in a full-width table border, optionally followed by Vivado's footnotes."""
    lines = (line.strip() for line in text.splitlines())
    *_, row, border = ["", "", *(line for line in lines if line and not re.match(r"\*+ (Note|Warning)", line))]
    if not re.fullmatch(r"\+[-+]+\+", border) or not row.startswith("|") or len(border) < len(row):
        raise ValueError("its last table is incomplete")


def _parse_number(text: str) -> float:
    return float(_extract_match(r"\A(-?\d+\.?\d*)\Z", text, f"number where it has {text!r}"))


def _parse_count(text: str) -> int:
    return int(_extract_match(r"\A(\d+)\Z", text, f"count where it has {text!r}"))


def _parse_period_ns(text: str) -> float:
    number, _, unit = text.partition(" ")
    return _parse_number(number) * _NANOSECONDS_PER_UNIT[unit]


def _parse_cycles(text: str | None) -> int | None:
    """Parse a number of cycles. HLS writes `?` or `undef` if a loop has no fixed trip count, which gives None."""
    return int(text) if text and text.isdigit() else None


def _create_hls_report(
    version: str, part: str, resources: dict[str, str], latency: str | None, interval: str | None, periods: list[str]
) -> VendorReport:
    """Create a report from the text fields of an HLS estimate. `periods` are the target and the estimated one."""
    target_ns, estimated_ns = map(_parse_period_ns, periods)
    return VendorReport(
        "vitis",
        version,
        part,
        lut=_parse_count(resources["LUT"]),
        ff=_parse_count(resources["FF"]),
        dsp=_parse_count(next(count for name, count in resources.items() if name.startswith("DSP"))),
        bram=_parse_count(resources["BRAM_18K"]),
        bram_kbit=18,
        latency_cycles=_parse_cycles(latency),
        interval=_parse_cycles(interval),
        clock_ns=target_ns,
        estimated_clock_ns=estimated_ns,
        meets_timing=estimated_ns <= target_ns,
    )


def _parse_hls_header(text: str) -> tuple[str, str]:
    """Return the tool version and the part in the HLS report `text`."""
    return (
        _extract_match(r"^ *\* Version: +(\S+)", text, "version"),
        _extract_match(r"^ *\* Target device: +(\S+)", text, "part"),
    )


def _parse_hls_text(text: str) -> VendorReport:
    """Parse the `text` of `TOP_csynth.rpt`."""
    interface = _extract_after(text, "== Interface")
    _require_closed_table(interface)
    if len(_parse_table(interface)) < 2:
        raise ValueError("it has no ports")
    # Only the top function's row starts with a number or `?`. Those of instances and loops start with a name.
    top_row = re.search(r"^ *\| *[\d?]+ *\|.*", _extract_hls_section(text, "+ Latency"), re.MULTILINE)
    cycles = _parse_table(top_row[0])[0] if top_row else ["?", "?"]
    utilisation = _extract_hls_section(text, "== Utilization Estimates")
    # The detail tables also have a row `Total`, but no row `Available`.
    total_row = _extract_match(r"^(\|Total .*)\n\+.*\n\|Available", utilisation, "total of its resources")
    return _create_hls_report(
        *_parse_hls_header(text),
        resources=dict(zip(_parse_table(utilisation)[0], _parse_table(total_row)[0], strict=True)),
        latency=cycles[1],
        interval=cycles[-2],
        periods=_parse_table(_extract_hls_section(text, "+ Timing"))[1][1:3],
    )


def _parse_summary_top_row(section: str) -> dict[str, str]:
    """Return the cells of the top function's row in `section`, by column heading.

    A heading takes several lines, and from Vitis 2025 on it can span columns, so it is matched by position.
    """
    top_row = re.search(r"^ *\|\+ .*", section, re.MULTILINE)
    if not top_row:
        raise ValueError("it has no row for its top")
    heading_lines = re.findall(r"^ *\|.*", section[: top_row.start()], re.MULTILINE)
    cells = {}
    for cell in re.finditer(r"(?<=\|)[^|]+", top_row[0]):
        words = (line.split("|")[line.count("|", 0, cell.start())].strip() for line in heading_lines)
        cells[" ".join(words).strip()] = cell[0].strip()
    return cells


def _parse_hls_summary(text: str) -> VendorReport:
    """Parse the `text` of Vitis's `csynth.rpt`. It has a slack but no period, and its columns differ by version."""
    version, part = _parse_hls_header(text)
    # The report of Vitis 2020 ends after the first table. Later ones end in a table or in a sentence.
    is_2020 = version.startswith("2020")
    if is_2020 or _extract_after(text, "== HW Interfaces").rstrip().rpartition("\n")[2].lstrip()[:1] in "|+=*":
        _require_closed_table(text)
    top_row = _parse_summary_top_row(_extract_hls_section(text, "Performance & Resource Estimates"))
    lut, ff, dsp, bram = (
        0 if top_row[name] == "-" else _parse_count(top_row[name].split()[0]) for name in ("LUT", "FF", "DSP", "BRAM")
    )
    # Vitis 2020 prints the slack with the opposite sign.
    slack_ns = None if top_row["Slack"] == "-" else _parse_number(top_row["Slack"]) * (-1 if is_2020 else 1)
    return VendorReport(
        "vitis",
        version,
        part,
        lut,
        ff,
        dsp,
        bram,
        bram_kbit=18,
        latency_cycles=_parse_cycles(top_row["Latency (cycles)"]),
        interval=_parse_cycles(top_row["Interval"]),
        slack_ns=slack_ns,
        meets_timing=None if slack_ns is None else slack_ns >= 0,
    )


def _parse_hls_xml(text: str) -> VendorReport:
    """Parse the `text` of `TOP_csynth.xml`."""
    root = ElementTree.fromstring(text)

    def get_element_text(path: str) -> str:
        if (value := root.findtext(path)) is None:
            raise ValueError(f"it has no {path}")
        return value

    return _create_hls_report(
        version=get_element_text("ReportVersion/Version"),
        part=get_element_text("UserAssignments/Part"),
        resources={element.tag: element.text or "" for element in root.iterfind("AreaEstimates/Resources/*")},
        latency=root.findtext("PerformanceEstimates/SummaryOfOverallLatency/Worst-caseLatency"),
        interval=root.findtext("PerformanceEstimates/SummaryOfOverallLatency/Interval-max"),
        periods=[
            get_element_text("UserAssignments/TargetClockPeriod"),
            get_element_text("PerformanceEstimates/SummaryOfTimingAnalysis/EstimatedClockPeriod"),
        ],
    )


def _parse_vivado_header(text: str) -> tuple[str, str]:
    """Return the tool version and the part in the Vivado report `text`."""
    return (
        _extract_match(r"^\| Tool Version *: Vivado v\.(\S+)", text, "version"),
        _extract_match(r"^\| Device *: (\S+)", text, "part"),
    )


def _parse_utilisation(text: str) -> VendorReport:
    """Parse the `text` of Vivado's `report_utilization`, flat or hierarchical."""
    contents = _extract_match(r"Table of Contents\n-+\n((?:.+\n)+)", text, "table of contents")
    body = _extract_after(text, contents)
    _require_closed_table(_extract_after(body, contents.splitlines()[-1]))
    if "Utilization by Hierarchy" in contents:
        names, top_row, *_ = _parse_table(body)
        top_cells = {re.sub(r"DSP.*", "DSP", name): cell for name, cell in zip(names, top_row, strict=True)}
        lut, ff, dsp, ramb36, ramb18 = (
            _parse_number(top_cells[name].partition("(")[0])
            for name in ("Total LUTs", "FFs", "DSP", "RAMB36", "RAMB18")
        )
        bram = ramb36 + ramb18 / 2
    else:
        lut, ff, dsp, bram = (
            _parse_number(_extract_match(rf"^\| *{pattern}\*? *\|([^|]*)", text, f"row for {name}"))
            for name, pattern in _UTILISATION_ROWS.items()
        )
    return VendorReport("vivado", *_parse_vivado_header(text), int(lut), int(ff), int(dsp), bram, bram_kbit=36)


def _parse_clock_tables(text: str, title_pattern: str) -> list[list[str]]:
    """Return the cells, up to the setup slack, in each row of the tables in `text` whose title matches `title_pattern`.

    A row with a setup path ends in its capturing clock and its slack.
    """
    tables = re.findall(rf"^\| (?:{title_pattern}) Table\n.*\n.*\n\n(.+)\n.+\n((?:.+\n)*)", text, re.MULTILINE)
    # Slacks are right-aligned under their heading, and a cell with no value is blank.
    return [
        row[: heading.find("WNS(ns)") + len("WNS(ns)")].split() for heading, rows in tables for row in rows.splitlines()
    ]


def _find_clock_period(text: str, clock_rows: list[list[str]], slack_text: str | None) -> float | None:
    """Return the period in ns of the capturing clock of the entry of `clock_rows` whose slack is `slack_text`.

    If there is no such entry, return the period of the only clock in the report `text`, or None if it has several.
    """
    clock_summary = _extract_after(text, "| Clock Summary").split("\n| Intra Clock Table")[0]
    periods = {name: float(period) for name, period in re.findall(r"(\S+) +\{.*\} +([\d.]+)", clock_summary)}
    for row in clock_rows:
        if len(row) > 1 and row[-1] == slack_text:
            return periods.get(row[-2])
    return next(iter(periods.values())) if len(periods) == 1 else None


def _parse_timing(text: str) -> VendorReport:
    """Parse the `text` of Vivado's `report_timing_summary`."""
    clock_rows = _parse_clock_tables(text, "Intra Clock|Inter Clock|Other Path Groups")
    # Each table row has a section of paths. Vivado ends them with blank lines, which an editor may have removed.
    paths = _extract_after(text, "| Timing Details")
    section_count = paths.count("\nFrom Clock:")
    has_last_section = paths.endswith("\n\n\n") or (
        section_count >= len(_parse_clock_tables(text, ".+")) and _TIMING_LAST_LINE.search(paths[-10_000:])
    )
    if section_count < len(clock_rows) or not has_last_section:
        raise ValueError("its paths are incomplete")
    summary_table = _extract_after(text, "| Design Timing Summary")
    names, _, values = _extract_match(r"^ *(W[NH]S\(ns\).*\n[- ]+\n.+)", summary_table, "slack").split("\n")
    summary = dict(zip(re.split(" {2,}", names), values.split(), strict=True))
    # With no clock or no constrained path, Vivado prints NA or inf, and still states that all constraints are met.
    setup_ns, hold_ns = (
        None if summary.get(name, "NA") in ("NA", "inf") else _parse_number(summary[name])
        for name in ("WNS(ns)", "WHS(ns)")
    )
    is_met = "All user specified timing constraints are met" in text
    return VendorReport(
        "vivado",
        *_parse_vivado_header(text),
        clock_ns=_find_clock_period(text, clock_rows, summary.get("WNS(ns)")),
        slack_ns=setup_ns,
        hold_slack_ns=hold_ns,
        meets_timing=None if setup_ns is None else is_met and min(setup_ns, hold_ns or 0) >= 0,
    )


_PARSERS_BY_MARKER = {
    "<profile>": _parse_hls_xml,
    "HLS Report for": _parse_hls_text,
    "Synthesis Summary Report of": _parse_hls_summary,
    "\nUtilization Design Information": _parse_utilisation,
    "Timing Summary Report": _parse_timing,
}


def _find_top_report(directory: Path) -> Path:
    """Find the XML report of the top function in the HLS project under `directory`.

    A killed run leaves only the reports of inner functions. hls4ml and tymbal name a project after its top function.
    """
    reports = [path for path in directory.resolve().rglob("*csynth.xml") if path.match("*/*/syn/report/*")]
    require(reports, f"{directory}: is a directory with no HLS report in a syn/report. Pass a report file.")
    top_reports = [path for path in reports if path.name == "csynth.xml"] or [
        path for path in reports if path.parents[3].name == path.name.replace("_csynth.xml", "_prj")
    ]
    require(
        top_reports,
        f"{directory}: has no report of its top function. "
        "Either synthesis did not finish (see its log), or the top function's *_csynth.xml must be passed explicitly.",
    )
    require(
        len(top_reports) == 1,
        f"{directory}: holds {len(top_reports)} HLS solutions. Pass the directory or report of one solution.",
    )
    return top_reports[0]


def read_report(path: str | Path) -> VendorReport:
    """Read the report file `path`, or the HLS estimate if it is a project directory. A truncated report is an error."""
    path = _find_top_report(Path(path)) if Path(path).is_dir() else Path(path)
    size = require_file(path).stat().st_size
    require(
        size <= MAX_REPORT_BYTES,
        f"{path}: has {size:,} bytes, and a report may have {MAX_REPORT_BYTES:,}. Report fewer timing paths.",
    )
    with translate_read_errors(path, "a vendor report"):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        text = "\n".join(line.rstrip() for line in text.split("\n"))
        parsers = [parser for marker, parser in _PARSERS_BY_MARKER.items() for _ in range(text.count(marker))]
        command = re.search(
            r"^\| Command *: (?!report_utilization\b|report_timing_summary\b)(\w+).*\n", text, re.MULTILINE
        )
        cause = (
            f"is the output of {command[1]}, which is unsupported"
            if command
            else "is not a report in a supported format, or is truncated"
        )
        require(
            parsers,
            f"{path}: {cause}. "
            "Pass an HLS *_csynth.rpt or .xml, or the output of Vivado's report_utilization or report_timing_summary.",
        )
        require(len(parsers) == 1, f"{path}: holds {len(parsers)} reports. Write each to a separate file.")
        return parsers[0](text)
