"""Simulated cosmic runs in a stack of chambers, as raw words and their truth."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator
from tymbal.drift.hits import NS_PER_TICK, TICKS_PER_SECOND, Hits
from tymbal.drift.settings import Geometry
from tymbal.drift.simulate.settings import ChamberSimulation, Faults
from tymbal.drift.simulate.signals import HitKind, compute_noise_rates_hz, draw_crossings, draw_signals
from tymbal.drift.words import Words, encode_hits, encode_scintillator_hits

MAX_RUN_SECONDS, PART_SECONDS = 1e5, 20.0
MAX_READOUT_DELAY_TICKS = 300
"""The readout sends a hit with a delay below this, so words are slightly out of order."""
START_TICKS = 100_000

_MAX_HIT_COUNT = 30_000_000
_DEFAULT_SIMULATION, _DEFAULT_GEOMETRY, _NO_FAULTS = ChamberSimulation(), Geometry(), Faults()


@dataclass(frozen=True)
class SimulatedRun:
    """`words` are in readout order. `hits` are in time order. `crossing`, `side` and `kind` have a value per hit."""

    words: Words
    hits: Hits
    crossing: NDArray[np.int32]
    """The index in `crossings` of the muon that caused the hit, or -1."""
    side: NDArray[np.int8]
    """+1 if the muon passed the wire at larger x, -1 if at smaller, 0 for other kinds of hit."""
    kind: NDArray[np.uint8]
    crossings: Array


def _check_duration(seconds: float) -> None:
    """Raise `InputError` unless `seconds` is a valid length of a run."""
    require(
        0 < seconds <= MAX_RUN_SECONDS,
        f"seconds is {seconds}. Use a time above 0 and up to {MAX_RUN_SECONDS:,.0f} s.",
    )


def estimate_hit_rate_hz(simulation: ChamberSimulation, geometry: Geometry, faults: Faults) -> float:
    """Estimate the total hit rate of `geometry` under `simulation` and `faults`, without afterpulses or dead time."""
    hits_per_muon = 4 + simulation.shower * simulation.shower_hits
    noise_hz = float(compute_noise_rates_hz(simulation, geometry, faults).sum())
    return noise_hz + hits_per_muon * geometry.chambers * simulation.muon_rate_hz


def simulate_run(
    seconds: float,
    seed: int,
    simulation: ChamberSimulation = _DEFAULT_SIMULATION,
    geometry: Geometry = _DEFAULT_GEOMETRY,
    faults: Faults = _NO_FAULTS,
    *,
    part: int = 0,
    start_ticks: int = START_TICKS,
    scintillator: bool = False,
) -> SimulatedRun:
    """Simulate, in memory, `seconds` from `start_ticks` of the chambers of `geometry` under `simulation` and `faults`.

    Runs that differ in `seed` or `part` are independent. With `scintillator`, each muon also gives a scintillator word.
    """
    _check_duration(seconds)
    hit_count = seconds * estimate_hit_rate_hz(simulation, geometry, faults)
    require(
        hit_count <= _MAX_HIT_COUNT,
        f"{seconds:g} s would generate {hit_count:.2g} hits, over {_MAX_HIT_COUNT:,}. Lower the rates or the time.",
    )
    rng = create_generator(seed, "drift", part)
    duration_ticks = max(round(seconds * TICKS_PER_SECOND), 1)
    crossings = draw_crossings(rng, duration_ticks, simulation, geometry)
    signals = draw_signals(rng, duration_ticks, crossings, simulation, geometry, faults)
    crossings["n_hits"] = np.bincount(signals["crossing"][signals["kind"] == HitKind.MUON], minlength=len(crossings))
    crossings["t0_ticks"] += start_ticks

    hits = Hits(signals["ticks"] + start_ticks, signals["cell"].copy())
    words, word_ticks = encode_hits(hits, geometry), hits.ticks
    if scintillator:
        scintillator_ticks = np.unique(crossings["t0_ticks"]) + round(geometry.scintillator_delay_ns / NS_PER_TICK)
        words = np.concatenate([words, encode_scintillator_hits(scintillator_ticks, geometry)])
        word_ticks = np.concatenate([word_ticks, scintillator_ticks])
    readout_order = np.argsort(word_ticks + rng.integers(MAX_READOUT_DELAY_TICKS, size=len(words)), kind="stable")
    crossing, side, kind = (signals[name].copy() for name in ("crossing", "side", "kind"))
    return SimulatedRun(words[readout_order], hits, crossing, side, kind, crossings)


def simulate_parts(
    seconds: float,
    seed: int,
    simulation: ChamberSimulation = _DEFAULT_SIMULATION,
    geometry: Geometry = _DEFAULT_GEOMETRY,
    faults: Faults = _NO_FAULTS,
    *,
    part_seconds: float = PART_SECONDS,
    scintillator: bool = False,
) -> Iterator[SimulatedRun]:
    """Simulate `seconds` in bounded memory, as consecutive parts of `part_seconds`.

    `seed`, `simulation`, `geometry`, `faults` and `scintillator` are passed to `simulate_run`.
    """
    _check_duration(seconds)
    for part in range(int(np.ceil(seconds / part_seconds))):
        start_ticks = START_TICKS + round(part * part_seconds * TICKS_PER_SECOND)
        duration = min(part_seconds, seconds - part * part_seconds)
        yield simulate_run(
            duration, seed, simulation, geometry, faults, part=part, start_ticks=start_ticks, scintillator=scintillator
        )
