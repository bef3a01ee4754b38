"""The alarm state machine, and the registry that drives it."""

import json
from itertools import product

import pytest

from tymbal.monitor.service.alarm import AlarmEvent, AlarmState, get_next_state
from tymbal.monitor.service.alarm_registry import AlarmRegistry
from tymbal.monitor.service.event_log import EventLog
from tymbal.monitor.verdict import Change, Verdict


def test_alarm_is_displayed_until_ended_and_acknowledged_in_any_order():
    for events in product(AlarmEvent, repeat=5):
        state = AlarmState.CLOSED
        for event in events:
            state = get_next_state(state, event)
        if AlarmEvent.RAISE not in events:
            assert state is AlarmState.CLOSED
            continue
        events_since_raise = events[len(events) - events[::-1].index(AlarmEvent.RAISE) :]
        endings = [event for event in events_since_raise if event is not AlarmEvent.ACKNOWLEDGE]
        assert state.is_active == (not endings)
        assert state.needs_acknowledgement == (AlarmEvent.ACKNOWLEDGE not in events_since_raise)
        is_recovered = endings[:1] == [AlarmEvent.RECOVER] and state.needs_acknowledgement
        assert (state is AlarmState.RECOVERED) == is_recovered


def add_verdict(registry, wires, tests=("occupancy",), diagnosis=("dead",)):
    """Add a verdict on group 0, which is in alarm if there are `wires`, and return the group's state."""
    channels = tuple((0, 1, wire) for wire in wires)
    verdict = Verdict(0, 0, 1, 0, 1, 0, 0.5, 0, 0, bool(wires), tests=tests, diagnosis=diagnosis, channels=channels)
    registry.add_verdict(verdict.to_record() | {"run": "a"}, "now")
    return registry.groups["0"].state


@pytest.fixture
def registry():
    """Return a registry with an acknowledged alarm on wire 5, restored from a checkpoint."""
    original_registry = AlarmRegistry(EventLog(None, ()), None)
    original_registry.set_groups([0])
    add_verdict(original_registry, [5])
    original_registry.acknowledge_alarm("0", None, "")
    meta, arrays = original_registry.get_state()
    return AlarmRegistry(EventLog(None, ()), (json.loads(json.dumps(meta)), arrays))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (([4, 5, 6, 7],), AlarmState.ACKNOWLEDGED),
        (([5], ("occupancy", "shape")), AlarmState.ACKNOWLEDGED),
        (([5, 12],), AlarmState.RAISED),
        ((range(32),), AlarmState.RAISED),
        (([5], ("occupancy",), ("hot",)), AlarmState.RAISED),
    ],
)
def test_registry_preserves_acknowledgement_until_another_fault(registry, arguments, expected):
    assert add_verdict(registry, *arguments) is expected


@pytest.mark.parametrize(
    ("event", "wire", "expected"),
    [
        (AlarmEvent.INTERRUPT, 6, AlarmState.ACKNOWLEDGED),
        (AlarmEvent.INTERRUPT, 12, AlarmState.RAISED),
        (AlarmEvent.RECOVER, 5, AlarmState.RAISED),
    ],
)
def test_registry_restores_acknowledgement_only_for_same_interrupted_fault(registry, event, wire, expected):
    registry.end_alarm("0", event, "reason")
    assert add_verdict(registry, [wire]) is expected


@pytest.mark.parametrize(
    ("kind", "feature", "expected"),
    [("wider", "x", AlarmState.ACKNOWLEDGED), ("stuck", "x", AlarmState.RAISED), ("shifted", "y", AlarmState.RAISED)],
)
def test_registry_preserves_acknowledgement_while_same_feature_deviates(registry, kind, feature, expected):
    def add_change(kind, feature, test):
        fields = {"tests": (test,), "diagnosis": (kind,), "changes": (Change(kind, "", 1, 0, features=(feature,)),)}
        verdict = Verdict(0, 0, 1, 0, 1, 0, 0.5, 0, 0, alarm=True, alarm_p_value=1e-9, **fields)
        registry.add_verdict(verdict.to_record() | {"run": "a"}, "now")

    add_verdict(registry, [], ())
    add_change("shifted", "x", "features")
    registry.acknowledge_alarm("0", None, "")
    add_change(kind, feature, "shape")
    assert registry.groups["0"].state is expected


@pytest.mark.parametrize("has_new_masks", [False, True])
def test_registry_reports_recovery_only_without_new_masks(registry, has_new_masks):
    alerts = []
    registry.listeners.append(alerts.append)
    registry.groups["0"].active_alarm.has_new_masks = has_new_masks
    add_verdict(registry, [], ())
    assert [(alert["event"], alert["recovered"]) for alert in alerts] == [("end", not has_new_masks)]
