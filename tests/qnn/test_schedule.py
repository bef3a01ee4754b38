import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tymbal.core.errors import InputError, TymbalError
from tymbal.qnn.network import apply_in_blocks
from tymbal.qnn.schedule import BestEpochTracker, compute_learning_rates, draw_batches
from tymbal.qnn.settings import BaselineSettings, DenseNetworkSettings, HlsTarget, ScheduleSettings


@given(st.integers(1, 500), st.integers(1, 600))
def test_draw_batches_uses_nearly_every_event_once(event_count, batch_size):
    rows = draw_batches(np.random.default_rng(0), event_count, ScheduleSettings(batch_size=batch_size))
    assert len(set(rows.ravel())) == rows.size > event_count - min(batch_size, event_count)


@pytest.mark.parametrize(("epoch_events", "expected_use_counts"), [(50, {0, 1}), (250, {2, 3}), (10**6, {20})])
def test_draw_batches_reuses_events_evenly_up_to_20_times(epoch_events, expected_use_counts):
    rows = draw_batches(np.random.default_rng(0), 100, ScheduleSettings(batch_size=10, epoch_events=epoch_events))
    assert rows.size == min(epoch_events, 2000)
    assert set(np.bincount(rows.ravel(), minlength=100)) == expected_use_counts


def test_learning_rate_warms_up_then_decays_to_zero():
    rates = np.concatenate(
        [compute_learning_rates(ScheduleSettings(epochs=10, learning_rate=2.0), epoch, 100) for epoch in range(10)]
    )
    np.testing.assert_allclose(rates[[0, 30, 500, 999]], [0.033, 1.995, 1, 0], atol=0.005)


def test_best_epoch_tracker_keeps_minimum_loss_and_reports_divergence():
    tracker = BestEpochTracker()
    tracker.record_epoch(0, np.nan, lambda: 0)
    with pytest.raises(TymbalError, match="diverged"):
        _ = tracker.state
    for epoch, loss in enumerate([3, 1, 2, np.nan], 1):
        tracker.record_epoch(epoch, loss, lambda epoch=epoch: epoch)
    assert tracker.state == 2


@given(st.integers(0, 30), st.integers(1, 12))
def test_apply_in_blocks_is_independent_of_block_size(row_count, block_size):
    rows = np.arange(row_count * 2).reshape(row_count, 2)
    np.testing.assert_array_equal(apply_in_blocks(lambda block: block, rows, block_size), rows)


@pytest.mark.parametrize(
    ("settings_class", "fields"),
    [
        (BaselineSettings, {"beta": -1}),
        (BaselineSettings, {"beta": (1e-4, 1e-5)}),
        (BaselineSettings, {"epochs": 0}),
        (BaselineSettings, {"tables": True, "library": "qkeras"}),
        (DenseNetworkSettings, {"sparsity": 1.5}),
        (HlsTarget, {"part": "x; exit"}),
    ],
)
def test_settings_error_names_invalid_field(settings_class, fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        settings_class(**fields)
