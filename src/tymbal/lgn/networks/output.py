"""The map from the group sum to the score: a smooth function in training, and a table in the circuit."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from tymbal.core.arrays import Array
from tymbal.lgn.networks.gates import apply_straight_through

_CODE_BITS = 16
_LEARNING_RATE_SCALE = 0.1
"""The learning rate of the curve, relative to that of a gate."""


class OutputLayer(nn.Module):
    """An increasing function of a sum of `term_count` bits, clamped to the range of the training `scores`.

    In `eval()` mode it is the circuit's table, which has at most `max_table_size` entries.
    """

    fraction_bits: int

    def __init__(self, term_count: int, scores: Array, max_table_size: int) -> None:
        super().__init__()
        self.term_count, self.max_table_size = term_count, max_table_size
        self.score_range = float(scores.min()), float(scores.max())
        self.max_magnitude = max(map(abs, self.score_range)) or 1.0

    def evaluate_curve(self, counts: Tensor) -> Tensor:
        """Map the group sums `counts` to scores, without clamping."""
        raise NotImplementedError

    def forward(self, counts: Tensor) -> Tensor:
        """Map the group sums `counts` (N,) to scores (N,)."""
        if self.training:
            # The clamp is straight-through: a score outside `score_range` has a gradient unless it equals its target.
            scores = self.evaluate_curve(counts)
            return apply_straight_through(scores.detach().clamp(*self.score_range), scores)
        shift, codes = self.build_table()
        addresses = (counts.long() >> shift).clamp(max=len(codes) - 1)
        return torch.from_numpy(np.ldexp(codes, -self.fraction_bits)).to(counts)[addresses]

    @torch.no_grad()
    def _compute_codes(self, shift: int) -> Array:
        """Compute the int32 code at the centre of each bin of 2**shift counts, up to the last code that changes."""
        centres = torch.arange((self.term_count >> shift) + 1, dtype=torch.float64) * 2**shift + (2**shift - 1) / 2
        scores = self.evaluate_curve(centres).numpy().clip(*self.score_range)
        codes: Array = np.floor(np.ldexp(scores, self.fraction_bits)).astype(np.int32)
        return codes[: np.searchsorted(codes, codes[-1]) + 1]

    def build_table(self) -> tuple[int, Array]:
        """Return the smallest right shift of the count at which the codes fit `max_table_size`, and those codes."""
        shift = 0
        while len(codes := self._compute_codes(shift)) > self.max_table_size:
            shift += 1
        return shift, codes


class LinearOutput(OutputLayer):
    """The paper's `(count + beta) / tau`, without trainable parameters.

    Half of the terms give the mean score, and tau is the largest power of two at which all terms span twice the
    range of the scores: a score trains poorly if it needs all gates of the sum to agree.
    """

    def __init__(self, term_count: int, scores: Array, max_table_size: int) -> None:
        super().__init__(term_count, scores, max_table_size)
        span = max(self.score_range[1] - self.score_range[0], self.max_magnitude / 256)
        self.fraction_bits = math.floor(math.log2(term_count / (2 * span)))
        self.beta = round(math.ldexp(scores.mean(), self.fraction_bits)) - term_count // 2

    def evaluate_curve(self, counts: Tensor) -> Tensor:
        """Compute `(counts + beta) / tau`."""
        return (counts + self.beta) * 2.0**-self.fraction_bits


class CurvedOutput(OutputLayer):
    """`a + b * asinh((count - c) / d)`, which can fit a line, a logarithm, or a convex curve.

    It starts close to the line that gives `counts` the mean and standard deviation of `scores`. Its codes have the
    most fraction bits at which the scores fit 16 bits, including a sign bit if a score is negative.
    """

    def __init__(self, term_count: int, scores: Array, max_table_size: int, counts: Array) -> None:
        super().__init__(term_count, scores, max_table_size)
        self.fraction_bits = _CODE_BITS - math.frexp(self.max_magnitude)[1] - (self.score_range[0] < 0)
        self.count_mean, self.count_std = float(counts.mean()), float(counts.std()) + 1
        self.score_mean, self.score_std = float(scores.mean()), float(scores.std())
        self.shape = nn.Parameter(torch.zeros(4))

    def evaluate_curve(self, counts: Tensor) -> Tensor:
        """Evaluate the trained asinh curve at `counts`. Its parameters act on standardised counts and scores."""
        offset, log_gain, centre, log_slope = (_LEARNING_RATE_SCALE * self.shape.to(counts)).unbind()
        curve = torch.asinh(((counts - self.count_mean) / self.count_std - centre) * log_slope.exp())
        return self.score_mean + self.score_std * (offset + log_gain.exp() * curve)
