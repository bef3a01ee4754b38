"""Distilling and scoring a table

The tables are made-up counts, and the student is the default: `compact`, in at most 2,000 LUTs. An error is the mean
absolute error on fresh rows, as a share of that of the best constant. The peer is scikit-learn's
`HistGradientBoostingRegressor` at its defaults. These kinds of score were among those on which the search was tuned,
with other seeds; the two marked as untuned were not.

The peer trains faster. It grows each tree once and has no limit on its size, while the search refits all weights and
maps the circuit to LUTs in every round. The search fits at most 30,000 rows of a narrow table, so its time levels off.
Where one input must be picked out of many, as for a maximum, trees can be more exact than a sum.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks.harness import Row, measure_command, measure_seconds
from tymbal.hardware.lower import estimate
from tymbal.lgn import distill

PEER, TRAIN_ROW_COUNT, TEST_ROW_COUNT = "boosted trees", 5000, 20_000
SCORE_FUNCTIONS = {
    "a line in 30 columns": (30, lambda values: values @ np.cos(np.arange(30))),
    "Friedman's function of 10": (
        10,
        lambda values: (
            10 * np.sin(np.pi * values[:, 0] * values[:, 1])
            + 20 * (values[:, 2] - 0.5) ** 2
            + 10 * values[:, 3]
            + 5 * values[:, 4]
        ),
    ),
    "a cut on 3 of 5": (
        5,
        lambda values: 1.0 * ((values[:, 0] > 0.69) & (values[:, 1] > 0.33) | (values[:, 2] > 0.97)),
    ),
    "a probability of 10": (10, lambda values: expit(6 * (values - 0.5) @ np.linspace(-1, 1, 10))),
    "the exponential of a sum of 6": (6, lambda values: np.exp(4 * values.sum(axis=1))),
    "the maximum of 12": (12, lambda values: values.max(axis=1)),
    "untuned, a ratio of 2 of 4": (4, lambda values: values[:, 0] / (values[:, 1] + 0.05)),
    "untuned, a peak in 3": (3, lambda values: np.exp(-10 * np.square(values - [0.3, 0.5, 0.6]).sum(axis=1))),
}
FRIEDMAN = SCORE_FUNCTIONS["Friedman's function of 10"]
PEER_COMMAND = """
import sys, numpy, sklearn.ensemble
sklearn.ensemble.HistGradientBoostingRegressor().fit(*map(numpy.load, sys.argv[1:]))
"""


def generate_table(row_count, column_count, score_function, seed=7):
    """Generate a table of 10-bit counts, and its scores under `score_function`."""
    inputs = np.random.default_rng(seed).integers(0, 1024, (row_count, column_count), np.uint16)
    return inputs, score_function(inputs / 1024)


def measure_error_rows():
    """Measure the test error of a student and of the peer on each of `SCORE_FUNCTIONS`, then their scoring rate."""
    for name, case in SCORE_FUNCTIONS.items():
        (inputs, scores), (test_inputs, test_scores) = (
            generate_table(TRAIN_ROW_COUNT, *case),
            generate_table(TEST_ROW_COUNT, *case, seed=8),
        )
        student, trees = distill(inputs, scores), HistGradientBoostingRegressor(random_state=0).fit(inputs, scores)
        tymbal_result, peer_result, constant_error = (
            np.abs(predictions - test_scores).mean()
            for predictions in (student(test_inputs), trees.predict(test_inputs), np.median(scores))
        )
        # An error of zero has no ratio, so it counts as one wrong row.
        tymbal_result = max(tymbal_result / constant_error, 1 / TEST_ROW_COUNT)
        note = f"{estimate(student).lut:,} LUTs"
        yield Row(
            f"Error from {TRAIN_ROW_COUNT:,} rows: {name}",
            "share",
            tymbal_result,
            PEER,
            peer_result / constant_error,
            note=note,
        )
    tymbal_result, peer_result = (
        TEST_ROW_COUNT / measure_seconds(lambda model=model: model(test_inputs)) for model in (student, trees.predict)
    )
    yield Row("Scoring the last of those", "rows/s", tymbal_result, PEER, peer_result, "2x")


def measure_command_rows(directory):
    """Measure `tymbal distill` and `tymbal score` on files in `directory`, with a cold and a warm kernel cache."""
    tymbal = Path(sys.executable).with_name("tymbal")
    inputs_path, scores_path, model_path = (directory / name for name in ("x.npy", "y.npy", "m"))
    for row_count, cache in (
        (TRAIN_ROW_COUNT, "no kernel compiled"),
        (TRAIN_ROW_COUNT, "kernels cached"),
        (10**6, "kernels cached"),
    ):
        for path, values in zip((inputs_path, scores_path), generate_table(row_count, *FRIEDMAN), strict=True):
            np.save(path, values)
        peer_result = measure_command(sys.executable, "-c", PEER_COMMAND, inputs_path, scores_path)[0]
        for name, arguments in (
            ("distill", (inputs_path, scores_path, "-o", model_path)),
            ("score", (model_path, inputs_path, "-o", directory / "scores.npy")),
        ):
            seconds, peak_mb = measure_command("env", f"NUMBA_CACHE_DIR={directory / name}", tymbal, name, *arguments)
            comparison = (PEER, peer_result) if name == "distill" else ("", None)
            yield Row(
                f"`tymbal {name}`, {row_count:,} rows of 10, {cache}",
                "s",
                seconds,
                *comparison,
                note=f"{peak_mb:.0f} MB",
            )


def run():
    """Yield the rows of this benchmark."""
    yield from measure_error_rows()
    with tempfile.TemporaryDirectory() as directory:
        yield from measure_command_rows(Path(directory))
