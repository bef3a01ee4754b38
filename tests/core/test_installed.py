"""The kernel cache, entry point and version of an installed package."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tymbal

CACHE_HIT_SCRIPT = "import numba, tymbal.kernel as k; k.twice(2); print(sum(k.twice.stats.cache_hits.values()))"


@pytest.mark.parametrize("has_home", [True, False])
def test_installed_package_caches_kernels_outside_itself(tmp_path, has_home):
    package = tmp_path / "site/tymbal"
    home = tmp_path / "home"
    temporary_directory = tmp_path / "tmp"
    (package / "_study").mkdir(parents=True)
    shutil.copy(tymbal.__file__, package)
    (package / "kernel.py").write_text("import numba\n@numba.njit(cache=True)\ndef twice(x): return 2 * x")
    temporary_directory.mkdir()
    # mkdir below a regular file fails, even for root.
    (Path.mkdir if has_home else Path.touch)(home)
    environment = {"PYTHONPATH": str(package.parent), "HOME": str(home), "TMPDIR": str(temporary_directory)}
    cache_hit_counts = [
        subprocess.check_output([sys.executable, "-c", CACHE_HIT_SCRIPT], env=environment, text=True) for _ in range(2)
    ]
    assert cache_hit_counts == ["0\n", "1\n"]
    (kernel,) = tmp_path.rglob("*.nbc")
    assert kernel.is_relative_to(home / ".cache/tymbal" if has_home else temporary_directory / f"tymbal-{os.getuid()}")


def test_package_runs_as_module():
    assert subprocess.check_output([sys.executable, "-m", "tymbal", "--help"], text=True).startswith("Usage: tymbal")


def test_version_option_prints_project_version(tymbal):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert tymbal("--version").out == f"tymbal {project['version']}\n"
