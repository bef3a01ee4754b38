"""Simulated images: overlaid library events, each rotated and reflected at random, with the detector's response."""

from collections.abc import Iterator
from pathlib import Path

import numba
import numpy as np

from tymbal.calo.block import ImageBlock
from tymbal.calo.deposits import LEVEL_COUNT, load_deposits
from tymbal.calo.geometry import PHI_REGION_COUNT, REGION_COUNT, REGION_MAX, SHAPE
from tymbal.calo.response import (
    NOISE_BITS,
    REGION_RINGS,
    RESPONSE_BITS,
    RING_COUNT,
    build_noise_table,
    build_response_table,
)
from tymbal.calo.settings import (
    LIBRARY_PROCESSES,
    PROCESSES,
    PileupSettings,
    SimulationSettings,
    list_library_processes,
)
from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator
from tymbal.io.splits import SPLITS, assign_splits

_BLOCK_SIZE = 4096
# Knuth's 64-bit linear congruential generator, of which only the top bits are used.
_LCG_MULTIPLIER, _LCG_INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
_REGION_GRID = np.arange(REGION_COUNT, dtype=np.uint8).reshape(SHAPE)
_SYMMETRIES = np.array(
    [
        np.roll(reflection, rotation, axis=0).ravel()
        for reflection in (_REGION_GRID, _REGION_GRID[::-1], _REGION_GRID[:, ::-1], _REGION_GRID[::-1, ::-1])
        for rotation in range(PHI_REGION_COUNT)
    ]
)
"""The permutation of the regions for each of the 72 rotations and reflections under which collisions are invariant."""


@numba.njit(cache=True, nogil=True)
def _overlay_collisions(
    collision_offsets: Array,
    library_events: Array,
    symmetry_indices: Array,
    random_states: Array,
    deposit_offsets: Array,
    deposit_regions: Array,
    response_rows: Array,
    response_table: Array,
    noise_table: Array,
) -> Array:
    """Sum noise and the response to each collision's deposits into flat images, one for each of `random_states`.

    Image i has the `library_events` from `collision_offsets[i]` to the next offset. Likewise, `deposit_offsets` gives
    each library event's range of `deposit_regions` and `response_rows`.
    """
    images = np.empty((len(random_states), REGION_COUNT), np.uint16)
    region_counts = np.empty(REGION_COUNT, np.uint32)
    for image_index, random_state in enumerate(random_states):
        for region_index in range(REGION_COUNT):
            random_state = random_state * _LCG_MULTIPLIER + _LCG_INCREMENT
            region_counts[region_index] = noise_table[
                REGION_RINGS[region_index], random_state >> np.uint64(64 - NOISE_BITS)
            ]
        for collision_index in range(collision_offsets[image_index], collision_offsets[image_index + 1]):
            event_index, permutation = library_events[collision_index], _SYMMETRIES[symmetry_indices[collision_index]]
            for deposit_index in range(deposit_offsets[event_index], deposit_offsets[event_index + 1]):
                random_state = random_state * _LCG_MULTIPLIER + _LCG_INCREMENT
                region_counts[permutation[deposit_regions[deposit_index]]] += response_table[
                    response_rows[deposit_index], random_state >> np.uint64(64 - RESPONSE_BITS)
                ]
        for region_index in range(REGION_COUNT):
            images[image_index, region_index] = min(region_counts[region_index], REGION_MAX)
    return images


def draw_pileup(settings: PileupSettings, crossing_count: int, rng: np.random.Generator) -> Array:
    """Draw the number of inelastic collisions in each of `crossing_count` bunch crossings."""
    poisson_means = rng.gamma(
        (settings.mean / settings.spread) ** 2, settings.spread**2 / settings.mean, crossing_count
    )
    return rng.poisson(np.where(rng.random(crossing_count) < settings.low_share, settings.low_mean, poisson_means))


class ImageSimulator:
    """The simulation of `process` from the deposits in `library_directory`.

    `seed` splits the library, so no collision is in two splits of any sample. With `accepted_only`, a signal collision
    has a jet in the acceptance.
    """

    def __init__(
        self,
        library_directory: str | Path,
        process: str,
        settings: SimulationSettings,
        seed: int,
        accepted_only: bool = True,
    ) -> None:
        require(process in PROCESSES, f"{process!r} is not simulated. Choose from {', '.join(PROCESSES)}.")
        self._library_directory, self._process = library_directory, process
        self._pileup, self._seed = settings.pileup, seed
        library = {
            name: load_deposits(Path(library_directory, f"{name}.npz")) for name in list_library_processes(process)
        }
        event_counts = {name: len(deposits.towers) for name, deposits in library.items()}
        towers, levels, cross_section_mb, is_accepted = (
            np.concatenate([getattr(deposits, field) for deposits in library.values()])
            for field in ("towers", "levels", "cross_section_mb", "accepted")
        )
        self._source_ids = np.concatenate(
            [
                (LIBRARY_PROCESSES.index(name) << 32) + np.arange(event_count)
                for name, event_count in event_counts.items()
            ]
        )
        self._split_indices = np.concatenate(
            [assign_splits(0, event_count, seed) for event_count in event_counts.values()]
        )
        self._is_signal = np.repeat([name == process for name in event_counts], list(event_counts.values()))
        self._cross_section_mb = cross_section_mb.astype(np.float64)
        if accepted_only:
            self._cross_section_mb[self._is_signal & ~is_accepted] = 0

        cell_indices = np.tile(np.arange(towers[0].size, dtype=np.uint16), len(towers)).repeat(towers.ravel())
        layers, regions = np.divmod(cell_indices, REGION_COUNT)
        self._deposit_regions = regions.astype(np.uint8)
        self._response_rows = (layers * RING_COUNT + REGION_RINGS[regions]) * LEVEL_COUNT + levels
        deposit_counts = towers.sum(axis=(1, 2), dtype=np.int64)
        self._deposit_offsets = np.cumulative_sum(deposit_counts, include_initial=True).astype(np.uint64)
        self._response_table = build_response_table(settings.detector).reshape(-1, 2**RESPONSE_BITS)
        self._noise_table = build_noise_table(settings.detector)

        # The collision that dominates an image is its signal, or else the one with the largest sum of squared counts.
        squared_counts = (self._response_table.mean(axis=1) ** 2)[self._response_rows]
        squared_count_sums = np.bincount(np.arange(len(towers)).repeat(deposit_counts), squared_counts, len(towers))
        self._events_by_dominance = np.lexsort((squared_count_sums, self._is_signal))
        self._dominance_ranks = np.argsort(self._events_by_dominance)

    def _draw_events(self, split: str, is_signal: bool, count: int, rng: np.random.Generator) -> Array:
        """Draw the indices of `count` signal or pile-up library events of `split`, in proportion to cross-section."""
        event_indices = np.flatnonzero(
            (self._split_indices == SPLITS.index(split)) & (self._is_signal == is_signal) & (self._cross_section_mb > 0)
        )
        require(
            len(event_indices),
            f"{self._library_directory}: has no {split} events for {self._process}. Generate more events.",
        )
        # A shuffled multinomial draw costs far less than one search of the cumulative weights for each collision.
        weights = self._cross_section_mb[event_indices]
        return rng.permutation(np.repeat(event_indices, rng.multinomial(count, weights / weights.sum())))

    def _generate_block(self, split: str, block_index: int) -> ImageBlock:
        """Generate block `block_index` of `split`, from an independent random stream."""
        rng = create_generator(self._seed, "overlay", self._process, split, block_index)
        pileup = draw_pileup(self._pileup, _BLOCK_SIZE, rng)
        event_indices = self._draw_events(split, is_signal=False, count=int(pileup.sum()), rng=rng)
        offsets = np.cumulative_sum(pileup, include_initial=True)
        if self._is_signal.any():
            event_indices = np.insert(
                event_indices, offsets[:-1], self._draw_events(split, is_signal=True, count=_BLOCK_SIZE, rng=rng)
            )
            offsets += np.arange(_BLOCK_SIZE + 1)
        images = _overlay_collisions(
            collision_offsets=offsets,
            library_events=event_indices,
            symmetry_indices=rng.integers(len(_SYMMETRIES), size=len(event_indices), dtype=np.uint8),
            random_states=rng.integers(2**64, size=_BLOCK_SIZE, dtype=np.uint64),
            deposit_offsets=self._deposit_offsets,
            deposit_regions=self._deposit_regions,
            response_rows=self._response_rows,
            response_table=self._response_table,
            noise_table=self._noise_table,
        )
        # A crossing without a collision is independent of all others, so it gets a unique negative source.
        source_ids = -1 - ((SPLITS.index(split) << 40) + block_index * _BLOCK_SIZE + np.arange(_BLOCK_SIZE))
        has_collision = np.diff(offsets) > 0
        dominant_ranks = np.maximum.reduceat(self._dominance_ranks[event_indices], offsets[:-1][has_collision])
        source_ids[has_collision] = self._source_ids[self._events_by_dominance[dominant_ranks]]
        return ImageBlock(images.reshape(-1, *SHAPE), {"pileup": pileup.astype(np.uint16), "source": source_ids})

    def generate_images(self, split: str, image_count: int) -> Iterator[ImageBlock]:
        """Generate the first `image_count` images of `split`. A larger count only appends images."""
        for start in range(0, image_count, _BLOCK_SIZE):
            yield self._generate_block(split, start // _BLOCK_SIZE)[: image_count - start]
