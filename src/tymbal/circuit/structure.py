"""The fields of an integer circuit and their validation. Every evaluator and emitter reads these arrays.

    counts -> comparisons -> truth tables -> weighted counts -> output table -> fixed-point scores

Comparisons and gates share one node numbering: comparison i is node i, and gate g is node `comparison_count + g`.
The sums share the nodes, the shift and the output table, so their scores are on one scale. If there is a `next_layer`,
their codes are its inputs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tymbal.circuit.formats import FixedPointFormat
from tymbal.circuit.inputs import MAX_INPUT_BITS, Quantisation
from tymbal.core.errors import require

MAX_FAN_IN = 6
UNUSED = -1
SCALAR_FIELD_RANGES = {"input_bits": (1, MAX_INPUT_BITS), "sum_shift": (0, 31), "fraction_bits": (-500, 500)}

_MAX_INT32 = 2**31 - 1
_MAX_INPUT_COUNT = 10**6
_MAX_AXIS_COUNT = 16
_MAX_SUM_COUNT = 4096
_MAX_LAYER_COUNT = 64


def _is_integer_in_range(value: object, low: int, high: int) -> bool:
    return isinstance(value, int | np.integer) and low <= int(value) <= high


@dataclass(frozen=True, eq=False)
class CircuitStructure:
    """The validated, read-only data of a circuit. The comparisons, the gates and the sum may each be empty."""

    input_shape: tuple[int, ...]
    """Shape of one event. Inputs are numbered in C order."""
    input_bits: int
    """Each input is an unsigned integer of this width, at most 16."""
    compare_input: NDArray[np.int32]
    compare_threshold: NDArray[np.int32]
    """Comparison i is `x[compare_input[i]] >= compare_threshold[i]`, with a threshold from 0 to 2**input_bits."""
    gate_inputs: NDArray[np.int32]
    """Shape (gate_count, MAX_FAN_IN): earlier nodes, padded with UNUSED. A gate with no input is a constant."""
    gate_table: NDArray[np.uint64]
    """A gate's value is bit `sum(input[k] << k)` of its truth table; an unused input is 0."""
    sum_nodes: NDArray[np.int32]
    sum_weights: NDArray[np.int32]
    """The count is `sum(weight * node)`. Weights are positive: a negative weight is stored on the inverted node."""
    sum_shift: int
    output_table: NDArray[np.int32]
    """The score's code is `output_table[min(count >> sum_shift, len(output_table) - 1)]`. It may be negative."""
    fraction_bits: int
    """The score, in the teacher's units, is `code / 2**fraction_bits`. It may be negative."""
    columns: tuple[str, ...] | None = None
    """The name of each input, if the circuit was trained on a table."""
    quantisation: Quantisation | None = None
    """The conversion of signed or real-valued inputs to unsigned integers of `input_bits` bits."""
    compare_bits: NDArray[np.int32] | None = None
    """Comparison i reads only this many low bits of its input; by default all. With a threshold of
    `2**(compare_bits[i] - 1)` it selects one bit of the input, and needs no logic."""
    sum_count: int = 1
    """The number of weighted counts. Each gives one code."""
    sum_indices: NDArray[np.int32] | None = None
    """Term i of `sum_nodes` and `sum_weights` belongs to count `sum_indices[i]`; by default all belong to count 0."""
    next_layer: Self | None = None
    """A circuit of `sum_count` inputs and the same `fraction_bits`. It reads this layer's codes."""
    input_formats: tuple[FixedPointFormat, ...] | None = None
    """The type of each input in the firmware, which then contains the quantisation. A value is first rounded down to
    its type, and saturated. By default the firmware takes the unsigned integers of `input_bits` bits."""
    output_format: FixedPointFormat | None = None
    """The type of the scores in the firmware. By default, the narrowest that holds the last output table."""

    def __post_init__(self) -> None:
        """Validate every index and make the arrays read-only, because the kernels do no bounds checks."""
        shape = tuple(self.input_shape)
        require(
            0 < len(shape) <= _MAX_AXIS_COUNT
            and all(_is_integer_in_range(size, 1, _MAX_INT32) for size in shape)
            and math.prod(map(int, shape)) <= _MAX_INPUT_COUNT,
            f"input_shape is {shape}; expected positive integers, and at most {_MAX_INPUT_COUNT:,} inputs.",
        )
        object.__setattr__(self, "input_shape", tuple(map(int, shape)))
        for name, (low, high) in (SCALAR_FIELD_RANGES | {"sum_count": (1, _MAX_SUM_COUNT)}).items():
            value = getattr(self, name)
            require(
                _is_integer_in_range(value, low, high),
                f"{name} is {value!r}; expected an integer from {low} to {high}.",
            )
            object.__setattr__(self, name, int(value))

        self._freeze_array("compare_input", (self.comparison_count,), 0, self.input_count - 1)
        self._freeze_array("compare_threshold", (self.comparison_count,), 0, 2**self.input_bits)
        if self.compare_bits is not None:
            self._freeze_array("compare_bits", (self.comparison_count,), 1, self.input_bits)
        self._freeze_array("gate_table", (self.gate_count,), 0, 2**64 - 1, np.uint64)
        self._freeze_array("gate_inputs", (self.gate_count, MAX_FAN_IN), UNUSED, self.node_count - 1)
        self._freeze_array("sum_nodes", (len(self.sum_nodes),), 0, self.node_count - 1)
        self._freeze_array("sum_weights", (len(self.sum_nodes),), 1, _MAX_INT32)
        if self.sum_indices is not None:
            self._freeze_array("sum_indices", (len(self.sum_nodes),), 0, self.sum_count - 1)
        self._freeze_array("output_table", (len(self.output_table),), -_MAX_INT32 - 1, _MAX_INT32)

        gate_nodes = np.arange(self.comparison_count, self.node_count)[:, None]
        is_used = self.gate_inputs != UNUSED
        require((self.gate_inputs < gate_nodes).all(), "a gate reads itself or a later node.")
        require((is_used[:, 1:] <= is_used[:, :-1]).all(), "a gate has an input after an unused one.")
        require(self.max_count <= _MAX_INT32, f"sum_weights add up to more than {_MAX_INT32}.")
        require(len(self.output_table), "output_table is empty.")
        if self.columns is not None:
            names = tuple(map(str, self.columns)) if isinstance(self.columns, list | tuple) else ()
            require(len(names) == len(set(names)) == self.input_count, "columns must give each input a unique name.")
            object.__setattr__(self, "columns", names)
        require(
            self.quantisation is None or len(self.quantisation.step) == self.input_count,
            f"the quantisation does not have one step for each of the {self.input_count} inputs.",
        )
        if self.next_layer is not None:
            self._validate_next_layer(self.next_layer)
        self._validate_formats()

    def _validate_formats(self) -> None:
        """Raise `InputError` unless firmware can implement `input_formats` and `output_format`."""
        if self.input_formats is not None:
            require(len(self.input_formats) == self.input_count, "input_formats must give each input one type.")
            require(
                self.quantisation is not None and self.quantisation.is_integer_shift,
                "input types need a quantisation with powers of two as steps, and multiples of them as offsets.",
            )
            require(
                all(abs(shift) <= 30 and abs(offset) < 2**61 for shift, offset in self.list_input_conversions()),
                "an input type's resolution and step differ by a factor above 2**30. Use a type that fits the data.",
            )
        if (output_format := self.output_format) is not None:
            table = self.layers[-1].output_table
            require(
                output_format.fraction_bits == self.fraction_bits
                and output_format.min_code <= int(table.min()) <= int(table.max()) <= output_format.max_code,
                f"output_format {output_format} does not hold the output table "
                f"with fraction_bits {self.fraction_bits}.",
            )

    def list_input_conversions(self) -> list[tuple[int, int]]:
        """List the `shift` and `offset` of each of `input_formats`, or none if the circuit has no formats.

        The input's unsigned value is `(code >> shift) - offset`, saturated. A negative shift is to the left.
        """
        if self.input_formats is None or self.quantisation is None:
            return []
        steps, offsets = self.quantisation.step.tolist(), self.quantisation.offset.tolist()
        return [
            (round(math.log2(step)) + input_format.fraction_bits, round(offset / step))
            for input_format, step, offset in zip(self.input_formats, steps, offsets, strict=True)
        ]

    def _validate_next_layer(self, layer: Self) -> None:
        """Raise `InputError` unless `layer` can read every code of this layer."""
        require(len(self.layers) <= _MAX_LAYER_COUNT, f"the circuit has more than {_MAX_LAYER_COUNT} layers.")
        require(
            layer.input_shape == (self.sum_count,) and layer.fraction_bits == self.fraction_bits,
            f"next_layer must have input_shape ({self.sum_count},) and fraction_bits {self.fraction_bits}.",
        )
        require(
            not (layer.columns or layer.quantisation or layer.output_format),
            "next_layer has columns, a quantisation or a format.",
        )
        require(
            self.output_table.min() >= 0 and self.output_table.max() < 2**layer.input_bits,
            f"output_table must hold integers from 0 to {2**layer.input_bits - 1}, the input range of next_layer.",
        )

    def _freeze_array(
        self, name: str, shape: tuple[int, ...], low: int, high: int, dtype: DTypeLike = np.int32
    ) -> None:
        """Replace field `name` by a read-only copy, after checking its `shape` and its range from `low` to `high`."""
        original = getattr(self, name)
        # NumPy converts a list that mixes small integers with integers above 2**63 to floats.
        values = np.array(original, dtype if isinstance(original, list) and dtype is np.uint64 else None)
        if values.size == 0 == math.prod(shape):
            values = values.reshape(shape)
        require(values.shape == shape, f"{name} has shape {values.shape}; expected {shape}.")
        require(
            not values.size or (values.dtype.kind in "iu" and low <= int(values.min()) and int(values.max()) <= high),
            f"{name} must hold integers from {low} to {high}.",
        )
        values = np.ascontiguousarray(values, dtype)
        values.flags.writeable = False
        object.__setattr__(self, name, values)

    @property
    def input_count(self) -> int:
        """The number of inputs in one event."""
        return math.prod(self.input_shape)

    @property
    def comparison_count(self) -> int:
        """The number of comparisons, which is also the node index of the first gate."""
        return len(self.compare_input)

    @property
    def gate_count(self) -> int:
        """The number of gates."""
        return len(self.gate_table)

    @property
    def node_count(self) -> int:
        """The number of comparisons and gates together."""
        return self.comparison_count + self.gate_count

    @property
    def max_count(self) -> int:
        """The largest total of one sum's weights, which is an upper bound on every weighted count."""
        return int(np.bincount(self.term_sums, self.sum_weights).max(initial=0))

    @property
    def term_sums(self) -> NDArray[np.int32]:
        """The index of the sum that each term belongs to, of shape (len(sum_nodes),)."""
        return np.zeros(len(self.sum_nodes), np.int32) if self.sum_indices is None else self.sum_indices

    @property
    def layers(self) -> list[Self]:
        """This layer and all that follow it."""
        return [self, *(self.next_layer.layers if self.next_layer else ())]

    @property
    def output_count(self) -> int:
        """The number of scores for one event."""
        return self.layers[-1].sum_count

    @property
    def port_formats(self) -> tuple[FixedPointFormat, ...]:
        """The type of each input of the firmware."""
        return self.input_formats or (FixedPointFormat(self.input_bits),) * self.input_count

    @property
    def port_bits(self) -> int:
        """The total width of the firmware's inputs."""
        return sum(input_format.bits for input_format in self.port_formats)

    @property
    def has_single_sum(self) -> bool:
        """Whether the circuit is one layer with one sum."""
        return self.sum_count == 1 and self.next_layer is None

    def map_input_names(self, columns: Sequence[str] | None = None) -> dict[str, int]:
        """Map each input's index string, and its name in `columns` (default: `self.columns`), to its index."""
        indices = range(self.input_count)
        return {str(index): index for index in indices} | dict(
            zip(columns or self.columns or (), indices, strict=False)
        )

    def select_terms(self, sum_index: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return the nodes and the weights of the sum `sum_index`."""
        is_selected = self.term_sums == sum_index
        return self.sum_nodes[is_selected], self.sum_weights[is_selected]

    @property
    def compare_widths(self) -> NDArray[np.int32]:
        """The number of bits that each comparison reads, of shape (comparison_count,)."""
        if self.compare_bits is None:
            return np.full(self.comparison_count, self.input_bits, np.int32)
        return self.compare_bits
