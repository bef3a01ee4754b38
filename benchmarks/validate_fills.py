"""The monitor on drifting detectors: `python -m benchmarks.validate_fills [SEED_COUNT [HEALTHY_FILLS [FIRST_SEED]]]`.

The fills come from ../shared/cases/generate_fill.py. Each seed has its own references, healthy fills and faulty fills.
"""

import logging
import runpy
import sys
from collections import defaultdict

import numpy as np
import polars as pl

from benchmarks.harness import DATA
from benchmarks.validate_nplm import print_header, print_row
from tymbal.core.progress import log
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.judge import Judge
from tymbal.monitor.settings import CalibrationSettings

FILL_HOURS = 8
FAULTY_MODULE = 3
EXPECTED_KINDS = {"gain": "shifted", "correlation": "decorrelated", "stuck": "stuck", "loss": "rate", "dead": "dead"}
MAX_DELAY_MINUTES = defaultdict(lambda: 30, gain=90)
SETTINGS = CalibrationSettings(group_column="module")


def load_fill_generator():
    """Return the function `generate_fill(seed, hours, fault)` of the shared cases."""
    return runpy.run_path(str(DATA.parent / "cases/generate_fill.py"))["generate_fill"]


def get_onset_s(seed):
    """Return the time at which the fault begins in the fill of `seed`."""
    return 1.7e9 + seed * 86_400 + FILL_HOURS * 1800


def run_fault_trial(judge, fill, fault, onset_s):
    """Return the minutes until the alarm, and whether it is in time, rightly named and only on the faulty module."""
    deadline_s = onset_s + 60 * MAX_DELAY_MINUTES[fault]
    alarms = [verdict for verdict in judge.feed(fill) if verdict.alarm]
    own_alarms = [alarm for alarm in alarms if alarm.chamber == FAULTY_MODULE and alarm.end_s > onset_s]
    if not own_alarms:
        return np.inf, False, np.nan
    first = own_alarms[0]
    is_alone = all(alarm.chamber == FAULTY_MODULE for alarm in alarms)
    is_correct = first.end_s <= deadline_s and first.diagnosis == (EXPECTED_KINDS[fault],) and is_alone
    return (first.end_s - onset_s) / 60, is_correct, abs(first.since_s - onset_s) / 60


def validate_fills(seed_count=10, healthy_fill_count=13, first_seed=1000):
    """Print the false alarms and the fault trials of `seed_count` seeds, each with `healthy_fill_count` fills."""
    generate_fill = load_fill_generator()
    alarm_counts, allowed_counts, trials = defaultdict(int), defaultdict(float), defaultdict(list)
    for seed in range(first_seed, first_seed + 100 * seed_count, 100):
        fills = [generate_fill(seed + index) for index in range(4)]
        first_hour = fills[0].filter(pl.col("timestamp") < fills[0]["timestamp"][0] + 3600)
        references = {"One hour": [first_hour], "One fill": fills[:1], "Four fills": fills}
        judges = {name: Judge(calibrate(tables, settings=SETTINGS)) for name, tables in references.items()}
        initial_states = {name: judge.state() for name, judge in judges.items()}
        for index in range(healthy_fill_count):
            fill = generate_fill(seed + 10 + index)
            for name, judge in judges.items():
                alarm_counts[name] += sum(verdict.new for verdict in judge.feed(fill))
                header = judge.calibration.header
                stated_hours = header.false_alarm_hours * header.stated_false_alarm_batches / header.false_alarm_batches
                allowed_counts[name] += FILL_HOURS / stated_hours
        for fault_seed, fault in enumerate(EXPECTED_KINDS, seed + 90):
            fill = generate_fill(fault_seed, fault=fault)
            for name, judge in judges.items():
                judge.restore(*initial_states[name])
                trials[name, fault].append(run_fault_trial(judge, fill, fault, get_onset_s(fault_seed)))

    print_header("Reference", "Healthy hours", "Allowed", "False alarms")
    for name, alarm_count in alarm_counts.items():
        print_row(name, f"{seed_count * healthy_fill_count * FILL_HOURS:,}", f"{allowed_counts[name]:.0f}", alarm_count)
    print_header("Reference", "Fault", "Right and in time", "Median minutes", "Most minutes", "Median error of onset")
    for (name, fault), results in sorted(trials.items(), key=lambda item: list(alarm_counts).index(item[0][0])):
        delays, is_correct, onset_errors = np.array(results).T
        minutes = (
            f"{value:.0f}".replace("inf", "missed")
            for value in (np.median(delays), delays.max(), np.nanmedian(onset_errors))
        )
        print_row(name, fault, f"{is_correct.sum():.0f} of {len(results)}", *minutes)


if __name__ == "__main__":
    log.setLevel(logging.ERROR)
    validate_fills(*map(int, sys.argv[1:]))
