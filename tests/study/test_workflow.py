"""The study through `tymbal run`. `make test` has run the smoke study already; otherwise the first test does."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import tymbal
from tests.workflows import ROOT, SMOKE_COMMAND, list_planned_jobs, parse_jobs, run_study
from tymbal import circuit
from tymbal.calo.readers import load_images
from tymbal.cli.run import study_folder
from tymbal.drift.hybrid.networks import PACKAGED_WEIGHTS

pytestmark = pytest.mark.study
# As in the Makefile.
WORK_DIRECTORY = ROOT / "build/study"
SMOKE_CONFIG = ("--config", "results=../../results/test")
TRIGGER_FIGURES = ["trigger_scores", "trigger_roc", "trigger_resources", "trigger_rate", "student_weights"]


def check_figures(results, names):
    for name in names:
        assert (results / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (results / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert pl.read_csv(results / f"figures/{name}.csv", infer_schema=False).height


@pytest.fixture(scope="module")
def smoke_results():
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    run_study(WORK_DIRECTORY, *SMOKE_CONFIG)
    return ROOT / "results/test"


def test_smoke_study_builds_all_targets_and_is_idempotent(smoke_results):
    check_figures(smoke_results, [*TRIGGER_FIGURES, "drift_reconstruction", "drift_throughput", "dqm_scaling"])
    assert "Nothing to be done" in run_study(WORK_DIRECTORY, *SMOKE_CONFIG)


def test_student_table_matches_stored_circuits(smoke_results):
    table = pl.read_csv(smoke_results / "tables/students.csv").filter(source="measured")
    assert {"teacher", "qkeras", "lgn", "clgn", "total-et", "highest-region"} < set(table["model"])
    assert set(table["tool"]) == {"yosys", None}
    background, signal = (
        load_images(smoke_results / f"images/{name}.test.h5").images for name in ("zerobias", "tt_hadronic")
    )
    labels, teacher = (
        np.repeat([0, 1], [len(background), len(signal)]),
        smoke_results / "scores/teacher/tt_hadronic.test.npy",
    )
    for name in ("lgn", "clgn"):
        model, row = (
            circuit.load(smoke_results / f"models/{name}.tymbal"),
            table.row(by_predicate=pl.col("model") == name),
        )
        row = dict(zip(table.columns, row, strict=True))
        assert row["auc"] == pytest.approx(roc_auc_score(labels, model(np.concatenate([background, signal]))))
        assert row["mae"] == pytest.approx(np.abs(model(signal) - np.load(teacher)).mean())
        assert row["lut"] == json.loads((smoke_results / f"costs/{name}.yosys.json").read_text())["lut"] > 0
        assert (row["dsp"], row["interval"], row["levels"] <= 6) == (0, 1, True)


def test_student_setting_retrains_only_that_student(smoke_results):
    assert list_planned_jobs(WORK_DIRECTORY, *SMOKE_CONFIG, "students={lgn: {epochs: 1}}") == {
        *("train_student/lgn", "score/lgn.test", "design/lgn", "yosys/lgn"),
        *("trigger/performance", "trigger/scores", "trigger/roc", "trigger/students", "trigger/resources"),
        *("trigger/rate", "trigger/gain", "trigger/paired", "trigger/weights", "report/page"),
    }


def test_larger_test_split_retrains_nothing(smoke_results):
    jobs = list_planned_jobs(WORK_DIRECTORY, *SMOKE_CONFIG, "samples={zerobias: {events: {test: 5000}}}")
    assert {job for job in jobs if job.startswith(("images", "teacher", "train", "baseline"))} == {
        "images/zerobias.test"
    }


def test_variant_plans_same_jobs_as_snakemake_rerun(smoke_results):
    overrides = {
        "students": {"clgn": {"epochs": 1}},
        "baselines": {"qkeras": {"epochs": 1}},
        "nplm": {"calibration": {"toys": 40}},
        "drift": {"seconds": 3},
        "hybrid": {"words": 50},
        "dqm": {"batches": 5},
    }
    rerun_jobs = list_planned_jobs(
        WORK_DIRECTORY, *SMOKE_CONFIG, *(f"{key}={json.dumps(value)}" for key, value in overrides.items())
    )
    assert {"hybrid/firmware", "dqm/trials", "baseline/qkeras", "drift/stubs"} < rerun_jobs
    assert rerun_jobs.isdisjoint({"teacher", "train_student/lgn", "dqm/events", "nplm/tuning", "hybrid/examples"})
    planned_jobs = list_planned_jobs(WORK_DIRECTORY, *SMOKE_CONFIG, f"variants={json.dumps({'other': overrides})}")
    summary_jobs = {"variants/tables", "variants/students", "report/page"}
    assert planned_jobs == summary_jobs | {f"other:{job}" for job in rerun_jobs - summary_jobs}


@pytest.mark.parametrize("changed_file", ["source", "library"])
def test_code_change_reruns_only_jobs_that_import_it(smoke_results, tmp_path, monkeypatch, changed_file):
    shutil.copytree(
        Path(tymbal.__file__).parent, tmp_path / "tymbal", ignore=shutil.ignore_patterns("_*cache*", "_study")
    )
    if changed_file == "source":
        with (tmp_path / "tymbal/plots/style.py").open("a") as file:
            file.write("CHANGED = True\n")
    else:
        (tmp_path / "matplotlib-99.dist-info").mkdir()
        (tmp_path / "matplotlib-99.dist-info/METADATA").write_text("Name: matplotlib\nVersion: 99\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--snakefile",
        study_folder() / "Snakefile",
        "--cores",
        "1",
        "--dry-run",
    ]
    jobs = parse_jobs(run_study(WORK_DIRECTORY, *SMOKE_CONFIG, "preset=smoke", command=command))
    assert {"trigger/roc", "nplm/null", "report/page"} <= jobs
    assert jobs.isdisjoint({"teacher", "train_student/lgn", "baseline/qkeras", "yosys/lgn", "score/lgn.test"})


def test_figure_target_plans_only_its_dependencies(tmp_path):
    stages = {log.partition("/")[0] for log in list_planned_jobs(tmp_path, "trigger_roc", "--config", "baselines=null")}
    assert stages == {"images", "teacher", "train_student", "score", "trigger"}


def test_user_network_change_reruns_reconstruction(tmp_path):
    shutil.copytree(PACKAGED_WEIGHTS, tmp_path / "mine")
    arguments = "drift_display", "--config", "drift={reconstruction: {networks: mine}}"
    run_study(tmp_path, *arguments)
    weights = tmp_path / "mine/hybrid-filter/network.npz"
    np.savez(weights, **dict(np.load(weights)), retrained=1)
    assert list_planned_jobs(tmp_path, *arguments) == {"drift/display"}


def test_config_flags_keep_profile_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text("teacher: {epochs: 1}\n")
    plan = run_study(tmp_path, "--dry-run", "teacher", "--configfile", "mine.yaml", "--config", "seed=1")
    assert "results/smoke/models/teacher.tymbal" in plan


@pytest.mark.parametrize(
    ("command", "text", "cause"),
    [
        (SMOKE_COMMAND, "teacher: {epoch: 1}", "'teacher.epoch' is not a setting"),
        (SMOKE_COMMAND, "teacher:\n\tepochs: 1", "mine.yaml, line 2: a tab"),
        ([*SMOKE_COMMAND, "--configfile", "lost.yaml"], "seed: 1", "--configfile is given twice"),
        ([sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile"], "seed: 1\nseed: 2", "'seed' is set on line 1"),
    ],
)
def test_invalid_config_stops_study(tmp_path, command, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    message = run_study(tmp_path, "--configfile", "mine.yaml", "--dry-run", status=2, command=command)
    assert cause in message
    assert "Traceback" not in message


def test_study_runs_on_real_files(data, tmp_path):
    files = {
        "zerobias": "l1ntuple_2018_run320040.root",
        "tt_dileptonic": "collisions_2018d.npy",
        "tt_hadronic": "gghbb_simulated.npy",
    }
    config = {
        "samples": {name: {"files": [str(data / "calo" / file)]} for name, file in files.items()},
        "trigger": {"signals": ["tt_hadronic"], "rates_khz": [5000]},
        "students": {"clgn": None},
        "baselines": None,
    }
    directory = tmp_path / "my étude"
    directory.mkdir()
    (directory / "real.json").write_text(json.dumps(config))
    run_study(directory, *TRIGGER_FIGURES, "trigger_gain", "paired", "image_test", "--configfile", "real.json")

    results = directory / "results/smoke"
    check_figures(results, TRIGGER_FIGURES)
    background = load_images(*results.glob("images/zerobias.*.h5"))
    assert (len(background), background.images.sum(), set(background.columns["run"])) == (200, 51_802, {320_040})
    student = pl.read_csv(results / "tables/students.csv").filter(model="lgn").row(0, named=True)
    assert (student["lut"] > 0, student["auc"] > 0.9, student["eff_10khz"]) == (True, True, None)
    assert "fewer than 10" in student["reason"]
    assert files["zerobias"] in student["origin"]
    assert 0.01 < pl.read_csv(results / "tables/image_test.csv")["p_value"][0] <= 1
