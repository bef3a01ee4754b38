"""The acceptance of histograms as a further running condition."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tymbal.core.errors import require
from tymbal.monitor.calibration import Calibration
from tymbal.monitor.histogram_arrays import pack_arrays, unpack_arrays
from tymbal.stats.histogram_training import GoodHistograms, fit_histogram_null


def add_running_condition(calibration: Calibration, accepted: Mapping[int, GoodHistograms]) -> Calibration:
    """Return `calibration` with the histograms `accepted`, by group index, as a further running condition.

    Each condition has a separate mean, so a histogram intermediate between two conditions still raises an alarm.
    """
    accepted = {index: histograms for index, histograms in accepted.items() if len(histograms.runs)}
    require(accepted, "there are no histograms to accept. Select recent ones that are not empty.")
    arrays = dict(calibration.arrays)
    histogram_counts = list(calibration.header.event_counts)
    for group_index, new_histograms in accepted.items():
        previous_histograms = unpack_arrays(GoodHistograms, arrays, group_index)
        new_histograms = replace(
            new_histograms, conditions=np.full(len(new_histograms.runs), previous_histograms.conditions.max() + 1)
        )
        histograms = GoodHistograms(
            *map(np.concatenate, zip(vars(previous_histograms).values(), vars(new_histograms).values(), strict=True))
        )
        arrays |= pack_arrays(histograms, group_index) | pack_arrays(fit_histogram_null(histograms), group_index)
        histogram_counts[group_index] = len(histograms.runs)
    return Calibration.create(replace(calibration.header, event_counts=tuple(histogram_counts)), arrays)
