"""The response of a simulated cell to its voltage and threshold. These models are ours, and not fitted to data."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tymbal.core.arrays import Array
from tymbal.drift.settings import Geometry

# The cathode's fraction of the drift field at the cell's wall. It scales with the squared distance from the wire.
_CATHODE_FIELD_FRACTION = 0.75
# The field, in units of the nominal one, at which the drift velocity is half its saturated value.
_HALF_SATURATION_FIELD = 0.5
# The fraction of the ionisation at the wall that a cell without cathode voltage fails to collect.
_UNCOLLECTED_FRACTION = 0.6
# The nominal threshold T in units of the electronic noise s, as T**2 / (2 s**2).
_NOISE_EXPONENT = 4.0
# The time that a pulse of mean height takes to reach the nominal threshold.
_RISE_TIME_NS = 8.0
# The probability that a hit fires an adjacent channel of its board at half the nominal threshold.
_CROSS_TALK_PROBABILITY = 0.02


@dataclass(frozen=True)
class Response:
    """Each chamber's cathode voltage, threshold and drift velocity, as fractions of the nominal values."""

    geometry: Geometry
    cathode: Array
    threshold: Array
    velocity: Array

    def compute_drift_ns(self, chamber: NDArray[np.int64], distance: Array) -> Array:
        """Return the drift time of each hit in `chamber` that starts `distance` half cells from the wire.

        The velocity saturates, v ~ E / (E + E_half), in a field E = 1 - k distance**2, where k grows with the missing
        cathode voltage. The integral of 1 / v over the path has a closed form.
        """
        sqrt_k = np.sqrt(_CATHODE_FIELD_FRACTION * (1 - self.cathode) + 0j)
        inverse_field_integral = distance.copy()
        for index in np.flatnonzero(sqrt_k):
            is_in_chamber = chamber == index
            integral = np.arctanh(sqrt_k[index] * np.minimum(distance[is_in_chamber], 1.0)) / sqrt_k[index]
            inverse_field_integral[is_in_chamber] = integral.real
        relative_time = (distance + _HALF_SATURATION_FIELD * inverse_field_integral) / (1 + _HALF_SATURATION_FIELD)
        return np.asarray(relative_time * self.geometry.max_drift_ns / self.velocity[chamber])

    def compute_collection_probability(self, chamber: NDArray[np.int64], distance: Array) -> Array:
        """Return the probability that ionisation in `chamber`, `distance` half cells from the wire, reaches it."""
        return np.asarray(1 - _UNCOLLECTED_FRACTION * np.maximum(1 - self.cathode, 0)[chamber] * distance**2)

    def draw_time_walk_ns(self, chamber: NDArray[np.int64], rng: np.random.Generator) -> Array:
        """Draw from `rng` the time shift of each hit in `chamber`.

        A pulse reaches a lower threshold sooner, and a small pulse is shifted most.
        """
        return np.asarray(_RISE_TIME_NS * (self.threshold[chamber] - 1) * rng.lognormal(0, 0.5, len(chamber)))

    @property
    def noise_factor(self) -> Array:
        """Each chamber's relative noise rate. By Rice's formula, it is proportional to exp(-T**2 / (2 s**2))."""
        return np.asarray(np.exp(_NOISE_EXPONENT * (1 - self.threshold**2)))

    @property
    def afterpulse_factor(self) -> Array:
        """Each chamber's relative afterpulse rate. Afterpulses are small, so it is proportional to 1 / threshold."""
        return 1 / self.threshold

    @property
    def cross_talk_probability(self) -> Array:
        """Each chamber's probability that a hit also fires an adjacent channel. It is 0 at the nominal threshold."""
        return np.asarray(_CROSS_TALK_PROBABILITY * np.maximum(1 / self.threshold - 1, 0))
