"""The terms that a compact student may sum, their values on the training events, and their cost in LUTs."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numba
import numpy as np

from tymbal.circuit import MAX_FAN_IN
from tymbal.core.arrays import Array

_TAIL_QUANTILES = np.geomspace(3e-4, 0.03, 8)
_QUANTILES = np.concatenate([_TAIL_QUANTILES, np.linspace(0.05, 0.95, 31), 1 - _TAIL_QUANTILES])
_QUANTILE_EVENT_COUNT = 30_000
_MAX_LEVEL_COUNT = 255
MAX_NARROW_INPUT_COUNT = 64
"""A table of up to this many inputs is narrow: a pass over its events is fast, so the search is more thorough."""
MAX_LITERAL_COUNT = 12
_LUTS_PER_PIN = 1 / (MAX_FAN_IN - 1)
"""The LUTs that one more input adds to a tree of gates."""
_UNUSED_PIN_LUTS = 0.2
"""The LUTs that a tree of gates loses to unused pins."""


class Literal(NamedTuple):
    """The comparison `x[input_index] >= thresholds[input_index, level]` if `is_above`, and otherwise its negation."""

    input_index: int
    level: int
    is_above: bool

    def __invert__(self) -> "Literal":
        return self._replace(is_above=not self.is_above)


type Term = tuple[Literal, ...]
"""The AND of up to `MAX_LITERAL_COUNT` sorted literals. With a negative weight it is the OR of their negations."""


@cache
def _map_comparator(threshold: int, input_bits: int) -> tuple[tuple[tuple[int, int], ...], int]:
    """Return the LUTs that the firmware uses to compare an input with `threshold`, and the last LUT's pin count.

    Each LUT is a key, the last LUT first; equal keys are one shared LUT. A gate with that many unused pins absorbs
    the last LUT.
    """
    trailing_zeros = (threshold & -threshold).bit_length() - 1
    compared_bits, threshold_bits = input_bits - trailing_zeros, (threshold >> trailing_zeros).bit_length()
    if compared_bits > MAX_FAN_IN > threshold_bits:
        low_bits = min(max(threshold_bits, compared_bits - MAX_FAN_IN), MAX_FAN_IN - 1)
        return ((threshold, 0), *_map_comparator(1 << trailing_zeros + low_bits, input_bits)[0]), low_bits + 1
    lut_count = max(1, (compared_bits + 3) // (MAX_FAN_IN - 1))
    return tuple((threshold, index) for index in range(lut_count)), min(compared_bits, MAX_FAN_IN)


@numba.njit(cache=True)
def _fill_histogram(level_rows: Array, events: Array, weights: Array, residuals: Array, histogram: Array) -> None:
    """Add the weight and residual of each of `events` to `histogram[input, level]`, for every input."""
    for event in events:
        levels, weight, residual = level_rows[event], weights[event], residuals[event]
        for index in range(len(levels)):
            histogram[index, levels[index], 0] += weight
            histogram[index, levels[index], 1] += residual


class PooledWord(NamedTuple):
    """The bitwise OR of some inputs, from `lowest_bit` up. If only one input is large, the word has its high bits."""

    input_indices: tuple[int, ...]
    lowest_bit: int


class ThresholdPool:
    """Candidate thresholds on each column of `rows` (N, input_count), then on each of `words`.

    The candidates of a column are its quantiles, and all thresholds whose comparison takes one LUT.
    """

    def __init__(self, rows: Array, input_bits: int, words: Sequence[PooledWord] = ()) -> None:
        self.input_bits = input_bits
        self.words = dict(enumerate(words, rows.shape[1]))
        self.is_narrow = rows.shape[1] <= MAX_NARROW_INPUT_COUNT
        self.counts = np.empty((rows.shape[1] + len(words), len(rows)), np.uint16)
        """The value of each input and word, of shape (input_count, event_count)."""
        self.counts[: rows.shape[1]] = rows.T
        for index, (input_indices, lowest_bit) in self.words.items():
            word = np.bitwise_or.reduce(self.counts[list(input_indices)], axis=0)
            self.counts[index] = word >> lowest_bit << lowest_bit
        self.input_count, self.event_count = self.counts.shape
        single_lut_thresholds = np.arange(0, 2**input_bits, 2 ** max(input_bits - MAX_FAN_IN, 0))
        quantiles = np.quantile(
            self.counts[:, :: 1 + self.event_count // _QUANTILE_EVENT_COUNT], _QUANTILES, axis=1, method="higher"
        )
        self._ranges = np.column_stack([self.counts.min(axis=1), self.counts.max(axis=1)]).tolist()
        self._base_thresholds = np.array([np.append(single_lut_thresholds, column) for column in quantiles.T])
        self._set_thresholds(self._base_thresholds)
        self._minority_cache: dict[Term, tuple[Array, bool]] = {}

    def _set_thresholds(self, candidates: Sequence[Array] | Array) -> None:
        """Set each input's thresholds to its first `_MAX_LEVEL_COUNT` distinct `candidates` within its range."""
        level_count = min(max(map(len, candidates)), _MAX_LEVEL_COUNT)
        self.thresholds = np.full((self.input_count, level_count), 2**self.input_bits)
        self.level_columns = np.empty((self.input_count, self.event_count), np.uint8)
        """The number of its input's thresholds that each value reaches. `level_rows` is the transpose."""
        for index, (counts, values, (min_value, max_value)) in enumerate(
            zip(self.counts, candidates, self._ranges, strict=True)
        ):
            values, first_indices = np.unique(values[(values > min_value) & (values <= max_value)], return_index=True)
            values = values[np.sort(first_indices.argsort()[:_MAX_LEVEL_COUNT])]
            self.thresholds[index, : len(values)] = values
            self.level_columns[index] = values.searchsorted(np.arange(max_value + 1), "right").astype(np.uint8)[counts]
        self.level_rows = np.ascontiguousarray(self.level_columns.T)

    def move_unused_thresholds(self, terms: Sequence[Term], events: Array) -> list[Term]:
        """Put the unused thresholds on both sides of the values of `events`, and return `terms` in the new levels."""
        old_thresholds = self.thresholds
        minorities = {term: self.get_minority(term) for term in self.drop_constant_terms(terms)}
        used_thresholds: list[list[int]] = [[] for _ in old_thresholds]
        for index, level, _ in {literal for term in minorities for literal in term}:
            used_thresholds[index].append(old_thresholds[index, level])
        event_thresholds = (self.counts[:, events, None] + np.arange(2)).reshape(self.input_count, -1)
        self._set_thresholds(
            [
                np.concatenate(candidates).astype(int)
                for candidates in zip(used_thresholds, self._base_thresholds, event_thresholds, strict=True)
            ]
        )

        def update_level(literal: Literal) -> Literal:
            """Return `literal` with the level that its threshold has in the new `thresholds`."""
            level = self.thresholds[literal.input_index].searchsorted(old_thresholds[literal[:2]])
            return literal._replace(level=int(level))

        self._minority_cache = {tuple(map(update_level, term)): minority for term, minority in minorities.items()}
        return list(self._minority_cache)

    def evaluate_term(self, term: Term) -> Array:
        """Compute the boolean value of `term` in each event, of shape (event_count,)."""
        return np.asarray(
            np.all([(self.level_columns[index] > level) == is_above for index, level, is_above in term], axis=0)
        )

    def get_minority(self, term: Term) -> tuple[Array, bool]:
        """Return the indices of the events in which `term` has its less frequent value, and that value.

        Fits use the indicator of these events, which is sparse. The result is cached.
        """
        if term not in self._minority_cache:
            values = self.evaluate_term(term)
            minority_value = bool(2 * np.count_nonzero(values) <= self.event_count)
            self._minority_cache[term] = np.flatnonzero(values == minority_value).astype(np.int32), minority_value
        return self._minority_cache[term]

    def compute_histogram(self, events: Array, weights: Array, residuals: Array) -> Array:
        """Sum `weights` and `residuals` over `events`, by input and level: shape (input_count, level_count + 1, 2)."""
        histogram = np.zeros((self.input_count, self.thresholds.shape[1] + 1, 2))
        _fill_histogram(self.level_rows, events.astype(np.int32), weights, residuals, histogram)
        return histogram

    def drop_constant_terms(self, terms: Sequence[Term]) -> list[Term]:
        """Return the distinct `terms` whose value differs between events."""
        return [term for term in dict.fromkeys(terms) if len(self.get_minority(term)[0])]

    def trim_cache(self, terms: Sequence[Term]) -> None:
        """Release the cached events of all terms but `terms`."""
        self._minority_cache = {term: self.get_minority(term) for term in terms}

    def select_events(self, mask: Array) -> None:
        """Keep only the events in which the boolean `mask` (event_count,) is set."""
        self.level_rows = self.level_rows[mask]
        self.level_columns = np.ascontiguousarray(self.level_columns[:, mask])
        self.counts = np.ascontiguousarray(self.counts[:, mask])
        self.event_count = len(self.level_rows)
        self._minority_cache = {}

    def _list_luts(self, literal: Literal) -> list[tuple[int, int, int]]:
        """List the keys of the LUTs of the comparison in `literal`, the last LUT first."""
        luts, _ = _map_comparator(int(self.thresholds[literal[:2]]), self.input_bits)
        return [(literal.input_index, *lut) for lut in luts]

    def _count_fan_outs(self, terms: Sequence[Term]) -> Counter[tuple[int, int, int]]:
        """Count the literals of `terms` that use each comparison LUT."""
        return Counter(lut for term in terms for literal in term for lut in self._list_luts(literal))

    def count_pins(self, terms: Sequence[Term]) -> list[list[int]]:
        """Count the gate pins of each literal of `terms`: 1 if its last LUT is shared, and cannot be absorbed."""
        fan_outs = self._count_fan_outs(terms)
        return [
            [
                1
                if fan_outs[self._list_luts(literal)[0]] > 1
                else _map_comparator(int(self.thresholds[literal[:2]]), self.input_bits)[1]
                for literal in term
            ]
            for term in terms
        ]

    def estimate_term_luts(self, terms: Sequence[Term]) -> Array:
        """Estimate the LUTs of each of `terms`: one in the sum, its gates, and its share of unabsorbed comparisons."""
        fan_outs = self._count_fan_outs(terms)
        costs = []
        for term, pin_counts in zip(terms, self.count_pins(terms), strict=True):
            comparison_luts = sum(1 / fan_outs[lut] for literal in term for lut in self._list_luts(literal))
            absorbed_count = sum(pin_count > 1 for pin_count in pin_counts)
            gate_luts = _UNUSED_PIN_LUTS + (sum(pin_counts) - 1) * _LUTS_PER_PIN - absorbed_count
            costs.append(1 + comparison_luts + (len(term) > 1) * gate_luts)
        return np.array(costs)

    def estimate_added_luts(self, terms: Sequence[Term]) -> Array:
        """Estimate the LUTs that each threshold would add to a term, given `terms`: shape (input_count, levels)."""
        existing_luts = {lut for term in terms for literal in term for lut in self._list_luts(literal)[1:]}

        def estimate_luts(input_index: int, threshold: int) -> float:
            """Estimate the LUTs that a comparison of input `input_index` with `threshold` adds."""
            luts, pin_count = _map_comparator(threshold, self.input_bits)
            has_last_lut, *has_earlier_luts = ((input_index, *lut) in existing_luts for lut in luts)
            return has_earlier_luts.count(False) + _LUTS_PER_PIN * (1 if has_last_lut else pin_count)

        return np.array(
            [
                [estimate_luts(index, threshold) for threshold in row]
                for index, row in enumerate(self.thresholds.tolist())
            ]
        )
