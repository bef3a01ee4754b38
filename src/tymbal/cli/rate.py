"""`tymbal rate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tymbal.cli.options import Bunches, InputMask, Json, print_result

app = typer.Typer()
_COMMON_COLUMNS = ("rate_khz", "bunches", "cut", "threshold")


def _format_condition(row: dict[str, Any]) -> str:
    label = row["condition"].replace("_", ", ").replace("pileup", "pile-up")
    if row["events"] is None:
        return f"{label}: {row['reason']}."
    if row["first"] is not None:
        label += f" {row['first']}" + f" to {row['last']}" * (row["last"] != row["first"])
    if row["input"] is not None:
        label += f" (input {row['input']})"
    return (
        f"{label}: {row['achieved_rate_khz']:.5g} kHz (68 %: {row['achieved_rate_low_khz']:.5g} to "
        f"{row['achieved_rate_high_khz']:.5g}); {row['passed']:,} of {row['events']:,} events pass."
    )


@app.command("rate")
def print_trigger_rate(
    model: Annotated[Path, typer.Argument(help="A circuit.")],
    background: Annotated[Path, typer.Argument(help="Unbiased events that the circuit was not trained on.")],
    rate_khz: Annotated[float, typer.Option("--rate", metavar="KHZ", help="The highest rate allowed.")],
    bunches: Bunches = 2544,
    input_mask: InputMask = None,
    as_json: Json = False,
) -> None:
    """Find the integer cut for a trigger rate. Report its rate by pile-up, by run, and with a hot or dead region."""
    from tymbal.study.trigger_rate import build_file_rate_table

    table = build_file_rate_table(model, background, rate_khz, bunches, input_mask)
    overall_row = table.row(0, named=True)
    conditions = table.drop(_COMMON_COLUMNS).to_dicts()
    lines = [
        f"Accept an event when the firmware's output is above {overall_row['cut']} "
        f"(score > {overall_row['threshold']!r})."
    ]
    if overall_row["reason"]:
        lines.append(f"Do not rely on this cut: {overall_row['reason']}.")
    result = {name: overall_row[name] for name in (*_COMMON_COLUMNS, "reason")} | {"conditions": conditions}
    print_result(result, as_json, "\n".join([*lines, *map(_format_condition, conditions)]))
