"""Settings of a logic-gate student."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal

from annotated_types import Interval, MinLen

from tymbal.core.errors import require
from tymbal.core.settings import Fraction, PositiveInt, ValidatedSettings

StudentKind = Literal["lgn", "clgn", "compact"]
GateForm = Literal["softmax", "table"]
DEFAULT_MAX_LUTS = 2000
MAX_NODE_COUNT = 10**6
"""The maximum number of comparisons and gates in a network, and of LUTs in a `compact` student."""
_PixelCount = Annotated[int, Interval(ge=1, le=64)]
_COMPACT_FIELDS = ("kind", "max_luts", "rounds", "tail_weight", "bit_planes", "small_gates")


@dataclass(frozen=True)
class Student(ValidatedSettings):
    """A student's architecture and training."""

    kind: StudentKind = "compact"
    """`compact` is a weighted count chosen by gain per LUT; it has only the next five settings. `lgn` is layers of
    randomly wired gates, for any inputs. `clgn` puts convolution trees first, for images."""
    max_luts: Annotated[int, Interval(ge=20, le=MAX_NODE_COUNT)] | None = None
    """Maximum LUTs of a `compact` student in Yosys, with its comparisons and output table. By default 2,000."""
    rounds: Annotated[int, Interval(ge=1, le=1000)] = 10
    """Rounds in which a `compact` student proposes and prunes terms."""
    tail_weight: Annotated[float, Interval(ge=0, le=1000)] = 6.0
    """In the loss of every kind, the lowest score has weight 1 and the highest has 1 plus this."""
    bit_planes: bool = True
    """Whether a `compact` student may count the raw bits of all its inputs, with one weight for each bit position."""
    small_gates: bool = True
    """Whether a `compact` student may sum ANDs and ORs of comparisons, as well as single comparisons."""
    layers: tuple[Annotated[int, Interval(ge=1, le=MAX_NODE_COUNT)], ...] | None = None
    """Gates in each randomly wired layer; the last layer's are summed. By default they grow with the inputs."""
    wiring: Literal["local", "anywhere"] = "local"
    """`local` connects bits of similar thresholds. `anywhere` connects any two, as in the paper."""
    trees: Annotated[int, Interval(ge=1, le=10_000)] | None = None
    """Convolution trees of a `clgn`. By default two for each level of thresholds."""
    depth: Annotated[int, Interval(ge=1, le=8)] = 2
    """Levels of gates in a tree, which has 2**depth leaves."""
    field: _PixelCount = 2
    """Side of a tree's square receptive field, in pixels."""
    stride: _PixelCount = 2
    """Pixels between a tree's positions."""
    pool: _PixelCount = 1
    """Side of the squares of tree outputs that are merged by OR; 1 for no pooling."""
    levels: Annotated[int, Interval(ge=1, le=256)] | None = None
    """Thresholds on each input. By default from 4 to 32, so that there are about 2,000 in all."""
    thresholds: Annotated[tuple[PositiveInt, ...], MinLen(1)] | None = None
    """Initial thresholds, in counts, instead of `levels`. By default they are fitted to each input."""
    learn_thresholds: bool = True
    """Whether training moves the thresholds."""
    gates: GateForm = "table"
    """`softmax` learns 16 logits a gate; `table` learns the four entries of its truth table."""
    residual: bool = True
    """Whether each gate is initialised to pass its first input through, or at random."""
    hard_share: Fraction = 1.0
    """The final fraction of the epochs, in which the forward pass uses the hardened gates."""
    output: Literal["curved", "linear"] = "curved"
    """`curved` learns a monotone table from the sum to the score; `linear` is the paper's fixed line."""
    table_size: Annotated[int, Interval(ge=2, le=2**20)] = 512
    """Maximum number of entries in the output table."""
    epochs: Annotated[int, Interval(ge=1, le=10_000)] = 20
    """Training epochs. The hardened circuit is validated after each."""
    epoch_events: Annotated[int, Interval(ge=1, le=10**8)] = 150_000
    """Training events in an epoch. A small sample is shuffled and reused, up to 10 times an epoch."""
    batch_size: Annotated[int, Interval(ge=1, le=2**16)] = 1024
    """Events in a step of Adam. For a small sample it is a sixteenth of the sample, and at least 32."""
    learning_rate: Annotated[float, Interval(gt=0, le=10)] = 0.2
    """Adam's initial learning rate."""
    decay: bool = True
    """Whether the learning rate decays to zero along half a cosine."""

    def check_consistency(self) -> None:
        require(
            self.max_luts is None or self.kind == "compact",
            f"max_luts is set, but the kind {self.kind} cannot enforce a LUT limit. Use the kind compact.",
        )
        require(self.layers != () or self.kind == "clgn", "layers is empty. An lgn needs at least one layer of gates.")
        require(self.thresholds is None or self.levels is None, "both levels and thresholds are set. Omit one.")

    @property
    def lut_limit(self) -> int:
        """`max_luts`, or its default."""
        return self.max_luts or DEFAULT_MAX_LUTS

    @property
    def changed_network_fields(self) -> list[str]:
        """The names of the fields that differ from their defaults, and that a `compact` student does not use."""
        return [
            field.name
            for field in fields(Student)
            if field.name not in _COMPACT_FIELDS and getattr(self, field.name) != field.default
        ]

    def get_level_count(self, input_count: int) -> int:
        """Return the number of thresholds on each of `input_count` inputs."""
        return len(self.thresholds or ()) or self.levels or min(max(round(2000 / input_count), 4), 32)

    def get_tree_count(self, level_count: int) -> int:
        """Return the number of convolution trees for `level_count` thresholds on each input."""
        return (self.trees or 2 * level_count) if self.kind == "clgn" else 0

    def get_layer_widths(self, bit_count: int) -> tuple[int, ...]:
        """Return the number of gates in each randomly wired layer, for a thermometer code of `bit_count` bits."""
        width = max(bit_count, 512)
        default_widths = (width // 2, width // 2, width, width) if self.kind == "clgn" else (width,) * 5
        return default_widths if self.layers is None else self.layers
