"""The path of a fault's feature means through the strengths that have no example.

A weak fault moves the means along a straight line, and so does a strong one that affects only some events. A strong
shift or stretch of a column bends the path, so tables are interpolated along it, by moving each quantile.
"""

from dataclasses import dataclass

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator
from tymbal.nplm.features.ranks import MAX_MAGNITUDE, RankMap

_MAX_INTERPOLATED_EVENTS = 5000
_MAX_STRENGTH = 2.5
# In standard deviations of one event. A longer segment is bisected, to the maximum depth at most.
_MAX_SEGMENT_LENGTH = 1.0
_MAX_BISECTION_DEPTH = 4

type _IndexPair = tuple[int, int]


@dataclass(frozen=True)
class FeatureMoments:
    """The `mean` and `covariance` of a table's features, and the effective number of events behind them."""

    mean: Array
    covariance: Array
    event_count: float


def _shift_quantiles(values: Array, target: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Return `values` with each quantile of each column moved by `fraction` of its distance to that of `target`."""
    values = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    sorted_target = np.sort(target.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE), axis=0)
    for column, target_column in zip(values.T, sorted_target.T, strict=True):
        rows = rng.permutation(np.flatnonzero(~np.isnan(column)))
        quantiles = target_column[~np.isnan(target_column)]
        if not (len(rows) and len(quantiles)):
            continue
        rows = rows[np.argsort(column[rows], kind="stable")]
        start = column[rows]
        end = quantiles[((np.arange(len(rows)) + 0.5) * len(quantiles) / len(rows)).astype(int)]
        column[rows] = start + fraction * (end - start)
        if (start % 1 == 0).all() and (end % 1 == 0).all():
            column[rows] = np.floor(column[rows] + rng.random(len(rows)))
    return values


def interpolate_tables(start: Array, end: Array, fraction: float) -> Array:
    """Generate events interpolated between the tables `start` and `end` at `fraction`. Above 1, it extrapolates."""
    rng = create_generator(0, "strengths")
    size = min(len(start), len(end), _MAX_INTERPOLATED_EVENTS)
    start, end = (values[rng.choice(len(values), size, replace=False)] for values in (start, end))
    end_count = round(min(fraction, 1) * size)
    from_start = _shift_quantiles(start, end, fraction, rng)[end_count:]
    return np.vstack([from_start, _shift_quantiles(end, start, 1 - fraction, rng)[:end_count]])


class FaultPaths:
    """The `nodes` of the reference (table 0), the examples and interpolated tables, and the segments that join them."""

    def __init__(self, rank_map: RankMap, tables: list[Array]) -> None:
        self.rank_map = rank_map
        self.tables = tables
        self.nodes = [FeatureMoments(*rank_map.compute_moments(values), len(values)) for values in tables]

    def build_segments(self, examples: list[int]) -> list[_IndexPair]:
        """Connect the nodes `examples` of one fault to the reference by a spanning tree, and extrapolate its leaves.

        Return the node indices of each segment. Interpolated nodes are appended to `nodes`.
        """
        tree: list[_IndexPair] = []
        connected_nodes = [0]
        remaining_nodes = list(examples)
        while remaining_nodes:
            tree.append(
                min(((start, end) for start in connected_nodes for end in remaining_nodes), key=self._compute_distance)
            )
            remaining_nodes.remove(tree[-1][1])
            connected_nodes.append(tree[-1][1])
        segments = [segment for edge in tree for segment in self._bisect_segment(edge, edge, (0, 1))]
        for leaf in sorted(set(examples) - {start for start, _ in tree}):
            if self._exceeds_max_length(0, leaf):
                extrapolated_node = self._add_interpolated_node((0, leaf), _MAX_STRENGTH)
                segments += self._bisect_segment((0, leaf), (leaf, extrapolated_node), (1, _MAX_STRENGTH))
        return segments

    def _compute_distance(self, nodes: _IndexPair) -> float:
        """Approximate Cramer's distance between `nodes`, which keeps growing once two distributions are disjoint."""
        difference = self.nodes[nodes[0]].mean - self.nodes[nodes[1]].mean
        return float(np.linalg.norm(difference / self.rank_map.feature_degrees**2))

    def _exceeds_max_length(self, start_index: int, end_index: int) -> bool:
        start, end = self.nodes[start_index], self.nodes[end_index]
        span = end.mean - start.mean
        covariance = (start.covariance + end.covariance) / 2
        squared_length = span @ np.linalg.solve(covariance + 0.1 * np.eye(len(span)), span)
        noise_bias = len(span) * (1 / start.event_count + 1 / end.event_count)
        return bool(squared_length - noise_bias > _MAX_SEGMENT_LENGTH**2)

    def _add_interpolated_node(self, tables: _IndexPair, fraction: float) -> int:
        values = interpolate_tables(self.tables[tables[0]], self.tables[tables[1]], fraction)
        self.nodes.append(FeatureMoments(*self.rank_map.compute_moments(values), len(values) / max(fraction, 1) ** 2))
        return len(self.nodes) - 1

    def _bisect_segment(
        self, tables: _IndexPair, ends: _IndexPair, fractions: tuple[float, float], depth: int = 0
    ) -> list[_IndexPair]:
        """Recursively bisect the segment between the nodes `ends`, interpolated at `fractions` between two `tables`."""
        if depth == _MAX_BISECTION_DEPTH or not self._exceeds_max_length(*ends):
            return [ends]
        middle_fraction = sum(fractions) / 2
        middle = self._add_interpolated_node(tables, middle_fraction)
        return [
            *self._bisect_segment(tables, (ends[0], middle), (fractions[0], middle_fraction), depth + 1),
            *self._bisect_segment(tables, (middle, ends[1]), (middle_fraction, fractions[1]), depth + 1),
        ]
