"""The counters, the recent batches and the latest alarm of one group, or of the source."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from tymbal.core.arrays import Array
from tymbal.monitor.service.alarm import Alarm, AlarmState, Record

_MAX_HISTORY_LENGTH = 240
_STORED_FIELDS = "last", "batches", "events", "alarms"


def _shows_missing_data(record: Record) -> bool:
    """Return whether `record`, a verdict without events, reports a dead group or an empty histogram."""
    # A calibration of format 1 does not tell a dead group from another change of rate.
    kinds = {change["kind"] for change in record.get("changes", ())} or {"dead"}
    return "histogram" in record["tests"] or ("rate" in record["tests"] and "dead" in kinds)


class HistoryPoint(NamedTuple):
    """One verdict in the history chart. Monitor state 2 has no times."""

    batch: float
    p_value: float
    alarm: float
    unix_time_s: float | None = None
    data_time_s: float | None = None


@dataclass
class GroupStatus:
    """The status of a group. The names in `_STORED_FIELDS` are keys of the checkpoint and the API."""

    last: Record | None = None
    """The latest verdict on a batch of events, or None if it no longer describes the current data."""
    batches: int = 0
    events: int = 0
    alarms: int = 0
    latest_alarm: Alarm | None = None
    history: deque[HistoryPoint] = field(default_factory=lambda: deque(maxlen=_MAX_HISTORY_LENGTH))

    @property
    def state(self) -> AlarmState:
        """The state of the latest alarm."""
        return self.latest_alarm.state if self.latest_alarm else AlarmState.CLOSED

    @property
    def active_alarm(self) -> Alarm | None:
        """The latest alarm, unless it has ended."""
        return self.latest_alarm if self.state.is_active else None

    def add_verdict(self, record: Record, unix_time_s: float) -> None:
        """Update the counters and the history with the verdict `record`, which was computed at `unix_time_s`."""
        if record["events"]:
            self.last = record
            self.batches += 1
            self.events += record["events"]
        elif _shows_missing_data(record):
            # The last healthy verdict is stale, and a dead group produces no batch to replace it.
            self.last = None
        if record["p_value"] is not None and (record["events"] or record["alarm"]):
            p_value = record.get("alarm_p_value") or record["p_value"]
            point = HistoryPoint(record["batch"], p_value, record["alarm"], unix_time_s, record["end_s"])
            self.history.append(point)

    def to_dict(self) -> dict[str, Any]:
        """Return the counters and the latest verdict."""
        return {name: getattr(self, name) for name in _STORED_FIELDS}

    @classmethod
    def from_state(cls, values: Mapping[str, Any], history: Array) -> Self:
        """Build a status, without its alarm, from the `values` of `to_dict` and a `history` with NaN for None."""
        status = cls(**{name: values[name] for name in _STORED_FIELDS})
        for row in history.tolist():
            status.history.append(HistoryPoint(*(None if math.isnan(value) else value for value in row)))  # type: ignore[arg-type]
        return status
