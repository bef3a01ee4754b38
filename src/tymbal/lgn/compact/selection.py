"""Selection of the best round of the search. Later rounds fit more terms, and soon overfit a small sample."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from tymbal.circuit import Circuit
from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.core.seeds import create_generator
from tymbal.lgn.compact.multistart import Candidate, evaluate_circuit, run_rounds
from tymbal.lgn.compact.table import MAX_CODE_BITS
from tymbal.lgn.dataset import DistillationDataset
from tymbal.lgn.settings import Student

MAX_INPUT_COUNT = 20_000
_MIN_VALIDATION_COUNT, _FOLD_COUNT = 300, 5
"""Folds of the training events are held out in turn, until this many events have validated each round."""


def _evaluate_constant(dataset: DistillationDataset, settings: Student) -> Candidate:
    """Evaluate the circuit that reads no input and gives the median training score of `dataset`."""
    empty_array = np.empty(0, np.int32)
    fraction_bits = MAX_CODE_BITS - math.frexp(np.abs(dataset.scores).max())[1]
    circuit = Circuit(
        input_shape=dataset.inputs.shape[1:],
        input_bits=dataset.input_bits,
        compare_input=empty_array,
        compare_threshold=empty_array,
        gate_inputs=empty_array,
        gate_table=empty_array.astype(np.uint64),
        sum_nodes=empty_array,
        sum_weights=empty_array,
        sum_shift=0,
        output_table=np.array([round(math.ldexp(np.median(dataset.scores), fraction_bits))]),
        fraction_bits=fraction_bits,
    )
    return evaluate_circuit(circuit, dataset, settings)


def _iterate_folds(dataset: DistillationDataset, seed: int) -> Iterator[DistillationDataset]:
    """Yield cross-validation folds of `dataset`, until `_MIN_VALIDATION_COUNT` events have been held out."""
    validation_count = len(dataset.validation_inputs)
    fold_indices = create_generator(seed, "folds").permutation(len(dataset.inputs)) % _FOLD_COUNT
    for fold in range(_FOLD_COUNT):
        if validation_count >= _MIN_VALIDATION_COUNT:
            return
        is_held_out = fold_indices == fold
        validation_count += int(is_held_out.sum())
        log.info("few validation events: repeating the rounds on fold %d", fold + 1)
        yield replace(
            dataset,
            inputs=dataset.inputs[~is_held_out],
            scores=dataset.scores[~is_held_out],
            validation_inputs=dataset.inputs[is_held_out],
            validation_scores=dataset.scores[is_held_out],
        )


def _select_by_cross_validation(
    candidates: list[Candidate], dataset: DistillationDataset, settings: Student, seed: int
) -> Circuit:
    """Select, of a constant and each round's `candidates`, the one with the minimum loss on all held-out events.

    A round is eligible only if its error is at most the constant's, both on those and on the validation events.
    """
    fold_candidates = [[_evaluate_constant(dataset, settings), *candidates]]
    fold_candidates += [
        [_evaluate_constant(fold, settings), *run_rounds(fold, settings, seed)]
        for fold in _iterate_folds(dataset, seed)
    ]
    losses = np.array([[candidate.loss for candidate in round_candidates] for round_candidates in fold_candidates])
    errors = np.array([[candidate.error for candidate in round_candidates] for round_candidates in fold_candidates])
    is_eligible = (errors[0] <= errors[0, 0]) & (errors.sum(axis=0) <= errors[:, 0].sum())
    # Rounds that learn a cut can tie on the held-out events. The later one is then closer on the training events.
    best_index: int = min(np.flatnonzero(is_eligible)[::-1], key=lambda index: losses[:, index].sum())
    return fold_candidates[0][best_index].circuit


def train_compact_circuit(dataset: DistillationDataset, settings: Student, seed: int) -> Circuit:
    """Train a `compact` student on `dataset`, within `settings.lut_limit` LUTs, and return its circuit."""
    require(
        dataset.input_count <= MAX_INPUT_COUNT,
        f"there are {dataset.input_count:,} inputs; the limit is {MAX_INPUT_COUNT:,}. Use fewer.",
    )
    candidates = []
    # More threads would sum in another order, and so give another circuit.
    with threadpool_limits(1, "blas"):
        for candidate in run_rounds(dataset, settings, seed):
            candidates.append(candidate)
            mae = candidate.error / len(dataset.validation_inputs)
            log.info("round %d of %d: validation error %.4g", len(candidates), settings.rounds, mae)
        return _select_by_cross_validation(candidates, dataset, settings, seed)
