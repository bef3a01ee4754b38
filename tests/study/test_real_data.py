"""The profiles `paper` and `opendata`, against mock servers on loopback."""

import csv
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.calo.image_files import EMULATED_TREE, draw_random_images, write_ntuple
from tests.servers import start_server
from tests.study import published
from tymbal.calo.readers import describe_origin, load_images
from tymbal.core.errors import InputError
from tymbal.io.splits import SPLITS
from tymbal.study.config.loading import load_study
from tymbal.study.datasets import fetch
from tymbal.study.datasets.manifest import describe_pending_downloads, load_manifest

ROOT = Path(__file__).parents[2]
MANIFEST = ROOT / "resources/downloads.yaml"
# Root keeps every capability by default, which a sandboxed machine may not allow.
NO_PRIVILEGES = "--no-privs"


@pytest.fixture
def server():
    with start_server() as server:
        yield server


@pytest.fixture
def directory(tmp_path):
    (directory := tmp_path / "my study").mkdir()
    return directory


def run_profile(directory, profile, *arguments, status=0):
    command = [Path(sys.executable).with_name("tymbal"), "run", "--cores", "2", "--profile", f"profiles/{profile}"]
    command += ["--configfile", "mine.json", f"--apptainer-args={NO_PRIVILEGES}", *arguments]
    process = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.returncode == status, process.stdout[-3000:]
    return process.stdout


def resolve_samples(**overrides):
    study = load_study(ROOT / "config", overrides)
    manifest = load_manifest(MANIFEST, study.downloads)
    samples = {name: manifest.resolve_sample(sample, study.downloads) for name, sample in study.samples.items()}
    return study, samples, manifest.count_raw_files((sample, study.downloads) for sample in study.samples.values())


def build_raw_file(tmp_path, first_event_number, jets=None):
    """Build the bytes of an ntuple of 100 events, whose totals equal their event numbers from `first_event_number`."""
    event_numbers = np.arange(first_event_number, first_event_number + 100)
    events = [[(event_number, 1, 1)] for event_number in event_numbers]
    return write_ntuple(tmp_path / "raw.root", {EMULATED_TREE: events}, {"event": event_numbers}, jets).read_bytes()


def test_manifest_matches_published_hashes_and_sizes(data):
    manifest = load_manifest(MANIFEST, load_study(ROOT / "config", {}).downloads)
    blobs = dict(re.findall(r"\| (data/\S+) \|.*\| (\w{40}) \|", (data / "calo/README.md").read_text()))
    assert {
        dataset.files[split]: dataset.blobs[split] for dataset in manifest.derived.values() for split in SPLITS
    } == blobs
    rows = list(csv.DictReader((data / "calo/opendata_files.tsv").read_text().splitlines(), delimiter="\t"))
    for name, record in manifest.opendata.items():
        record_rows = [row for row in rows if int(row["record_id"]) == record.record]
        assert (record.files, record.bytes) == (len(record_rows), sum(int(row["size"]) for row in record_rows))
        assert name.rpartition("-")[2].replace("dileptonic", "2l2nu") in record_rows[0]["title"].lower()
        assert record.simulation == ("/mc/" in record_rows[0]["uri"])


def test_only_real_data_presets_use_downloads():
    for preset in ("default", "smoke", "full", "paper", "opendata"):
        study, samples, _ = resolve_samples(preset=preset)
        uses_real_data = preset in ("paper", "opendata")
        assert (
            {bool(sample.paths) for sample in samples.values()} == {bool(study.dqm.files.reference)} == {uses_real_data}
        )
        assert not uses_real_data or study.students == resolve_samples(preset="full")[0].students


def test_resolve_sample_prefers_user_files_and_rejects_unknown_dataset():
    _, samples, counts = resolve_samples(preset="opendata", samples={"zerobias": {"files": ["mine.h5"]}})
    assert (samples["zerobias"].paths, samples["zerobias"].origin) == (("mine.h5",), None)
    assert 93950 not in {record.record for record in counts}
    with pytest.raises(InputError, match=r"no dataset 'ZB'\. Use one of: derived-zerobias"):
        resolve_samples(samples={"zerobias": {"dataset": "ZB"}})


def test_describe_pending_downloads_needs_no_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "about 109.7 GB in 25 raw files" in describe_pending_downloads(resolve_samples(preset="opendata")[2])
    assert "in 15 raw files" in describe_pending_downloads(
        resolve_samples(samples={"zerobias": {"dataset": "opendata-zerobias"}})[2]
    )
    all_files = {"downloads": {"raw_files": 200}}
    assert "1,561,061,403,562 bytes (1,561.1 GB) in 361" in describe_pending_downloads(
        resolve_samples(preset="opendata", **all_files)[2]
    )
    assert set(resolve_samples(preset="opendata", downloads={"raw_files": 2})[2].values()) == {2}


def test_fetch_explains_tape_files_and_changed_record(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fetch, "configure_logging", lambda: None)
    published.write_config(tmp_path, server, published.serve_records(server, {"opendata-zerobias": [b"a", b"bc"]}))
    settings = f'{{"portal": "{server.url}", "manifest": "manifest.json"}}'
    files = server.files["/api/records/93950"]["metadata"]["files"]
    files[1]["availability"] = "on demand"
    del server.files["/eos/opendata/opendata-zerobias/1.root"]
    assert fetch.main(MANIFEST, settings, "listing", "93950", "2") == 0
    assert re.search(r"3 bytes.*\n.*1 of them on tape", capsys.readouterr().out)
    assert fetch.main(MANIFEST, settings, "raw", "93950", "1", "raw.root") == 1
    assert re.search("404.*on tape.*Ask for staging", capsys.readouterr().out)
    files.pop()
    assert fetch.main(MANIFEST, settings, "listing", "93950", "2") == 2
    assert "lists 1 ROOT files, not 2" in capsys.readouterr().out


def test_fetch_names_paper_profile_when_portal_lacks_record(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fetch, "configure_logging", lambda: None)
    assert fetch.main(MANIFEST, f'{{"portal": "{server.url}"}}', "listing", "93954", "3") == 1
    assert re.search("93954.*unmerged pull request.*3757.*profiles/paper", capsys.readouterr().out)


def test_fetch_stops_when_conversion_fails(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fetch, "configure_logging", lambda: None)
    published.write_config(tmp_path, server, published.serve_records(server, {"opendata-zerobias": [b"a"] * 3}))
    run_step = partial(fetch.main, MANIFEST, f'{{"portal": "{server.url}", "manifest": "manifest.json", "at_once": 1}}')
    run_step("listing", "93950", "3")
    assert [run_step("raw", "93950", index, f"downloads/opendata/93950/T/{index}.raw.root") for index in "012"] == [
        0,
        0,
        1,
    ]
    assert "2 raw files are not converted" in capsys.readouterr().out
    write_ntuple(tmp_path / "ntuple.root", {EMULATED_TREE: [[(5, 1, 1)], [], []]})
    assert run_step("images", "93950", "ntuple.root", "0.h5") == 2
    assert "2 of 3 images are empty" in capsys.readouterr().out
    assert not (tmp_path / "0.h5").exists()


@pytest.mark.study
def test_paper_profile_downloads_once_and_keeps_splits(server, directory):
    images = {split: draw_random_images(20 + index, index) for index, split in enumerate(SPLITS)}
    manifest = published.serve_derived(server, {"derived-tt-hadronic": images})
    published.serve_drift(server, [f"t_1\n{drift_time}\n" for drift_time in range(85, 92)])
    for path in server.files:
        server.faults[path] = [{"status": 503}, {"drop_after": 50}]
    published.write_config(directory, server, manifest)
    files = load_study(ROOT / "config", {"preset": "paper"}).dqm.files
    targets = ("--", "results/paper/images/tt_hadronic.test.h5", files.reference)
    run_profile(directory, "paper", *targets)

    for split in SPLITS:
        path = directory / f"results/paper/images/tt_hadronic.{split}.h5"
        np.testing.assert_array_equal(load_images(path).images, images[split])
        assert "no semileptonic sample" in describe_origin(path)
    tables = [
        files.reference,
        *(files.faults[fault][level] for fault in ("threshold", "cathode") for level in (75, 50, 25)),
    ]
    assert [int((directory / table).read_text().split()[1]) for table in tables] == list(range(85, 92))
    published.write_config(directory, server, manifest, {"retries": 1, "github": f"{server.url}/mirror"})
    assert "Nothing to be done" in run_profile(directory, "paper", "--dry-run", *targets)


@pytest.mark.study
def test_opendata_profile_converts_one_file_at_a_time(server, directory, tmp_path, monkeypatch):
    (apptainer := tmp_path / "bin/apptainer").parent.mkdir()
    apptainer.write_text(published.APPTAINER)
    apptainer.chmod(0o755)
    monkeypatch.setenv("PATH", f"{apptainer.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", "the host's"))
    raw_files = [
        build_raw_file(tmp_path, first_event_number, [[(50, 1)], [(50, 3)]] * 50)
        for first_event_number in (1, 101, 201)
    ]
    manifest = published.serve_records(server, {"opendata-qcd": raw_files})
    settings = {"raw_files": 2, "at_once": 1, "cmssw_image": str(published.build_cmssw_image(tmp_path / "image"))}
    published.write_config(directory, server, manifest, settings)
    target = ("--", "results/opendata/images/qcd.test.h5")

    (directory / "conditions-unreachable").touch()
    assert "cannot read the conditions of 106X_mc2017" in run_profile(directory, "opendata", *target, status=1)
    assert not [path for path, *_ in server.requests if path.endswith(".root")]
    (directory / "conditions-unreachable").unlink()
    (directory / "downloads/opendata/93951/files.json").unlink(missing_ok=True)

    output = run_profile(directory, "opendata", *target)
    assert 0 < output.index(f"{len(raw_files[0]) + len(raw_files[1]):,} bytes") < output.index("rule opendata_raw:")
    accepted_events = load_images(directory / target[1])
    assert (
        sorted(accepted_events.images.sum(axis=(1, 2)))
        == sorted(accepted_events.columns["event"])
        == list(range(1, 201, 2))
    )
    logs = [log.read_text() for log in directory.glob("results/opendata/logs/opendata/93951/*.towers.log")]
    assert logs == ["106X_mc2017_realistic_v9 simulation, 1 on disk, in image\n"] * 2
    assert not [*directory.rglob("*.root"), *directory.rglob("*.part")]

    server.requests.clear()
    published.write_config(directory, server, manifest, settings | {"raw_files": 3})
    output = run_profile(directory, "opendata", "--dry-run", *target)
    assert f"in {5 * 3 + 1} raw files." in output
    assert re.search(r"^opendata_raw +1$", output, re.MULTILINE)
    published.write_config(directory, server, manifest, settings | {"cmssw_image": "another.sif"})
    output = run_profile(directory, "opendata", "--dry-run", *target)
    assert f"in {6 * 2} raw files, since CMSSW's image or configuration has changed" in output
    assert re.search(r"^opendata_raw +2$", output, re.MULTILINE)
    assert not server.requests


@pytest.mark.study
def test_opendata_towers_runs_under_real_apptainer(server, directory, tmp_path):
    if not shutil.which("apptainer"):
        pytest.skip("Apptainer is not installed")
    image = published.build_cmssw_image(tmp_path / "image")
    probe = subprocess.run(
        ["apptainer", "exec", NO_PRIVILEGES, image, "bash", "-c", ":"], capture_output=True, text=True
    )
    if probe.returncode:
        pytest.skip(f"Apptainer cannot start a container here: {probe.stderr}")
    manifest = published.serve_records(server, {"opendata-zerobias": [b"towers"]})
    published.write_config(directory, server, manifest, {"cmssw_image": str(image)})
    ntuple = "downloads/opendata/93950/106X_dataRun2_v37/0.ntuple.root"

    (setup := image / "cvmfs/cms.cern.ch/cmsset_default.sh").unlink()
    assert "CMSSW is not here" in run_profile(directory, "opendata", "--", ntuple, status=1)
    assert not [path for path, *_ in server.requests if path.endswith(".root")]
    setup.write_text(published.CMSSW)
    run_profile(directory, "opendata", "--", ntuple)
    assert (directory / ntuple).read_bytes() == b"towers"
    (log,) = directory.glob("results/opendata/logs/opendata/93950/*.towers.log")
    assert log.read_text() == "106X_dataRun2_v37 data, 1 on disk, in image\n"
