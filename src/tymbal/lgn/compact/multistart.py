"""Searches from several initial states run round by round, and only the best on the validation events continues."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tymbal.circuit import Circuit
from tymbal.core.tail import compute_tail_weights
from tymbal.lgn.compact.ranks import RankTransform, is_heavy_tailed
from tymbal.lgn.compact.search import CompactSearch
from tymbal.lgn.compact.table import find_discrete_scores
from tymbal.lgn.compact.terms import MAX_NARROW_INPUT_COUNT
from tymbal.lgn.dataset import DistillationDataset
from tymbal.lgn.settings import Student

_MAX_SMALL_EVENT_COUNT = 50_000
"""Up to this many events, a further search is fast for any number of inputs."""
_MIN_PLANE_INPUT_COUNT = 8
"""With fewer inputs, ramps fit whatever planes would, and unlike planes they can be pruned."""
_MAX_LOSS_RATIOS = {2: 1.25, 3: 1.25}
"""In these rounds a search continues if its loss is within this factor of the minimum. Later, only the best does."""
_MAX_IDLE_ROUNDS = 3
"""After the first round with gates, the search of a narrow table ends after this many rounds without improvement."""


class Candidate(NamedTuple):
    """A circuit, and its absolute errors summed over the validation events: `loss` is tail-weighted, `error` not."""

    circuit: Circuit
    loss: float
    error: float


def evaluate_circuit(circuit: Circuit, dataset: DistillationDataset, settings: Student) -> Candidate:
    """Evaluate `circuit` on the validation events of `dataset`, with the tail weight of `settings`."""
    errors = np.abs(circuit(dataset.validation_inputs) - dataset.validation_scores)
    weights = compute_tail_weights(dataset.validation_scores, settings.tail_weight, dataset.scores)
    return Candidate(circuit, float(weights @ errors), float(errors.sum()))


def _create_searches(
    dataset: DistillationDataset, settings: Student, seed: int
) -> Iterator[tuple[CompactSearch, Circuit | None]]:
    """Yield searches with ramps, with neither ramps nor planes, and with planes. The last has an initial circuit.

    Heavy-tailed scores get all three again on their ranks. Any other narrow table gets the first again on its ranks.
    """
    is_narrow = dataset.input_count <= MAX_NARROW_INPUT_COUNT
    has_heavy_tail = is_heavy_tailed(dataset.scores)
    uses_ranks = (is_narrow or has_heavy_tail) and not len(find_discrete_scores(dataset.scores))
    for rank_transform in [None, RankTransform.from_scores(dataset.scores)] if uses_ranks else [None]:
        ramp_search = CompactSearch(dataset, settings, seed, rank_transform)
        yield ramp_search, None
        if rank_transform and not has_heavy_tail:
            return
        # Under a tight LUT limit, ramps can displace thresholds that would fit better.
        if is_narrow or len(dataset.inputs) + len(dataset.validation_inputs) <= _MAX_SMALL_EVENT_COUNT:
            yield ramp_search.copy_without_ramps(), None
        if settings.bit_planes and dataset.quantisation is None and dataset.input_count >= _MIN_PLANE_INPUT_COUNT:
            plane_search = ramp_search.copy_without_ramps()
            if circuit := plane_search.initialise_planes():
                yield plane_search, circuit


def run_rounds(dataset: DistillationDataset, settings: Student, seed: int) -> Iterator[Candidate]:
    """Yield the best circuit of each of `settings.rounds` rounds. If the search ends early, the last one repeats."""
    min_losses: dict[CompactSearch, float] = {}
    candidates: list[Candidate] = []

    def record_result(search: CompactSearch, circuit: Circuit | None) -> None:
        """Evaluate `circuit`, if there is one, and update the minimum loss of `search`."""
        min_losses.setdefault(search, np.inf)
        if circuit:
            candidates.append(evaluate_circuit(circuit, dataset, settings))
            min_losses[search] = min(min_losses[search], candidates[-1].loss)

    for search, circuit in _create_searches(dataset, settings, seed):
        record_result(search, circuit)
    idle_round_count = 0
    for round_index in range(settings.rounds):
        previous_loss = min(min_losses.values())
        if round_index >= min(_MAX_LOSS_RATIOS):
            max_loss = previous_loss * _MAX_LOSS_RATIOS.get(round_index, 1)
            min_losses = {search: loss for search, loss in min_losses.items() if loss <= max_loss}
        for search in min_losses:
            if not (round_index and search.is_exact) and not (
                search.pool.is_narrow and idle_round_count >= _MAX_IDLE_ROUNDS
            ):
                record_result(search, search.run_round(round_index))
        is_idle = round_index > max(_MAX_LOSS_RATIOS) and min(min_losses.values()) == previous_loss
        idle_round_count = idle_round_count + 1 if is_idle else 0
        if candidates:
            best_candidate = min(candidates, key=lambda candidate: candidate.loss)
            candidates.clear()
        yield best_candidate
