"""`tymbal resources`: read the resources and timing in a vendor report."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from tymbal.cli.options import Json, print_result

app = typer.Typer()

_LABELS = {
    "family": "Family",
    "part": "Part",
    "lut": "LUTs",
    "ff": "Flip-flops",
    "carry": "Carry cells",
    "dsp": "DSPs",
    "bram": "Block RAMs",
    "bram_kbit": "Block size, kbit",
    "latency_cycles": "Latency, cycles",
    "interval": "Interval, cycles",
    "clock_ns": "Clock, ns",
    "estimated_clock_ns": "Estimated clock, ns",
    "fmax_mhz": "Fmax, MHz",
    "slack_ns": "Setup slack, ns",
    "hold_slack_ns": "Hold slack, ns",
    "stage_levels": "Levels per stage",
    "stage_delay_ns": "Delay per stage, ns",
    "simulated": "Vectors simulated",
    "proved": "Proved",
    "only_simulated": "Only simulated",
    "checks": "Passed in Vitis",
    "bitstream": "Bitstream",
}


def format_cost(cost: Mapping[str, Any]) -> str:
    """Format `cost`, the content of a cost file or a vendor report, as text with one value per line."""
    lines = [f"{cost['tool']} {cost['version']}"]
    for key, label in _LABELS.items():
        if (value := cost.get(key)) is not None:
            value = round(value, 4) if isinstance(value, float) else value
            lines.append(
                f"  {label:20} {', '.join(map(str, value)) or 'nothing' if isinstance(value, list) else value}"
            )
    if cost["meets_timing"] is False:
        lines.append("MISSES ITS CLOCK.")
    elif cost["meets_timing"] and cost.get("routed"):
        lines.append("Meets its clock.")
    elif cost["meets_timing"]:
        lines.append("The report shows no timing violation. That is final only if it is of a routed design.")
    if "max_levels" in cost and max(cost["stage_levels"]) > cost["max_levels"]:
        lines.append(f"A stage has more than the {cost['max_levels']} levels requested.")
    if "note" in cost:
        lines.append(cost["note"])
    if cost["tool"] == "vitis":
        lines.append("These are estimates of HLS. Vivado's LUT count after synthesis can be many times lower.")
    if "routed" in cost:
        lines.append("After place and route." if cost["routed"] else "After synthesis: routing is not included.")
    return "\n".join(lines)


@app.command("resources")
def run_resources(
    report: Annotated[Path, typer.Argument(help="An HLS report or project, or a Vivado utilisation or timing report.")],
    as_json: Json = False,
) -> None:
    """Read resources and timing from a Vitis or Vivado report."""
    from tymbal.hardware.synthesis.reports import read_report

    cost = asdict(read_report(report))
    print_result(cost, as_json, format_cost(cost))
