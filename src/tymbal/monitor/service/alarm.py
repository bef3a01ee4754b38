"""The life cycle of an alarm, as a state machine. The page, the ranges and the alerts all derive from it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from itertools import pairwise
from typing import Any, Self

# Channels whose last indices, such as the wire, differ by at most this distance form one cluster.
_MAX_NEIGHBOUR_DISTANCE = 2
# Above this channel count, each doubling of the count is treated as a new fault.
_MAX_CLUSTER_SIZE = 16
_SEVERE_KINDS = "dead", "hot", "stuck"

type Record = Mapping[str, Any]
"""A verdict, with the keys of a journal line."""
type Alert = Mapping[str, Any]
"""The start, a change or the end of an alarm, as the webhook receives it."""


class AlarmState(StrEnum):
    """The state of an alarm. It is displayed until it has both ended and been acknowledged."""

    CLOSED = "closed"
    RAISED = "alarm"
    ACKNOWLEDGED = "acknowledged"
    RECOVERED = "recovered"
    INTERRUPTED = "interrupted"

    @property
    def is_active(self) -> bool:
        """Whether the alarm is in the state RAISED or ACKNOWLEDGED."""
        return self in (AlarmState.RAISED, AlarmState.ACKNOWLEDGED)

    @property
    def needs_acknowledgement(self) -> bool:
        """Whether the operator has yet to acknowledge the alarm."""
        return self not in (AlarmState.CLOSED, AlarmState.ACKNOWLEDGED)


class AlarmEvent(Enum):
    """An input of the state machine."""

    RAISE = auto()
    """A fault begins, or an active alarm shows another one: an acknowledgement must not hide a second fault."""
    ACKNOWLEDGE = auto()
    RECOVER = auto()
    """The tests that found the fault find healthy data."""
    INTERRUPT = auto()
    """A stop, a mask or another calibration ends the alarm. The fault may still be present."""


def get_next_state(state: AlarmState, event: AlarmEvent) -> AlarmState:
    """Return the state that follows `state` on `event`. An event that does not apply leaves it unchanged."""
    match state, event:
        case _, AlarmEvent.RAISE:
            return AlarmState.RAISED
        case AlarmState.RAISED, AlarmEvent.ACKNOWLEDGE:
            return AlarmState.ACKNOWLEDGED
        case AlarmState.RAISED, AlarmEvent.RECOVER:
            return AlarmState.RECOVERED
        case AlarmState.RAISED, AlarmEvent.INTERRUPT:
            return AlarmState.INTERRUPTED
        case (_, AlarmEvent.ACKNOWLEDGE) if not state.is_active:
            return AlarmState.CLOSED
        case AlarmState.ACKNOWLEDGED, AlarmEvent.RECOVER | AlarmEvent.INTERRUPT:
            return AlarmState.CLOSED
    return state


def _list_diagnosed_changes(record: Record) -> list[Mapping[str, Any]]:
    """List the entries of `record["changes"]` whose kind is in `record["diagnosis"]`."""
    return [change for change in record.get("changes", ()) if change["kind"] in record["diagnosis"]]


def _count_clusters(channels: Iterable[Sequence[int]]) -> int:
    """Count the clusters of neighbouring channels in `channels`, which must not be empty."""
    positions = sorted(channel[-1] for channel in channels)
    return 1 + sum(right - left > _MAX_NEIGHBOUR_DISTANCE for left, right in pairwise(positions))


@dataclass
class Alarm:
    """One alarm of a group, or of the source if `chamber` is None. Field names are keys of the checkpoint and API."""

    id: int
    chamber: str | None
    run: str
    verdict: Record
    """The latest verdict in alarm."""
    start_time: str
    state: AlarmState = AlarmState.CLOSED
    raised: dict[str, Any] = field(default_factory=dict)
    """The `batch`, `time` and `p_value` of the verdict that made the alarm need an acknowledgement."""
    acknowledged: dict[str, Any] | None = None
    """The `time` and `comment` of the acknowledgement since then."""
    ended: dict[str, Any] | None = None
    """The `time` and `reason` of the end, and whether the data `recovered`."""
    has_new_masks: bool = False
    """Whether masks were added during the alarm, so that a healthy verdict does not show a recovery."""
    diagnoses: Sequence[str] = ()
    tests: Sequence[str] = ()
    features: Sequence[str] = ()
    channels: Sequence[Sequence[int]] = ()
    """The diagnoses, tests, diagnosed features and channels, accumulated over all verdicts."""

    def apply_event(self, event: AlarmEvent) -> None:
        """Advance the state machine by `event`."""
        self.state = get_next_state(self.state, event)

    def is_other_fault(self, record: Record) -> bool:
        """Return whether the verdict `record` reports a fault that differs from those recorded in this alarm.

        Additional neighbouring channels, and event tests that fail after a channel test, belong to the same fault.
        """
        changes = _list_diagnosed_changes(record)
        # The same fault can be diagnosed as "shifted" in one batch and as "wider" in the next.
        repeated_kinds = {
            change["kind"]
            for change in changes
            if change["kind"] not in _SEVERE_KINDS and not set(change["features"]).isdisjoint(self.features)
        }
        if not set(record["diagnosis"]) <= {*self.diagnoses, *repeated_kinds}:
            return True
        if not self.channels and changes:
            return bool(changes[0]["features"]) and set(changes[0]["features"]).isdisjoint(self.features)
        if not self.channels:
            return not set(record["tests"]) <= set(self.tests)
        channels = {*map(tuple, self.channels), *map(tuple, record["channels"])}
        has_doubled = len(channels).bit_length() > len(self.channels).bit_length()
        has_new_cluster = _count_clusters(channels) > _count_clusters(self.channels)
        return has_new_cluster or (has_doubled and len(channels) > _MAX_CLUSTER_SIZE)

    def add_verdict(self, record: Record) -> None:
        """Store `record` as the latest verdict, and accumulate its diagnoses, tests, features and channels."""
        self.verdict = record
        self.diagnoses = sorted({*self.diagnoses, *record["diagnosis"]})
        self.tests = sorted({*self.tests, *record["tests"]})
        features = (name for change in _list_diagnosed_changes(record) for name in change["features"])
        self.features = sorted({*self.features, *features})
        self.channels = sorted({*map(tuple, self.channels), *map(tuple, record["channels"])})

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Build an alarm from `values`, its fields as JSON values."""
        return cls(**{**values, "state": AlarmState(values["state"])})
