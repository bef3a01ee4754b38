"""Synthetic results for which every testable claim holds. Each test modifies the values that it checks."""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from tymbal.io.tables import write_table
from tymbal.plots.style import escape_mathtext, save_figure
from tymbal.study.config.loading import load_study
from tymbal.study.experiments.students import PUBLISHED
from tymbal.study.report.contents import INPUTS, SECTIONS
from tymbal.study.report.results import StudyResults

ROOT = Path(__file__).parents[3]
SIGNALS = ("tt_hadronic", "tt_semileptonic")
BASELINES = ("qkeras", "hgq-1e-5", "hgq-1e-4", "hgq-mixed")
MODELS = ("teacher", *BASELINES, "lgn", "clgn")
FAULTS = list(product(("cathode", "threshold"), (75, 50, 25)))
_TABLE_NAMES = {exhibit.name for section in (*SECTIONS.values(), [INPUTS]) for exhibit in section if exhibit.view}


def _create_student_row(model):
    cost = (
        {"lut": 3000, "ff": 300, "latency_cycles": 3}
        if "lgn" in model
        else {"lut": 9000, "ff": 900, "latency_cycles": 9}
    )
    return cost | {
        **{"model": model, "tool": "yosys", "version": "0.70", "dsp": 0, "interval": 1, "meets_timing": True},
        **{"mae": 9.0, "emd": 2.0, "auc": 0.9, "eff_10khz": 0.3, "eff_10khz_low": 0.29, "eff_10khz_high": 0.31},
        **{
            "seeds": 3,
            "lut_sd": 30.0,
            "eff_10khz_sd": 0.02,
            "source": "measured",
            "signal": SIGNALS[0],
            "reason": None,
        },
    }


def create_tables():
    paired_keys = product(("lgn", "clgn"), BASELINES, SIGNALS, ("auc", "eff_3khz", "eff_10khz", "emd"))
    histogram = [{"t_low": lower_edge, "t_high": lower_edge + 20, "batches": 100} for lower_edge in (0, 20)]
    null_fit = {"batch_size": 500, "chi2_dof": 50, "chi2_scale": 1, "chi2_goodness": 0.5}
    rows = {
        "students": list(map(_create_student_row, MODELS)),
        "performance": [
            {"model": model, "seed": seed, "sample": sample, "emd": 0.5 + seed / 10, "auc": auc}
            for model, seed, (sample, auc) in product(MODELS, range(3), (("zerobias", None), (SIGNALS[0], 0.9)))
        ],
        "paired": [
            dict(zip(("student", "baseline", "signal", "measure"), key, strict=True))
            | {"difference": 0.2, "error": 0.03, "seed_error": 0.04, "reason": None}
            for key in paired_keys
        ],
        "trigger_scores": [
            {"model": model, "sample": sample, "score_low": lower_edge, "score_high": lower_edge + 4, "events": events}
            for model, sample in product(MODELS, SIGNALS)
            for lower_edge, events in ((40, 300 if model == "clgn" else 100), (80, 100))
        ],
        "trigger_roc": [{"model": "lgn", "efficiency": index / 1500} for index in range(1500)],
        "trigger_resources": [{"model": "lgn"}],
        "drift_reconstruction": [
            {
                "model": f"hybrid-{name}",
                "tool": "yosys",
                "version": "0.70",
                "latency_cycles": 2,
                "interval": 1,
                "clock_ns": 25,
            }
            for name in ("filter", "disambiguation")
        ],
        "drift_throughput": [{"start": "Tables", "hits": 3e6, "hits_per_second": 3e8, "gb_per_second": 2.4}],
        "nplm_null": [
            {"fit": fit, "sigma": 4.5, "t": t} for fit, t in enumerate(np.random.default_rng(0).chisquare(9, 999))
        ],
        "dqm_scaling": [
            {"events": events, "events_per_second": rate} for events, rate in ((2e3, 1), (5e4, 3), (2e5, 2))
        ],
        "dqm_statistic": [
            {"fault": fault, "level": level, "median_t": 200 - level} | bins | null_fit
            for (fault, level), bins in product([("healthy", 100), *FAULTS], histogram)
        ],
        "faults": [
            {"method": method, "fault": fault, "level": level, "batch_size": 500, "median_z": 5.0, "power": 0.9}
            | {"z_extrapolated": method == "default"}
            for method, (fault, level) in product(("paper", "default"), FAULTS)
        ],
        "fault_diagnosis": [
            {
                "case": "taught",
                "batch_size": 500,
                "alarms": alarm_count,
                "right": correct_fraction,
                "with_others": 0,
                "missed": 0,
                "wrong": 1 - correct_fraction,
            }
            for alarm_count, correct_fraction in ((190, 1.0), (10, 0.0))
        ],
        "inputs": [{"file": "run.root", "bytes": 1, "sha256": "00"}],
    }
    tables = {
        name: pl.DataFrame(content, infer_schema_length=None).with_columns(origin=pl.lit("synthetic"))
        for name, content in rows.items()
    }
    return tables | {"students": pl.concat([tables["students"], PUBLISHED], how="diagonal_relaxed")}


def write_tables(directory, tables, origin=None):
    """Write `tables` in a study's directory layout. With an `origin`, also write a small PNG for each figure."""
    for name, table in tables.items():
        path = directory / ("tables" if name in _TABLE_NAMES else "figures") / f"{name}.csv"
        write_table(table, path)
        if origin and name not in _TABLE_NAMES:
            figure = Figure(figsize=(2, 1))
            figure.suptitle(escape_mathtext(origin))
            save_figure(figure, path.with_suffix(".png"))


def create_results(directory, tables, origin=None, **config):
    write_tables(directory, tables, origin)
    return StudyResults(load_study(ROOT / "config", config), directory.glob("*/*.csv"))
