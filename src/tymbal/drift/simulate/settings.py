"""Settings of simulated runs, and of the study's targets that use them. Layers count from 1, top to bottom."""

from dataclasses import dataclass, field
from typing import Annotated

from annotated_types import Interval, MinLen

from tymbal.core.errors import require
from tymbal.core.settings import Fraction, NonNegativeFloat, ValidatedSettings
from tymbal.drift.settings import Cell, Geometry, Reconstruction

_UpToTen = Annotated[float, Interval(ge=0, le=10)]
_UpToMillion = Annotated[float, Interval(ge=0, le=1e6)]
_AddedRateHz = Annotated[float, Interval(ge=0, le=1e7)]
_DelayNs = Annotated[float, Interval(ge=-1e4, le=1e4)]
_BatchSize = Annotated[int, Interval(ge=1000, le=100_000_000)]


@dataclass(frozen=True)
class Faults(ValidatedSettings):
    """The faults of simulated chambers. The defaults are healthy."""

    cathode: Annotated[float, Interval(ge=0, le=2)] = 1.0
    """Cathode voltage, as a fraction of its nominal value."""
    threshold: Annotated[float, Interval(ge=0.01, le=2)] = 1.0
    """Front-end threshold, as a fraction of its nominal value."""
    velocity: Annotated[float, Interval(ge=0.1, le=10)] = 1.0
    """Drift velocity, as a fraction of its nominal value."""
    chambers: tuple[int, ...] | None = None
    """The chambers that have those three faults; all of them if not given."""
    dead: tuple[Cell, ...] = ()
    """Cells that give no hits, each as (chamber, layer, wire)."""
    hot: tuple[tuple[int, int, int, _AddedRateHz], ...] = ()
    """Cells with more noise, each as (chamber, layer, wire, added rate in Hz)."""
    delayed: tuple[tuple[int, int, _DelayNs], ...] = ()
    """Layers whose hits are late, each as (chamber, layer, delay in ns)."""


@dataclass(frozen=True)
class ChamberSimulation(ValidatedSettings):
    """Healthy chambers under cosmic rays. The defaults are tuned to run 591."""

    muon_rate_hz: _UpToMillion = 75.0
    """Rate of muons through the middle plane of each chamber."""
    chamber_gaps_mm: Annotated[tuple[_UpToMillion, ...], MinLen(1)] = (70.0, 550.0)
    """Distances from each chamber to the next one below, repeated as needed."""
    resolution_mm: _UpToTen = 0.21
    """Scale of the error of a hit's drift distance for a vertical muon. The error has heavy tails."""
    inclined_resolution_mm: _UpToTen = 0.6
    """Additional error, in quadrature, per unit of slope."""
    inclined_speed_up: Annotated[float, Interval(ge=0, le=0.4)] = 0.13
    """Fraction by which drift times shrink at slope 1, since electrons from the track's near end arrive first."""
    near_wire_ns: _UpToMillion = 25.0
    """Drift time of a muon through the wire, whose nearest ionisation is at some distance. It adds in quadrature."""
    active_height: Fraction = 0.2
    """Fraction of a cell's height from which ionisation near the wall reaches the wire."""
    inefficiency: Fraction = 0.038
    """Probability that a crossed cell gives no hit, away from its walls."""
    wall_mm: _UpToTen = 1.15
    """Width of the insensitive strip at each side of a cell."""
    delta_ray: Fraction = 0.046
    """Probability of a delta ray in a crossed cell. It hides the muon if it passes closer to the wire."""
    stray: Fraction = 0.007
    """Probability, per crossed cell, that a delta ray fires an adjacent cell."""
    shower: Fraction = 0.084
    """Probability that a muon comes with a shower in a chamber."""
    shower_hits: Annotated[float, Interval(ge=1, le=64)] = 2.6
    """Mean number of hits in a shower."""
    afterpulse: Fraction = 0.016
    """Probability that a hit is followed by another in its cell."""
    dead_time_ns: _UpToMillion = 80.0
    """Dead time of a channel after a hit."""
    noise_hz: _UpToMillion = 14.2
    """Mean noise rate of a channel, bursts included."""
    noise_floor: Fraction = 0.2
    """Fraction of the noise rate that is equal in all channels."""
    noise_spread: _UpToTen = 1.25
    """Standard deviation, between channels, of the logarithm of the remaining rate."""
    burst_share: Fraction = 0.045
    """Fraction of the noise that comes in bursts of one channel."""
    burst_hits: Annotated[float, Interval(ge=1, le=1e5)] = 60.0
    """Mean number of hits in a burst."""
    burst_ms: Annotated[float, Interval(ge=1e-6, le=1e6)] = 0.7
    """Mean time from the start of a burst to each of its hits."""
    detector_seed: int = 0
    """Seed of the channels' noise rates, so that runs with different seeds come from the same detector."""


@dataclass(frozen=True)
class CosmicRunSettings(ValidatedSettings):
    """All settings of a simulated run except its length and seed."""

    geometry: Geometry = field(default_factory=Geometry)
    simulation: ChamberSimulation = field(default_factory=ChamberSimulation)
    faults: Faults = field(default_factory=Faults)


@dataclass(frozen=True)
class DriftStudy(ValidatedSettings):
    """The targets `drift_reconstruction`, `drift_throughput`, `drift_simulator` and `drift_display`."""

    reconstruction: Reconstruction = field(default_factory=Reconstruction)
    simulation: ChamberSimulation = field(default_factory=ChamberSimulation)
    seconds: Annotated[float, Interval(ge=1, le=3000)] = 100.0
    """Length of each simulated run."""
    noise_factors: Annotated[tuple[NonNegativeFloat, ...], MinLen(1)] = (1.0, 10.0)
    """Noise levels at which the methods are compared, as multiples of the simulation's."""
    runs: tuple[str, ...] = ()
    """Real cosmic runs for `drift_simulator` to compare with. Without any, it uses stored figures of run 591."""
    batch_hits: Annotated[tuple[_BatchSize, ...], MinLen(1)] = (10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000)
    """Batch sizes at which throughput is measured."""

    def check_consistency(self) -> None:
        """Raise `InputError` if the method needs stub words, or if a noise factor is repeated."""
        require(self.reconstruction.method != "firmware", "simulated runs have no stub words. Use another method.")
        require(len(set(self.noise_factors)) == len(self.noise_factors), "noise_factors has a duplicate.")
