"""Common usage errors on the command line."""

import numpy as np
import polars as pl
import pytest

from tests.calo.image_files import draw_random_images
from tests.monitor.samples import STORED_DIRECTORY
from tymbal.core.errors import InputError
from tymbal.monitor.calibration import load
from tymbal.monitor.judge import Judge


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    """Write images, a table and two score arrays to a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    np.save("images.npy", draw_random_images(12))
    np.save("table.npy", rng.integers(0, 50, (400, 2)))
    np.save("low.npy", rng.normal(size=400))
    np.save("high.npy", rng.normal(9, size=100_000))


@pytest.mark.parametrize("command", ["teach images.npy", "distill table.npy low.npy", "calibrate table.npy"])
@pytest.mark.parametrize("output", ["high.npy", "arrays.npz"])
def test_model_commands_do_not_overwrite_data_file(tymbal, tmp_path, command, output):
    np.savez("arrays.npz", np.arange(9))
    original_bytes = (tmp_path / output).read_bytes()
    outcome = tymbal(*command.split(), "-o", output)
    assert outcome.status == 2
    assert f"{output}: holds other data" in outcome.err
    assert (tmp_path / output).read_bytes() == original_bytes


def test_calibrate_replaces_own_output_of_any_extension(tymbal):
    assert [tymbal("calibrate", "table.npy", "-o", "good.cal").status for _ in range(2)] == [0, 0]


def test_evaluate_warns_of_swapped_arguments(tymbal):
    assert "swapped" in tymbal("evaluate", "high.npy", "low.npy").err
    assert not tymbal("evaluate", "low.npy", "high.npy").err


def test_evaluate_prints_small_interval_without_rounding_to_zero(tymbal):
    np.save("none.npy", np.full(100_000, -9.0))
    # If 0 of N events pass, the upper limit is -ln(0.1587) / N.
    assert "Efficiency 0 (68 %: 0 to 1.8e-05)" in tymbal("evaluate", "low.npy", "none.npy", "--rate", 5000).out


def test_compare_suggests_drift_command_for_raw_run(tymbal):
    np.full(99, 0x408E00016D4C22F3, "<u8").tofile("run.dat")
    assert "`tymbal drift`" in tymbal("compare", "run.dat", "table.npy").err


def test_missing_column_error_lists_only_table_columns():
    with pytest.raises(InputError, match=r"Its columns are a\."):
        Judge(load(STORED_DIRECTORY / "calibration-1.tymbal")).feed(pl.DataFrame({"a": [1.0]}), "other.csv")
