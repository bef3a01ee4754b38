import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def require_programs():
    """Return a function that skips the test unless the given programs are installed."""

    def skip_if_missing(*programs):
        for program in programs:
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")

    return skip_if_missing


@pytest.fixture(scope="session")
def ap_include_directory():
    """The include directory of AMD's open-source integer types, which alkaid ships."""
    import alkaid

    return Path(alkaid.__file__).parent / "codegen/hls/source/ap_types/include"


@pytest.fixture
def install_vendor_mocks(tmp_path, monkeypatch, require_programs, ap_include_directory):
    """Return a function that puts mocks of the given commands on the PATH, and returns the path of their step log."""
    require_programs("tclsh", "g++")
    if any(map(shutil.which, ("vitis-run", "vitis_hls", "vivado"))):
        pytest.skip("real vendor tools are on the PATH and would conflict with the mocks")

    def install_mocks(*commands):
        directory = tmp_path / "bin"
        directory.mkdir(exist_ok=True)
        for command in commands:
            script = Path(__file__).with_name("vendor.tcl")
            (directory / command).write_text(f'#!/bin/sh\nexec tclsh "{script}" {command} "$@"\n')
            (directory / command).chmod(0o755)
        monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("VENDOR_STEPS", str(tmp_path / "steps"))
        monkeypatch.setenv("VENDOR_HEADERS", str(ap_include_directory))
        return tmp_path / "steps"

    return install_mocks
