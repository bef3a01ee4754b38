"""The arrays in which a calibration stores each histogram name's reference and null."""

from collections.abc import Iterator, Mapping
from dataclasses import fields

import numpy as np

from tymbal.core.arrays import Array
from tymbal.stats.histogram_null import HistogramNull
from tymbal.stats.histogram_training import GoodHistograms

_ARRAY_PREFIXES = {GoodHistograms: "good", HistogramNull: "null"}


def pack_arrays(value: GoodHistograms | HistogramNull, group_index: int) -> dict[str, Array]:
    """Return the fields of `value` by their names in a calibration, for the group `group_index`."""
    return {f"{_ARRAY_PREFIXES[type(value)]}.{group_index}.{name}": array for name, array in vars(value).items()}


def unpack_arrays[T: (GoodHistograms, HistogramNull)](
    value_type: type[T], arrays: Mapping[str, Array], group_index: int
) -> T:
    """Return the `value_type` that `pack_arrays` put in `arrays` for the group `group_index`."""
    prefix = f"{_ARRAY_PREFIXES[value_type]}.{group_index}"
    return value_type(*(arrays[f"{prefix}.{field.name}"] for field in fields(value_type)))


def find_damaged_arrays(arrays: Mapping[str, Array], group_index: int, bin_count: int) -> Iterator[str]:
    """Yield the fields of the group `group_index` in `arrays` with invalid values, or shapes for `bin_count`."""
    good = unpack_arrays(GoodHistograms, arrays, group_index)
    null = unpack_arrays(HistogramNull, arrays, group_index)
    row_count, condition_count = len(good.runs), len(null.sample_sizes)
    direction_count, run_count = len(null.directions), len(null.trends)
    shapes = {
        "contents": (max(row_count, 1), bin_count),
        **dict.fromkeys(("runs", "lumis", "conditions"), (row_count,)),
        "frequencies": (max(condition_count, 1), bin_count),
        "sample_sizes": (condition_count,),
        **dict.fromkeys(("dispersions", "unseen_variances"), (bin_count,)),
        "directions": (direction_count, bin_count),
        "centre": (direction_count,),
        "covariance": (direction_count, direction_count),
        "trends": (run_count, direction_count),
        "lumi_ranges": (run_count, 2),
    }
    positive_names = ("frequencies", "sample_sizes", "entry_weight", "typical_entries", "dispersions")
    for name, array in (vars(good) | vars(null)).items():
        is_in_range = np.isfinite(array).all() and (name not in positive_names or (array > 0).all())
        if array.shape != shapes.get(name, ()) or not is_in_range:
            yield name
