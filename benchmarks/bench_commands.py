"""What the commands share

A command's time is that of its whole process, and its peer is a short script in the same Python. Our working points
include their bootstrap; scikit-learn gives the AUC and the curve alone. Polars and pandas may use every core.

A text table goes to Polars' parser, which sets the rate and is not twice as fast as pandas'. Finding the header and
the separator adds about a millisecond, which shows on small tables. `tymbal images` on a small file is mostly the
import of uproot, as its peer is.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.metrics import roc_auc_score, roc_curve

from benchmarks.harness import DATA, Row, measure_command, measure_seconds
from tests.calo.image_files import EMULATED_TREE, draw_random_images
from tymbal.io.tables import read_table
from tymbal.stats.rates import RATES_KHZ, compute_working_points
from tymbal.stats.roc import compute_auc

TYMBAL = Path(sys.executable).with_name("tymbal")
EVALUATE = """
import sys, numpy as np
from sklearn.metrics import roc_auc_score, roc_curve
low, high = np.load(sys.argv[1]), np.load(sys.argv[2])
pair = np.repeat([0, 1], [len(low), len(high)]), np.concatenate([low, high])
roc_auc_score(*pair), roc_curve(*pair)
"""
IMAGES = f"""
import sys, awkward as ak, numpy as np, uproot
towers = uproot.open(sys.argv[1])["{EMULATED_TREE}/L1CaloTower"].arrays(filter_name=["iet", "ieta", "iphi"])
towers = towers[abs(towers.ieta) <= 28]
event = np.arange(len(towers)).repeat(ak.num(towers.iet).to_numpy())
iet, ieta, iphi = (ak.flatten(towers[name]).to_numpy() for name in ("iet", "ieta", "iphi"))
region = event * 252 + ((iphi + 1) % 72 // 4 * 14 + (ieta + 28 - (ieta > 0)) // 4)
np.save(sys.argv[2], np.bincount(region, iet, len(towers) * 252).clip(max=1023).astype("u2").reshape(-1, 18, 14))
"""


def evaluate_with_tymbal(background, signal):
    return compute_auc(background, signal), compute_working_points(background, signal, RATES_KHZ)


def evaluate_with_sklearn(background, signal):
    pair = np.repeat([0, 1], [len(background), len(signal)]), np.concatenate([background, signal])
    return roc_auc_score(*pair), roc_curve(*pair)


def measure_command_row(case, arguments, peer_name="", peer=()):
    seconds, megabytes = min(measure_command(TYMBAL, *arguments) for _ in range(2))
    peer_seconds = min(measure_command(sys.executable, "-c", *peer)[0] for _ in range(2)) if peer else None
    return Row(case, "s", seconds, peer_name, peer_seconds, note=f"peak {megabytes:,.0f} MB")


def measure_table_rows(path, rng):
    shapes = [(100, 5, ",."), (10_000, 5, ",."), (2_000_000, 5, ",."), (200_000, 5, ";,"), (5000, 252, ",.")]
    for rows, columns, (separator, mark) in shapes:
        table = pl.DataFrame(rng.normal(size=(rows, columns)).round(6), orient="row")
        table.write_csv(path, separator=separator, decimal_comma=mark == ",")
        peer = measure_seconds(partial(pd.read_csv, path, sep=separator, decimal=mark))
        case = f"Read a CSV table of {rows:,} x {columns}" + ", with decimal commas" * (mark == ",")
        yield Row(case, "s", measure_seconds(partial(read_table, path)), "pandas", peer)


def measure_evaluate_rows(directory, rng):
    files = [directory / "background.npy", directory / "signal.npy"]
    for events in (4500, 450_000, 4_500_000):
        sizes = ((2, events), (6, min(events, 30_000)))
        scores = [np.round(rng.gamma(shape, 8, size) * 256).astype(np.float32) / 256 for shape, size in sizes]
        seconds = [
            measure_seconds(partial(function, *scores), repeats=2)
            for function in (evaluate_with_tymbal, evaluate_with_sklearn)
        ]
        yield Row(f"AUC and working points, {events:,} events", "s", seconds[0], "scikit-learn", seconds[1])
        for file, values in zip(files, scores, strict=True):
            np.save(file, values)
        yield measure_command_row(
            "`tymbal evaluate`, the same", ["evaluate", *files], "scikit-learn", [EVALUATE, *files]
        )


def measure_image_rows(directory):
    real, images, model = (
        DATA / "calo/l1ntuple_2018_run320040.root",
        directory / "images.npy",
        directory / "teacher.tymbal",
    )
    if real.exists():
        case = "`tymbal images`, a real L1Ntuple of 200 events"
        yield measure_command_row(case, ["images", real, "-o", images], "uproot and NumPy", [IMAGES, real, images])
    np.save(images, draw_random_images(1000))
    yield measure_command_row(
        "`tymbal teach`, one epoch on 1,000 images", ["teach", images, "--epochs", 1, "-o", model]
    )
    yield measure_command_row(
        "`tymbal score`, the teacher on those", ["score", model, images, "-o", directory / "scores.npy"]
    )


def run():
    rng = np.random.default_rng(0)
    yield measure_command_row("`tymbal --help`", ["--help"])
    with tempfile.TemporaryDirectory() as name:
        yield from measure_table_rows(Path(name, "table.csv"), rng)
        yield from measure_evaluate_rows(Path(name), rng)
        yield from measure_image_rows(Path(name))
