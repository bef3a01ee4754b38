"""Detection delay and throughput beside two peers: `python -m benchmarks.validate_monitor_peers [TRIAL_COUNT]`.

The peers are Evidently's default test of numeric columns, which needs the package `evidently`, and an online MMD.
Both judge each module of the fills of `validate_fills` against its own reference. Their thresholds are the highest
scores in three healthy fills, which gives them the monitor's stated rate of one false alarm in 24 hours.
"""

import logging
import sys
import time
from collections import defaultdict

import numpy as np
import pandas as pd
import polars as pl
from scipy.spatial.distance import cdist, pdist

from benchmarks.validate_fills import (
    EXPECTED_KINDS,
    FAULTY_MODULE,
    SETTINGS,
    get_onset_s,
    load_fill_generator,
    run_fault_trial,
)
from benchmarks.validate_nplm import print_header, print_row
from tymbal.core.progress import log
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.judge import Judge

FIRST_SEED = 5000
MODULES = range(6)
PEER_REFERENCE_COUNT = 2000
MMD_STEP = 10


def select_module(fill, module):
    """Return the times and the features of `module` in `fill`."""
    events = fill.filter(pl.col("module") == module)
    return events["timestamp"].to_numpy(), events.drop("timestamp", "module").to_numpy().astype(np.float64)


def score_evidently(reference, events, window):
    """Return the last row and each column's normed Wasserstein distance, for consecutive batches of `window` events."""
    from evidently.legacy.calculations.stattests import wasserstein_stat_test
    from evidently.legacy.core import ColumnType

    reference_columns = [pd.Series(column) for column in reference.T]
    ends = np.arange(window, len(events) + 1, window)
    scores = [
        [
            wasserstein_stat_test(expected, pd.Series(column), ColumnType.Numerical, None).drift_score
            for expected, column in zip(reference_columns, events[end - window : end].T, strict=True)
        ]
        for end in ends
    ]
    return ends - 1, np.array(scores)


def score_mmd(reference, events, window):
    """Return the last row and the squared MMD of a sliding `window` of events, after every `MMD_STEP` events."""
    mean, std = reference.mean(0), reference.std(0)
    reference, events = (reference - mean) / std, (events - mean) / std
    scale = -0.5 / np.median(pdist(reference[:500], "sqeuclidean"))

    def evaluate_kernel(left, right):
        return np.exp(scale * cdist(left, right, "sqeuclidean"))

    cross_sums = np.append(
        0, np.concatenate([evaluate_kernel(part, reference).mean(1) for part in np.array_split(events, 50)]).cumsum()
    )
    # Each pair of events in a window is counted once, by its lag.
    ends = np.arange(window, len(events) + 1, MMD_STEP)
    pair_sums = np.zeros(len(ends))
    for lag in range(1, window):
        lag_sums = np.append(0, np.exp(scale * ((events[lag:] - events[:-lag]) ** 2).sum(1)).cumsum())
        pair_sums += lag_sums[ends - lag] - lag_sums[ends - window]
    reference_term = np.exp(scale * pdist(reference, "sqeuclidean")).mean()
    cross_terms = (cross_sums[ends] - cross_sums[ends - window]) / window
    return ends - 1, (reference_term + 2 * pair_sums / (window * (window - 1)) - 2 * cross_terms)[:, None]


PEERS = {
    "Evidently, batches of 500": (score_evidently, 500),
    "Online MMD, window of 50": (score_mmd, 50),
    "Online MMD, window of 200": (score_mmd, 200),
}


def measure_peer(score, window, reference_fill, healthy_fills, faulty_fills):
    """Return the delays in minutes by fault, and the events per CPU second, of the peer `score` with `window`."""
    references = [select_module(reference_fill, module)[1] for module in MODULES]
    references = [events[:: len(events) // PEER_REFERENCE_COUNT] for events in references]
    score(references[0], references[1], window)
    start_s = time.process_time()
    healthy_scores = np.concatenate(
        [
            score(references[module], select_module(fill, module)[1], window)[1]
            for fill in healthy_fills
            for module in MODULES
        ]
    )
    throughput = sum(map(len, healthy_fills)) / (time.process_time() - start_s)
    # Each column is scaled by its own healthy scores, so that one that drifts does not blind the others.
    scales = np.quantile(healthy_scores, 0.95, axis=0)
    threshold = (healthy_scores / scales).max()
    delays = defaultdict(list)
    for fault, onset_s, fill in faulty_fills:
        times_s, events = select_module(fill, FAULTY_MODULE)
        rows, scores = score(references[FAULTY_MODULE], events, window)
        alarm_times_s = times_s[rows][((scores / scales).max(1) > threshold) & (times_s[rows] > onset_s)]
        delays[fault].append((alarm_times_s.min(initial=np.inf) - onset_s) / 60)
    return delays, throughput


def measure_monitor(reference_fill, healthy_fills, faulty_fills):
    """Return the monitor's delays in minutes by fault, and its events per CPU second."""
    judge = Judge(calibrate([reference_fill], settings=SETTINGS))
    initial_state = judge.state()
    delays = defaultdict(list)
    for fault, onset_s, fill in faulty_fills:
        delays[fault].append(run_fault_trial(judge, fill, fault, onset_s)[0])
        judge.restore(*initial_state)
    start_s = time.process_time()
    for fill in healthy_fills:
        judge.feed(fill)
    return delays, sum(map(len, healthy_fills)) / (time.process_time() - start_s)


def validate_peers(trial_count=5):
    """Print each method's median delay for `trial_count` trials of each fault, and its throughput."""
    generate_fill = load_fill_generator()
    reference_fill, *healthy_fills = (generate_fill(FIRST_SEED + index) for index in range(4))
    faulty_fills = [
        (fault, get_onset_s(seed), generate_fill(seed, fault=fault))
        for seed, fault in enumerate([*EXPECTED_KINDS] * trial_count, FIRST_SEED + 10)
    ]
    fills = reference_fill, healthy_fills, faulty_fills
    results = {"tymbal": measure_monitor(*fills)} | {name: measure_peer(*peer, *fills) for name, peer in PEERS.items()}
    print_header("Median minutes to alarm", *(f"`{fault}`" for fault in EXPECTED_KINDS), "Events per CPU second")
    for name, (delays, throughput) in results.items():
        medians = (f"{np.median(delays[fault]):.1f}".replace("inf", "missed") for fault in EXPECTED_KINDS)
        print_row(name, *medians, f"{float(f'{throughput:.2g}'):,.0f}")


if __name__ == "__main__":
    log.setLevel(logging.ERROR)
    validate_peers(*map(int, sys.argv[1:]))
