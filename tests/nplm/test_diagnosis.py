from collections import Counter

import numpy as np
import pytest

from tymbal.core.errors import InputError
from tymbal.nplm.diagnosis import learn
from tymbal.nplm.fault_paths import interpolate_tables

COLUMNS = ("a", "b", "c", "energy", "count")


def generate_events(rng, event_count, fault=None, strength=0.0):
    values = np.column_stack(
        [rng.normal(size=(event_count, 3)), rng.exponential(size=event_count), rng.poisson(3, event_count)]
    )
    if fault == "shift":
        values[:, 0] += strength
    elif fault == "wide":
        values[:, 1] *= 1 + strength
    elif fault == "correlated":
        values[:, 2] = (values[:, 2] + strength * values[:, 0]) / np.hypot(1, strength)
    elif fault == "gain":
        values[:, 3] *= 1 + strength
    elif fault == "noise":
        values[:, 4] += rng.poisson(strength, event_count)
    elif fault == "missing":
        values[rng.random(event_count) < strength, 3] = np.nan
    return values


def count_labels(known_faults, fault, strength, event_count=500, batch_count=40):
    rng = np.random.default_rng(1)
    return Counter(
        known_faults.diagnose(known_faults.summarise(generate_events(rng, event_count, fault, strength))).label
        for _ in range(batch_count)
    )


@pytest.fixture(scope="module")
def known_faults():
    rng = np.random.default_rng(0)
    examples = [("shift", 3), ("wide", 1.5), ("wide", 0.3), ("noise", 20), ("missing", 0.2)]
    return learn(
        COLUMNS,
        generate_events(rng, 20_000),
        [(name, generate_events(rng, 4000, name, strength)) for name, strength in examples],
    )


@pytest.mark.parametrize(
    ("fault", "strengths"),
    [("shift", (0.4, 1.5, 3, 6)), ("wide", (0.3, 0.8)), ("noise", (1, 7, 35)), ("missing", (0.1, 0.4))],
)
def test_diagnose_names_fault_at_between_and_beyond_examples(known_faults, fault, strengths):
    for strength in strengths:
        assert count_labels(known_faults, fault, strength)[fault] >= 37, strength


@pytest.mark.parametrize(
    ("fault", "strength"), [(None, 0), ("correlated", 0.5), ("gain", 0.6), ("shift", -1), ("wide", -0.4)]
)
def test_diagnose_returns_unknown_for_healthy_data_and_other_faults(known_faults, fault, strength):
    assert count_labels(known_faults, fault, strength)["unknown"] >= 37


def test_diagnose_handles_large_batch_and_summed_summaries(known_faults):
    assert count_labels(known_faults, "shift", 1, event_count=50_000, batch_count=3) == {"shift": 3}
    rng = np.random.default_rng(2)
    batches = [generate_events(rng, 1000), generate_events(rng, 0), generate_events(rng, 3000, "shift", 3)]
    summary = sum(known_faults.summarise(batch) for batch in batches)
    assert summary == pytest.approx(known_faults.summarise(np.vstack(batches)))
    assert known_faults.diagnose(summary).faults == ("shift",)
    assert known_faults.diagnose(0 * summary).label == "unknown"


@pytest.mark.parametrize(
    ("fault", "strength", "expected_columns"),
    [(None, 0, ()), ("gain", 0.5, ("energy",)), ("missing", 0.1, ("energy",)), ("correlated", 0.5, ("a", "c"))],
)
def test_diagnose_names_changed_columns_without_examples(fault, strength, expected_columns):
    rng = np.random.default_rng(3)
    known_faults = learn(COLUMNS, generate_events(rng, 5000), [])
    assert (
        known_faults.diagnose(known_faults.summarise(generate_events(rng, 1000, fault, strength))).moved
        == expected_columns
    )


def test_diagnose_holds_confidence_on_small_tables():
    rng = np.random.default_rng(4)
    fault_counts, unknown_fault_labels = Counter(), Counter()
    for _ in range(40):
        examples = [(name, generate_events(rng, 150, name, 0.7)) for name in ("shift", "wide")]
        known_faults = learn(COLUMNS, generate_events(rng, 400), examples, confidence=0.95)
        for _ in range(5):
            fault_counts.update(
                known_faults.diagnose(known_faults.summarise(generate_events(rng, 300, "shift", 0.7))).faults
            )
            unknown_fault_labels[
                known_faults.diagnose(known_faults.summarise(generate_events(rng, 300, "gain", 1.5))).label
            ] += 1
    assert fault_counts["shift"] >= 190
    assert fault_counts["wide"] <= 10
    assert unknown_fault_labels["unknown"] >= 180


def test_diagnose_lists_identical_faults_and_learn_warns_of_undetectable_one(monkeypatch):
    rng = np.random.default_rng(5)
    warned_faults = []
    monkeypatch.setattr("tymbal.nplm.diagnosis.log.warning", lambda _, name: warned_faults.append(name))
    examples = [
        (name, generate_events(rng, 3000, "shift", strength))
        for name, strength in (("one", 0.5), ("twin", 0.5), ("none", 0))
    ]
    known_faults = learn(COLUMNS, generate_events(rng, 5000), examples)
    assert set(known_faults.diagnose(known_faults.summarise(generate_events(rng, 500, "shift", 0.5))).faults) == {
        "one",
        "twin",
    }
    assert warned_faults == ["none"]


def test_diagnose_handles_constant_empty_and_infinite_columns():
    rng = np.random.default_rng(6)

    def generate_degenerate_events(event_count, strength, constant=0.1):
        values = np.column_stack(
            [generate_events(rng, event_count, "shift", strength), np.full((event_count, 2), [constant, np.nan])]
        )
        values[::50, 1] = np.inf
        return values

    known_faults = learn(
        [*COLUMNS, "constant", "empty"],
        generate_degenerate_events(3000, 0),
        [("shift", generate_degenerate_events(1000, 3))],
    )
    diagnosis = known_faults.diagnose(known_faults.summarise(generate_degenerate_events(500, 1).astype(np.float32)))
    assert (diagnosis.faults, diagnosis.moved) == (("shift",), ("a",))
    diagnosis = known_faults.diagnose(known_faults.summarise(generate_degenerate_events(500, 0, constant=0.2)))
    assert (diagnosis.faults, diagnosis.moved) == ((), ("constant",))


def test_interpolate_tables_interpolates_mean_and_width():
    rng = np.random.default_rng(7)
    start, end = rng.normal(size=(5000, 1)), rng.normal(4, 3, size=(5000, 1))
    for fraction in (0.25, 2):
        values = interpolate_tables(start, end, fraction)
        assert (values.mean(), values.std()) == pytest.approx((4 * fraction, 1 + 2 * fraction), rel=0.06)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [("Unknown", (50, 5), "another name"), ("x", (5, 5), "5 events"), ("x", (50, 4), "shape")],
)
def test_learn_rejects_invalid_example(name, shape, message):
    with pytest.raises(InputError, match=message):
        learn(COLUMNS, np.zeros((100, 5)), [(name, np.zeros(shape))])
