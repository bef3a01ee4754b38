"""The list of alarms, and the status of each group and of the source. Its memory use is bounded."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import numpy as np

from tymbal.core.errors import InputError, require
from tymbal.monitor.service.alarm import Alarm, AlarmEvent, AlarmState, Alert, Record
from tymbal.monitor.service.event_log import EventLog, format_timestamp
from tymbal.monitor.service.group_status import GroupStatus
from tymbal.monitor.service.output import format_alarm
from tymbal.monitor.service.state_directory import ComponentState

MAX_ALARM_COUNT = 200
"""Beyond this many alarms, the oldest that is not the latest of its group is dropped from the list."""
# An interrupted alarm that returns within this time keeps its acknowledgement.
_MAX_RESUME_DELAY_S = 600.0


def _format_subject(group: str | None) -> str:
    return "the source" if group is None else f"chamber {group}"


def _upgrade_alarms(meta: Mapping[str, Any]) -> list[Alarm]:
    """Build the alarm list from `meta` of monitor state 2, which has only the displayed alarm of each group."""
    alarms: list[Alarm] = []
    for group, values in [*meta["chambers"], (None, meta["source"])]:
        if record := values["alarm"]:
            raised = values["raised"]
            alarm = Alarm(len(alarms) + 1, group, record["run"], record, raised["time"], AlarmState.RAISED, raised)
            alarm.add_verdict(record)
            if values["acknowledged"]:
                alarm.apply_event(AlarmEvent.ACKNOWLEDGE)
            if not values["active"]:
                # That format does not store why an alarm ended.
                alarm.apply_event(AlarmEvent.INTERRUPT)
            alarms.append(alarm)
    return alarms


def _is_resumed(previous: Alarm, record: Record) -> bool:
    """Return whether `record` repeats the fault of the interrupted alarm `previous` within `_MAX_RESUME_DELAY_S`."""
    if not previous.ended or previous.ended["recovered"] or previous.run != record["run"]:
        return False
    delay_s = time.time() - datetime.fromisoformat(previous.ended["time"]).timestamp()
    return delay_s < _MAX_RESUME_DELAY_S and not previous.is_other_fault(record)


class AlarmRegistry:
    """Applies verdicts and acknowledgements to the alarms, and publishes alerts. The group None is the source."""

    def __init__(self, event_log: EventLog, saved_state: ComponentState | None) -> None:
        self._event_log = event_log
        self.listeners: list[Callable[[Alert], None]] = []
        """Callbacks that receive an alert at the start, each change and the end of an alarm."""
        meta, arrays = saved_state or ({"chambers": [], "alarms": []}, {})
        self.groups = {
            group: GroupStatus.from_state(values, arrays[str(index)])
            for index, (group, values) in enumerate(meta["chambers"])
        }
        self.source = GroupStatus.from_state(meta["source"], np.empty(0)) if saved_state else GroupStatus()
        self.history = list(map(Alarm.from_dict, meta["alarms"])) if "alarms" in meta else _upgrade_alarms(meta)
        """The recent alarms, oldest first."""
        for alarm in self.history:
            if alarm.chamber is None or alarm.chamber in self.groups:
                self.get_status(alarm.chamber).latest_alarm = alarm
        self.burst_count: int = meta.get("bursts", 0)
        """Bursts can occur every second, so only the journal lists them."""
        self.last_burst: Sequence[int] | None = meta.get("last_burst")

    def get_state(self) -> ComponentState:
        """Return the alarms, the statuses and the recent log entries, for a checkpoint."""
        meta = {
            "alarms": [vars(alarm) for alarm in self.history],
            "chambers": [[group, status.to_dict()] for group, status in self.groups.items()],
            "source": self.source.to_dict(),
            "log": list(self._event_log.entries),
            "bursts": self.burst_count,
            "last_burst": self.last_burst,
        }
        histories = (np.array(status.history, np.float64) for status in self.groups.values())
        return meta, {str(index): history for index, history in enumerate(histories)}

    @property
    def alarm_count(self) -> int:
        """The number of alarms over all runs, calibrations and restarts."""
        current_alarm_count = sum(status.alarms for status in (*self.groups.values(), self.source))
        # The serial number also counts groups of earlier calibrations, but not the old alarms of monitor state 2.
        return max(current_alarm_count, self.history[-1].id if self.history else 0)

    def set_groups(self, groups: Iterable[int | str]) -> None:
        """Set the tracked groups to `groups`, preserving the status of those that are already tracked."""
        self.groups = {group: self.groups.get(group) or GroupStatus() for group in map(str, groups)}

    def get_status(self, group: str | None) -> GroupStatus:
        """Return the status of `group`, or raise `InputError` if it does not exist."""
        require(group is None or group in self.groups, f"There is no chamber {group}.")
        return self.source if group is None else self.groups[group]

    def add_verdict(self, record: Record, timestamp: str, interruption: str | None = None) -> Alarm | None:
        """Update the group of `record`, which was computed at `timestamp`, and return its alarm if that is active.

        `interruption` is the control that forced the verdict, if any. Such a verdict is never a recovery.
        """
        group = None if record["chamber"] is None else str(record["chamber"])
        status = self.source if group is None else self.groups[group]
        status.add_verdict(record, time.time())
        if record["bursts"]:
            self.burst_count += len(record["bursts"])
            self.last_burst = record["bursts"][-1]
        alarm = status.active_alarm
        if record["alarm"] and alarm:
            self._update_alarm(alarm, record, timestamp)
        elif record["alarm"]:
            self._start_alarm(group, record, timestamp)
        elif alarm and (interruption or alarm.has_new_masks):
            self.end_alarm(group, AlarmEvent.INTERRUPT, interruption or "the data that its masks leave look healthy")
        elif alarm:
            self.end_alarm(group, AlarmEvent.RECOVER, "its data look healthy again")
        return status.active_alarm

    def publish_alert(
        self, event: Literal["start", "change", "end"], record: Record, text: str, alarm: Alarm | None = None
    ) -> None:
        """Log `text`, and call each listener with an alert for `event`, built from `record` and `alarm`."""
        self._event_log.add_entry(text, "info" if event == "end" else "alarm")
        # The identifier depends only on the data, so it is unchanged if a restart repeats the transition.
        identifier = f"{record['run']}/{record['batch']}/{'+'.join(record['diagnosis'])}/{event}"
        alert: dict[str, Any] = {"id": identifier, "event": event, "time": format_timestamp()}
        alert |= {"text": text, "run": record["run"], "chamber": record["chamber"], "verdict": record}
        if alarm:
            alert |= {"alarm": alarm.id, **(alarm.ended or {})}
        for listener in self.listeners:
            listener(alert)

    def _raise_alarm(self, alarm: Alarm, event: Literal["start", "change"], headline: str, timestamp: str) -> None:
        record = alarm.verdict
        if alarm.state is not AlarmState.RAISED:
            alarm.raised = {"batch": record["batch"], "time": timestamp, "p_value": record["p_value"]}
        alarm.acknowledged = None
        alarm.apply_event(AlarmEvent.RAISE)
        self.publish_alert(event, record, f"{headline}, batch {record['batch']}: {format_alarm(record)}.", alarm)

    def _start_alarm(self, group: str | None, record: Record, timestamp: str) -> None:
        status = self.get_status(group)
        previous_alarm = status.latest_alarm
        alarm = Alarm(self.history[-1].id + 1 if self.history else 1, group, record["run"], record, timestamp)
        alarm.add_verdict(record)
        status.latest_alarm = alarm
        status.alarms += 1
        self.history.append(alarm)
        self._raise_alarm(alarm, "start", f"ALARM in {_format_subject(group)}", timestamp)
        if previous_alarm and previous_alarm.acknowledged and _is_resumed(previous_alarm, record):
            self.acknowledge_alarm(group, None, f"it continues alarm {previous_alarm.id}")
        elif previous_alarm:
            # The new alarm replaces the previous alarm on the page.
            previous_alarm.apply_event(AlarmEvent.ACKNOWLEDGE)
        if len(self.history) > MAX_ALARM_COUNT:
            self._drop_oldest_alarm()

    def _drop_oldest_alarm(self) -> None:
        latest_ids = {status.latest_alarm.id for status in (*self.groups.values(), self.source) if status.latest_alarm}
        if oldest_alarm := next((alarm for alarm in self.history if alarm.id not in latest_ids), None):
            self.history.remove(oldest_alarm)

    def _update_alarm(self, alarm: Alarm, record: Record, timestamp: str) -> None:
        is_other_fault = alarm.is_other_fault(record)
        alarm.add_verdict(record)
        if is_other_fault:
            self._raise_alarm(alarm, "change", f"The alarm in {_format_subject(alarm.chamber)} changes", timestamp)

    def end_alarm(self, group: str | None, event: AlarmEvent, reason: str) -> None:
        """End the active alarm of `group`, if there is one, by `event` (RECOVER or INTERRUPT), and log `reason`."""
        if alarm := self.get_status(group).active_alarm:
            alarm.apply_event(event)
            alarm.ended = {"time": format_timestamp(), "reason": reason, "recovered": event is AlarmEvent.RECOVER}
            self.publish_alert("end", alarm.verdict, f"The alarm in {_format_subject(group)} ends: {reason}.", alarm)

    def interrupt_group(self, group: str, reason: str) -> None:
        """Interrupt the alarm of `group` with `reason`, and clear the group's latest verdict."""
        self.end_alarm(group, AlarmEvent.INTERRUPT, reason)
        self.groups[group].last = None

    def acknowledge_alarm(self, group: str | None, batch: int | None, comment: str) -> None:
        """Acknowledge the alarm of `group`, and log `comment`. `batch` must be None or the batch that raised it."""
        alarm = self.get_status(group).latest_alarm
        subject = _format_subject(group)
        if not alarm or alarm.state is AlarmState.CLOSED:
            raise InputError(f"There is no alarm in {subject}.")
        require(
            batch in (None, alarm.raised["batch"]),
            f"A newer alarm was raised in {subject}. Review it before you acknowledge it.",
        )
        alarm.apply_event(AlarmEvent.ACKNOWLEDGE)
        alarm.acknowledged = {"time": format_timestamp(), "comment": comment}
        comment_suffix = f": {comment}" if comment else "."
        self._event_log.add_entry(f"The alarm in {subject} is acknowledged{comment_suffix}", "control")

    def acknowledge_all_alarms(self, before_batch: int | None, comment: str) -> None:
        """Acknowledge with `comment` all pending alarms raised before `before_batch` (None for no limit)."""
        for status in (*self.groups.values(), self.source):
            alarm = status.latest_alarm
            is_pending = alarm and alarm.state.needs_acknowledgement
            if alarm and is_pending and (before_batch is None or alarm.raised["batch"] < before_batch):
                self.acknowledge_alarm(alarm.chamber, None, comment)
