"""Settings of the hybrid reconstruction's training and firmware."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from annotated_types import Interval, MaxLen

from tymbal.core.errors import require
from tymbal.core.settings import NonNegativeInt, ValidatedSettings

CLOCK_NS = 25.0
"""The firmware's clock period, which is one bunch crossing."""
INPUT_BITS = {"filter": 4, "disambiguation": 7}
"""The width of the unsigned inputs of each of the two networks. An input's top bit has the value 1."""

_Count = Annotated[int, Interval(ge=1, le=100_000)]
_BitWidth = Annotated[int, Interval(ge=2, le=12)]


@dataclass(frozen=True)
class TrainingSettings(ValidatedSettings):
    """The architecture, training and pruning of one network in QKeras."""

    hidden: Annotated[tuple[Annotated[int, Interval(ge=1, le=256)], ...], MaxLen(8)]
    """Number of units of each hidden layer."""
    sparsity: Annotated[float, Interval(ge=0, le=0.99)]
    """Fraction of each layer's weights that pruning sets to zero, gradually over the epochs."""
    epochs: _Count
    """Number of passes over the training macro-cells."""
    weight_bits: _BitWidth = 5
    """Width of a weight, sign included."""
    weight_integer_bits: NonNegativeInt = 2
    """Bits of a weight above the binary point."""
    activation_bits: _BitWidth = 5
    """Width of a hidden unit's value."""
    activation_integer_bits: NonNegativeInt = 3
    """Bits of that value above the binary point."""
    batch_size: _Count = 512
    """Number of macro-cells in a training step."""
    learning_rate: Annotated[float, Interval(ge=1e-6, le=1)] = 0.02
    """Peak learning rate of Adam."""

    def check_consistency(self) -> None:
        """Raise `InputError` if the integer bits of a weight or an activation exceed its width."""
        require(
            self.weight_integer_bits < self.weight_bits,
            f"weight_integer_bits is {self.weight_integer_bits}. Use less than weight_bits, {self.weight_bits}.",
        )
        require(
            self.activation_integer_bits <= self.activation_bits,
            f"activation_integer_bits is {self.activation_integer_bits}. "
            f"Use at most activation_bits, {self.activation_bits}.",
        )


@dataclass(frozen=True)
class HybridStudy(ValidatedSettings):
    """The hybrid method's two networks, and its firmware. The default settings made the packaged weights."""

    train: bool = False
    """Train the networks on the simulation. Otherwise the packaged weights are converted and costed."""
    muons: Annotated[int, Interval(ge=1000, le=5_000_000)] = 400_000
    """Number of simulated chamber crossings to train on."""
    filter: TrainingSettings = TrainingSettings(hidden=(12,), sparsity=0.6, epochs=20)
    """The network that selects the muon's hit in each layer."""
    disambiguation: TrainingSettings = TrainingSettings(hidden=(24, 16), sparsity=0.55, epochs=100)
    """The network that selects the mean-timer equation."""
    synthesise: bool = True
    """Simulate and synthesise the whole firmware, in addition to writing it. The two networks always are."""
    chamber: Annotated[int, Interval(ge=0, le=31)] = 0
    """The chamber that the firmware is built for."""
    run: str | None = None
    """A run whose first words test the firmware. Without one, they are simulated."""
    words: _Count = 500
    """Number of words of that chamber's board that test the firmware."""

    def check_consistency(self) -> None:
        """Raise `InputError` if a network's settings are changed, but no training would apply them."""
        require(
            self.train or (self.filter, self.disambiguation) == (HybridStudy.filter, HybridStudy.disambiguation),
            "a network's settings are changed, but the packaged weights are used. Set train: true.",
        )


def build_dense_settings(name: str, settings: TrainingSettings) -> dict[str, Any]:
    """Convert the `settings` of the network `name` to the fields of `tymbal.qnn.settings.DenseNetworkSettings`."""
    return asdict(settings) | {"input_bits": INPUT_BITS[name], "input_shift": INPUT_BITS[name] - 1}
