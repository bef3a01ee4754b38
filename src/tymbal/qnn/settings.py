"""Settings of the QKeras and HGQ networks."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from tymbal.core.errors import require
from tymbal.core.settings import Fraction, NonNegativeFloat, NonNegativeInt, Pattern, PositiveFloat, ValidatedSettings

_InitiationInterval = Annotated[int, Interval(ge=1, le=256)]
_EpochCount = Annotated[int, Interval(ge=1, le=10_000)]
_EventCount = Annotated[int, Interval(ge=1, le=10**8)]


@dataclass(frozen=True)
class HlsTarget(ValidatedSettings):
    """The device and timing of an hls4ml project."""

    part: Annotated[str, Pattern(r"^[\w.-]+$")] = "xc7vx690tffg1927-2"
    """The FPGA."""
    clock_ns: PositiveFloat = 6.25
    """The clock period."""
    interval: _InitiationInterval = 1
    """Cycles from one event to the next. Above 1, Vitis may share logic between cycles."""


@dataclass(frozen=True)
class ScheduleSettings(ValidatedSettings):
    """The length and the learning rate of a network's training."""

    epochs: _EpochCount = 30
    """Training epochs. The one with the minimum validation loss is kept."""
    epoch_events: _EventCount | None = None
    """Training events in an epoch, by default each once. A small sample is reused, up to 20 times an epoch."""
    batch_size: Annotated[int, Interval(ge=1, le=2**16)] = 256
    """Events in a step."""
    learning_rate: PositiveFloat = 0.01
    """Adam's peak learning rate; it decays to zero along a cosine."""


@dataclass(frozen=True)
class DenseNetworkSettings(ScheduleSettings):
    """A small pruned QKeras classifier of integer rows, with one logit per label."""

    hidden: tuple[Annotated[int, Interval(ge=1, le=1024)], ...] = (20,)
    """Units of each hidden layer."""
    input_bits: Annotated[int, Interval(ge=1, le=12)] = 5
    """Width of an input, sign included."""
    input_signed: bool = False
    """Whether an input can be negative."""
    input_shift: NonNegativeInt = 4
    """The network takes an input divided by 2**input_shift. It trains best when that is about 0 to 2."""
    weight_bits: Annotated[int, Interval(ge=2, le=12)] = 6
    """Width of a weight, sign included."""
    weight_integer_bits: NonNegativeInt = 2
    """Bits of a weight above the binary point, sign excluded."""
    activation_bits: Annotated[int, Interval(ge=1, le=12)] = 6
    """Width of a hidden unit's unsigned value."""
    activation_integer_bits: NonNegativeInt = 3
    """Bits of that value above the binary point."""
    sparsity: Fraction = 0.5
    """Fraction of each layer's weights that pruning sets to zero, gradually over the epochs."""

    def check_consistency(self) -> None:
        for name, max_value in (
            ("input_shift", self.input_bits),
            ("weight_integer_bits", self.weight_bits - 1),
            ("activation_integer_bits", self.activation_bits),
        ):
            require(getattr(self, name) <= max_value, f"{name} is {getattr(self, name)}. Use 0 to {max_value}.")
        require(
            min(0, self.input_shift - self.activation_fraction_bits) + self.weight_fraction_bits >= 1,
            "a hidden unit has as many fraction bits as the sum that it rounds. "
            "Raise input_shift, weight_bits or activation_integer_bits.",
        )

    @property
    def weight_fraction_bits(self) -> int:
        """The bits of a weight below the binary point."""
        return self.weight_bits - 1 - self.weight_integer_bits

    @property
    def activation_fraction_bits(self) -> int:
        """The bits of a hidden unit's value below the binary point."""
        return self.activation_bits - self.activation_integer_bits

    @property
    def input_range(self) -> tuple[int, int]:
        """The minimum and the maximum input."""
        limit = 1 << (self.input_bits - self.input_signed)
        return -limit * self.input_signed, limit - 1


@dataclass(frozen=True)
class BaselineSettings(ScheduleSettings):
    """A quantised student of the teacher: the CICADA shape trained here, or a user's own trained model."""

    epochs: _EpochCount = 20
    """Training epochs. The one with the minimum validation loss is kept."""
    epoch_events: _EventCount | None = 500_000
    """Training events in an epoch; null for each once. A small sample is reused, up to 20 times an epoch."""
    library: Literal["qkeras", "hgq"] = "hgq"
    """The library that trains or reads it."""
    file: str | None = None
    """A trained model to use as it is: `.h5` for QKeras, `.keras` for HGQ."""
    beta: NonNegativeFloat | tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = 1e-5
    """HGQ's penalty per bit operation (EBOP): one value, or one each for the convolution, hidden and output layers."""
    beta_start: Annotated[float, Interval(gt=0, le=1)] = 0.01
    """The fraction of `beta` at the first step; all of it applies from halfway. At 1, the model ends much smaller."""
    tail_weight: Annotated[float, Interval(ge=0, le=1000)] = 6.0
    """In the loss, the lowest score has weight 1 and the highest has 1 plus this. The papers use 0."""
    tables: bool = False
    """Build the HGQ student from table-based layers, instead of the CICADA shape. It then has no hls4ml project."""
    interval: _InitiationInterval = 4
    """Cycles per event of the hls4ml project. The Verilog that Yosys costs always takes an event a cycle."""
    synthesise: bool = True
    """Whether the study costs it with Yosys."""

    def check_consistency(self) -> None:
        require(self.library == "hgq" or not self.tables, "tables is set, which only HGQ has. Set library to hgq.")

    @property
    def layer_betas(self) -> tuple[float, ...]:
        """The penalty of each of the three layers."""
        return self.beta if isinstance(self.beta, tuple) else (self.beta,) * 3
