"""The two-sample test

Tymbal and Falkon get the same generated events, centres and settings. Falkon starts each toy from scratch, so a toy
costs it one fit. `pip install ".[falkon]"` installs it. The default test has five widths and 1,000 toys, and no peer
runs it: Falkon would need 5,005 converged fits. Its time is spent in matrix products and grows with the square of the
rank, so narrow kernels on many features cost most.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, measure_command, measure_seconds
from tymbal.nplm import Settings, compare, fit, freeze
from tymbal.nplm.study_settings import PAPER_SETTINGS
from tymbal.nplm.synthetic import generate_drift_events

ROOT = Path(__file__).parents[1]
TOY_COUNT = 1000
SETTINGS_BY_CASE = {
    "2,000 + 500 drift-like events, the monitoring paper's settings": PAPER_SETTINGS,
    "the same, converged": replace(PAPER_SETTINGS, converge=True),
    "200,000 + 2,000 exponential events, width 0.7, the published settings": Settings(
        (0.7,), centres=1000, penalty=1e-6, converge=False, scaling="none"
    ),
}


def generate_samples(settings):
    """Generate the reference and the data of the case that has `settings`."""
    rng = np.random.default_rng(0)
    if settings.scaling == "none":
        return rng.exponential(size=200_000), rng.exponential(size=2000)
    return generate_drift_events(rng, 2000), generate_drift_events(rng, 500)


def print_falkon_fit(case):
    """Print the t and the duration in seconds of Falkon's one-step fit of `case`."""
    settings = replace(SETTINGS_BY_CASE[case], solver="falkon")
    reference, data = generate_samples(settings)
    fit(reference[:200], data[:50], settings=settings)
    results = []
    repeats = 3 if len(reference) < 10_000 else 1
    seconds = measure_seconds(lambda: results.append(fit(reference, data, settings=settings)), repeats, warm=False)
    print(results[0].t, seconds)


def print_large_fit_seconds(event_count):
    """Print the duration in seconds of one converged fit of `event_count` events."""
    events = generate_drift_events(np.random.default_rng(0), event_count)
    data_size = event_count // 5
    start_time = time.perf_counter()
    fit(events[data_size:], events[:data_size], settings=replace(PAPER_SETTINGS, converge=True))
    print(time.perf_counter() - start_time)


def build_subprocess_command(function, argument):
    """Build the command that calls `function(argument)` of this module in a new process."""
    paths = [str(ROOT), str(ROOT / "src")]
    code = f"import sys; sys.path[:0] = {paths}; import {__name__} as module; module.{function.__name__}({argument!r})"
    return [sys.executable, "-c", code]


@cache
def measure_falkon(one_step_settings):
    """Return Falkon's t and seconds. A separate process keeps torch's threads out of our own timings."""
    case = next(name for name, settings in SETTINGS_BY_CASE.items() if settings == one_step_settings)
    output = subprocess.check_output(build_subprocess_command(print_falkon_fit, case))
    return tuple(map(float, output.splitlines()[-1].split()))


def compare_with_falkon(case):
    """Yield the rows of one fit and of one toy of `case`, beside Falkon if it is installed."""
    settings = SETTINGS_BY_CASE[case]
    reference, data = generate_samples(settings)
    fit_ms = 1000 * measure_seconds(lambda: fit(reference, data, settings=settings), 5)
    test_ms = 1000 * measure_seconds(lambda: compare(reference, data, toys=TOY_COUNT, settings=settings), 2, warm=False)
    falkon_ms = None
    note = 'Falkon is absent: pip install ".[falkon]"'
    if importlib.util.find_spec("falkon"):
        falkon_t, falkon_seconds = measure_falkon(replace(settings, converge=False))
        falkon_ms = 1000 * falkon_seconds
        t = fit(reference, data, settings=settings).t
        note = f"t = {t:.3f}, Falkon {falkon_t:.3f} ({t / falkon_t - 1:+.2%})"
        if settings.converge:
            note = "Falkon takes only its one Newton step"
    yield Row(f"One fit: {case}", "ms", fit_ms, "Falkon", falkon_ms, "" if settings.converge else "20x", note)
    yield Row(f"Per toy of {TOY_COUNT:,}, set-up included", "ms", test_ms / TOY_COUNT, "Falkon", falkon_ms, "100x")


def measure_default_test(reference_size, data_size, column_count):
    """Return the row of one `compare` with default settings, on samples of these sizes."""
    rng = np.random.default_rng(0)
    tables = (
        generate_drift_events(rng, size) if column_count == 5 else rng.normal(size=(size, column_count))
        for size in (reference_size, data_size)
    )
    seconds = measure_seconds(partial(compare, *tables), 1, warm=False)
    return Row(f"compare() with defaults: {reference_size:,} + {data_size:,} events, {column_count}-D", "s", seconds)


def measure_small_samples():
    """Yield the rows of the default test on small samples: in Python, as a command, and frozen."""
    reference, data = generate_samples(PAPER_SETTINGS)
    shapes = (200, 50, 5), (2000, 500, 1), (2000, 500, 30), (2000, 500, 5)
    yield from (measure_default_test(*shape) for shape in shapes)
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory) / name for name in ("reference.npy", "data.npy")]
        for path, events in zip(paths, (reference, data), strict=True):
            np.save(path, events)
        seconds = measure_command(Path(sys.executable).with_name("tymbal"), "compare", *paths)[0]
        yield Row("tymbal compare, the same", "s", seconds)
    frozen = freeze(reference, len(data), pool=generate_drift_events, toys=100)
    yield Row("A frozen default test judges 500 events", "ms", 1000 * measure_seconds(lambda: frozen.judge(data), 10))


def measure_large_samples():
    """Yield the rows of the default test and of single fits on large samples, and the peak memory."""
    yield from (measure_default_test(*shape) for shape in ((200_000, 2000, 5), (500_000, 500_000, 5)))
    for event_count in (100_000, 10_000_000):
        command = build_subprocess_command(print_large_fit_seconds, event_count)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            seconds = float(process.stdout.read())
            peak_mb = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
        case = f"One converged fit of {event_count:,} events, 5 features"
        yield Row(case, "events/s", event_count / seconds, target="level")
    yield Row("Peak memory at 10,000,000 events, the events included", "MB", peak_mb, target="4,000")


def run():
    """Yield every row of this benchmark."""
    *small_cases, large_case = SETTINGS_BY_CASE
    for case in small_cases:
        yield from compare_with_falkon(case)
    yield from measure_small_samples()
    yield from measure_large_samples()
    yield from compare_with_falkon(large_case)
