"""The two-sample test's tuning, and its time against the number of events."""

import time

import numpy as np
import polars as pl

from tymbal.core.progress import log
from tymbal.core.seeds import create_generator
from tymbal.nplm import fit, tune
from tymbal.nplm.settings import Settings
from tymbal.nplm.study_settings import ScalingStudy
from tymbal.nplm.synthetic import generate_drift_events
from tymbal.nplm.tuning import TuningResult

_DATA_FRACTION = 0.2
_MAX_UNTUNED_REPEATS = 2


def build_tuning_table(result: TuningResult) -> pl.DataFrame:
    """Tabulate the scans of `result`: a row per bin of the pairwise distance, and per value of M and of lambda."""
    pair_counts, edges = np.histogram(result.distances, 50)
    settings = result.settings
    bin_centres = (edges[1:] + edges[:-1]) / 2
    tables = [
        pl.DataFrame({"scan": "distance", "value": bin_centres, "chosen": settings.sigma[0], "pairs": pair_counts})
    ]
    for scan, points in (("centres", result.centres), ("penalty", result.penalties)):
        rows = [(scan, point.value, getattr(settings, scan), point.mean, point.sd, point.stable) for point in points]
        tables.append(pl.DataFrame(rows, ["scan", "value", "chosen", "mean_t", "sd_t", "stable"], orient="row"))
    return pl.concat(tables, how="diagonal_relaxed")


def build_scaling_table(study: ScalingStudy, seed: int) -> pl.DataFrame:
    """Time converged fits at each size of `study`, each on new events. A row has the median and range in seconds."""
    rows = []
    settings = Settings(statistic="sum", scaling="standard")
    for event_count in sorted(study.events):
        data_size = round(_DATA_FRACTION * event_count)
        is_tuned = event_count <= study.tuned_up_to
        if is_tuned:
            reference = generate_drift_events(create_generator(seed, "scaling", event_count), event_count)
            settings = tune(reference, data_size, seed=seed, scans=study.tuning, settings=settings).settings
        durations_s = []
        for repeat in range(study.repeats if is_tuned else min(study.repeats, _MAX_UNTUNED_REPEATS)):
            events = generate_drift_events(create_generator(seed, "scaling", event_count, repeat), event_count)
            start_time = time.perf_counter()
            result = fit(events[data_size:], events[:data_size], seed=seed, settings=settings)
            durations_s.append(time.perf_counter() - start_time)
        median_s = float(np.median(durations_s))
        log.info("%d events: %.3g s", event_count, median_s)
        rows.append(
            {
                "events": event_count,
                "seconds": median_s,
                "seconds_min": min(durations_s),
                "seconds_max": max(durations_s),
                "events_per_second": event_count / median_s,
                "repeats": len(durations_s),
                "tuned": is_tuned,
                "rank": result.rank,
                "sigma": settings.sigma[0],
                "centres": settings.centres,
                "penalty": settings.penalty,
            }
        )
    return pl.DataFrame(rows)
