import contextlib
import json
import random

import pytest

from tests.workflows import ROOT
from tymbal.core.errors import InputError
from tymbal.io.config_file import read_config
from tymbal.study.config.loading import load_study

SETTINGS = {"results": "mon étude", "teacher": {"epochs": 3}}
YAML = "results: mon étude\nteacher:\n  epochs: 3\n"
NESTED_ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize("text", [YAML, "\ufeff" + YAML.replace("\n", "\r\n"), json.dumps(SETTINGS, indent="\t")])
def test_read_config_accepts_bom_crlf_and_json(tmp_path, text):
    (tmp_path / "config.yaml").write_bytes(text.encode())
    assert read_config(tmp_path / "config.yaml") == SETTINGS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (YAML + "teacher: {batch_size: 8}", "line 4: 'teacher' is set on line 2 too"),
        ('{"seed": 1, "seed": 2}', "'seed' is set on line 1 too"),
        ("students:\n#  lgn: {epochs: 1}\n", "line 1: 'students' has no value"),
        ("teacher: {learning_rate: 0,5}", "Write a decimal point"),
        ("teacher: {epochs:5}", "Put a space after the colon"),
        ("drift: {batch_hits: [10,000]}", "reads 000 in base 8"),
        ("drift: {seconds: 1:30}", "reads 1:30 in base 8 or 60"),
        (YAML.replace("  ", "\t"), "line 3: a tab"),
        (YAML.encode("latin-1"), "not plain UTF-8"),
        (YAML.encode("utf-16"), "not plain UTF-8"),
        ("# later\n", "holds no settings"),
        ("results: 2027-13-45", "Put text in quotes"),
        ("a: &a [*a]", "nest too deeply"),
        pytest.param(NESTED_ALIASES, "over 100,000 values", id="aliases"),
        pytest.param("#" * 2**21, "over 1 MB", id="large"),
    ],
)
def test_read_config_rejects_ambiguous_yaml(tmp_path, text, cause):
    (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError, match=f"config.yaml.*{cause}"):
        read_config(tmp_path / "config.yaml")


def test_load_study_accepts_or_cleanly_rejects_corrupted_config(tmp_path):
    rng = random.Random(0)
    original_bytes = (ROOT / "config/presets/smoke.yaml").read_bytes()
    replacements = [
        b"",
        b"\t",
        b"\xff",
        b"[",
        b"}",
        b"-",
        b",",
        b"&",
        b"*",
        b"!!set ",
        b"? ",
        b"9" * 30,
        b"e400",
        b"\n",
    ]
    loaded_count = 0
    for _ in range(100):
        offset = rng.randrange(len(original_bytes))
        (tmp_path / "config.yaml").write_bytes(
            original_bytes[:offset] + rng.choice(replacements) + original_bytes[offset + 1 :]
        )
        with contextlib.suppress(InputError):
            loaded_count += bool(load_study(ROOT / "config", read_config(tmp_path / "config.yaml")))
    assert 0 < loaded_count < 50
