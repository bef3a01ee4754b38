"""The judge's result for one batch."""

from dataclasses import dataclass
from typing import Any

from tymbal.monitor.batch import Channel, GroupLabel


@dataclass(frozen=True)
class Change:
    """One built-in diagnosis: what changed in a group, by how much, and since when."""

    kind: str
    """`dead`, `hot`, `rate`, `stuck`, `shifted`, `wider`, `narrower`, `decorrelated` or `correlated`."""
    text: str
    """The location, size and onset, as a phrase."""
    observed: float
    expected: float
    """A count, mean, standard deviation, correlation or fraction since the onset, and its healthy value."""
    since_s: float | None = None
    """The onset in data time, or None for data without times."""
    features: tuple[str, ...] = ()
    channels: tuple[Channel, ...] = ()
    advice: str = ""

    @property
    def direction(self) -> str:
        return "up" if self.observed > self.expected else "down"

    def to_record(self) -> dict[str, Any]:
        """Return the fields and `direction` as a dictionary that `json.dumps` accepts."""
        return vars(self) | {"direction": self.direction}


@dataclass(frozen=True)
class Verdict:
    """The result for one group's batch of events or, if `events` is 0, a change in the alarms on the group's counts.

    The field names are the keys of the monitor's JSON lines.
    """

    batch: int
    """The verdict's number, counted over all groups."""
    chamber: GroupLabel
    """The group."""
    events: int
    start_s: float | None
    end_s: float | None
    """The start and end in data time, or None for data without times."""
    t: float
    p_value: float
    z: float
    """NPLM on this batch alone. If `events` is 0, `t` is the deviance of the group's most discrepant count."""
    evidence: float
    """The largest significance that any test has accumulated, divided by its threshold. At least 1 in an alarm."""
    alarm: bool = False
    """True while the fault lasts, and false once the data are healthy again."""
    new: bool = False
    """Whether the alarm starts with this verdict."""
    since_s: float | None = None
    """The estimated onset of the fault, in data time."""
    tests: tuple[str, ...] = ()
    """The tests in alarm, such as `shape`, `features`, `neighbours` or `rate`; docs/alarms.md lists them."""
    diagnosis: tuple[str, ...] = ()
    """In an alarm, the known faults that fit, best first, or else the kinds of `changes`, or `unknown`."""
    features: tuple[str, ...] = ()
    channels: tuple[Channel, ...] = ()
    """The features and channels that changed. A drift-tube channel is (chamber, layer from 1, wire)."""
    instructions: tuple[str, ...] = ()
    bursts: tuple[tuple[int, int, int, int], ...] = ()
    """(*channel, hit_count) of each brief burst since the group's previous verdict. Bursts raise no alarm."""
    changes: tuple[Change, ...] = ()
    """In an alarm, the built-in diagnoses."""
    alarm_p_value: float | None = None
    """In an alarm, the smallest p-value with which one of `tests` fired.

    It is None without an alarm and under a calibration of format 1. The record then has neither it nor `changes`.
    """
    details: dict[str, Any] | None = None
    """Further keys of the JSON line. A histogram has `run_number`, `lumi`, `bins` and `explanation`."""

    def to_record(self) -> dict[str, Any]:
        """Return the fields as a dictionary that `json.dumps` accepts."""
        record: dict[str, Any] = vars(self) | {"changes": [change.to_record() for change in self.changes]}
        if self.alarm_p_value is None:
            del record["changes"], record["alarm_p_value"]
        record.update(record.pop("details") or {})
        return record
