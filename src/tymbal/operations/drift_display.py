"""The event display: all chambers at the time of one muon."""

from pathlib import Path

import numpy as np
import polars as pl

from tymbal.core.errors import InputError, require
from tymbal.drift.geometry import compute_layer_z_mm, compute_wire_x_mm, list_cells
from tymbal.drift.hits import NS_PER_TICK, Hits, Stubs, build_hit_table, build_stub_table
from tymbal.drift.pipeline import find_stubs, read_batches
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.reconstruct.events import compute_hit_window
from tymbal.drift.settings import Geometry, Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.plots.drift_display import plot_event_display
from tymbal.plots.style import require_figure_output, save_figure

_SIMULATED_SECONDS = 2.0


def _build_position_table(hits: Hits, geometry: Geometry) -> pl.DataFrame:
    """Return the table of `hits`, with the position `x_mm, z_mm` of each one's wire in `geometry`."""
    z_mm = compute_layer_z_mm(geometry)[hits.layer]
    return build_hit_table(hits).with_columns(x_mm=compute_wire_x_mm(geometry, hits), z_mm=z_mm)


def build_display_table(hits: Hits, stubs: Stubs, stub_index: int, settings: Reconstruction) -> pl.DataFrame:
    """Tabulate the cells of `settings.geometry`, and the `hits` and `stubs` at the time of `stubs[stub_index]`.

    The column `part` is `cell`, `hit` or `stub`. A hit's drift distance is relative to the t0 of the stub in its
    chamber, or to the t0 of `stubs[stub_index]` if its chamber has no stub.
    """
    geometry, t0_ticks = settings.geometry, stubs["t0_ticks"][stub_index]
    min_drift_ticks, max_drift_ticks = compute_hit_window(settings)
    nearby_stubs = stubs[np.abs(stubs["t0_ticks"] - t0_ticks) <= max_drift_ticks]
    chamber_t0_ticks = np.full(geometry.chambers, t0_ticks)
    chamber_t0_ticks[nearby_stubs["chamber"]] = nearby_stubs["t0_ticks"]
    chamber_t0_ticks[stubs["chamber"][stub_index]] = t0_ticks
    drift_ticks = hits.ticks - chamber_t0_ticks[hits.chamber]
    is_in_window = (drift_ticks >= min_drift_ticks) & (drift_ticks <= max_drift_ticks)
    drift_mm = np.maximum(drift_ticks[is_in_window], 0) * NS_PER_TICK * geometry.drift_velocity_mm_per_ns
    cells = list_cells(geometry).ravel()
    cell_table = _build_position_table(Hits(np.zeros(len(cells), np.int64), cells), geometry).drop("ticks")
    tables = {
        "stub": build_stub_table(nearby_stubs).with_columns(
            after_ns=(pl.col("t0_ticks") - int(t0_ticks)) * NS_PER_TICK
        ),
        "hit": _build_position_table(hits[is_in_window], geometry).with_columns(drift_mm=drift_mm),
        "cell": cell_table.with_columns(width_mm=geometry.cell_width_mm, height_mm=geometry.cell_height_mm),
    }
    return pl.concat(
        [table.select(pl.lit(part).alias("part"), pl.all()) for part, table in tables.items() if len(table)],
        how="diagonal",
    )


def simulate_display_table(seed: int, simulation: ChamberSimulation, settings: Reconstruction) -> pl.DataFrame:
    """Simulate a run with `seed`, `simulation` and `settings`, and tabulate the time window with the most stubs."""
    hits = simulate_run(_SIMULATED_SECONDS, seed, simulation, settings.geometry).hits
    stubs = find_stubs(select_candidate_hits(hits, settings.geometry)[0], settings)
    require(len(stubs), "the simulated run has no stub to show. Raise drift.simulation.muon_rate_hz.")
    window_ends = np.searchsorted(stubs["t0_ticks"], stubs["t0_ticks"] + compute_hit_window(settings)[1])
    return build_display_table(hits, stubs, int(np.argmax(window_ends - np.arange(len(stubs)))), settings)


def draw_stub(run: str | Path, stub_index: int, settings: Reconstruction, output: str | Path) -> dict[str, int]:
    """Reconstruct `run` with `settings`, and save the event display of stub `stub_index` to `output`.

    Return the numbers of `wire_hits` and `stubs` in the figure.
    """
    require_figure_output(output)
    stub_count = 0
    for batch in read_batches(run, settings):
        if stub_index < stub_count + len(batch.stubs):
            table = build_display_table(batch.hits, batch.stubs, stub_index - stub_count, settings)
            title = f"{Path(run).name}, stub {stub_index}, by the {settings.method} method"
            save_figure(plot_event_display(table, title), output)
            return {"wire_hits": len(table.filter(part="hit")), "stubs": len(table.filter(part="stub"))}
        stub_count += len(batch.stubs)
    raise InputError(f"{run}: has {stub_count:,} stubs, and so no stub {stub_index}. Stubs are numbered from 0.")
