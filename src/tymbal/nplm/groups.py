"""Toys that relabel whole groups of events, so that their cost does not depend on the number of events.

The data's events and then the reference's, each shuffled, are split into groups. A toy permutes the groups, and its
data are the first events. Under the null hypothesis the order that gives the observed data is one more such
permutation, so the test stays exact.
"""

from collections.abc import Sequence

import numpy as np

from tymbal.core.arrays import Array

GROUP_COUNT = 2048


class PermutationGroups:
    """Groups of events. `members` has each group's row indices, and `weights` their summed weight."""

    def __init__(self, sample_rows: Sequence[Array], weights: Array, rng: np.random.Generator) -> None:
        """Shuffle each array of row indices in `sample_rows`, and split them all. `weights` has one entry per event."""
        order = np.concatenate([rng.permutation(rows) for rows in sample_rows])
        self.sizes = rng.permutation(np.diff(np.linspace(0, len(order), GROUP_COUNT + 1).astype(np.int64)))
        self.members = np.split(order, np.cumsum(self.sizes)[:-1])
        self.weights = np.array([weights[rows].sum() for rows in self.members])
        self._end_rows = np.array([(rows[0], rows[-1]) for rows in self.members])

    def find_groups_within(self, run: slice) -> Array:
        """Return the indices of the groups whose events are all in the rows `run` of one sample."""
        return np.flatnonzero(((run.start <= self._end_rows) & (self._end_rows < run.stop)).all(1))

    def select_first_events(
        self, event_count: int, order: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """Select the first `event_count` events of the groups in `order`.

        Return the row indices from the one partial group, which `rng` shuffles, and the indices of the whole groups.
        """
        whole_groups = order[:-1][np.cumsum(self.sizes[order[:-1]]) <= event_count]
        partial_rows = self.members[order[len(whole_groups)]]
        remaining_count = event_count - self.sizes[whole_groups].sum()
        return (rng.permutation(partial_rows) if rng else partial_rows)[:remaining_count], whole_groups
