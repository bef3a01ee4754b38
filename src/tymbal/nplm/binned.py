"""Histograms as pooled samples. A toy splits each bin's pooled count at random, which permutes the entries exactly."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator
from tymbal.nplm.pooled import Labelling, PooledSamples
from tymbal.nplm.samples import EventSample, concatenate_samples
from tymbal.nplm.settings import Settings

# The limit of NumPy's hypergeometric sampler.
_MAX_ENTRY_COUNT = 10**9


def convert_histogram(counts: Array, source: str) -> EventSample:
    """Convert `counts`, of shape (*bin_shape), to a sample with a row per bin, whose features are the bin indices."""
    indices = np.indices(counts.shape, np.float64).reshape(counts.ndim, -1).T
    columns = tuple(f"bin_{axis}" for axis in range(counts.ndim))
    return EventSample(source, columns, indices, weights=counts.ravel(), is_binned=True)


class BinnedSamples(PooledSamples):
    """Two histograms on the union of their filled bins. Each bin is a reference row, and again a data row."""

    has_signed_labellings = True

    def __init__(
        self, reference: EventSample, data: EventSample, settings: Settings, seed: int, expected: float | None
    ) -> None:
        """Pool the binned samples `reference` and `data`, with the arguments of `PooledSamples`."""
        pooled_sample = concatenate_samples([reference, data])
        counts = pooled_sample.get_weights()
        is_filled = counts > 0
        is_data = np.arange(len(pooled_sample)) >= len(reference)
        bins, bin_indices = np.unique(pooled_sample.values[is_filled], axis=0, return_inverse=True)
        bin_sample = replace(pooled_sample, values=bins, weights=np.bincount(bin_indices, counts[is_filled]))
        super().__init__(bin_sample, bin_sample, settings, seed, expected)
        self._counts = bin_sample.get_weights().astype(np.int64)
        entry_count = int(counts.sum())
        require(
            entry_count < _MAX_ENTRY_COUNT,
            f"the histograms have {entry_count:,} entries, and the limit is {_MAX_ENTRY_COUNT:,}. Use fewer entries.",
        )
        self.observed = self._create_labelling(np.bincount(bin_indices, (counts * is_data)[is_filled]))
        data_count = float(data.get_weights().sum())
        self.toy_size = expected or data_count
        self.mean_weight = 1.0
        self.ridge = settings.compute_ridge(entry_count, data_count / (entry_count - data_count))

    @cached_property
    def groups(self) -> None:
        """None, since a toy draws a count for each bin."""
        return None

    def _create_labelling(self, data_counts: Array) -> Labelling:
        """Label `data_counts` (bin_count,) as data, and scale the other entries to the expected or data yield."""
        reference_counts = self._counts - data_counts
        scale = (self.expected or data_counts.sum()) / reference_counts.sum()
        signed_weights = np.concatenate([-scale * reference_counts, data_counts], dtype=np.float32)
        return Labelling(np.arange(self.reference_count, self.event_count), signed_weights=signed_weights)

    def draw_permutation(self, index: int, stream: str = "toy") -> Labelling:
        """Draw toy `index` of the random `stream`, of the data's size, or a Poisson size if `expected` is set."""
        rng = create_generator(self.seed, stream, index)
        size = self._draw_toy_size(rng, int(self._counts.sum()))
        return self._create_labelling(rng.multivariate_hypergeometric(self._counts, size))
