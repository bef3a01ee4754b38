import contextlib
import json
from pathlib import Path

import pytest

from tymbal.core.errors import InputError
from tymbal.core.settings import parse_settings, serialize_settings
from tymbal.study.config.loading import load_studies, load_study
from tymbal.study.config.normalization import merge_config
from tymbal.study.config.settings import Study
from tymbal.study.manual import build_config_reference, build_config_schema

CONFIG = Path(__file__).parents[3] / "config"


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"techer": {}}, "'techer' is not a setting. Did you mean 'teacher'"),
        ({"students": {"lgn": {"Epochs": 3}}}, "'students.lgn.Epochs' is not a setting. Did you mean 'epochs'"),
        ({"hardware": {"target": {"clock": 5}}}, "'hardware.target.clock' is not a setting"),
        ({"teacher": {"epochs": "many"}}, "teacher.epochs is 'many'"),
        ({"teacher": {"epochs": 0}}, "teacher.epochs is 0"),
        ({"samples": {"zerobias": {"files": "a.root"}}}, "samples.zerobias.files is 'a.root'. Write a list"),
        ({"samples": {"zerobais": {"files": ["a.root"]}}}, "'zerobais' has no role"),
        ({"trigger": {"signals": ["higgs"]}}, "no sample 'higgs'"),
        ({"students": {"../up": {}}}, "'../up' becomes part of file names"),
        ({"students": {"teacher": {}}}, "two models are named"),
        ({"baselines": {"hybrid-filter": {}}}, "the study has models like hybrid-filter"),
        ({"teacher": {"layers": 3}}, "'teacher.layers' is not a setting. The keys there are epochs, images_per_epoch"),
        ({"samples": {"zerobias": ["a.root"]}}, r"Write KEY: VALUE, with keys from process, events, "),
        ({"samples": {"zerobias": {"events": {"test": "10k"}}}}, "test is '10k'. Write a whole number in digits"),
        ({"teacher": {"learning_rate": "0,5"}}, "learning_rate is '0,5'. Write a number with a decimal point"),
        ({"drift": {"simulation": {"noise_hz": float("inf")}}}, "noise_hz is inf"),
        ({"results": "out/{run}"}, "out/{run}: Snakemake reads"),
        ({"teacher": {"file": "<results>/a.py"}}, "a.py: Snakemake reads"),
        ({"variants": {f"v{index}": {} for index in range(101)}}, "variants .* at most 100 items"),
        ({"samples": {"zerobias": {"split_files": {"train": ["a"], "test": ["b"]}}}}, "validation' is missing"),
        ({"students": {"small": None}}, "students.small is empty"),
        ({"preset": "smok"}, "preset is 'smok'"),
        ({"baselines": {"qkeras": {"seeds": 0}}}, "baselines.qkeras.seeds is 0"),
        ({"teacher": {"reads": ["weights.npy"]}}, "reads is set, and file is not"),
        ({"variants": {"a": {"teacher": {"epoch": 1}}}}, "variant a: 'teacher.epoch' is not a setting"),
        ({"variants": {"a": {"results": "results/default"}}}, "variant a sets 'results'"),
        ({"variants": {"a": {"downloads": {"cmssw_image": "a.sif"}}}}, "variant a: downloads.cmssw_image differs"),
        ({"variants": {"baseline": {}}}, "'baseline' names the study itself"),
        ({"variants": {"../a": {}}}, "'../a' becomes part of file names"),
    ],
)
def test_load_study_names_invalid_setting(overrides, cause):
    with pytest.raises(InputError, match=cause):
        load_study(CONFIG, overrides)


def generate_huge_overrides(values, key_path=()):
    """Yield the key of each integer setting, or list of them, with the override that makes it huge."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from ((name, {key: override}) for name, override in generate_huge_overrides(value, (*key_path, key)))
        elif type(value) is int:
            yield ".".join((*key_path, key)), {key: 10**12}
        elif isinstance(value, list) and value and type(value[0]) is int:
            yield ".".join((*key_path, key)), {key: [*value[:-1], 10**12]}


def test_parse_settings_bounds_every_size():
    values = serialize_settings(load_study(CONFIG, {}))
    del values["dqm"]["faults"], values["dqm"]["taught"]
    unbounded_keys = set()
    for section, settings in values.items():
        for name, override in generate_huge_overrides({section: settings}):
            with contextlib.suppress(InputError):
                parse_settings(Study, merge_config({section: settings}, override))
                unbounded_keys.add(name)
    assert unbounded_keys == {"seed", "drift.simulation.detector_seed"}


def test_load_study_merges_overrides_into_preset():
    smoke_study = load_study(CONFIG, {"preset": "smoke"})
    overrides = {"students": {"lgn": {"epochs": "7"}, "clgn": None}, "nplm": {"calibration": {"test": {"centres": 9}}}}
    changed_study = load_study(CONFIG, {"preset": "smoke", **overrides})
    assert (changed_study.students["lgn"].epochs, changed_study.students["lgn"].layers) == (
        7,
        smoke_study.students["lgn"].layers,
    )
    assert "clgn" not in changed_study.students
    assert changed_study.nplm.calibration.test.sigma == smoke_study.nplm.calibration.test.sigma != ()
    assert changed_study.teacher == smoke_study.teacher != load_study(CONFIG, {}).teacher


def test_load_study_normalizes_numbers_null_and_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("b.h5", "a.h5", "notes.txt"):
        (tmp_path / name).touch()
    samples = {"zerobias": {"files": ["~/*.h5"]}, "tt_hadronic": {"events": {"test": "1e5"}}}
    study = load_study(CONFIG, {"results": "~/out", "samples": samples, "students": {"compact": {"max_luts": "null"}}})
    assert (study.results_directory, study.user_files) == (
        tmp_path / "out",
        [str(tmp_path / "a.h5"), str(tmp_path / "b.h5")],
    )
    assert (study.samples["tt_hadronic"].events.test, study.students["compact"].max_luts) == (100_000, None)


@pytest.mark.parametrize("level", [95, "95"])
def test_load_study_restores_fault_level_omitted_by_preset(level):
    overrides = {"preset": "smoke", "dqm": {"faults": {"cathode": {level: {"cathode": "0.95"}}}}}
    assert ("cathode", 95) in load_study(CONFIG, overrides).dqm.conditions


def test_load_studies_derives_variant_from_overridden_study():
    overrides = {"baselines": None, "students": {"lgn": {"epochs": 7}}, "samples": {"higgs_bb": {"files": ["a.h5"]}}}
    variant = {"baselines": {"one": {}}, "students": {"lgn": {"levels": 2}}, "trigger": {"signals": ["tt_hadronic"]}}
    study = load_studies(CONFIG, overrides | {"variants": {"a": variant}})[1]["a"]
    assert (list(study.baselines), study.students["lgn"].epochs, study.students["lgn"].levels) == (["one"], 7, 2)
    assert (study.results_directory, study.variants) == (Path("results/default/variants/a"), {})


def test_load_study_inherits_from_named_preset():
    full_study, opendata_study = (load_study(CONFIG, {"preset": name}) for name in ("full", "opendata"))
    assert opendata_study.students == full_study.students != load_study(CONFIG, {}).students
    assert opendata_study.results_directory == Path("results/opendata")


def test_load_study_drops_samples_without_role():
    study = load_study(CONFIG, {"samples": {"mine": {"files": ["a.h5"]}}, "trigger": {"signals": ["mine"]}})
    assert list(study.samples) == ["zerobias", "tt_dileptonic", "mine"]


def test_list_trainings_uses_model_seed_count_before_default():
    overrides = {
        "students": {"clgn": {"seeds": 1}, "mine": {"file": "a.tymbal"}},
        "baselines": {"qkeras": {"seeds": 2}},
    }
    study = load_study(CONFIG, {"preset": "full", **overrides})
    assert (study.list_trainings("lgn"), study.list_trainings("teacher")) == (
        ["lgn", "lgn.seed1", "lgn.seed2"],
        ["teacher"],
    )
    assert [len(study.list_trainings(name)) for name in ("clgn", "mine", "qkeras")] == [1, 1, 2]


def test_generated_schema_and_reference_are_current():
    """`python -m tymbal.study.manual config` regenerates both files."""
    assert json.loads((CONFIG / "config.schema.json").read_text()) == build_config_schema()
    assert (CONFIG / "settings.md").read_text() == build_config_reference()


def test_config_schema_states_field_bounds():
    bunches = build_config_schema()["$defs"]["Trigger"]["properties"]["bunches"]
    assert (bunches["minimum"], bunches["maximum"]) == (1, 3564)
