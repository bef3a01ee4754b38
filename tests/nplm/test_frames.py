"""Data frames in the Python entry points, compared with plain arrays of the same features."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tymbal.core.errors import InputError
from tymbal.nplm import Settings, compare, fit, freeze, tune
from tymbal.nplm.diagnosis import learn
from tymbal.nplm.settings import Tuning

FEATURES = ["pt", "eta"]
SETTINGS = Settings((1.0,), centres=30)


@pytest.fixture(params=[dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame], ids=["dict", "pandas", "polars", "lazy"])
def create_frame(request):
    def add_non_features(values, first_event=0, **extra_columns):
        event_numbers = first_event + np.arange(len(values))
        non_features = {
            "event": event_numbers,
            "run": np.full(len(values), 300_000 + first_event),
            "recorded": np.datetime64("2025-05-01", "us") + event_numbers.astype("m8[s]"),
        }
        return request.param({**non_features, "pt": values[:, 0], "eta": values[:, 1], **extra_columns})

    return add_non_features


@pytest.fixture
def arrays(rng):
    return rng.normal(size=(300, 2)), rng.normal(size=(100, 2))


def test_compare_and_fit_exclude_identifiers_and_times_and_log_them(create_frame, arrays, monkeypatch):
    messages = []
    monkeypatch.setattr("tymbal.core.progress.log.info", lambda text, *values: messages.append(text % values))
    frames = create_frame(arrays[0]), create_frame(arrays[1], 5000)
    result = compare(*frames, toys=19, settings=SETTINGS)
    assert result.data.columns == tuple(FEATURES)
    assert np.array_equal(result.null, compare(*arrays, toys=19, settings=SETTINGS).null)
    assert all(name in messages[0] for name in ("the reference", "event", "run", "recorded"))
    assert fit(*frames, settings=SETTINGS).t == fit(*arrays, settings=SETTINGS).t


def test_compare_uses_identifier_that_columns_names(create_frame, arrays):
    frames = create_frame(arrays[0]), create_frame(arrays[1], 5000)
    assert compare(*frames, toys=19, columns=["event", "pt"], settings=SETTINGS).p_value == 0.05


def test_compare_reads_weight_column_of_one_frame(create_frame, arrays, rng):
    weights = rng.uniform(1, 2, 300)
    frames = create_frame(arrays[0], scale=weights), create_frame(arrays[1], 5000)
    result = compare(*frames, toys=3, reference_weights="Scale", settings=SETTINGS)
    assert result.t == compare(*arrays, toys=3, reference_weights=weights, settings=SETTINGS).t


def test_compare_rejects_frames_without_features():
    frame = pl.DataFrame({"event": np.arange(50)})
    with pytest.raises(InputError, match="the reference: has no feature"):
        compare(frame, frame)


def test_frozen_test_and_tune_accept_frames(create_frame, arrays, rng):
    reference, batch = arrays
    pool = rng.normal(size=(2000, 2))
    expected = freeze(reference, 100, pool=pool, toys=5, settings=SETTINGS)
    actual = freeze(create_frame(reference), 100, pool=create_frame(pool, 9000), toys=5, settings=SETTINGS)
    assert np.array_equal(actual.null, expected.null)
    assert actual.judge(create_frame(batch, 5000)).t == expected.judge(batch).t
    assert actual.statistics(lambda _: create_frame(batch), 1) == expected.statistics(lambda _: batch, 1)
    scans = Tuning(centres=(20,), penalties=(1e-3,), toys=5)
    assert tune(create_frame(reference), 50, scans=scans).settings == tune(reference, 50, scans=scans).settings


def test_diagnosis_accepts_frames(create_frame, arrays):
    reference, example = arrays[0], arrays[1] + 2
    expected = learn(FEATURES, reference, [("shift", example)])
    actual = learn(FEATURES, create_frame(reference), [("shift", create_frame(example))])
    assert actual.diagnose(actual.summarise(create_frame(example))) == expected.diagnose(expected.summarise(example))
