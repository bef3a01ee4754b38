"""`envs/create_venv.sh`, with mocks of the interpreters and of uv."""

import shutil
import subprocess
import sys

import pytest

from tests.workflows import ROOT


@pytest.fixture
def create_venv(tmp_path):
    """Return a function that runs the script with a PATH of mock `programs` and a `python3` of another version."""

    def run_script(**programs):
        (tmp_path / "bin").mkdir()
        for name in ("dirname", "mktemp", "rm"):
            (tmp_path / "bin" / name).symlink_to(shutil.which(name))
        for name, body in {"python3": "echo 3.15", **programs}.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        command = [shutil.which("bash"), ROOT / "envs/create_venv.sh", tmp_path / "venv"]
        return subprocess.run(command, env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True)

    return run_script


def test_create_venv_prefers_pinned_version_to_python3(create_venv, tmp_path):
    assert create_venv(**{"python3.14": f'exec "{sys.executable}" "$@"'}).returncode == 0
    assert "version = 3.14." in (tmp_path / "venv/pyvenv.cfg").read_text()


def test_create_venv_falls_back_to_uv(create_venv):
    process = create_venv(uv='echo "$@"')
    assert process.returncode == 0
    assert "--python 3.14" in process.stdout


def test_create_venv_prints_one_line_without_interpreter(create_venv):
    process = create_venv()
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert "Install python3.14" in process.stderr
