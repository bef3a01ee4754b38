"""Efficiency and resolution of both methods on simulated runs, and the cost of the hybrid method's firmware."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tymbal.core.errors import require
from tymbal.drift.hits import STUB_DTYPE, Stubs
from tymbal.drift.pipeline import find_stubs
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.reconstruct.validation import TruthMatch, match_to_truth
from tymbal.drift.settings import Method, Reconstruction
from tymbal.drift.simulate.run import simulate_parts
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.stats.intervals import compute_binomial_interval

METHODS: tuple[Method, ...] = ("exhaustive", "hybrid")
_ANGLE_EDGES_DEG = np.arange(0, 61, 7.5)
_ERROR_LIMITS = {"t0_ns": 60, "x0_mm": 3, "theta_mrad": 150}
_COST_KEYS = ("tool", "version", "lut", "ff", "dsp", "bram", "latency_cycles", "interval", "clock_ns")


def match_methods(
    duration_s: float, seed: int, simulation: ChamberSimulation, settings: Reconstruction
) -> dict[Method, TruthMatch]:
    """Simulate a run of `duration_s` seconds, and match the stubs of each method to the true muon crossings."""
    stubs: dict[Method, list[Stubs]] = {method: [] for method in METHODS}
    crossings = []
    for part in simulate_parts(duration_s, seed, simulation, settings.geometry):
        hits, _ = select_candidate_hits(part.hits, settings.geometry)
        crossings.append(part.crossings)
        for method in METHODS:
            stubs[method].append(find_stubs(hits, replace(settings, method=method)))
    truth = np.concatenate(crossings)
    require(len(truth), "the simulated run has no muon. Raise drift.seconds or drift.simulation.muon_rate_hz.")
    return {
        method: match_to_truth(np.concatenate(parts, dtype=STUB_DTYPE), truth, settings.geometry)
        for method, parts in stubs.items()
    }


def _generate_metric_rows(match: TruthMatch) -> Iterator[dict[str, Any]]:
    """Yield the summary of `match`, its efficiency in bins of angle, and the histogram of each error."""
    yield {"part": "summary", **match.compute_metrics()}
    angle_deg = np.abs(np.degrees(np.arctan(match.true_slope)))
    matched_counts, total_counts = (
        np.histogram(values, _ANGLE_EDGES_DEG)[0] for values in (angle_deg[match.is_found], angle_deg)
    )
    for index in np.flatnonzero(total_counts):
        lower_bound, upper_bound = compute_binomial_interval(matched_counts[index], total_counts[index])
        centre = _ANGLE_EDGES_DEG[index : index + 2].mean()
        yield {
            "part": "efficiency",
            "x": centre,
            "y": matched_counts[index] / total_counts[index],
            "y_low": lower_bound,
            "y_high": upper_bound,
        }
    for name, limit in _ERROR_LIMITS.items():
        counts, edges = np.histogram(match.errors[name], 48, (-limit, limit))
        for centre, count in zip((edges[1:] + edges[:-1]) / 2, counts, strict=True):
            yield {"part": name, "x": centre, "y": count / max(match.stub_count, 1)}


def compute_stub_metrics(
    duration_s: float,
    seed: int,
    simulation: ChamberSimulation,
    settings: Reconstruction,
    noise_factors: Iterable[float],
) -> pl.DataFrame:
    """Tabulate `match_methods(duration_s, seed, simulation, settings)` with the noise times each of `noise_factors`.

    The column `part` is `summary`, `efficiency` against angle, or the name of an error's histogram.
    """
    simulations = [(factor, replace(simulation, noise_hz=factor * simulation.noise_hz)) for factor in noise_factors]
    rows = [
        {"method": method, "noise_factor": factor} | row
        for factor, scaled_simulation in simulations
        for method, match in match_methods(duration_s, seed, scaled_simulation, settings).items()
        for row in _generate_metric_rows(match)
    ]
    return pl.DataFrame(rows, infer_schema_length=None).sort(pl.col("part") != "summary", maintain_order=True)


def append_cost_rows(table: pl.DataFrame, paths: Iterable[str | Path]) -> pl.DataFrame:
    """Append to `table` a row, whose `part` is `cost`, for each of `paths`, which are named `MODEL.TOOL.json`."""
    rows = []
    for path in map(Path, paths):
        cost = json.loads(path.read_text())
        rows.append({"part": "cost", "model": path.name.split(".")[0]} | {key: cost.get(key) for key in _COST_KEYS})
    return pl.concat([table, pl.DataFrame(rows)], how="diagonal_relaxed")
