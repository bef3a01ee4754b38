"""Small weighted subsets that represent a large sample."""

from functools import cached_property

import numpy as np

from tymbal.core.arrays import Array


class Coreset:
    """A sampler of `points` (event_count, dimension), stratified by the distance from their mean."""

    def __init__(self, points: Array) -> None:
        self.points = points

    @cached_property
    def _indices_by_decreasing_distance(self) -> Array:
        points = self.points
        return np.argsort(2 * (points @ points.mean(0)) - np.einsum("ij,ij->i", points, points))

    def draw_rows(self, max_count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw at most `max_count` row indices, and return them with the number of events that each represents.

        The events farthest from the mean are always included.
        """
        event_count = len(self.points)
        if event_count <= max_count:
            return np.arange(event_count), np.ones(event_count)
        geometric_edges = np.geomspace(1, event_count, max_count // 2)
        linear_edges = np.linspace(0, event_count, max_count // 2)
        edges = np.unique(np.concatenate([geometric_edges, linear_edges]).round().astype(np.int64))
        ranks = rng.integers(edges[:-1], edges[1:])
        return self._indices_by_decreasing_distance[ranks], np.diff(edges).astype(np.float64)
