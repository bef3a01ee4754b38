"""The comparison of the simulator with real cosmic runs."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from tymbal.drift.hits import Hits
from tymbal.drift.pipeline import read_run
from tymbal.drift.settings import Geometry, Reconstruction
from tymbal.drift.simulate.observables import RUN_591, compute_observables
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation

_MAX_SIMULATED_SECONDS = 300.0
_BIN_EDGES = {
    "noise_hz": np.geomspace(1, 300, 15),
    "noise_in_100_ms": 2.0 ** np.arange(11),
    "cluster_hits": np.arange(2.5, 17),
    "drift_ns": np.arange(-20.0, 421, 10),
    "angle_deg": np.arange(-45.0, 46, 5),
    "residual_mm": np.linspace(0, 2, 21),
    "t0_difference_ns": np.arange(-60.0, 61, 4),
}


def _build_metric_table(source: str, metrics: dict[str, float]) -> pl.DataFrame:
    """Return a row, whose `part` is `figure`, for each of the `metrics` of `source`."""
    return pl.DataFrame(
        {"source": source, "part": "figure", "name": list(metrics), "value": np.array(list(metrics.values()))}
    )


def _build_observable_tables(source: str, hits: Hits, geometry: Geometry) -> list[pl.DataFrame]:
    """Return the metrics of the `hits` of `source` in `geometry`, and a normalised histogram of each observable."""
    samples, metrics = compute_observables(hits, geometry, source)
    tables = [_build_metric_table(source, metrics)]
    for name, edges in _BIN_EDGES.items():
        counts, _ = np.histogram(samples[name], edges)
        sample_count = max(len(samples[name]), 1)
        columns = {
            "low": edges[:-1],
            "high": edges[1:],
            "value": counts / sample_count,
            "error": np.sqrt(counts) / sample_count,
        }
        tables.append(pl.DataFrame({"source": source, "part": "histogram", "name": name} | columns))
    return tables


def build_comparison_table(
    duration_s: float, seed: int, simulation: ChamberSimulation, geometry: Geometry, runs: Iterable[str | Path]
) -> pl.DataFrame:
    """Tabulate the observables in `geometry` of each of `runs`, and of `duration_s` under `seed` and `simulation`.

    Without `runs`, the stored metrics of run 591 are used.
    """
    hits = simulate_run(min(duration_s, _MAX_SIMULATED_SECONDS), seed, simulation, geometry).hits
    run_tables = [
        table
        for run in runs
        for table in _build_observable_tables(Path(run).name, read_run(run, Reconstruction(geometry)).hits, geometry)
    ]
    simulation_tables = _build_observable_tables("Simulation", hits, geometry)
    return pl.concat(simulation_tables + (run_tables or [_build_metric_table("Run 591", RUN_591)]), how="diagonal")
