import json
from pathlib import Path

import numpy as np
import pytest

from tymbal.core import stored
from tymbal.core.errors import InputError
from tymbal.nplm import Settings, freeze, load

KIND = "two-sample test"
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.fixture
def stored_test(rng, tmp_path):
    def draw_events(rng, count):
        return rng.normal(size=(count, 2))

    frozen_test = freeze(draw_events(rng, 8000), 20, pool=draw_events, toys=5, settings=Settings((2.0,), centres=20))
    frozen_test.save(tmp_path / "whole.tymbal")
    assert frozen_test.frozen_widths[0].cells.spread.size
    return stored.load(tmp_path / "whole.tymbal", KIND, 1)


def assert_load_rejects(path, meta, arrays):
    stored.save(path, KIND, 1, meta, arrays)
    with pytest.raises(InputError, match=path.name):
        load(path)


def test_load_rejects_array_of_wrong_shape_dtype_or_values(stored_test, tmp_path):
    for name, array in stored_test.arrays.items():
        other_arrays = {other_name: values for other_name, values in stored_test.arrays.items() if other_name != name}
        assert_load_rejects(tmp_path / "without.tymbal", stored_test.meta, other_arrays)
        corrupt_arrays = [array[None], array.astype(str), np.full(array.shape, np.nan)]
        corrupt_arrays += [np.concatenate([array] * 3, axis=-1)] if array.ndim else []
        corrupt_arrays += [0 * array, -array] if name in ("0.sigma", "0.weights", "scaler.scale") else []
        for corrupt_array in corrupt_arrays:
            assert_load_rejects(tmp_path / "changed.tymbal", stored_test.meta, {**other_arrays, name: corrupt_array})


@pytest.mark.parametrize("value", ["x", -1, [1, 2], float("nan"), {"centres": 0}])
def test_load_rejects_invalid_header(stored_test, tmp_path, value):
    for name in stored_test.meta:
        assert_load_rejects(tmp_path / "changed.tymbal", {**stored_test.meta, name: value}, stored_test.arrays)


def test_load_reproduces_results_of_released_format_1(tmp_path):
    expected = json.loads((STORED_DIRECTORY / "two-sample-test-1.json").read_text())
    batch = {name: np.array(values, float) for name, values in expected["batch"].items()}
    frozen_test = load(STORED_DIRECTORY / "two-sample-test-1.tymbal")
    result = frozen_test.judge(batch)
    assert result.observed == pytest.approx(expected["t_by_width"], rel=1e-5)
    assert (result.sigma, result.p_value) == (expected["sigma"], expected["p_value"])
    assert result.z == pytest.approx(expected["z"], rel=1e-12)

    frozen_test.save(tmp_path / "copy.tymbal")
    original = stored.load(STORED_DIRECTORY / "two-sample-test-1.tymbal", KIND, 1)
    copy = stored.load(tmp_path / "copy.tymbal", KIND, 1)
    assert copy.meta == original.meta
    np.testing.assert_equal(copy.arrays, original.arrays)
