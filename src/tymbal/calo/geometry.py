"""The CMS trigger calorimeter: 72 x 56 towers in |eta| < 3, summed 4 x 4 into 18 x 14 regions."""

import numpy as np

from tymbal.core.arrays import Array

type Images = Array
"""Transverse energies of the regions in counts, as uint16 of shape (N, 18, 14): phi, then eta."""

PHI_REGION_COUNT, ETA_REGION_COUNT = SHAPE = (18, 14)
REGION_COUNT = PHI_REGION_COUNT * ETA_REGION_COUNT
TOWERS_PER_SIDE = 4
PHI_TOWER_COUNT, ETA_TOWER_COUNT = PHI_REGION_COUNT * TOWERS_PER_SIDE, ETA_REGION_COUNT * TOWERS_PER_SIDE
GEV_PER_COUNT = 0.5
TOWER_MAX, REGION_MAX = 511, 1023
"""The counts at which a tower and a region saturate."""

_POSITIVE_ETA_EDGES = np.concatenate([0.087 * np.arange(1, 21), [1.83, 1.93, 2.043, 2.172, 2.322, 2.5, 2.65, 3.0]])
TOWER_ETA_EDGES = np.concatenate([-_POSITIVE_ETA_EDGES[::-1], [0.0], _POSITIVE_ETA_EDGES])


def get_region_index(tower_phi: Array, tower_eta: Array) -> Array:
    """Return the flat region index, phi * 14 + eta, of the towers at the zero-based `tower_phi` and `tower_eta`."""
    return np.asarray(tower_phi // TOWERS_PER_SIDE * ETA_REGION_COUNT + tower_eta // TOWERS_PER_SIDE)
