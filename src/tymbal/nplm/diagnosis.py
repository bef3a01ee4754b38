"""The known faults that fit a batch, and the columns whose distribution changed.

A table is reduced to the mean of its `RankMap` features. A fault is a set of lines: a ray from the reference through
each example, and the segments of its `FaultPaths`. The means of the batch and of a line's ends have Gaussian noise,
so the squared distance of a batch from its own line has a chi-squared distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, special

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.nplm.fault_paths import FaultPaths, FeatureMoments
from tymbal.nplm.features.ranks import RankMap, fit_rank_map
from tymbal.nplm.samples import select_values, subsample_rows
from tymbal.nplm.settings import MIN_EVENT_COUNT
from tymbal.stats.significance import convert_p_to_z

UNKNOWN = "unknown"

_MAX_EVENT_COUNT = 100_000
_MAX_KNOT_ROWS = 20_000
# Added to each feature's variance, since the mean of a rare feature has longer tails than a Gaussian.
_RIDGE = 0.01
# A real fault deviates from its line: by this fraction of its size everywhere, and by this angle away from a node.
_RELATIVE_TOLERANCE = 0.1
_ANGULAR_TOLERANCE = 0.4
_RAY_POSITIONS = np.geomspace(3e-3, 3, 100)
_SEGMENT_POSITIONS = np.linspace(0, 1, 33)
_CANDIDATE_LINE_COUNT = 3


@dataclass(frozen=True)
class Diagnosis:
    """The known `faults` that fit, best first, and the columns that `moved`, most significant first.

    `p_values` has the goodness of fit of every known fault.
    """

    faults: tuple[str, ...]
    moved: tuple[str, ...]
    p_values: dict[str, float]

    @property
    def label(self) -> str:
        """The names of the faults, or `unknown`."""
        return ", ".join(self.faults) or UNKNOWN


@dataclass(frozen=True)
class _Line:
    """A line between two nodes, scanned at `positions`. Along `axes`, their variances are 1 and `end_variances`."""

    nodes: tuple[int, int]
    axes: Array
    end_variances: Array
    positions: Array


@dataclass(frozen=True)
class _LineFit:
    """The fitted point on a line, as a weight for each node. Vectors are along the line's axes, in standard errors.

    `tolerance` is how far a true fault may lie from the point. `node_noise` is the contribution of each node's own
    noise, at weight 1, to the chi-squared.
    """

    node_weights: Array
    whitening: Array
    residual: Array
    tolerance: float
    node_noise: Array
    p_value: float

    def compute_z_towards(self, alternative: "_LineFit", node_means: Array) -> float:
        """Compute the Z of the batch's residual in the direction of the fit `alternative`, minus `tolerance`."""
        weight_change = alternative.node_weights - self.node_weights
        direction = weight_change @ node_means @ self.whitening
        # A node's noise is in both the residual and the direction, which biases their product.
        bias = -(self.node_weights * weight_change) @ self.node_noise
        return float((self.residual @ direction - bias) / max(np.linalg.norm(direction), 1e-9) - self.tolerance)


@dataclass(frozen=True)
class KnownFaults:
    """The result of `learn`. Each row of `lines` is an index into `names`, two nodes, and whether the line is a ray.

    `event_counts`, `means`, `covariances` and `degrees_of_freedom` have a row per node. Node 0 is the reference.
    """

    columns: tuple[str, ...]
    names: tuple[str, ...]
    confidence: float
    rank_map: RankMap
    lines: Array
    event_counts: Array
    means: Array
    covariances: Array
    degrees_of_freedom: Array

    def summarise(self, values: Any) -> Array:
        """Return the event count of the array or frame `values`, then its feature sums. Summaries are additive."""
        values = _convert_table(values, self.columns, "the batch", 0)
        blocks = self.rank_map.iterate_feature_blocks(values)
        sums = sum((features.sum(0) for features in blocks), np.zeros(self.means.shape[1]))
        return np.concatenate([[len(values)], sums])

    def diagnose(self, summary: Array) -> Diagnosis:
        """List the faults that fit the batch `summary` better than the reference, and no worse than other faults.

        A fault that is present and significant is omitted with a probability of at most about 1 - `confidence`.
        Fits are compared by the significance of their difference.
        """
        event_count = summary[0]
        if not event_count:
            return Diagnosis((), (), {})
        mean = summary[1:] / event_count
        alpha = (1 - self.confidence) / 2
        fits = {name: self._fit_fault(index, mean, event_count) for index, name in enumerate(self.names)}
        null_fit = self.fit_reference(mean, event_count)
        accepted_fits = {name: fit for name, fit in fits.items() if fit.p_value >= alpha}
        critical_z = convert_p_to_z(alpha / max(len(accepted_fits), 1))
        faults = tuple(
            name
            for name, fit in sorted(accepted_fits.items(), key=lambda item: -item[1].p_value)
            if null_fit.compute_z_towards(fit, self.means) > critical_z
            and all(fit.compute_z_towards(other, self.means) <= critical_z for other in accepted_fits.values())
        )
        p_values = {name: fit.p_value for name, fit in fits.items()}
        return Diagnosis(faults, self._find_changed_columns(mean, event_count), p_values)

    def _create_line(self, start: int, end: int, positions: Array) -> _Line:
        variances, axes = linalg.eigh(self.covariances[end], self.covariances[start])
        return _Line((int(start), int(end)), axes, variances, positions)

    @cached_property
    def _reference_line(self) -> _Line:
        return self._create_line(0, 0, np.zeros(1))

    @cached_property
    def _fault_lines(self) -> list[_Line]:
        return [
            self._create_line(start, end, _RAY_POSITIONS if is_ray else _SEGMENT_POSITIONS)
            for _, start, end, is_ray in self.lines
        ]

    def fit_reference(self, mean: Array, event_count: float) -> _LineFit:
        """Fit the hypothesis of no fault to the feature `mean` (feature_count,) of `event_count` events."""
        return self._fit_line(self._reference_line, mean, event_count)

    def _fit_fault(self, fault_index: int, mean: Array, event_count: float) -> _LineFit:
        """Fit the lines of fault `fault_index` nearest to `mean`, and return the fit with the highest p-value."""
        line_indices = np.flatnonzero(self.lines[:, 0] == fault_index)
        _, starts, ends, is_ray = self.lines[line_indices].T
        offsets = mean - self.means[starts]
        spans = self.means[ends] - self.means[starts]
        positions = (offsets * spans).sum(1) / (spans**2).sum(1).clip(1e-12)
        positions = positions.clip(0, np.where(is_ray, _RAY_POSITIONS[-1], 1))
        line_distances = np.linalg.norm(offsets - positions[:, None] * spans, axis=1)
        nearest_indices = line_indices[line_distances.argsort()[:_CANDIDATE_LINE_COUNT]]
        fits = (self._fit_line(self._fault_lines[index], mean, event_count) for index in nearest_indices)
        return max(fits, key=lambda fit: fit.p_value)

    def _fit_line(self, line: _Line, mean: Array, event_count: float) -> _LineFit:
        """Fit the position on `line` to the feature `mean` of `event_count` events."""
        start, end = line.nodes
        positions = line.positions[:, None]
        offset, span = (np.array([mean, self.means[end]]) - self.means[start]) @ line.axes
        start_variance = 1 / self.event_counts[start]
        end_variance = line.end_variances / self.event_counts[end]
        node_dofs = self.degrees_of_freedom[[start, end]]
        variances = (1 + positions.clip(0, 1) * (line.end_variances - 1)) / event_count
        variances += (1 - positions) ** 2 * start_variance + positions**2 * end_variance
        # Minimum chi-squared would favour far positions, where a small example's noise accounts for any residual.
        # So the fit is the position where the residual along the line, corrected for that noise, is zero.
        bias = ((1 - positions) * start_variance - positions * end_variance) * node_dofs.mean() / len(span)
        scores = (((offset - positions * span) * span - bias) / variances).sum(1)
        index = int(np.abs(scores / np.sqrt((span**2 / variances).sum(1).clip(1e-12))).argmin())
        position = float(line.positions[index])
        errors = np.sqrt(variances[index])
        node_weights, node_noise = np.zeros((2, len(self.means)))
        node_weights[end] = position
        node_weights[start] = 1 - position
        node_noise[end] = (end_variance / errors**2).mean()
        node_noise[start] = (start_variance / errors**2).mean()
        whitening = line.axes / errors
        residual = (offset - position * span) / errors
        fault_size = np.linalg.norm((node_weights @ self.means - self.means[0]) @ whitening)
        curvature_error = _ANGULAR_TOLERANCE * min(position, 1) * abs(1 - position) * np.linalg.norm(span / errors)
        tolerance = float(np.hypot(_RELATIVE_TOLERANCE * fault_size, curvature_error))
        dof = float(np.interp(position, (0, 1), node_dofs))
        p_value = _compute_noncentral_tail(float(residual @ residual), dof, tolerance**2)
        return _LineFit(node_weights, whitening, residual, tolerance, node_noise * dof, p_value)

    @cached_property
    def _feature_groups(self) -> tuple[Array, Array, Array]:
        """Each group's column pair, each feature's group index, and the inverse block-diagonal covariance."""
        column_pairs, group_ids = np.unique(self.rank_map.feature_columns, axis=0, return_inverse=True)
        return column_pairs, group_ids, np.linalg.inv(self.covariances[0] * (group_ids[:, None] == group_ids))

    def _find_changed_columns(self, mean: Array, event_count: float) -> tuple[str, ...]:
        """Return the columns whose feature `mean` over `event_count` events differs significantly from the reference.

        Columns with a changed marginal distribution come first, then those of pairs with only a changed dependence.
        """
        column_pairs, group_ids, precision = self._feature_groups
        shift = (mean - self.means[0]) / np.sqrt(1 / event_count + 1 / self.event_counts[0])
        chi2 = np.bincount(group_ids, shift * (precision @ shift))
        is_significant = special.chdtrc(np.bincount(group_ids), chi2) < (1 - self.confidence) / len(column_pairs)
        changed_pairs = column_pairs[is_significant][np.argsort(-chi2[is_significant])].tolist()
        marginal_columns = [first for first, second in changed_pairs if first == second]
        dependent_columns = [
            column for pair in changed_pairs if not set(pair) & set(marginal_columns) for column in pair
        ]
        return tuple(self.columns[column] for column in dict.fromkeys(marginal_columns + dependent_columns))


def _compute_noncentral_tail(chi2: float, dof: float, noncentrality: float) -> float:
    """Return P(X > `chi2`) for a noncentral chi-squared X with `dof` and `noncentrality`.

    X is approximated by the scaled central chi-squared of equal mean and variance.
    """
    mean = max(dof, 1) + noncentrality
    scale = (mean + noncentrality) / mean
    return float(special.chdtrc(mean / scale, chi2 / scale))


def _convert_table(table: Any, columns: Sequence[str], source: str, min_row_count: int) -> Array:
    values = select_values(table, columns, source)
    require(
        values.ndim == 2 and values.shape[1] == len(columns),
        f"{source}: has shape {values.shape}. Give a row per event, with the columns {list(columns)}.",
    )
    require(len(values) >= min_row_count, f"{source}: has {len(values)} events. The minimum is {min_row_count}.")
    return values


def _regularise_covariance(node: FeatureMoments, reference: FeatureMoments) -> tuple[Array, float]:
    """Return the covariance of `node`, shrunk towards `reference`, and its effective degrees of freedom."""
    # A small example is shrunk towards the reference's covariance, with the weight of this many events.
    prior_count = 0 if node is reference else min(5 * len(node.mean), reference.event_count)
    event_count = node.event_count + prior_count
    covariance = (node.event_count * node.covariance + prior_count * reference.covariance) / event_count
    ridge = _RIDGE + len(covariance) / event_count / 2
    variances = np.linalg.eigvalsh(covariance).clip(0)
    dof = float((variances / (variances + ridge)).sum())
    # A small sample underestimates the small variances, by the factor that generalised cross-validation gives.
    return (covariance + ridge * np.eye(len(covariance))) / max(1 - dof / event_count, 0.1), dof


def learn(
    columns: Sequence[str], reference: Any, examples: Sequence[tuple[str, Any]], confidence: float = 0.99
) -> KnownFaults:
    """Learn faults from `examples`, each a name and a table. A repeated name is one fault at several strengths.

    `reference` and the tables are frames that have `columns`, or arrays (event_count, len(columns)) with NaN for a
    missing value. `confidence` is the probability with which a diagnosis lists a fault that is present.
    """
    require(0.5 <= confidence < 1, f"the confidence is {confidence}. Use a value from 0.5 to below 1, such as 0.99.")
    reference = _convert_table(reference, columns, "the reference", MIN_EVENT_COUNT)
    tables = [reference]
    for name, values in examples:
        require(
            name.strip().casefold() not in ("", UNKNOWN),
            f"the fault name '{name}' is empty or reserved. Use another name.",
        )
        tables.append(_convert_table(values, columns, f"the example of '{name}'", MIN_EVENT_COUNT))
    tables = [subsample_rows(values, _MAX_EVENT_COUNT) for values in tables]
    # The knots cover the examples too. Otherwise all faults beyond the reference's range would have equal features.
    rows_per_example = max(min(len(reference), _MAX_KNOT_ROWS) // max(len(examples), 1), MIN_EVENT_COUNT)
    example_rows = [subsample_rows(values, rows_per_example) for values in tables[1:]]
    rank_map = fit_rank_map(np.vstack([subsample_rows(reference, _MAX_KNOT_ROWS), *example_rows]), len(reference))
    paths = FaultPaths(rank_map, tables)
    nodes_by_fault: dict[str, list[int]] = {}
    for node, (name, _) in enumerate(examples, 1):
        nodes_by_fault.setdefault(name, []).append(node)
    lines = []
    for fault_index, nodes in enumerate(nodes_by_fault.values()):
        rays = [(0, node) for node in nodes]
        lines += [(fault_index, *ends, ends in rays) for ends in dict.fromkeys(rays + paths.build_segments(nodes))]
    node_rows = [(node.event_count, node.mean, *_regularise_covariance(node, paths.nodes[0])) for node in paths.nodes]
    node_arrays = map(np.array, zip(*node_rows, strict=True))
    line_array = np.array(lines, np.int64).reshape(-1, 4)
    known_faults = KnownFaults(tuple(columns), tuple(nodes_by_fault), confidence, rank_map, line_array, *node_arrays)
    for name, nodes in nodes_by_fault.items():
        fits = (known_faults.fit_reference(known_faults.means[node], known_faults.event_counts[node]) for node in nodes)
        if min(fit.p_value for fit in fits) > 1 - confidence:
            log.warning(
                "the fault '%s' does not differ significantly from the reference, so it will rarely be diagnosed. "
                "Use an example with more events.",
                name,
            )
    return known_faults
