"""Distances between a student's scores and its teacher's on the same events, in the teacher's units."""

import numpy as np
from numpy.typing import ArrayLike

from tymbal.core.arrays import Array
from tymbal.stats.roc import sort_scores


class ScoreDistributions:
    """Two models' scores of the same events, sorted once, so that each reweighting takes linear time."""

    def __init__(self, student: Array, teacher: Array) -> None:
        levels, level_indices = np.unique(np.concatenate([student, teacher]), return_inverse=True)
        self._level_spacings = np.diff(levels)
        self._student_levels, self._teacher_levels = np.split(level_indices, 2)

    def integrate_cdf_difference(self, weights: Array) -> float:
        """Integrate |student CDF - teacher CDF|: the earth mover's distance times the sum of the event `weights`."""
        level_count = len(self._level_spacings) + 1
        student_weights = np.bincount(self._student_levels, weights, level_count)
        teacher_weights = np.bincount(self._teacher_levels, weights, level_count)
        return float(np.abs(np.cumsum(student_weights - teacher_weights)[:-1]) @ self._level_spacings)


def compute_mae(student: ArrayLike, teacher: ArrayLike) -> float:
    """Compute the mean absolute error between the scores `student` and `teacher`, of shape (N,) or (N, 1)."""
    return float(np.abs(np.ravel(student).astype(np.float64) - np.ravel(teacher)).mean())


def compute_emd(student: ArrayLike, teacher: ArrayLike) -> float:
    """Compute the earth mover's distance between the scores `student` and `teacher`, of shape (N,) or (N, 1)."""
    student = sort_scores(student)
    distributions = ScoreDistributions(student, sort_scores(teacher))
    return distributions.integrate_cdf_difference(np.ones(len(student))) / len(student)
