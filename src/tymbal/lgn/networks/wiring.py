"""Seeded choices of the inputs that gates and trees read."""

import numpy as np

from tymbal.core.arrays import Array


def draw_balanced(rng: np.random.Generator, population: Array, count: int) -> Array:
    """Draw `count` values from `population`. None repeats until all have been drawn."""
    return np.concatenate([rng.permutation(population) for _ in range(-(-count // len(population)))])[:count]


def draw_uniform_wiring(rng: np.random.Generator, input_count: int, gate_count: int, pin_count: int) -> Array:
    """Draw indices below `input_count`, of shape (gate_count, pin_count).

    The first pins, which a residual initialisation passes through, cover the inputs evenly.
    """
    return draw_balanced(rng, np.arange(input_count), gate_count * pin_count).reshape(pin_count, -1).T.copy()


def draw_local_wiring(rng: np.random.Generator, input_count: int, gate_count: int, reach: float) -> Array:
    """Draw indices of shape (gate_count, 2), each within `reach * input_count` of the gate's position in the layer.

    Each pin covers the inputs evenly; in a layer with fewer gates than inputs, the two pins do so together.
    """

    def draw_indices(count: int) -> Array:
        """Draw `count` evenly spaced input indices, shuffled within `reach`."""
        positions = np.arange(count)
        return (positions * input_count // count)[np.argsort(positions / count + reach * rng.random(count))]

    if gate_count < input_count:
        return draw_indices(2 * gate_count).reshape(-1, 2)
    return np.column_stack([draw_indices(gate_count), draw_indices(gate_count)])


def draw_channel_wiring(
    rng: np.random.Generator, channel_count: int, pixel_count: int, tree_count: int, leaf_count: int
) -> Array:
    """Draw indices of shape (tree_count, leaf_count) into a window of `channel_count` channels of `pixel_count` pixels.

    Each tree reads the fewest adjacent channels that fill its leaves. Later trees read later channels.
    """
    span = min(channel_count, -(-leaf_count // pixel_count))
    first_channels = (2 * np.arange(tree_count) + 1) * (channel_count - span + 1) // (2 * tree_count)
    offsets = np.arange(span * pixel_count)
    return np.array([channel * pixel_count + draw_balanced(rng, offsets, leaf_count) for channel in first_channels])
