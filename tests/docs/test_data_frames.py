"""Every documented Python entry point that takes a table gives one result for pandas and Polars frames."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tymbal import lgn, nplm
from tymbal.drift.event_tables import build_events
from tymbal.drift.settings import Reconstruction
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.judge import Judge
from tymbal.nplm.diagnosis import learn


def generate_columns(row_count, seed, shift=0.0):
    """Generate normal columns `x` and `y`, with `x` moved by `shift`."""
    values = np.random.default_rng(seed).normal((shift, 0), size=(row_count, 2))
    return {"x": values[:, 0], "y": values[:, 1]}


def create_pandas_frame(columns):
    """Create a pandas frame of `columns`, with nullable types and a named index that is not the row number."""
    frame = pd.DataFrame(columns).convert_dtypes()
    return frame.set_axis(pd.Index(frame.index[::-1] * 3, name="key"))


def run_comparison(create_frame):
    """Return the statistic of `nplm.compare` on frames from `create_frame`."""
    reference = create_frame(generate_columns(300, 0) | {"event": np.arange(300)})
    data = create_frame(generate_columns(100, 1, 0.5) | {"event": np.arange(300, 400)})
    result = nplm.compare(reference, data, toys=9, sigma=2)
    assert result.data.columns == ("x", "y")
    return result.t


def run_diagnosis(create_frame):
    """Return the diagnosis of a shifted frame from `create_frame`."""
    examples = [("offset", create_frame(generate_columns(500, 1, 2)))]
    library = learn(("x", "y"), create_frame(generate_columns(2000, 0)), examples, confidence=0.99)
    diagnosis = library.diagnose(library.summarise(create_frame(generate_columns(300, 2, 1))))
    return diagnosis.label, diagnosis.moved


def run_distillation(create_frame):
    """Return the scores of a circuit that is distilled from, and applied to, frames from `create_frame`."""
    columns = generate_columns(300, 0)
    student = lgn.distill(create_frame(columns), columns["x"] ** 2, settings=lgn.Student(max_luts=100))
    assert student.columns == ("x", "y")
    return student(create_frame(dict(reversed(columns.items())))).tolist()


def run_monitor(create_frame):
    """Return the statistics of a monitor that is calibrated on, and fed, frames from `create_frame`."""
    judge = Judge(calibrate([create_frame(generate_columns(5000, 0))]))
    verdicts = judge.feed(create_frame(generate_columns(2000, 1, 0.5))) + judge.finish()
    return [verdict.t for verdict in verdicts]


def run_event_builder(create_frame):
    """Return the events of one track, from hit and stub frames from `create_frame`."""
    hits = {"chamber": [0] * 4, "layer": [1, 2, 3, 4], "wire": [2] * 4, "ticks": [1234] * 4}
    stubs = {"chamber": [0], "t0_ticks": [1000], "x0_mm": [94.5], "slope": [0.0], "good": [True]}
    return build_events(create_frame(hits), create_frame(stubs), Reconstruction()).rows()


@pytest.mark.parametrize(
    "run_entry_point", [run_comparison, run_diagnosis, run_distillation, run_monitor, run_event_builder]
)
def test_entry_point_accepts_pandas_and_polars_frames(run_entry_point):
    expected = run_entry_point(pl.DataFrame)
    assert expected
    assert run_entry_point(create_pandas_frame) == expected
