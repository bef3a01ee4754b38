"""Conversion of a user's events to the unsigned integers that a circuit compares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require

MAX_INPUT_BITS = 16


@dataclass(frozen=True, eq=False)
class Quantisation:
    """Input j becomes `floor((x - offset[j]) / step[j])`, saturated at 0 and at the maximum input value."""

    offset: NDArray[np.float64]
    step: NDArray[np.float64]

    def __post_init__(self) -> None:
        for name in ("offset", "step"):
            values = np.array(getattr(self, name), np.float64)
            require(
                values.ndim == 1 and np.isfinite(values).all(),
                f"the quantisation's {name} is not a list of finite numbers.",
            )
            values.flags.writeable = False
            object.__setattr__(self, name, values)
        require(
            len(self.step) == len(self.offset) and (self.step > 0).all(),
            "the quantisation needs one positive step for each offset.",
        )

    @property
    def is_integer_shift(self) -> bool:
        """Whether each step is a power of two and each offset a multiple of it, as `fit` makes them."""
        return bool((np.frexp(self.step)[0] == 0.5).all() and (self.offset % self.step == 0).all())

    @classmethod
    def fit(cls, rows: Array, bits: int) -> Self:
        """Fit the smallest steps with which `bits` bits span each column of `rows`, of shape (N, input_count).

        The range extends beyond the central 99.8 % of a column by at most three times that width. So the tails, which
        contain the anomalies, keep their order, and one outlier costs little resolution. Steps are powers of two and
        offsets are multiples of the steps, so in firmware the conversion is a shift and a subtraction.
        """
        rows = np.asarray(rows, np.float64)
        _require_finite_values(rows, 0)
        low, high = np.quantile(rows, [0.001, 0.999], axis=0, method="nearest")
        margin = np.where(low == high, np.inf, 3 * (high - low))
        low = np.maximum(rows.min(axis=0), low - margin)
        high = np.minimum(rows.max(axis=0), high + margin)
        step = np.exp2(np.ceil(np.log2(np.where(high > low, high - low, 1.0) / max(2**bits - 2, 1))))
        step = np.where((rows == np.floor(rows)).all(axis=0), np.maximum(step, 1.0), step)
        return cls(np.floor(low / step) * step, step)


def select_named_columns(x: Any, columns: Sequence[str] | None) -> Any:
    """Convert the pandas or Polars frame `x` to an array of its `columns`, or of all columns if that is None.

    An array has no column names, and is returned unchanged.
    """
    if isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.dtype.names is None):
        return x
    from tymbal.io.frames import convert_to_array, convert_to_polars, is_table, select_columns

    if not is_table(x):
        return x
    source = "the input table"
    frame = convert_to_polars(x, source, include_index=columns is not None)
    return convert_to_array(frame if columns is None else select_columns(frame, columns, source), source)


def reshape_to_rows(x: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Reshape the events `x` to (N, input_count). Each event has `shape`, is flat, or has a last axis of size 1."""
    array = np.asarray(x)
    require(array.dtype.kind in "biuf", f"the inputs have type {array.dtype}; expected numbers. Cast them to float.")
    input_count = math.prod(shape)
    accepted_shapes = (shape, (*shape, 1), (input_count,), () if input_count == 1 else shape)
    if array.ndim == 0 or array.shape[1:] not in accepted_shapes:
        remedy = "Give the inputs that the circuit was trained on."
        if array.shape == shape:
            remedy = "For a single event, add a first axis."
        elif array.shape[:0:-1] == shape:
            remedy = "Transpose each event."
        expected = ", ".join(["N", *map(str, shape)])
        raise InputError(f"the inputs have shape {array.shape}; expected ({expected}). {remedy}")
    return array.reshape(len(array), input_count)


def _raise_on_invalid_value(rows: Array, is_invalid: NDArray[np.bool_], first_event: int, cause: str) -> None:
    """Raise `InputError` for the first value of `rows` that `is_invalid` marks. Row 0 is event `first_event`."""
    if is_invalid.any():
        event, column = divmod(int(is_invalid.argmax()), rows.shape[1])
        raise InputError(f"event {first_event + event} has {rows[event, column]} at input {column}, {cause}")


def _require_finite_values(rows: Array, first_event: int) -> None:
    _raise_on_invalid_value(
        rows, ~np.isfinite(rows), first_event, "which is not a finite number. Drop or correct the event."
    )


def convert_to_counts(
    rows: Array, bits: int, quantisation: Quantisation | None = None, first_event: int = 0
) -> NDArray[np.uint16]:
    """Convert `rows`, of shape (N, input_count), to unsigned integers of `bits` bits.

    Without a `quantisation` the values must already be such integers. Errors number the events from `first_event`.
    """
    max_value = 2**bits - 1
    if quantisation is not None:
        _require_finite_values(rows, first_event)
        with np.errstate(over="ignore"):
            steps = (rows - quantisation.offset) / quantisation.step
        return np.ascontiguousarray(steps.clip(0, max_value, out=steps), np.uint16)

    with np.errstate(invalid="ignore"):
        counts = np.ascontiguousarray(rows, np.uint16)
    if counts.max(initial=0) > max_value or (counts != rows).any():
        _require_finite_values(rows, first_event)
        remedy = f"The circuit takes raw counts from 0 to {max_value}"
        _raise_on_invalid_value(rows, rows < 0, first_event, f"which is negative. {remedy}.")
        _raise_on_invalid_value(
            rows,
            rows > np.float64(max_value),
            first_event,
            f"which is too large. {remedy}: saturate them there, or distill with more --input-bits.",
        )
        _raise_on_invalid_value(
            rows, counts != rows, first_event, f"which is not a whole number. {remedy}: undo any scaling."
        )
    return counts
