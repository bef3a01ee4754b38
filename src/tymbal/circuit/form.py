"""The circuit that a trained student becomes: scoring of events, and the stored file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tymbal.circuit.formats import FixedPointFormat, compute_resolutions, convert_to_codes
from tymbal.circuit.inputs import Quantisation, convert_to_counts, reshape_to_rows, select_named_columns
from tymbal.circuit.structure import SCALAR_FIELD_RANGES, CircuitStructure
from tymbal.core import stored
from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require, translate_read_errors

if TYPE_CHECKING:
    from tymbal.circuit.evaluator import CircuitEvaluator

_FILE_KIND = "circuit"
_FILE_VERSION = 2
"""Format 2 adds several sums, layers and number formats. A circuit with none of them is still written as format 1."""
_METADATA_FIELDS = ("input_shape", *SCALAR_FIELD_RANGES, "columns")
_ARRAY_FIELDS = (
    "compare_input",
    "compare_threshold",
    "gate_inputs",
    "gate_table",
    "sum_nodes",
    "sum_weights",
    "output_table",
)
_OPTIONAL_ARRAY_FIELDS = ("compare_bits", "sum_indices")


def _squeeze_single_output(values: Array) -> Array:
    """Drop the last axis of `values`, that of the outputs, if its size is 1."""
    return values[..., 0] if values.shape[-1] == 1 else values


@dataclass(frozen=True, eq=False)
class Circuit(CircuitStructure):
    """An integer circuit that scores events. `CircuitStructure` defines its fields.

    In each method, `x` is an array of shape (N, *input_shape) or (N, input_count), or a pandas or Polars frame.
    A result has shape (N,) for one output, and (N, output_count) for several.
    """

    @cached_property
    def raw(self) -> Self:
        """The circuit without its quantisation and input formats. It takes the result of `quantise`."""
        return replace(self, quantisation=None, input_formats=None)

    @cached_property
    def _evaluator(self) -> "CircuitEvaluator":
        from tymbal.circuit.evaluator import CircuitEvaluator

        return CircuitEvaluator(self)

    def _convert_to_rows(self, x: ArrayLike) -> Array:
        """Return the events `x` with one row each, and with each value rounded to `input_formats`, if set."""
        rows = reshape_to_rows(select_named_columns(x, self.columns), self.input_shape)
        if self.input_formats is None:
            return rows
        return np.asarray(convert_to_codes(rows, self.input_formats) * compute_resolutions(self.input_formats))

    def compute_input_codes(self, x: ArrayLike) -> NDArray[np.integer]:
        """Compute the integers that the firmware takes for the events `x`, of shape (N, input_count)."""
        counts = self.quantise(x)
        if self.input_formats is None:
            return counts.reshape(-1, self.input_count)
        return convert_to_codes(self._convert_to_rows(x), self.input_formats).astype(np.int64)

    def quantise(self, x: ArrayLike) -> NDArray[np.uint16]:
        """Convert the events `x` to the unsigned integers that are compared, of shape (N, *input_shape)."""
        rows = self._convert_to_rows(x)
        return convert_to_counts(rows, self.input_bits, self.quantisation).reshape(len(rows), *self.input_shape)

    @cached_property
    def masked_counts(self) -> NDArray[np.uint16]:
        """The unsigned value that each input has when masked: the quantised value of 0. Shape (input_count,)."""
        return convert_to_counts(np.zeros((1, self.input_count)), self.input_bits, self.quantisation).ravel()

    def compare_counts(self, counts: ArrayLike) -> NDArray[np.bool_]:
        """Return the value of each comparison for one event of unsigned `counts`, of shape (input_count,)."""
        return np.asarray(np.asarray(counts)[self.compare_input] % 2**self.compare_widths >= self.compare_threshold)

    def mask_inputs(self, input_mask: ArrayLike) -> Self:
        """Return the circuit that reads 0 at each input where `input_mask`, of the shape of one event, is true or 1."""
        mask = np.asarray(input_mask)
        require(
            mask.shape in (self.input_shape, (self.input_count,)) and np.isin(mask, (0, 1)).all(),
            f"the input mask must have shape {self.input_shape}, with 1 for a masked input and 0 for the others.",
        )
        constant_thresholds = np.where(self.compare_counts(self.masked_counts), 0, 2**self.input_bits)
        is_masked = mask.ravel()[self.compare_input] == 1
        return replace(self, compare_threshold=np.where(is_masked, constant_thresholds, self.compare_threshold))

    def compute_counts(self, x: ArrayLike) -> NDArray[np.int32]:
        """Compute the last layer's weighted counts of each event in `x`, before the shift and the output table."""
        return _squeeze_single_output(
            self.layers[-1]._evaluator.evaluate_rows(self._run_hidden_layers(x), np.asarray, np.int32)
        )

    def codes(self, x: ArrayLike) -> NDArray[np.int32]:
        """Compute the firmware's integer outputs for each event in `x`."""
        last_layer = self.layers[-1]
        return _squeeze_single_output(
            last_layer._evaluate_with_table(self._run_hidden_layers(x), last_layer.output_table)
        )

    def compute_argmax(self, x: ArrayLike) -> NDArray[np.intp]:
        """Compute the index of the highest output of each event in `x`, or the lowest index of a tie. Shape (N,)."""
        require(
            self.output_count > 1,
            "the circuit has one output, so it has no argmax. Apply a threshold to its score instead.",
        )
        return np.asarray(self.codes(x).argmax(axis=1))

    def stuck_codes(self, x: ArrayLike, level: int) -> Iterator[NDArray[np.int32]]:
        """Yield the codes of `x` in blocks of shape (input_count, block_size). Row i has input i stuck at `level`.

        Several outputs add a last axis.
        """
        stuck_values = self.compare_counts(np.full(self.input_count, level))
        rows = self.quantise(x).reshape(-1, self.input_count)
        for counts in self._evaluator.evaluate_stuck_inputs(rows, self.compare_input, stuck_values):
            codes = self.output_table.take(counts >> self.sum_shift, mode="clip")
            if self.next_layer:
                codes = self.next_layer.codes(codes.reshape(-1, self.sum_count)).reshape(*codes.shape[:2], -1)
            yield _squeeze_single_output(codes)

    def __call__(self, x: ArrayLike) -> NDArray[np.float64]:
        """Compute the scores of each event in `x`, in the teacher's units."""
        last_layer = self.layers[-1]
        scores = last_layer._evaluate_with_table(
            self._run_hidden_layers(x), last_layer.output_table * 2.0**-self.fraction_bits
        )
        return _squeeze_single_output(scores)

    def _run_hidden_layers(self, x: ArrayLike) -> Array:
        """Return the last layer's inputs for the events `x`, one row per event."""
        rows = self._convert_to_rows(x)
        for layer in self.layers[:-1]:
            rows = layer._evaluate_with_table(rows, layer.output_table.astype(np.uint16))
        return rows

    def _evaluate_with_table(self, rows: Array, table: Array) -> Array:
        """Return the entries of `table` at this layer's shifted counts of `rows`. Shape (N, sum_count)."""
        return self._evaluator.evaluate_rows(
            rows, lambda counts: table.take(counts >> self.sum_shift, mode="clip"), table.dtype
        )

    def save(self, path: str | Path) -> None:
        """Write the circuit to `path` as a self-contained file, which includes the wiring and the thresholds."""
        has_formats = self.input_formats or self.output_format
        version = 1 if self.has_single_sum and self.sum_indices is None and not has_formats else _FILE_VERSION
        names = _METADATA_FIELDS if version == 1 else (*_METADATA_FIELDS, "sum_count")
        layer_metadata = [{name: getattr(layer, name) for name in names} for layer in self.layers]
        arrays: dict[str, Array] = {}
        for index, layer in enumerate(self.layers):
            fields = {name: getattr(layer, name) for name in _ARRAY_FIELDS}
            if layer.quantisation is not None:
                fields |= {"offset": layer.quantisation.offset, "step": layer.quantisation.step}
            fields |= {name: getattr(layer, name) for name in _OPTIONAL_ARRAY_FIELDS}
            prefix = "" if version == 1 else f"layer{index}."
            arrays |= {prefix + name: values for name, values in fields.items() if values is not None}
        metadata = {
            "layers": layer_metadata,
            "input_formats": self.input_formats and list(map(str, self.input_formats)),
            "output_format": self.output_format and str(self.output_format),
        }
        stored.save(path, _FILE_KIND, version, layer_metadata[0] if version == 1 else metadata, arrays)


def _build_layer(
    metadata: Mapping[str, Any], stored_arrays: Mapping[str, Array], prefix: str, next_layer: Circuit | None
) -> Circuit:
    """Build the layer that precedes `next_layer`, from `metadata` and the `stored_arrays` named with `prefix`."""
    arrays = {name.removeprefix(prefix): values for name, values in stored_arrays.items() if name.startswith(prefix)}
    fields: dict[str, Any] = {name: metadata[name] for name in (*_METADATA_FIELDS, "sum_count")}
    fields |= {name: arrays[name] for name in _ARRAY_FIELDS}
    fields |= {name: arrays.get(name) for name in _OPTIONAL_ARRAY_FIELDS}
    if "offset" in arrays or "step" in arrays:
        fields["quantisation"] = Quantisation(arrays["offset"], arrays["step"])
    return Circuit(**fields, next_layer=next_layer)


def load(path: str | Path) -> Circuit:
    """Read the circuit that `Circuit.save` wrote to `path`. Call the result on events to get their scores."""
    content = stored.load(path, _FILE_KIND, _FILE_VERSION)
    with translate_read_errors(path, "a circuit"):
        try:
            if content.version == 1:
                return _build_layer(content.meta | {"sum_count": 1}, content.arrays, "", None)
            circuit = None
            for index, metadata in reversed(list(enumerate(content.meta["layers"]))):
                circuit = _build_layer(metadata, content.arrays, f"layer{index}.", circuit)
            if circuit is None:
                raise InputError("it has no layer.")
            input_types, output_type = content.meta["input_formats"], content.meta["output_format"]
            return replace(
                circuit,
                input_formats=None if input_types is None else tuple(map(FixedPointFormat.parse, input_types)),
                output_format=None if output_type is None else FixedPointFormat.parse(output_type),
            )
        except InputError as error:
            raise InputError(f"{path}: is not a valid circuit: {error} Copy or distill it again.") from error
