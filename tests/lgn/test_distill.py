import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingRegressor

from tests.lgn.samples import SMALL_LGN, generate_sample, serialize_circuit
from tymbal.circuit import load, simplify
from tymbal.core.errors import InputError
from tymbal.lgn import Student, distill
from tymbal.lgn.dataset import prepare_dataset
from tymbal.lgn.network_student import LogicStudent
from tymbal.lgn.networks import training

SMALL_COMPACT = Student(max_luts=100, rounds=2)


@pytest.mark.peer_fault
@pytest.mark.parametrize("kind", ["lgn", "clgn"])
@pytest.mark.parametrize(
    "overrides",
    [{"gates": "softmax", "output": "linear", "wiring": "anywhere", "hard_share": 0}, {"table_size": 40, "pool": 2}],
    ids=["paper", "default"],
)
def test_saved_circuit_equals_hardened_torch_model(kind, overrides, tmp_path):
    settings = replace(SMALL_LGN, kind=kind, residual=False, epochs=1, **overrides)
    dataset = prepare_dataset(*generate_sample(1000))
    model = LogicStudent(settings, dataset)
    training.train_network(model, dataset, settings, 0, None)
    inputs = np.concatenate([generate_sample(300, 1)[0], np.random.default_rng(0).integers(0, 1024, (33, 5, 4))])
    expected = model.eval()(torch.from_numpy(inputs)).numpy()
    assert len(np.unique(expected)) > 5
    simplify(model.build_circuit()).save(tmp_path / "model.tymbal")
    np.testing.assert_array_equal(load(tmp_path / "model.tymbal")(inputs), expected)


@pytest.mark.parametrize("kind", ["lgn", "clgn"])
def test_distill_learns_tail_dominated_score(kind):
    inputs, scores = generate_sample(2000, 1)
    circuit = distill(*generate_sample(4000), kind, settings=replace(SMALL_LGN, epochs=8, epoch_events=16_000))
    assert np.abs(circuit(inputs) - scores).mean() < 0.25 * np.abs(scores - np.median(scores)).mean()
    assert (np.diff(circuit.output_table) >= 0).all()


def test_distill_lgn_outperforms_boosted_trees_on_signed_real_columns():
    inputs, target = make_friedman1(4000, random_state=0)
    inputs, scores = (inputs - 0.5) * np.logspace(-4, 5, 10), (target - 20) / 1000
    frame = pl.DataFrame(inputs, schema=list("abcdefghij"))
    circuit = distill(frame[:3000], scores[:3000], settings=Student("lgn", epochs=6))
    tree_predictions = (
        GradientBoostingRegressor(random_state=0).fit(inputs[:3000], scores[:3000]).predict(inputs[3000:])
    )
    assert np.abs(circuit(inputs[3000:]) - scores[3000:]).mean() < np.abs(tree_predictions - scores[3000:]).mean()
    assert circuit.columns == tuple("abcdefghij")


def test_distill_matches_later_frames_by_column_name(tmp_path):
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 99, (900, 2)), schema=["a", "b"])
    scores = np.split((frame["a"] - 2 * frame["b"]).to_numpy(), 3)
    settings = Student(max_luts=100, rounds=2)

    def distill_to_bytes(later_frame):
        circuit = distill(
            [frame[:300], later_frame[300:600]],
            scores[:2],
            validation=(later_frame[600:], scores[2]),
            settings=settings,
        )
        return serialize_circuit(circuit, tmp_path)

    assert distill_to_bytes(frame.select("b", "a")) == distill_to_bytes(frame)


def test_distill_concatenates_samples_and_depends_on_seed(tmp_path):
    inputs, scores = generate_sample(600)
    expected = serialize_circuit(distill(inputs, scores, settings=SMALL_LGN), tmp_path)
    assert (
        serialize_circuit(
            distill([inputs[:100], inputs[100:, ..., None]], [scores[:100], scores[100:]], settings=SMALL_LGN), tmp_path
        )
        == expected
    )
    assert serialize_circuit(distill(inputs, scores, settings=SMALL_LGN, seed=1), tmp_path) != expected


@pytest.mark.parametrize("score", [0.0, -3.5])
@pytest.mark.parametrize("inputs", [np.zeros((20, 2)), np.arange(20)], ids=["constant", "one-column"])
def test_distill_returns_constant_circuit_for_constant_score(inputs, score):
    assert distill(inputs, np.full(20, score), settings=SMALL_LGN)(inputs).tolist() == [score] * 20


@pytest.mark.parametrize(
    ("inputs", "scores", "options", "message"),
    [
        (np.ones((20, 3)), np.ones(19), {}, "20 events, and scores of shape"),
        (np.ones((0, 3)), np.ones(0), {}, "no inputs"),
        (np.ones((5, 3)), np.ones(5), {}, "only 5 events"),
        (np.full((20, 3), np.nan), np.ones(20), {}, "an input that is not a finite"),
        (np.ones((20, 3)), np.full(20, np.inf), {}, "a score that is not a finite"),
        (np.ones((20, 3)), np.ones(20), {"kind": "clgn"}, "needs 2-D images"),
        (np.ones((20, 1, 2)), np.ones(20), {"kind": "clgn"}, "field is 2"),
        (np.ones((20, 500, 500), np.uint8), np.ones(20), {"kind": "lgn"}, "the limit is"),
        (np.ones((20, 3)), np.ones(20), {"kind": "forest"}, "'lgn', 'clgn' or 'compact'"),
        (np.ones((20, 3)), np.ones(20), {"settings": Student(epochs=3)}, "has no epochs"),
        (np.ones((20, 3)), np.ones(20), {"columns": ["a"]}, "one column name for each"),
        (np.ones((20, 3)), np.ones(20), {"validation": (np.ones((4, 2)), np.ones(4))}, "validation sample 1"),
    ],
)
def test_distill_rejects_invalid_input(inputs, scores, options, message):
    with pytest.raises(InputError, match=message):
        distill(inputs, scores, **options)


def generate_table(row_count=2400):
    """Generate the features `pt` and `hits` among identifiers and a time, and scores that depend on `event`."""
    rng = np.random.default_rng(0)
    event_indices = np.arange(row_count)
    columns = {
        "run": event_indices // 1000,
        "pt": rng.normal(size=row_count),
        "event": 7 * event_indices,
        "hits": rng.integers(0, 50, row_count),
        "timestamp": np.datetime64("2024-05-01") + (1000 * event_indices).astype("m8[ms]"),
    }
    return columns, columns["pt"] + columns["hits"] / 20 + event_indices / row_count


def create_pandas_frame(columns):
    """Create a frame of `columns` with nullable types, and a named index that is not the row number."""
    frame = pd.DataFrame(columns).convert_dtypes()
    return frame.set_axis(pd.Index(3 * frame.index[::-1], name="key"))


@pytest.mark.parametrize("create_frame", [pl.DataFrame, pd.DataFrame, create_pandas_frame])
def test_distill_excludes_identifiers_and_times_of_any_frame(create_frame, tmp_path, caplog):
    columns, scores = generate_table()
    with caplog.at_level(logging.INFO, "tymbal"):
        circuit = distill(create_frame(columns), create_frame({"score": scores}), settings=SMALL_COMPACT)
    features = np.column_stack([columns["pt"], columns["hits"]])
    expected = distill(features, scores, settings=SMALL_COMPACT, columns=["pt", "hits"])
    assert serialize_circuit(circuit, tmp_path) == serialize_circuit(expected, tmp_path)
    assert "run (identifier), event (identifier), timestamp (time)" in caplog.text


@pytest.mark.parametrize("create_frame", [pl.DataFrame, create_pandas_frame])
@pytest.mark.parametrize("names", [["event", "pt"], ["hits", "event", "pt"]])
def test_distill_selects_named_columns_of_frame(create_frame, names, tmp_path):
    columns, scores = generate_table()
    frame = create_frame({name: columns[name] for name in ("pt", "event", "hits")})
    circuit = distill(frame, scores, settings=SMALL_COMPACT, columns=names)
    features = np.column_stack([columns[name] for name in names])
    expected = distill(features, scores, settings=SMALL_COMPACT, columns=names)
    assert serialize_circuit(circuit, tmp_path) == serialize_circuit(expected, tmp_path)


def test_distill_renames_all_columns_of_frame(tmp_path):
    columns, scores = generate_table()
    features = np.column_stack([columns["pt"], columns["hits"]])
    circuit, expected = (
        distill(inputs, scores, settings=SMALL_COMPACT, columns=["a", "b"])
        for inputs in (pd.DataFrame(features), features)
    )
    assert serialize_circuit(circuit, tmp_path) == serialize_circuit(expected, tmp_path)


@pytest.mark.parametrize("create_frame", [pl.DataFrame, create_pandas_frame])
def test_distill_rejects_missing_value_in_frame(create_frame):
    frame = create_frame({"pt": [3, 1, None, 8] * 5, "hits": [2, 0, 1, 5] * 5})
    with pytest.raises(InputError, match="event 2 has an input that is not a finite number"):
        distill(frame, np.ones(20))
