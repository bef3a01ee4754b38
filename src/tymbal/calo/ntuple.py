"""CMS L1Ntuples: trigger towers summed into regions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from tymbal.calo.block import ACCEPTANCE_FLAG, EVENT_ID_COLUMNS, ImageBlock
from tymbal.calo.geometry import (
    ETA_TOWER_COUNT,
    PHI_TOWER_COUNT,
    REGION_COUNT,
    REGION_MAX,
    SHAPE,
    Images,
    get_region_index,
)
from tymbal.calo.validation import validate_image_shape
from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require
from tymbal.core.progress import log
from tymbal.io.root import open_root

# The emulated towers come first: the hardware reads its own out for only about one event in a hundred.
_TOWER_TREES = ("l1CaloTowerEmuTree/L1CaloTowerTree", "l1CaloTowerTree/L1CaloTowerTree")
_EVENT_TREE, _GENERATOR_TREE = "l1EventTree/L1EventTree", "l1GeneratorTree/L1GenTree"
_MIN_JET_PT_GEV, _MAX_JET_ETA = 30, 2.4
_TOWER_BRANCHES = ("iet", "ieta", "iphi")
_MAX_CENTRAL_IETA = ETA_TOWER_COUNT // 2
_FORWARD_IETA = _MAX_CENTRAL_IETA + 1
_CACHE_BLOCK_SIZE = 64
_MIN_READ_ENTRY_COUNT, _MAX_READ_ENTRY_COUNT = 1000, 8192


def _build_region_table() -> Array:
    """Build the region index of each tower, by 128 * ieta + iphi. Forward towers map to an extra, unused region."""
    ieta, iphi = np.mgrid[-_FORWARD_IETA : _FORWARD_IETA + 1, :128]
    table = np.empty(ieta.size, np.intp)
    # There is no ieta = 0, and the first region starts at iphi = 71.
    central_regions = get_region_index((iphi + 1) % PHI_TOWER_COUNT, ieta + _MAX_CENTRAL_IETA - (ieta > 0))
    table[128 * ieta + iphi] = np.where(abs(ieta) <= _MAX_CENTRAL_IETA, central_regions, REGION_COUNT)
    return table


_REGION_TABLE = _build_region_table()


def sum_towers(tower_counts: Array, iet: Array, ieta: Array, iphi: Array) -> Images:
    """Sum the flat tower arrays `iet` (counts), `ieta` and `iphi` into images. Event i has `tower_counts[i]` towers."""
    table_keys = 128 * ieta.clip(-_FORWARD_IETA, _FORWARD_IETA).astype(np.int16) + (iphi & 127).astype(np.int16)
    offsets = np.append(0, tower_counts.cumsum())
    images = np.empty((len(tower_counts), REGION_COUNT), np.uint16)
    # Blocks of `_CACHE_BLOCK_SIZE` events fit in the CPU cache.
    for start in range(0, len(tower_counts), _CACHE_BLOCK_SIZE):
        block_tower_counts = tower_counts[start : start + _CACHE_BLOCK_SIZE]
        tower_slice = slice(offsets[start], offsets[start + len(block_tower_counts)])
        bin_indices = _REGION_TABLE.take(table_keys[tower_slice]) + (
            (REGION_COUNT + 1) * np.arange(len(block_tower_counts))
        ).repeat(block_tower_counts)
        region_sums = np.bincount(bin_indices, iet[tower_slice], (REGION_COUNT + 1) * len(block_tower_counts)).reshape(
            len(block_tower_counts), -1
        )
        images[start : start + _CACHE_BLOCK_SIZE] = np.minimum(region_sums[:, :REGION_COUNT], REGION_MAX)
    return images.reshape(-1, *SHAPE)


def _read_tower_images(path: Path, tree: Any, start: int, stop: int) -> Images:
    """Read and validate entries `start` to `stop - 1` of the tower `tree`, as images. Errors name `path`."""
    layouts = [
        tree[name].array(entry_start=start, entry_stop=stop).layout.to_ListOffsetArray64(True)
        for name in _TOWER_BRANCHES
    ]
    tower_counts = np.diff(layouts[0].offsets.data)
    iet, ieta, iphi = (layout.content.data[: layout.offsets[-1]] for layout in layouts)
    require(
        all(np.array_equal(layouts[0].offsets.data, layout.offsets.data) for layout in layouts)
        and all(values.dtype.kind in "iu" for values in (iet, ieta, iphi)),
        f"{path}: iet, ieta and iphi are not lists of integers of one length. Regenerate the ntuple.",
    )
    require(
        len(tower_counts) == stop - start, f"{path}: is corrupt in entries {start} to {stop}. Copy or write it again."
    )
    is_invalid = (iet < 0) | (ieta == 0) | (iphi < 1) | (iphi > PHI_TOWER_COUNT)
    if is_invalid.any() and (is_invalid := is_invalid & (abs(ieta) < _FORWARD_IETA)).any():
        entry_index = start + np.searchsorted(tower_counts.cumsum(), is_invalid.argmax(), "right")
        raise InputError(
            f"{path}: entry {entry_index} has a tower with negative iet, ieta 0, or iphi outside 1 to 72. "
            "Use the trigger's raw counts and tower indices."
        )
    return sum_towers(tower_counts, iet, ieta, iphi)


def _read_columns(event_tree: Any, generator_tree: Any, start: int, stop: int) -> dict[str, Array]:
    """Read the event identifiers and the acceptance flag of entries `start` to `stop - 1`. Either tree may be None."""
    columns = {
        name: event_tree[name].array(entry_start=start, entry_stop=stop, library="np")
        for name in EVENT_ID_COLUMNS
        if event_tree is not None and name in event_tree
    }
    if generator_tree is not None and "jetPt" in generator_tree and "jetEta" in generator_tree:
        pt_gev, eta = (generator_tree[name].array(entry_start=start, entry_stop=stop) for name in ("jetPt", "jetEta"))
        columns[ACCEPTANCE_FLAG] = np.asarray(ak.any((pt_gev > _MIN_JET_PT_GEV) & (abs(eta) < _MAX_JET_ETA), axis=1))
    return columns


def _iterate_entry_ranges(tree: Any) -> Iterator[tuple[int, int]]:
    """Yield (start, stop) entries of `tree` at basket boundaries, since a split basket is decompressed twice."""
    basket_ends = np.array(getattr(tree[_TOWER_BRANCHES[0]], "entry_offsets", [0]))
    start = 0
    while start < tree.num_entries:
        max_stop = min(start + _MAX_READ_ENTRY_COUNT, tree.num_entries)
        stop = int(basket_ends[basket_ends >= start + _MIN_READ_ENTRY_COUNT].min(initial=max_stop))
        yield start, stop
        start = stop


def read_ntuple_images(path: Path, block_size: int, max_event_count: int) -> Iterator[ImageBlock]:
    """Read the L1Ntuple `path`, of at most `max_event_count` events, in blocks of up to `block_size` events.

    Its event tree adds the event identifiers, and its generator tree the acceptance flag.
    """
    with open_root(path) as file:
        tree_names = [name for name in _TOWER_TREES if name in file]
        require(
            tree_names, f"{path}: has no tree {' or '.join(_TOWER_TREES)}. Write the L1Ntuple with calorimeter towers."
        )
        tree = file[next((name for name in tree_names if file[name].num_entries), tree_names[0])]
        for name in _TOWER_BRANCHES:
            require(name in tree, f"{path}: the tower tree has no branch {name}. Keep {', '.join(_TOWER_BRANCHES)}.")
        event_tree, generator_tree = (file[name] if name in file else None for name in (_EVENT_TREE, _GENERATOR_TREE))
        for label, other_tree in {"event": event_tree, "generator": generator_tree}.items():
            require(
                other_tree is None or other_tree.num_entries == tree.num_entries,
                f"{path}: the {label} tree and the tower tree differ in length. Regenerate the ntuple.",
            )
        validate_image_shape((tree.num_entries, *SHAPE), f"{path}: the tower tree", max_event_count)
        empty_count = 0
        for start, stop in _iterate_entry_ranges(tree):
            block = ImageBlock(
                _read_tower_images(path, tree, start, stop), _read_columns(event_tree, generator_tree, start, stop)
            )
            empty_count += block.empty_count
            yield from (block[offset : offset + block_size] for offset in range(0, len(block), block_size))
        if 2 * empty_count > tree.num_entries:
            log.warning(
                "%s: %d of %d events have no towers. Use the emulated towers.", path, empty_count, tree.num_entries
            )
