"""Hits to stubs by the hybrid method."""

from pathlib import Path

import numpy as np

from tymbal.core.arrays import Array
from tymbal.drift.geometry import compute_macrocell_x_mm, count_macrocells
from tymbal.drift.hits import STUB_DTYPE, TICKS_PER_BX, Hits, Stubs
from tymbal.drift.hybrid.equations import MISSING_LAYERS, SLOPE, T0, X, build_mean_timer
from tymbal.drift.hybrid.grouping import CELLS_PER_MACROCELL, MacrocellHits, group_hits
from tymbal.drift.hybrid.networks import load_network
from tymbal.drift.hybrid.steps import FIT_DTYPE, fit_macrocells
from tymbal.drift.reconstruct.patterns import NO_LAYER
from tymbal.drift.settings import Geometry
from tymbal.drift.words import SLOPE_UNIT, X_UNIT_MM


def find_fixed_point_stubs(hits: Hits, geometry: Geometry, networks: str | Path | None) -> tuple[MacrocellHits, Array]:
    """Compute the firmware's results: the macro-cells of `hits`, and their stubs as FIT_DTYPE records.

    `hits`, `geometry` and `networks` are as in `find_stubs`.
    """
    hit_filter, disambiguation = load_network(networks, "filter"), load_network(networks, "disambiguation")
    groups = group_hits(hits, geometry)
    times = groups.times.reshape(-1, CELLS_PER_MACROCELL)
    fits = np.empty(len(times), FIT_DTYPE)
    return groups, fits[: fit_macrocells(times, hit_filter, disambiguation, build_mean_timer(geometry), fits)]


def find_stubs(hits: Hits, geometry: Geometry, networks: str | Path | None = None) -> Stubs:
    """Find the stubs of `hits`, which are sorted by chamber and then time, in the chambers of `geometry`.

    `networks` is a directory with `hybrid-filter` and `hybrid-disambiguation`. The default is the packaged weights.
    """
    groups, fits = find_fixed_point_stubs(hits, geometry, networks)
    group_index, results = fits["group"].copy(), fits["results"]
    centres_mm = compute_macrocell_x_mm(geometry, np.arange(count_macrocells(geometry)))
    stubs = np.zeros(len(fits), STUB_DTYPE)
    stubs["chamber"] = groups.chamber.take(group_index)
    stubs["t0_ticks"] = groups.start_bx.take(group_index) * TICKS_PER_BX + results[:, T0]
    stubs["x0_mm"] = centres_mm.take(groups.macrocell.take(group_index)) + results[:, X] * X_UNIT_MM
    stubs["slope"] = results[:, SLOPE] * SLOPE_UNIT
    stubs["n_hits"] = (3 + (MISSING_LAYERS == NO_LAYER)).take(fits["equation"])
    stubs["good"] = fits["good"]
    stubs["probability"] = 1 / (1 + np.exp(fits["logit"] / -load_network(networks, "disambiguation").logit_scale))
    return stubs
