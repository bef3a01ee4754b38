"""The campaign's events in one table: reconstructed from simulated words, or read from files."""

from collections.abc import Iterator

import polars as pl

from tymbal.core.errors import require
from tymbal.core.progress import track_progress
from tymbal.core.seeds import create_generator, derive_seed
from tymbal.drift.pipeline import Pipeline
from tymbal.drift.reconstruct.activity import create_activity_state
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.run import MAX_RUN_SECONDS, simulate_parts
from tymbal.drift.simulate.settings import ChamberSimulation, Faults
from tymbal.io.frames import convert_to_array
from tymbal.io.tables import read_table
from tymbal.monitor.adapters.drift_tubes import RAW_FEATURES, build_event_table
from tymbal.study.config.campaign import HEALTHY, NOMINAL, DqmStudy

_PART_SECONDS = 5.0


def _label_events(events: pl.DataFrame, fault: str, level: int, *, is_example: bool = False) -> pl.DataFrame:
    """Add the label columns to `events`. The features become one struct, so that they may have any names."""
    return events.select(
        fault=pl.lit(fault), level=pl.lit(level), example=is_example, features=pl.struct(pl.all().cast(pl.Float64))
    )


def simulate_run_events(
    event_count: int, faults: Faults, simulation: ChamberSimulation, settings: Reconstruction, seed: int, run_name: str
) -> pl.DataFrame:
    """Simulate and reconstruct a run with `faults` until `event_count` events have four hits.

    Return the events of all chambers, with the monitor's columns. `run_name` identifies the run in error messages.
    """
    pipeline = Pipeline(settings)
    activity = create_activity_state(settings)
    tables = []
    complete_count = 0
    parts = simulate_parts(
        MAX_RUN_SECONDS,
        seed,
        simulation,
        settings.geometry,
        faults,
        part_seconds=_PART_SECONDS,
        scintillator=settings.time == "scintillator",
    )
    for part_count, part in enumerate(parts, 1):
        for batch in pipeline.feed(part.words.tobytes()):
            tables.append(build_event_table(batch, settings, activity))
            complete_count += int((tables[-1]["n_hits"] == 4).sum())
        if complete_count >= event_count:
            break
        elapsed_s = part_count * _PART_SECONDS
        require(
            (complete_count + 1) * MAX_RUN_SECONDS >= event_count * elapsed_s,
            f"{run_name}: produced {complete_count} events with four hits in {elapsed_s:.0f} s, "
            f"and {event_count:,} are needed. Reduce the fault's strength, or raise drift.simulation.muon_rate_hz.",
        )
    return pl.concat(tables).filter((pl.col("n_hits") == 4).cum_sum() <= event_count).select(RAW_FEATURES)


def _simulate_campaign_runs(
    study: DqmStudy, simulation: ChamberSimulation, settings: Reconstruction, seed: int
) -> Iterator[pl.DataFrame]:
    runs = [(*condition, False) for condition in [(HEALTHY, NOMINAL), *study.conditions]]
    runs += [(*condition, True) for condition in study.examples]
    for name, level, is_example in track_progress(runs, "runs"):
        event_count = study.reference_events if name == HEALTHY else study.fault_events
        faults = study.simulated.get((name, level), Faults())
        run_seed = derive_seed(seed, name, str(level), is_example)
        events = simulate_run_events(event_count, faults, simulation, settings, run_seed, f"{name} {level}")
        yield _label_events(events, name, level, is_example=is_example)


def _read_campaign_files(study: DqmStudy, seed: int) -> Iterator[pl.DataFrame]:
    """Read and shuffle each file, as the authors' code does. For `study.examples`, half is the fault example."""
    columns = [*study.files.columns, *study.files.further_columns]
    for (name, level), path in zip([(HEALTHY, NOMINAL), *study.conditions], study.paths, strict=True):
        values = create_generator(seed, name, str(level)).permutation(convert_to_array(read_table(path, columns), path))
        events = pl.DataFrame(values.astype(float), columns, orient="row").fill_nan(None)
        if (name, level) in study.examples:
            yield _label_events(events[::2], name, level, is_example=True)
            events = events[1::2]
        study.validate_event_count(len(events.drop_nulls(study.files.columns)), path, is_healthy=name == HEALTHY)
        yield _label_events(events, name, level)


def build_campaign_events(
    study: DqmStudy, simulation: ChamberSimulation, settings: Reconstruction, seed: int
) -> pl.DataFrame:
    """Read or simulate the events of `study`, with the columns `fault`, `level`, `example` and `features`.

    `example` marks the events that the diagnosis learns from. Only a simulation uses `simulation` and `settings`.
    """
    if study.files.reference:
        return pl.concat(_read_campaign_files(study, seed))
    return pl.concat(_simulate_campaign_runs(study, simulation, settings, seed))
