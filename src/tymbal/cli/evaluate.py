"""`tymbal evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tymbal.cli.options import Bunches, Json, Seed, print_result
from tymbal.core.progress import log

if TYPE_CHECKING:
    from tymbal.stats.rates import WorkingPoint

app = typer.Typer()

_MAX_SWAPPED_AUC = 0.45


def _format_working_point(point: "WorkingPoint") -> str:
    """Format `point` as one line for the terminal."""
    # The threshold is printed at full precision, since tied events would pass a threshold that is rounded down.
    cut = f"{point.rate_khz:g} kHz: score > {point.threshold!r}"
    if point.efficiency is None:
        return f"{cut}. No efficiency: {point.reason}."
    format_spec = ".4f" if point.efficiency >= 0.01 else ".2g"
    interval = f"{point.efficiency_low:{format_spec}} to {point.efficiency_high:{format_spec}}"
    return (
        f"{cut}. Efficiency {point.efficiency:{format_spec}} (68 %: {interval}); "
        f"{point.background_events:,} background events pass, which is {point.achieved_rate_khz:.4g} kHz."
    )


@app.command()
def evaluate(
    background: Annotated[Path, typer.Argument(help="Scores of the background.")],
    signal: Annotated[Path, typer.Argument(help="Scores of the signal.")],
    rate: Annotated[
        list[float] | None, typer.Option(metavar="KHZ", help="A trigger rate; repeat it. By default 1, 3, 10 and 100.")
    ] = None,
    bunches: Bunches = 2544,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Give the AUC, and the efficiency at trigger rates. It compares two files of scores."""
    from tymbal.io.scores import read_scores
    from tymbal.stats.rates import RATES_KHZ, compute_crossing_rate_khz, compute_working_points
    from tymbal.stats.roc import compute_auc

    background_scores = read_scores(background)
    signal_scores = read_scores(signal)
    rates_khz = rate or [default for default in RATES_KHZ if default <= compute_crossing_rate_khz(bunches)]
    points = compute_working_points(background_scores, signal_scores, rates_khz, bunches=bunches, seed=seed)
    auc = compute_auc(background_scores, signal_scores)
    if auc < _MAX_SWAPPED_AUC:
        log.warning("%s: scores lower than %s. The background comes first: are they swapped?", signal, background)
    summary = {
        "auc": auc,
        "background_events": len(background_scores),
        "signal_events": len(signal_scores),
        "working_points": [asdict(point) for point in points],
    }
    heading = f"AUC {auc:.4f}, from {len(background_scores):,} background and {len(signal_scores):,} signal events."
    print_result(summary, as_json, "\n".join([heading, *map(_format_working_point, points)]))
