"""Histograms of one feature in the recent events and in the reference, for the page."""

from typing import Any

import numpy as np

from tymbal.core.arrays import Array

_BIN_COUNT = 20


def _choose_bin_edges(values: Array) -> Array:
    """Return bin edges that cover the central 99.6 % of `values`, with unit bins for a small integer range."""
    low, high = np.quantile(values, [0.002, 0.998]) if len(values) else (0, 0)
    if high == low or (high - low < _BIN_COUNT and (values == values.round()).all()):
        return np.arange(np.floor(low) - 1.5, np.ceil(high) + 2)
    return np.linspace(low, high, _BIN_COUNT + 1)


def _compute_bin_fractions(values: Array, edges: Array) -> list[float]:
    """Return the fraction of `values` in each bin. The outer bins include the overflow, and NaN is in no bin."""
    present_values = values[~np.isnan(values)].astype(np.float64)
    counts = np.histogram(present_values.clip(edges[0], edges[-1]), edges)[0]
    return list((counts / max(len(values), 1)).tolist())


def compute_histogram(reference: Array, recent: Array, origin: float) -> dict[str, Any]:
    """Bin the one-dimensional `reference` and `recent` values, from which `origin` has been subtracted.

    The result holds the `edges`, the bin fractions of `reference` and `recent`, and the number of recent `events`.
    """
    edges = _choose_bin_edges(reference[np.isfinite(reference)].astype(np.float64))
    return {
        "edges": (edges + origin).tolist(),
        "reference": _compute_bin_fractions(reference, edges),
        "recent": _compute_bin_fractions(recent, edges),
        "events": len(recent),
    }
