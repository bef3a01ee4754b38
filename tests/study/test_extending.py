"""Variants, a user-supplied teacher, the study as a module, and a run after a kill."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.workflows import ROOT, SMOKE_COMMAND, list_planned_jobs, parse_jobs, run_study
from tymbal.calo.readers import load_images
from tymbal.core.errors import InputError
from tymbal.operations.scoring import load_python_scorer
from tymbal.study.experiments.variants import build_changes_table, stack_changed_tables

MODULE = """
from tymbal.cli.run import study_folder

configfile: "mine.json"

module tymbal:
    snakefile: str(study_folder() / "Snakefile")
    config: config

use rule * from tymbal as tymbal_*

rule mine:
    input: expand("out/{study}scores/teacher/zerobias.test.npy", study=["", "variants/other/"])
    output: touch("done")
"""
WEIGHTED_TEACHER = "import numpy as np\ndef score(images): return images.sum(axis=(1, 2)) * np.loadtxt('weight.txt')"
# On its first call, this teacher kills Snakemake and keeps running as an orphan process.
KILLING_TEACHER = """
import os, pathlib, psutil, time
def score(images):
    if not os.path.exists("orphan"):
        pathlib.Path("orphan").write_text(str(os.getpid()))
        pathlib.Path("out/scores/teacher/zerobias.test.npy").write_text("half")
        next(parent for parent in psutil.Process().parents() if "--snakefile" in parent.cmdline()).kill()
        time.sleep(300)
    return images.max(axis=(1, 2))
"""


@pytest.fixture
def write_config(tmp_path):
    """Write `mine.json`, for a study of a few random images."""
    np.save(tmp_path / "images.npy", np.random.default_rng(0).integers(0, 99, (40, 18, 14)))
    samples = {name: {"files": ["images.npy"]} for name in ("zerobias", "tt_hadronic")}
    base_config = {"results": "out", "samples": samples, "trigger": {"signals": ["tt_hadronic"]}}
    return lambda **overrides: (tmp_path / "mine.json").write_text(json.dumps(base_config | overrides))


@pytest.mark.study
def test_module_variant_reuses_images_and_tracks_its_own_files(tmp_path, write_config):
    files = {"Snakefile": MODULE, "weighted.py": WEIGHTED_TEACHER, "weight.txt": "2"}
    for name, text in (files | {"peak.py": "def score(images): return images.max(axis=(1, 2))"}).items():
        (tmp_path / name).write_text(text)
    variant_overrides = {"teacher": {"file": "weighted.py", "reads": ["weight.txt"]}}
    write_config(teacher={"file": "peak.py"}, variants={"other": variant_overrides})
    command, score_path = (
        [sys.executable, "-m", "snakemake", "--cores", "2", "mine"],
        "scores/teacher/zerobias.test.npy",
    )
    expected_jobs = {"images/zerobias", "images/tt_hadronic", "score/teacher.test", "other:score/teacher.test"}
    assert parse_jobs(run_study(tmp_path, command=command)) == expected_jobs
    (tmp_path / "weight.txt").write_text("3")
    assert parse_jobs(run_study(tmp_path, command=command)) == {"other:score/teacher.test"}
    images = load_images(tmp_path / "out/images/zerobias.test.h5").images
    assert np.array_equal(np.load(tmp_path / "out" / score_path), images.max(axis=(1, 2)))
    assert np.array_equal(np.load(tmp_path / "out/variants/other" / score_path), 3 * images.sum(axis=(1, 2)))


@pytest.mark.study
def test_run_kills_orphan_and_rebuilds_output_after_kill(tmp_path, write_config):
    (tmp_path / "killer.py").write_text(KILLING_TEACHER)
    write_config(teacher={"file": "killer.py"})
    arguments = ["out/scores/teacher/zerobias.test.npy", "--configfile", "mine.json"]
    assert subprocess.run([*SMOKE_COMMAND, *arguments], cwd=tmp_path).returncode == -9
    orphan = psutil.Process(int((tmp_path / "orphan").read_text()))
    assert list_planned_jobs(tmp_path, *arguments) == {"score/teacher.test"}
    assert orphan.status() != psutil.STATUS_ZOMBIE
    assert parse_jobs(run_study(tmp_path, *arguments)) == {"score/teacher.test"}
    assert not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE
    images = load_images(tmp_path / "out/images/zerobias.test.h5").images
    assert np.array_equal(np.load(tmp_path / arguments[0]), images.max(axis=(1, 2)))


@pytest.mark.study
def test_run_rejects_missing_variant_file(tmp_path, write_config):
    write_config(variants={"other": {"students": {"mine": {"file": "mien.tymbal"}}}})
    assert "mien.tymbal: no such file" in run_study(tmp_path, "--configfile", "mine.json", "--dry-run", status=2)


@pytest.mark.study
@pytest.mark.parametrize(
    ("results", "file", "in_variant"), [("out", "models/teacher.tymbal", False), (".", "networks/qkeras/a.keras", True)]
)
def test_run_rejects_input_that_job_would_replace(tmp_path, write_config, results, file, in_variant):
    (path := tmp_path / results / file).parent.mkdir(parents=True)
    path.write_text("mine")
    overrides = {"students": {"mine": {"file": str(path)}}}
    write_config(results=results, **({"variants": {"other": overrides}} if in_variant else overrides))
    assert f"{path}: is an input" in run_study(tmp_path, "--configfile", "mine.json", "--dry-run", status=2)


@pytest.mark.study
def test_run_reports_job_error_from_path_with_space(tmp_path, write_config):
    (tmp_path / "mon étude").symlink_to(sys.prefix)
    np.save(tmp_path / "images.npy", np.ones((40, 5, 5), int))
    write_config()
    command = [tmp_path / "mon étude/bin/python", "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--cores", "1"]
    output = run_study(tmp_path, "out/images/zerobias.test.h5", "--configfile", "mine.json", command=command, status=1)
    assert "out/logs/images/zerobias.log ends with:\n    error: images.npy: " in output
    assert "Traceback" not in output + (tmp_path / "out/logs/images/zerobias.log").read_text()


def test_every_script_rule_tracks_its_own_script():
    rules = re.split(r"^ *rule ", "".join(map(Path.read_text, ROOT.glob("workflow/rules/*.smk"))), flags=re.MULTILINE)
    scripts = {name: rule for rule in rules for name in re.findall(r"scripts/(\w+)\.py", rule)}
    assert len(scripts) > 40
    assert {name for name, rule in scripts.items() if f'track_script("{name}")' not in rule} == {"environment"}


def test_workflow_uses_no_private_name_of_snakemake():
    for path in [ROOT / "Snakefile", *ROOT.glob("workflow/rules/*.smk")]:
        assert not re.findall(r"\w\._[a-z]\w*|workflow\.modifier", path.read_text()), path


def test_rules_take_settings_only_from_params():
    """Snakemake and the variants detect a changed setting only if it is in `params`."""
    for path in [*ROOT.glob("workflow/scripts/*.py"), *ROOT.glob("workflow/rules/*.smk")]:
        text = path.read_text()
        assert "snakemake.config" not in text, path
        assert "    run:\n" not in text, path


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("scores = 1", "defines no function 'score'"),
        ("def score(images): return images.sum(axis=1)", r"shape \(40, 14\) for 40 images"),
        ("def score(images): return [float('nan')] * len(images)", "NaN or infinity"),
    ],
)
@pytest.mark.usefixtures("write_config")
def test_python_teacher_errors_name_file_and_cause(tmp_path, monkeypatch, source, cause):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=f"mine.py: .*{cause}"):
        load_python_scorer(tmp_path / "mine.py")(tmp_path / "images.npy")


def test_stack_tables_preserves_digits_of_variants(tmp_path):
    texts = {"": "x,y\n-1.50,a\n", "variants/a/": "x,z\n2,b\n", "variants/b/": "x,y\n3,c\n"}
    paths = [tmp_path / f"{directory}tables/t.csv" for directory in texts]
    for path, text in zip(paths, texts.values(), strict=True):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    variant_paths = [*paths[1:], tmp_path / "variants/b/figures/f.png"]
    ((name, table),) = stack_changed_tables(paths[:1], variant_paths)
    assert (name, table.write_csv()) == ("t.csv", "variant,x,y,z\nbaseline,-1.50,a,\na,2,,b\nb,3,c,\n")
    changes_table = build_changes_table({"a": {"seed": 1}, "b": {}, "c": {}}, variant_paths)
    assert changes_table.row(0) == ("a", '{"seed": 1}', "tables/t.csv")
    assert changes_table.drop("changes").rows()[1:] == [("b", "tables/t.csv"), ("b", "figures/f.png"), ("c", None)]
