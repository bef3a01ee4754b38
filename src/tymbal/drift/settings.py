"""Settings of the chambers and the reconstruction. Layers count from 1, top to bottom."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from tymbal.core.errors import require
from tymbal.core.settings import Fraction, ValidatedSettings

Method = Literal["exhaustive", "hybrid", "firmware"]
Time = Literal["stub", "scintillator"]
Engine = Literal["cpu", "gpu"]
Stage = Literal["hits", "stubs", "events"]
Cell = tuple[int, int, int]

BLOCK_BYTES = 1 << 23
"""The number of bytes of a run that are read at a time."""

_CellSize = Annotated[float, Interval(ge=1, le=1000)]
_Fpga = Annotated[int, Interval(ge=0, le=7)]
_Channel = Annotated[int, Interval(ge=0, le=511)]
_FitScale = Annotated[float, Interval(ge=0.01, le=100)]


@dataclass(frozen=True)
class Geometry(ValidatedSettings):
    """Chambers of four staggered layers, and their cabling. The defaults are the Legnaro chambers."""

    chambers: Annotated[int, Interval(ge=1, le=32)] = 4
    """Number of chambers."""
    wires: Annotated[int, Interval(ge=4, le=64)] = 16
    """Number of cells in a layer."""
    cell_width_mm: _CellSize = 42.0
    """Distance between the wires of a layer."""
    cell_height_mm: _CellSize = 13.0
    """Distance between layers."""
    stagger: tuple[int, int, int, int] = (0, 1, 0, 1)
    """Position of wire 0 in layers 1 to 4, in half cells."""
    drift_velocity_mm_per_ns: Annotated[float, Interval(ge=1e-4, le=100)] = 21 / 390
    """Drift velocity of the electrons."""
    chambers_per_fpga: Annotated[int, Interval(ge=1, le=32)] = 2
    """Number of chambers that one board reads, each on 4 * wires consecutive channels."""
    layer_of_channel: tuple[int, int, int, int] = (1, 3, 2, 4)
    """Layer of the channels whose number modulo 4 is 0, 1, 2 and 3."""
    recabled: tuple[tuple[_Fpga, _Channel, int, int, int], ...] = ()
    """Exceptions to that channel map, each as (FPGA, channel, chamber, layer, wire)."""
    masked: tuple[Cell, ...] = ()
    """Dead or hot cells, each as (chamber, layer, wire). Their hits are counted, and never used in a stub."""
    scintillator: tuple[_Fpga, _Channel] = (1, 128)
    """The scintillator's FPGA and channel."""
    scintillator_delay_ns: Annotated[float, Interval(ge=-1000, le=1000)] = 144.35
    """Time from the muon's passage to the scintillator's hit."""
    legacy_stub_origin_mm: Annotated[float, Interval(ge=-1000, le=64_000)] = 441.0
    """Position, in a board's first chamber, of x = 0 of the stub words of the legacy layout."""

    def check_consistency(self) -> None:
        """Raise `InputError` unless the chambers fit the boards, and the drift time and every listed cell are valid."""
        require(
            4 * self.wires * self.chambers_per_fpga <= 512,
            f"chambers_per_fpga is {self.chambers_per_fpga}, but a board has 512 channels. "
            f"Use at most {128 // self.wires} with {self.wires} wires.",
        )
        require(
            self.chambers <= 8 * self.chambers_per_fpga,
            f"chambers is {self.chambers}, but a word addresses 8 boards. Use at most {8 * self.chambers_per_fpga}.",
        )
        require(
            50 <= self.max_drift_ns <= 1500,
            f"the drift time across half a cell is {self.max_drift_ns:.3g} ns; expected 50 to 1,500. "
            "Specify drift_velocity_mm_per_ns and cell_width_mm in those units.",
        )
        require(self.stagger in ((0, 1, 0, 1), (1, 0, 1, 0)), "stagger must be 0, 1, 0, 1 or 1, 0, 1, 0.")
        require(sorted(self.layer_of_channel) == [1, 2, 3, 4], "layer_of_channel must contain each of 1, 2, 3 and 4.")
        for cell in (*self.masked, *(entry[2:] for entry in self.recabled)):
            self.check_cell(*cell)

    def check_cell(self, chamber: int, layer: int = 1, wire: int = 0) -> None:
        """Raise `InputError` unless this geometry has the cell at `chamber`, `layer` (from 1) and `wire`."""
        require(
            0 <= chamber < self.chambers and 1 <= layer <= 4 and 0 <= wire < self.wires,
            f"there is no chamber {chamber}, layer {layer}, wire {wire}. "
            f"Use chambers 0-{self.chambers - 1}, layers 1-4 and wires 0-{self.wires - 1}.",
        )

    @property
    def max_drift_ns(self) -> float:
        """The drift time across half a cell."""
        return self.cell_width_mm / 2 / self.drift_velocity_mm_per_ns


@dataclass(frozen=True)
class FitSettings(ValidatedSettings):
    """The likelihood of the exhaustive fit, and its cuts. The defaults are tuned on run 260 and half of run 591."""

    min_probability: Fraction = 0.63
    """Minimum probability that a stub's t0 is correct to within `agreement_ns`. Other stubs are dropped."""
    good_probability: Fraction = 0.99
    """Minimum of that probability for a `good` stub."""
    good_error_ns: _FitScale = 7.0
    """Maximum estimated t0 error of a `good` stub."""
    agreement_ns: _FitScale = 25.0
    """Solutions whose t0 differ by less than this support each other; others compete."""
    resolution_mm: _FitScale = 0.32
    """Resolution of a hit's drift distance for a vertical muon."""
    inclined_resolution_mm: Annotated[float, Interval(ge=0, le=10)] = 0.5
    """Additional resolution, in quadrature, per unit of slope."""
    slope_width: _FitScale = 0.8
    """The prior of the slope m is (1 + (m / slope_width)**2) ** -3."""
    early_ns: _FitScale = 10.0
    """Half-width of the edge of the drift-time distribution at 0."""
    late_ns: _FitScale = 15.0
    """Half-width of its edge at the maximum drift time."""
    no_hit: Fraction = 0.11
    """Probability that a crossed cell gives no hit, away from its walls."""
    wall_mm: _FitScale = 4.0
    """Distance from a wall within which that probability rises to one half."""
    delta_ray: Fraction = 0.045
    """Probability that a delta ray gives an earlier hit instead of the muon's."""
    stray: Annotated[float, Interval(ge=1e-6, le=1)] = 0.04
    """Probability of an unrelated hit in a cell beside the track, during one drift time."""
    crowding: Annotated[float, Interval(ge=0, le=10)] = 0.25
    """Relative increase of that probability for each further cell that has a hit."""
    repeated: Fraction = 0.8
    """Weight of a hit that follows another in its cell, and so may be an afterpulse."""
    no_muon: Fraction = 0.001
    """Weight of the hypothesis that no three hits lie on a track, against a vertical three-hit track at the edge."""


@dataclass(frozen=True)
class Reconstruction(ValidatedSettings):
    """The settings of every step from raw words to events."""

    geometry: Geometry = field(default_factory=Geometry)
    method: Method = "exhaustive"
    """The method that finds the stubs. `firmware` reads the stub words of the run."""
    networks: str | None = None
    """A study's directory `networks`, whose weights the hybrid method uses instead of the packaged ones."""
    time: Time = "stub"
    """The time from which the drift times of events count."""
    engine: Engine = "cpu"
    """The engine of the event query. `gpu` needs cudf-polars."""
    road_mm: Annotated[float, Ge(0.01)] = 3.0
    """An event takes, in each layer, the hit that is closest to the stub, if it is within this distance."""
    max_lag_ms: Annotated[float, Interval(ge=0.001, le=60_000)] = 20.0
    """Maximum delay of a word. A longer step back in time restarts the stream."""
    fit: FitSettings = field(default_factory=FitSettings)

    def check_consistency(self) -> None:
        """Raise `InputError` if `road_mm` is too wide for the geometry."""
        # The event query packs a residual of up to 800 ns into its integer ranks.
        max_road_mm = min(self.geometry.cell_width_mm, 800 * self.geometry.drift_velocity_mm_per_ns)
        require(self.road_mm <= max_road_mm, f"road_mm is {self.road_mm}. Use at most {max_road_mm:.10g}.")
