"""The monitor's statistical targets: `python -m benchmarks.validate_monitor [runs|tables|wander|real|faults]...`."""

import itertools
import logging
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import signal

from benchmarks.harness import DATA
from benchmarks.validate_nplm import print_header, print_row
from tymbal.core.progress import log
from tymbal.core.seeds import create_generator, derive_seed
from tymbal.drift.decode.slicer import RunSlice
from tymbal.drift.hits import NS_PER_TICK, TICKS_PER_SECOND, Hits
from tymbal.drift.pipeline import Batch, read_run
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.run import simulate_parts
from tymbal.drift.simulate.settings import ChamberSimulation, Faults
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.calibration import Calibration
from tymbal.monitor.column_drift import SLOW_VARIANCE
from tymbal.monitor.judge import Judge
from tymbal.monitor.settings import CalibrationSettings

SEED = 8
NO_FAULTS, DEFAULT_SIMULATION = Faults(), ChamberSimulation()
CHAMBERS = range(4)
NO_KNOWN_FAULT = "no known fault"


def build_batch(hits):
    """Build a batch of `hits`, which may be in any order."""
    return Batch(RunSlice(hits[np.argsort(hits.ticks, kind="stable")]), Reconstruction())


def simulate_batches(seconds, *seed_labels, simulation=DEFAULT_SIMULATION, faults=NO_FAULTS):
    """Yield the batches of a simulated run of `seconds`, whose seed is derived from `seed_labels`."""
    parts = simulate_parts(seconds, derive_seed(SEED, *seed_labels), simulation, faults=faults, part_seconds=100)
    return (build_batch(part.hits) for part in parts)


def count_verdicts(counter, verdicts):
    """Add to `counter` the `batches`, the new `alarms` and the verdicts `in_alarm` among `verdicts`."""
    for verdict in verdicts:
        counter.update(batches=bool(verdict.events), alarms=verdict.new, in_alarm=verdict.alarm)


def calibrate_at_any_rate(reference, settings):
    """Calibrate on `reference` with the thresholds of `settings`, even if `calibrate` would refuse their rate."""
    calibration = calibrate(reference, settings=replace(settings, batches=None))
    header = replace(calibration.header, settings=settings, supported_false_alarm_batches=None)
    return Calibration.create(header, calibration.arrays)


def validate_raw_runs():
    """Count false alarms at two requested rates. Each calibration has its own reference and its own healthy run."""
    cases = {
        "16 s": (16, DEFAULT_SIMULATION, 4),
        "100 s": (100, DEFAULT_SIMULATION, 2),
        "1,000 s": (1000, DEFAULT_SIMULATION, 2),
        "20 s, at 10 times the muons and noise": (20, ChamberSimulation(muon_rate_hz=750, noise_hz=142), 2),
    }
    requests = CalibrationSettings(), CalibrationSettings(batch_size=100, batches=10_000)
    print_header(
        "Reference", "Calibrations", "Asked: 1 in", "Hours", "Batches", "Allowed", "Alarms", "Batches in alarm"
    )
    for name, (reference_s, simulation, repeat_count) in cases.items():
        counters = [Counter() for _ in requests]
        for repeat in range(repeat_count):
            reference = list(simulate_batches(reference_s, name, repeat, simulation=simulation))
            judges = [Judge(calibrate_at_any_rate(reference, settings)) for settings in requests]
            run_s = 10_500 * 100 * judges[0].calibration.header.live_s / sum(judges[0].calibration.header.event_counts)
            for batch in simulate_batches(run_s, name, repeat, "run", simulation=simulation):
                for judge, counter in zip(judges, counters, strict=True):
                    count_verdicts(counter, judge.feed(batch))
            for judge, counter in zip(judges, counters, strict=True):
                allowed_count = judge.next_batch_number / judge.calibration.header.false_alarm_batches
                counter.update(hours=judge.live_s / 3600, allowed=allowed_count)
        for settings, counter in zip(requests, counters, strict=True):
            rate = f"{settings.batches:,} batches" if settings.batches else "24 hours"
            totals = f"{counter['hours']:.1f}", f"{counter['batches']:,}", f"{counter['allowed']:.2f}"
            print_row(name, repeat_count, rate, *totals, counter["alarms"], counter["in_alarm"])


def draw_gaussian_events(rng, event_count):
    """Draw `event_count` events with five standard normal features."""
    return rng.normal(size=(event_count, 5))


def draw_irregular_events(rng, event_count):
    """Draw `event_count` events with heavy tails, a small count, a rare flag, missing values and a constant."""
    incomplete = np.where(rng.random(event_count) < 0.03, np.nan, rng.normal(size=event_count))
    heavy_tailed = rng.standard_cauchy(event_count), rng.lognormal(size=event_count)
    small_count = rng.poisson(0.3, event_count)
    rare_flag = rng.random(event_count) < 0.005
    return np.column_stack([*heavy_tailed, small_count, rare_flag, incomplete, np.ones(event_count)])


def draw_grouped_events(rng, event_count):
    """Draw `event_count` Gaussian events whose last column is one of four chambers, of unequal probabilities."""
    return np.column_stack([draw_gaussian_events(rng, event_count), rng.choice(4, event_count, p=[0.1, 0.2, 0.3, 0.4])])


def draw_drifting_events(rng, event_count, amplitude=0.2, correlation_length=1000):
    """Draw events in which one mean drifts by `amplitude` standard deviations, over `correlation_length` events."""
    events = draw_gaussian_events(rng, event_count)
    correlation = 1 - 1 / correlation_length
    innovations = rng.normal(size=event_count + 10 * correlation_length)
    means = signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], innovations)
    events[:, 0] += amplitude * means[-event_count:]
    return events


def validate_tables():
    """Count false alarms on tables without times. Each calibration judges 1,000 batches of 100 events."""
    # The names are also seed labels.
    cases = {
        "gaussian": (draw_gaussian_events, (200, 2000, 20_000)),
        "awkward": (draw_irregular_events, (200, 2000, 20_000)),
        "chambers": (draw_grouped_events, (2000, 20_000)),
        "wandering": (draw_drifting_events, (20_000,)),
    }
    repeat_count = 16
    print_header("Events", "Reference", "Calibrations", "Batches", "Allowed", "Alarms", "Batches in alarm")
    for name, (draw_events, reference_sizes) in cases.items():
        column_names = [*"abcde", "chamber"] if name == "chambers" else None
        for reference_size in reference_sizes:
            counter = Counter()
            for repeat in range(repeat_count):
                rng = create_generator(SEED, name, reference_size, repeat)
                reference = pl.DataFrame(draw_events(rng, reference_size), column_names)
                judge = Judge(calibrate([reference], settings=CalibrationSettings(batch_size=100)))
                count_verdicts(counter, judge.feed(pl.DataFrame(draw_events(rng, 100_000), column_names)))
            totals = f"{counter['batches']:,}", f"{counter['batches'] / 1e4:.1f}"
            print_row(name, f"{reference_size:,}", repeat_count, *totals, counter["alarms"], counter["in_alarm"])


def validate_drifts():
    """Count false alarms for drifts that 20,000 events barely show. Each calibration judges 500 batches of 500.

    A reference that does not show the drift is calibrated again, with a tolerance of four times its amplitude.
    """
    columns = (
        "References that show it",
        "Allowed",
        "Their alarms",
        "Those that do not",
        "Their alarms",
        "With a tolerance",
    )
    print_header("Wander", "Forgets in", *columns)
    for amplitude, correlation_length in itertools.product((0.03, 0.05, 0.1), (1000, 10_000)):
        detected, undetected, tolerated = [], [], []
        allowed_count = 0
        for repeat in range(16):
            rng = create_generator(SEED, "wander", str(amplitude), correlation_length, repeat)
            reference = pl.DataFrame(draw_drifting_events(rng, 20_000, amplitude, correlation_length))
            events = pl.DataFrame(draw_drifting_events(rng, 250_000, amplitude, correlation_length))
            calibration = calibrate([reference])
            is_detected = calibration.column_drift.models[0][SLOW_VARIANCE, 0] > 0
            (detected if is_detected else undetected).append(count_new_alarms(calibration, events))
            if is_detected:
                allowed_count += 500 / calibration.header.stated_false_alarm_batches
            else:
                settings = CalibrationSettings(tolerances={reference.columns[0]: 4 * amplitude})
                tolerated.append(count_new_alarms(calibrate([reference], settings=settings), events))
        counts = len(detected), f"{allowed_count:.2f}", sum(detected), len(undetected), sum(undetected), sum(tolerated)
        print_row(amplitude, f"{correlation_length:,} events", *counts)


def count_new_alarms(calibration, events):
    """Count the alarms that start when a new judge of `calibration` is fed `events`."""
    return sum(verdict.new for verdict in Judge(calibration).feed(events))


def inject_faults(hits, channel_offset):
    """Yield (fault, chamber, hits) with each layer 20 ns late, and with sets of four adjacent channels removed.

    The sets start at every third channel from `channel_offset`.
    """
    channels = 4 * hits.wire + np.array([0, 2, 1, 3])[hits.layer]
    for chamber in CHAMBERS:
        is_in_chamber = hits.chamber == chamber
        for layer in range(4):
            delay_ticks = round(20 / NS_PER_TICK) * (is_in_chamber & (hits.layer == layer))
            yield "late", chamber, Hits(hits.ticks + delay_ticks, hits.cell)
        for first_channel in range(channel_offset, 61, 3):
            is_dead = is_in_chamber & (channels >= first_channel) & (channels < first_channel + 4)
            yield "dead", chamber, hits[~is_dead]


def count_batches_until_alarm(verdicts, chamber):
    """Count the batches of `chamber` among `verdicts`, up to the one in which its alarm begins."""
    chamber_verdicts = (verdict for verdict in verdicts if verdict.chamber == chamber)
    healthy_verdicts = itertools.takewhile(lambda verdict: not verdict.alarm, chamber_verdicts)
    return sum(bool(verdict.events) for verdict in healthy_verdicts) + 1


def validate_real_run():
    """Calibrate on half of run 591's live time, and judge the other half: unchanged, and with each injected fault."""
    hits = read_run(DATA / "drift/run591.dat").hits
    live_ticks = np.diff(hits.ticks, prepend=hits.ticks[0]).clip(0, TICKS_PER_SECOND // 100).cumsum()
    progress = live_ticks / live_ticks[-1]
    halves = {"First half": progress < 0.5, "Second half": progress >= 0.5, "Middle half": abs(progress - 0.5) < 0.25}
    fault_columns = "Layer 20 ns late", "Batches", "Four channels dead", "Batches"
    print_header("Reference", "Healthy: alarms", "Highest evidence", *fault_columns)
    for name, is_reference in halves.items():
        healthy_verdicts = []
        delays = {"late": [], "dead": []}
        for seed in range(3):
            judge = Judge(calibrate([build_batch(hits[is_reference])], settings=CalibrationSettings(seed=seed)))
            initial_state = judge.state()
            healthy_verdicts += judge.feed(build_batch(hits[~is_reference])) + judge.finish()
            for fault, chamber, faulty_hits in inject_faults(hits[~is_reference], seed):
                judge.restore(*initial_state)
                verdicts = judge.feed(build_batch(faulty_hits)) + judge.finish()
                if {verdict.chamber for verdict in verdicts if verdict.alarm} == {chamber}:
                    delays[fault].append(count_batches_until_alarm(verdicts, chamber))
        max_evidence = max(verdict.evidence for verdict in healthy_verdicts)
        late_cells = f"{len(delays['late'])} of 48", max(delays["late"])
        dead_cells = f"{len(delays['dead'])} of 244", max(delays["dead"])
        print_row(
            name, sum(verdict.new for verdict in healthy_verdicts), f"{max_evidence:.2f}", *late_cells, *dead_cells
        )


def simulate_example(fault, level, seconds):
    """Simulate one batch of `seconds` in which the field `fault` of `Faults` is at `level`."""
    batches = simulate_batches(seconds, fault, str(level), faults=Faults(**{fault: level}))
    return build_batch(Hits.join([batch.hits for batch in batches]))


def validate_simulated_faults():
    """Measure each fault's time to alarm and its diagnosis, in batches of 500 and at one false alarm in 24 hours."""
    examples = {
        "cathode": [simulate_example("cathode", level, 170) for level in (0.75, 0.5, 0.25)],
        "threshold": [simulate_example("threshold", level, 60) for level in (0.75, 0.5)],
    }
    judge = Judge(calibrate(list(simulate_batches(1300, "reference")), examples))
    initial_state = judge.state()
    layers = [(chamber, chamber + 1) for chamber in CHAMBERS]
    cases = {
        **{
            f"Cathode {level:.0%}": ("cathode", Faults(cathode=level), seconds)
            for level, seconds in ((0.95, 2000), (0.9, 600), (0.85, 300), (0.6, 200), (0.35, 200))
        },
        **{f"Threshold {level:.0%}": ("threshold", Faults(threshold=level), 100) for level in (0.95, 0.85, 0.6)},
        "Velocity 97%": (NO_KNOWN_FAULT, Faults(velocity=0.97), 200),
        "A layer 5 ns late": ("shifted", Faults(delayed=tuple((*layer, 5) for layer in layers)), 200),
        "A dead channel": ("dead", Faults(dead=tuple((*layer, 7) for layer in layers)), 200),
        "A hot channel": ("hot", Faults(hot=tuple((*layer, 7, 2000) for layer in layers)), 200),
    }
    print_header("Fault", "Seconds to alarm, by chamber", "Verdicts in alarm", "Expected", "That alone")
    for name, (expected_diagnosis, faults, seconds) in cases.items():
        judge.restore(*initial_state)
        batches = simulate_batches(seconds, name, faults=faults)
        alarms = [verdict for batch in batches for verdict in judge.feed(batch) if verdict.alarm]
        first_alarm_times = [
            next((f"{alarm.end_s:.0f}" for alarm in alarms if alarm.chamber == chamber), "none") for chamber in CHAMBERS
        ]
        diagnoses = [alarm.diagnosis for alarm in alarms if alarm.events]
        is_correct = [
            examples.keys().isdisjoint(names)
            if expected_diagnosis == NO_KNOWN_FAULT
            else names == (expected_diagnosis,)
            for names in diagnoses
        ]
        accuracy = f"{np.mean(is_correct):.0%}" if is_correct else ""
        print_row(name, ", ".join(first_alarm_times), len(is_correct), expected_diagnosis, accuracy)


SECTIONS = {
    "runs": validate_raw_runs,
    "tables": validate_tables,
    "wander": validate_drifts,
    "real": validate_real_run,
    "faults": validate_simulated_faults,
}

if __name__ == "__main__":
    log.setLevel(logging.ERROR)
    for section_name in sys.argv[1:] or SECTIONS:
        SECTIONS[section_name]()
