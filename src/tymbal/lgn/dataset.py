"""Validation of a user's samples, and their conversion to the dataset that every kind of student trains on."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tymbal.circuit import Circuit, Quantisation
from tymbal.circuit.inputs import MAX_INPUT_BITS, convert_to_counts, reshape_to_rows, select_named_columns
from tymbal.core.arrays import Array
from tymbal.core.errors import prefix_input_errors, require
from tymbal.core.progress import log
from tymbal.core.seeds import create_generator

type Samples = ArrayLike | Sequence[ArrayLike]
MIN_EVENT_COUNT = 10
_RAW_INPUT_BITS, _QUANTISED_INPUT_BITS = 10, 12
_VALIDATION_FRACTION, _MAX_VALIDATION_COUNT = 1 / 6, 200_000
_BLOCK_VALUE_COUNT = 2**22
_MAX_SCORE_MAGNITUDE = 1e15
_BACKGROUND_REJECTION, _MIN_TAIL_EVENT_COUNT = 3000, 1000
"""A trigger keeps one background event in 3,000 (10 kHz at the LHC). A student needs 1,000 events above that cut."""


@dataclass(frozen=True, eq=False)
class DistillationDataset:
    """Inputs (N, *shape) as uint16 and the teacher's scores (N,) as float64, for training and for validation."""

    inputs: Array
    scores: Array
    validation_inputs: Array
    validation_scores: Array
    input_bits: int
    quantisation: Quantisation | None

    @property
    def input_count(self) -> int:
        """The number of inputs of one event."""
        return math.prod(self.inputs.shape[1:])

    def compute_mae(self, circuit: Circuit) -> float:
        """Compute the mean absolute error on the validation events of a `circuit` that takes unsigned inputs."""
        return float(np.abs(circuit(self.validation_inputs) - self.validation_scores).mean())

    def compute_constant_mae(self) -> float:
        """Compute the mean absolute error on the validation events of the best constant, the median training score."""
        return float(np.abs(np.median(self.scores) - self.validation_scores).mean())

    def compute_fingerprint(self) -> str:
        """Compute the SHA-256 digest of the shapes and values. Stored checkpoints depend on it."""
        digest = hashlib.sha256(repr((self.inputs.shape, self.validation_inputs.shape, self.input_bits)).encode())
        for array in (self.inputs, self.scores, self.validation_inputs, self.validation_scores):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _iterate_blocks(arrays: Sequence[Array]) -> Iterator[Array]:
    """Yield the events of `arrays` as flat rows, a few MB at a time, to keep temporary arrays small."""
    for array in arrays:
        block_size = 1 + _BLOCK_VALUE_COUNT // array[0].size
        for start in range(0, len(array), block_size):
            yield array[start : start + block_size].reshape(-1, array[0].size)


def validate_sample(inputs: ArrayLike, scores: ArrayLike, shape: tuple[int, ...] | None = None) -> tuple[Array, Array]:
    """Return `inputs` as (N, *shape) and `scores` as (N,), or raise `InputError` unless both are finite numbers.

    `shape` defaults to that of one event of `inputs`, without a last axis of length 1.
    """
    inputs, scores = np.asarray(inputs), np.asarray(scores)
    require(inputs.ndim and inputs.size, "there are no inputs. Give at least one event.")
    if shape is None:
        shape = inputs.shape[1:-1] if inputs.ndim > 2 and inputs.shape[-1] == 1 else inputs.shape[1:] or (1,)
    rows = reshape_to_rows(inputs, shape)
    require(scores.dtype.kind in "biuf", f"the scores have type {scores.dtype}; expected numbers. Convert them first.")
    require(
        scores.shape in ((len(rows),), (len(rows), 1)),
        f"there are {len(rows)} events, and scores of shape {scores.shape}. "
        "Give one score for each event, in the same order.",
    )
    scores = scores.astype(np.float64).ravel()
    for label, values in (("an input", rows), ("a score", scores[:, None])):
        if values.dtype.kind == "f":
            is_finite = np.concatenate([np.isfinite(block).all(axis=1) for block in _iterate_blocks([values])])
            require(
                is_finite.all(),
                f"event {is_finite.argmin()} has {label} that is not a finite number. Remove or correct it.",
            )
    magnitude = np.abs(scores).max()
    require(
        magnitude == 0 or 1 / _MAX_SCORE_MAGNITUDE <= magnitude <= _MAX_SCORE_MAGNITUDE,
        f"the scores reach {magnitude:g}, outside {1 / _MAX_SCORE_MAGNITUDE:g} to {_MAX_SCORE_MAGNITUDE:g}. "
        "Rescale them.",
    )
    return rows.reshape(len(rows), *shape), scores


def _validate_samples(
    inputs: Any, scores: Any, shape: tuple[int, ...] | None, columns: Sequence[str] | None, split: str
) -> list[tuple[Array, Array]]:
    """Validate one sample or a list of them, all of the first one's shape. Errors name `split` and the sample."""
    if not (isinstance(scores, list | tuple) and scores and np.ndim(scores[0])):
        inputs, scores = [inputs], [scores]
    require(len(inputs) == len(scores), f"{len(inputs)} samples have {len(scores)} sets of scores. Give one for each.")
    samples = []
    for sample_number, (sample_inputs, sample_scores) in enumerate(zip(inputs, scores, strict=True), 1):
        with prefix_input_errors(f"{split} sample {sample_number}"):
            rows = select_named_columns(sample_inputs, columns)
            samples.append(validate_sample(rows, select_named_columns(sample_scores, None), shape))
        shape = samples[0][0].shape[1:]
    return samples


def _warn_if_tail_is_sparse(sample_scores: list[Array]) -> None:
    """Warn if few events pass the trigger cut. The background is assumed to be the sample with the lowest cut."""
    threshold = min(np.quantile(scores, 1 - 1 / _BACKGROUND_REJECTION, method="higher") for scores in sample_scores)
    tail_count = sum(np.count_nonzero(scores >= threshold) for scores in sample_scores)
    if tail_count < _MIN_TAIL_EVENT_COUNT:
        log.warning(
            f"too few scores are in the tail: a cut at {threshold:.4g} keeps 1 background event in "
            f"{_BACKGROUND_REJECTION:,}, and passes only {tail_count:,} of the training events. "
            "To cut that high, add a sample of outliers."
        )


def _choose_encoding(arrays: list[Array], input_bits: int | None) -> tuple[int, Quantisation | None]:
    """Return the input width and quantisation. Unsigned integers that fit `input_bits` need no quantisation."""
    max_value = max(int(array.max()) for array in arrays)
    is_unsigned_integer = all(
        block.min() >= 0 and (block.dtype.kind != "f" or (block == np.floor(block)).all())
        for block in _iterate_blocks(arrays)
    )
    if is_unsigned_integer and max_value < 2 ** (input_bits or MAX_INPUT_BITS):
        return input_bits or max(_RAW_INPUT_BITS, max_value.bit_length()), None
    input_bits = input_bits or _QUANTISED_INPUT_BITS
    stride = 1 + sum(array.size for array in arrays) // (4 * _BLOCK_VALUE_COUNT)
    rows = np.concatenate([array[::stride].reshape(-1, array[0].size) for array in arrays])
    return input_bits, Quantisation.fit(rows, input_bits)


def _merge_samples(
    samples: list[tuple[Array, Array]], destinations: Array, input_bits: int, quantisation: Quantisation | None
) -> tuple[Array, Array]:
    """Copy all events into one array of unsigned inputs and one of scores, with event i at `destinations[i]`."""
    sample_inputs, sample_scores = zip(*samples, strict=True)
    inputs = np.empty((len(destinations), sample_inputs[0][0].size), np.uint16)
    start = 0
    for block in _iterate_blocks(sample_inputs):
        inputs[destinations[start : start + len(block)]] = convert_to_counts(block, input_bits, quantisation)
        start += len(block)
    scores = np.empty(len(destinations))
    scores[destinations] = np.concatenate(sample_scores)
    return inputs.reshape(-1, *sample_inputs[0].shape[1:]), scores


def prepare_dataset(
    inputs: Samples,
    scores: Samples,
    validation: tuple[Samples, Samples] | None = None,
    input_bits: int | None = None,
    seed: int = 0,
    columns: Sequence[str] | None = None,
) -> DistillationDataset:
    """Validate, merge and quantise the samples `inputs` (N, ...) and `scores` (N,), which may be lists of arrays.

    Without the pair `validation`, `seed` selects a sixth of the events, up to 200,000, for validation. `input_bits`
    is the width of an input. Of a data frame, only `columns` are read, in that order.
    """
    require(
        input_bits is None or 1 <= input_bits <= MAX_INPUT_BITS,
        f"input_bits is {input_bits}. Use 1 to {MAX_INPUT_BITS}.",
    )
    samples = _validate_samples(inputs, scores, None, columns, "training")
    train_count = sum(len(sample_scores) for _, sample_scores in samples)
    require(
        train_count >= MIN_EVENT_COUNT,
        f"there are only {train_count} events to learn from. Give at least {MIN_EVENT_COUNT}.",
    )
    shape = samples[0][0].shape[1:]
    validation_samples = [] if validation is None else _validate_samples(*validation, shape, columns, "validation")
    _warn_if_tail_is_sparse([sample_scores for _, sample_scores in samples])
    samples += validation_samples
    encoding = _choose_encoding([sample_inputs for sample_inputs, _ in samples], input_bits)
    if validation_samples:
        destinations = np.arange(sum(len(sample_scores) for _, sample_scores in samples))
    else:
        destinations = create_generator(seed, "validation").permutation(train_count)
        train_count -= min(round(train_count * _VALIDATION_FRACTION), _MAX_VALIDATION_COUNT)
    inputs, scores = _merge_samples(samples, destinations, *encoding)
    return DistillationDataset(
        inputs[:train_count], scores[:train_count], inputs[train_count:], scores[train_count:], *encoding
    )
