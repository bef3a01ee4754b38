"""The two samples pooled, and their relabellings.

Only the observed labelling depends on which events are the data. Scaling, centres, rank, cells and preconditioner
come from the pooled events, and the widths from reference events that no toy relabels. So under the null hypothesis the
observed fit is exchangeable with the toys, and its rank among them is uniform, whatever the solver approximates.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator
from tymbal.nplm.cells import Partitions
from tymbal.nplm.coreset import Coreset
from tymbal.nplm.groups import GROUP_COUNT, PermutationGroups
from tymbal.nplm.profile import NuisanceProfile
from tymbal.nplm.samples import EventSample, concatenate_samples
from tymbal.nplm.scaling import WIDTH_SAMPLE_SIZE, choose_default_widths, fit_scaler
from tymbal.nplm.settings import Settings, validate_test_arguments

_MIN_HELD_OUT_EVENTS = 40
_MAX_UNGROUPED_EVENTS = 5000
_MIN_GROUPS_PER_TOY = 8


@dataclass(frozen=True)
class Labelling:
    """The events labelled as data: single `rows`, and whole `groups`. All other events are the reference.

    If the data are drawn from the reference run with index `run`, the reference excludes that run and the real data.
    `signed_weights` (event_count,) replaces the labels: it is positive for the data's term of the loss, and negative
    for the reference's, which is already scaled to the yield.
    """

    rows: Array
    groups: Array = field(default_factory=lambda: np.empty(0, np.int64))
    run: int | None = None
    signed_weights: Array | None = None


class PooledSamples:
    """The reference followed by the data, as scaled `points`, and the state that all widths and toys share."""

    has_signed_labellings = False
    """Whether every labelling has `signed_weights`."""
    profile: NuisanceProfile | None = None

    def __init__(
        self,
        reference: EventSample,
        data: EventSample,
        settings: Settings,
        seed: int,
        expected: float | None,
        run_lengths: tuple[int, ...] = (),
    ) -> None:
        """Pool `reference` and `data`. `expected` is the yield to test. `run_lengths` splits `reference` into runs."""
        validate_test_arguments(expected=expected)
        pooled_sample = concatenate_samples([reference, data])
        self.settings = settings
        self.seed = seed
        self.expected = expected
        self.scaler = fit_scaler(pooled_sample, settings.scaling, create_generator(seed, "scaling"))
        self.points = self.scaler(pooled_sample.values)
        self.event_count = len(pooled_sample)
        self.reference_count = len(reference)
        self.runs = [slice(*bounds) for bounds in pairwise(np.cumsum([0, *run_lengths]))]
        self.is_weighted = pooled_sample.weights is not None
        self.weights = pooled_sample.get_weights()
        self.observed = Labelling(np.arange(self.reference_count, self.event_count))
        rng = create_generator(seed, "centres")
        self.centre_rows = rng.choice(self.event_count, min(settings.centres, self.event_count), replace=False)
        self.coreset = Coreset(self.points)
        self.partitions = Partitions(self.points)
        self._permuted_rows = np.arange(self.event_count)
        self.widths = settings.sigma or choose_default_widths(self.points[self._reserve_width_rows(rng)])
        self.mean_weight = float(self.weights[self._permuted_rows].mean())
        self.toy_size = len(data) if expected is None else expected / self.mean_weight
        self.total_weight = float(self.weights.sum())
        self.ridge = settings.compute_ridge(self.event_count, len(data) / len(reference))

    def _reserve_width_rows(self, rng: np.random.Generator) -> Array:
        """Draw from `rng` the indices of the rows that determine the default kernel widths.

        These are reference rows, which are then excluded from permutations. With a small reference or signed
        labellings, they are drawn from all rows and none is excluded.
        """
        held_out_count = min(WIDTH_SAMPLE_SIZE, self.reference_count // 10)
        if held_out_count < _MIN_HELD_OUT_EVENTS or self.has_signed_labellings:
            return rng.choice(self.event_count, min(WIDTH_SAMPLE_SIZE, self.event_count), replace=False)
        rows = rng.choice(self.reference_count, held_out_count, replace=False)
        self._permuted_rows = np.delete(self._permuted_rows, rows)
        return rows

    @cached_property
    def groups(self) -> PermutationGroups | None:
        """The groups that toys relabel, or None where relabelling single events is cheap."""
        if self.event_count <= _MAX_UNGROUPED_EVENTS or not self._spans_enough_groups(self.toy_size):
            return None
        boundaries = [*(run.start for run in self.runs[1:]), self.reference_count]
        *run_rows, data_rows = np.split(self._permuted_rows, np.searchsorted(self._permuted_rows, boundaries))
        return PermutationGroups([data_rows, *run_rows], self.weights, create_generator(self.seed, "groups"))

    def _spans_enough_groups(self, toy_size: float) -> bool:
        return toy_size * GROUP_COUNT >= _MIN_GROUPS_PER_TOY * self.event_count

    def get_grouped_observed(self) -> Labelling:
        """Return the observed labelling, expressed in groups if the toys are."""
        if not self.groups:
            return self.observed
        return Labelling(*self.groups.select_first_events(len(self.observed.rows), np.arange(GROUP_COUNT)))

    def _draw_toy_size(
        self, rng: np.random.Generator, available_count: float = np.inf, yield_factor: float = 1.0
    ) -> int:
        """Draw the number of a toy's data events, which must be below `available_count`.

        `yield_factor` multiplies the expected yield.
        """
        size = int(self.toy_size if self.expected is None else rng.poisson(yield_factor * self.toy_size))
        require(
            size < available_count,
            "a toy of the expected yield needs more events than both samples hold. Use a larger reference.",
        )
        return size

    def draw_permutation(self, index: int, stream: str = "toy") -> Labelling:
        """Draw toy `index` of the random `stream`, with the data's size, or a Poisson size if `expected` is set."""
        rng = create_generator(self.seed, stream, index)
        size = self._draw_toy_size(rng, len(self._permuted_rows))
        if self.groups:
            return Labelling(*self.groups.select_first_events(size, rng.permutation(GROUP_COUNT), rng))
        return Labelling(self._permuted_rows[rng.choice(len(self._permuted_rows), size, replace=False, shuffle=False)])

    def draw_run_toy(self, index: int, stream: str = "run toy") -> Labelling:
        """Draw toy `index` of the random `stream`, which tests one reference run against the others."""
        rng = create_generator(self.seed, stream, index)
        run_index = index % len(self.runs)
        run = self.runs[run_index]
        size = min(run.stop - run.start, self._draw_toy_size(rng))
        if self.groups and self._spans_enough_groups(size):
            order = rng.permutation(self.groups.find_groups_within(run))
            return Labelling(*self.groups.select_first_events(size, order, rng), run_index)
        return Labelling(run.start + rng.choice(run.stop - run.start, size, replace=False), run=run_index)

    def get_data_rows(self, labelling: Labelling) -> Array:
        """Return the indices of all rows that `labelling` labels as data."""
        members = self.groups.members if len(labelling.groups) and self.groups else []
        return np.concatenate([labelling.rows, *(members[group] for group in labelling.groups)])

    @cached_property
    def _weights_without_run(self) -> list[float]:
        return [float(self.weights[: self.reference_count].sum() - self.weights[run].sum()) for run in self.runs]

    def compute_reference_scale(self, labelling: Labelling) -> float:
        """Compute the factor that scales the reference weights of `labelling` to the expected or the data yield."""
        data_weight = float(self.weights[labelling.rows].sum())
        if len(labelling.groups) and self.groups:
            data_weight += float(self.groups.weights[labelling.groups].sum())
        run = labelling.run
        reference_weight = self.total_weight - data_weight if run is None else self._weights_without_run[run]
        target_yield = self.expected if self.expected and self._can_test_yield(run) else data_weight
        return target_yield / max(reference_weight, 1e-300)

    def _can_test_yield(self, run: int | None) -> bool:
        """Return whether the reference run with index `run` (None: no run) has enough events for the expected yield.

        Every toy from a shorter run would show a deficit.
        """
        return run is None or self.runs[run].stop - self.runs[run].start >= self.toy_size + 4 * self.toy_size**0.5
