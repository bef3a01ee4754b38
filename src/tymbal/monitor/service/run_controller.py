"""The run controller: it passes data to the judge, publishes the verdicts, and executes the operator's commands."""

import json
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from tymbal.core.errors import InputError, require
from tymbal.monitor.adapters.base import SourceData
from tymbal.monitor.batch import Channel, GroupLabel
from tymbal.monitor.calibration import Calibration, load
from tymbal.monitor.judge import Judge
from tymbal.monitor.service import ranges
from tymbal.monitor.service.alarm import Alarm, AlarmEvent, Alert
from tymbal.monitor.service.alarm_registry import AlarmRegistry
from tymbal.monitor.service.certification import Certification
from tymbal.monitor.service.event_log import EventLog, format_timestamp
from tymbal.monitor.service.options import ServiceOptions
from tymbal.monitor.service.output import format_verdict
from tymbal.monitor.service.plots import SnapshotStore
from tymbal.monitor.service.range_files import RUN_NAME_PATTERN, RangeFiles
from tymbal.monitor.service.state_directory import ComponentState, StateDirectory
from tymbal.monitor.verdict import Verdict

_MAX_RUN_START_COUNT = 240
_DISCONNECTED = "disconnected"
_SILENCE_RECORD = {
    "chamber": None,
    "events": 0,
    **dict.fromkeys(("start_s", "end_s", "t", "p_value", "z", "evidence", "since_s")),
    "alarm": True,
    "new": True,
    "tests": ["silence"],
    "diagnosis": ["silent"],
    "features": [],
    "channels": [],
    "instructions": ["Check the readout and its link. If the run is over, stop it here."],
    "bursts": [],
}


class RunController:
    """Owns the judge, the alarms and the current run. The first run starts with the monitor.

    Between runs, data are read but not judged.
    """

    def __init__(self, calibration: Calibration, options: ServiceOptions, state: StateDirectory | None) -> None:
        self._state = state
        self._as_json = options.as_json
        self._start_unix_time_s = time.time()
        self.range_files = RangeFiles(options.runs or (state.path / "runs" if state else None))
        saved_states = state.saved_states if state else {}
        saved_alarms = saved_states.get("board")
        self.event_log = EventLog(state.log if state else None, saved_alarms[0]["log"] if saved_alarms else ())
        self.alarms = AlarmRegistry(self.event_log, saved_alarms)
        self.alarms.listeners.append(self._update_ranges)
        self.snapshots = SnapshotStore(saved_states.get("snapshots"), is_enabled=bool(state))
        self.pending_output: list[str] = []
        """Lines to print after the next checkpoint."""
        meta, _ = saved_states.get("shift", ({}, {}))
        self._calibration_identities: list[str] = meta.get("calibrations", [calibration.identity])
        """The first calibration and those loaded since, with the current one last. A restart may name any of them."""
        self._started_run_count: int = meta.get("started", 0)
        self.loaded_calibration_path: str | None = meta.get("loaded_from")
        """The file of the current calibration, if the operator loaded it."""
        self.source_run_number: int | None = meta.get("source_run")
        """The last run number in the data, if the source has them."""
        self._is_first_run_named = options.run is not None
        self.last_data_unix_time_s: float | None = meta.get("last_data")
        """When usable data last arrived, or None if that is not known."""
        self.run_starts = deque[tuple[int, str]](meta.get("run_starts", ()), _MAX_RUN_START_COUNT)
        """The first batch number and the name of each recent run."""
        self.judge = self._create_judge(self._select_calibration(calibration))
        if saved_states:
            self.run = ranges.Run.from_state(meta["run"])
            self.judge.restore(*saved_states["judge"])
        else:
            self.run = self._create_run(options.run)
        self.range_files.check_output(self.run)
        self.certification = Certification(options.certification, self.calibration, meta.get("certification", {}))
        self._update_groups()
        if new_masks := sorted(set(options.masks) - set(self.judge.masks)):
            self.set_channels_masked(new_masks, masked=True)

    def _select_calibration(self, named_calibration: Calibration) -> Calibration:
        """Return `named_calibration`, or the calibration that had replaced it at the last checkpoint."""
        identity = self._calibration_identities[-1]
        if not self._state or named_calibration.identity == identity:
            return named_calibration
        require(
            named_calibration.identity in self._calibration_identities,
            f"{self._state.path}: belongs to another calibration. Start with that one and load the new one on the "
            "page, or name a new --state directory.",
        )
        self.event_log.add_entry(f"Continuing with calibration {identity[:12]}, which the operator loaded.")
        return load(self._state.get_calibration_path(identity))

    def _create_judge(self, calibration: Calibration) -> Judge:
        judge = Judge(calibration)
        judge.verdict_listener = partial(self.snapshots.capture_plots, judge)
        return judge

    @property
    def calibration(self) -> Calibration:
        return self.judge.calibration

    def _update_groups(self) -> None:
        self.alarms.set_groups(self.calibration.groups)
        self.run.set_groups(self.alarms.groups)

    def get_state(self) -> dict[str, ComponentState]:
        """Return the states of the controller, the judge and the alarms, by their keys in the checkpoint."""
        meta = {
            "calibrations": self._calibration_identities,
            "started": self._started_run_count,
            "certification": self.certification.get_state(),
            "run": self.run.get_state(),
            "loaded_from": self.loaded_calibration_path,
            "source_run": self.source_run_number,
            "last_data": self.last_data_unix_time_s,
            "run_starts": list(self.run_starts),
        }
        return {
            "shift": (meta, {}),
            "judge": self.judge.state(),
            "board": self.alarms.get_state(),
            "snapshots": self.snapshots.get_state(),
        }

    def _update_ranges(self, alert: Alert) -> None:
        if "recovered" in alert:
            self.run.record_alarm_end(alert)

    def _publish_record(self, record: dict[str, Any], timestamp: str, interruption: str | None = None) -> Alarm | None:
        """Pass `record` to the journal, the output and `AlarmRegistry.add_verdict`, and return its active alarm."""
        record |= {"run": self.run.name, "calibration": self.calibration.identity[:12]}
        if self._state:
            self._state.journal.append_line(json.dumps(record))
        # With both a state directory and JSON output, the relay prints the journal.
        if not (self._state and self._as_json):
            self.pending_output.append(json.dumps(record) if self._as_json else format_verdict(record))
        return self.alarms.add_verdict(record, timestamp, interruption)

    def publish_verdicts(
        self,
        verdicts: Iterable[Verdict],
        pauses: Iterable[tuple[int, float, float]] = (),
        interruption: str | None = None,
    ) -> None:
        """Pass `verdicts` to the alarms, the journal and the ranges, interleaved with `pauses` (see `Judge.pauses`).

        `interruption` names the control that forced the verdicts, if one did.
        """
        timestamp = format_timestamp()
        remaining_pauses = deque(pauses)
        for verdict in verdicts:
            while remaining_pauses and remaining_pauses[0][0] <= verdict.batch:
                self.run.add_pause(*remaining_pauses.popleft()[1:])
            self.certification.add_verdict(verdict)
            record = verdict.to_record()
            if alarm := self._publish_record(record, timestamp, interruption):
                self.snapshots.assign_snapshot(verdict.batch, alarm.id)
            masks = [",".join(map(str, channel)) for channel in self.judge.masks if channel[0] == verdict.chamber]
            masks += [f"column {name}" for name in self.judge.masked_columns]
            self.run.add_verdict(record, timestamp, masks, alarm.id if alarm else None)
        for _, start_s, end_s in remaining_pauses:
            self.run.add_pause(start_s, end_s)

    def judge_data(self, data: SourceData, source_name: str) -> None:
        """Judge `data` if a run is active. `source_name` is used in error messages."""
        if self.run.active:
            self.publish_verdicts(self.judge.feed(data, source_name), self.judge.pauses)
            self.run.extend_bad_ranges(self.judge.latest_time_s, format_timestamp())

    def judge_partial_batches(self, interruption: str | None = None) -> None:
        """Judge the incomplete batch of each group, if a run is active. See `publish_verdicts` for `interruption`."""
        if self.run.active:
            self.publish_verdicts(self.judge.finish(), interruption=interruption)

    def report_data(self, stream_name: str, is_live: bool) -> None:
        """Record the arrival time of usable data from `stream_name`, and end the source's alarm.

        If `is_live` is true, also update the offset between data time and wall-clock time.
        """
        arrival_time_s = time.time()
        with suppress(OSError, ValueError):
            # If the file was last changed before start-up, its ctime is the arrival time.
            path = Path(stream_name)
            if path.is_file() and (change_time_s := path.stat().st_ctime) < self._start_unix_time_s:
                arrival_time_s = change_time_s
        self.last_data_unix_time_s = arrival_time_s
        if is_live and self.run.active and (data_time_s := self.judge.latest_time_s) is not None:
            self.run.update_clock_offset(arrival_time_s - data_time_s)
        self.alarms.end_alarm(None, AlarmEvent.RECOVER, "data arrive again")

    def report_silence(self, start_unix_time_s: float, connection_error: str = "") -> None:
        """Raise or extend the source alarm for no data since `start_unix_time_s`, as a verdict with 0 events.

        A `connection_error` of the source replaces the diagnosis, and so changes an alarm that is already active.
        """
        if not self.run.active:
            return
        timestamp = format_timestamp()
        previous_alarm = self.alarms.source.active_alarm
        if not previous_alarm or (connection_error and _DISCONNECTED not in previous_alarm.diagnoses):
            batch = self.judge.next_batch_number
            record = {"batch": batch, **_SILENCE_RECORD}
            if connection_error:
                instruction = f"Check the brokers and the network: {connection_error}. The monitor reconnects itself."
                record |= {"diagnosis": [_DISCONNECTED], "instructions": [instruction]}
            alarm = self._publish_record(record, timestamp)
            self.judge.next_batch_number += 1
            if alarm and not previous_alarm:
                self.run.start_silence(batch, format_timestamp(start_unix_time_s), timestamp, alarm.id)
        self.run.extend_silence(timestamp)

    def write_ranges(self) -> None:
        """Write the current run's ranges, and the certification."""
        self.range_files.write_run(self.run)
        self.certification.write_json(self.calibration.groups)

    def _find_unused_name(self, candidates: Iterable[str]) -> str:
        return next(name for name in candidates if not self.range_files.list_paths(name))

    def _create_run(self, name: str | None) -> ranges.Run:
        """Create the run `name`, or by default the next `run-N` that has no file."""
        name = name or self._find_unused_name(f"run-{number}" for number in count(self._started_run_count + 1))
        require(
            RUN_NAME_PATTERN.fullmatch(name),
            f"'{name}' cannot name a run's file. Use up to 64 letters, digits, . _ and -.",
        )
        if existing_paths := self.range_files.list_paths(name):
            raise InputError(f"{existing_paths[0]}: exists. Give the run another name.")
        self._started_run_count += 1
        self.run_starts.append((self.judge.next_batch_number, name))
        return ranges.Run(name)

    def _interrupt_groups(self, reason: str) -> None:
        """Judge the partial batches, and end the alarms of all groups for `reason`."""
        self.judge_partial_batches(reason)
        for group in self.alarms.groups:
            self.alarms.interrupt_group(group, reason)

    def stop_run(self) -> None:
        """Judge the partial batches, interrupt all active alarms, and deactivate the run."""
        require(self.run.active, "No run is active. Start one first.")
        self._interrupt_groups("the run is stopped")
        self.alarms.end_alarm(None, AlarmEvent.INTERRUPT, "the run is stopped")
        self.run.active = False
        self.event_log.add_entry(f"Run {self.run.name} is stopped.", "control")

    def start_run(self, name: str | None) -> None:
        """Start the run `name`, or one with a default name, with no accumulated evidence."""
        require(not self.run.active, f"Run {self.run.name} is active. Stop it first.")
        self.run = self._create_run(name)
        self._update_groups()
        self.judge.reset()
        self.event_log.add_entry(f"Run {self.run.name} is started.", "control")

    def start_source_run(self, number: int) -> None:
        """End the current run, and start one named after `number`, a new run number in the data.

        A run that the operator has already named for these data continues.
        """
        is_first_run = self.source_run_number is None and self._started_run_count == 1
        self.source_run_number = number
        if self.run.active and (self.run.name == str(number) or (is_first_run and self._is_first_run_named)):
            return
        if is_first_run and not self.judge.next_batch_number:
            # The default run has no batches, so its file is deleted.
            self.run.active = False
            self.range_files.delete_run(self.run.name)
        elif self.run.active:
            self.alarms.end_alarm(None, AlarmEvent.RECOVER, "data arrive again")
            self.stop_run()
            self.write_ranges()
        names = chain([str(number)], (f"{number}-{repetition}" for repetition in count(2)))
        self.start_run(self._find_unused_name(names))

    def set_channels_masked(self, channels: Sequence[Channel], masked: bool) -> None:
        """Mask `channels`, or unmask them if `masked` is false. Alarms with another cause stay active."""
        previous_masks = set(self.judge.masks)
        self.judge.set_masks(sorted(previous_masks | set(channels) if masked else previous_masks - set(channels)))
        if changed_channels := sorted(previous_masks ^ set(self.judge.masks)):
            names = "; ".join(f"chamber {group}, layer {layer}, wire {wire}" for group, layer, wire in changed_channels)
            self.event_log.add_entry(f"{'Masked' if masked else 'Unmasked'} {names}.", "control")
            for group in sorted({channel[0] for channel in changed_channels}):
                self._update_masked_alarm(group, masked)
            self._log_tested_fractions(changed_channels)

    def set_table_parts_masked(self, group_names: Iterable[str], columns: Iterable[str], masked: bool) -> None:
        """Mask the groups `group_names` and the features `columns`, or unmask them if `masked` is false."""
        judge = self.judge
        labels = {str(group): group for group in self.calibration.groups}
        groups = {labels.get(name, name) for name in group_names}
        previous_groups, previous_columns = set(judge.masked_groups), set(judge.masked_columns)
        set_operation = set.union if masked else set.difference
        judge.set_table_masks(set_operation(previous_groups, groups), set_operation(previous_columns, columns))
        changed_groups = sorted(previous_groups ^ set(judge.masked_groups))
        changed_columns = sorted(previous_columns ^ set(judge.masked_columns))
        if names := [
            *(f"chamber {group}" for group in changed_groups),
            *(f"column {name}" for name in changed_columns),
        ]:
            self.event_log.add_entry(f"{'Masked' if masked else 'Unmasked'} {'; '.join(names)}.", "control")
        for group in changed_groups:
            self.alarms.interrupt_group(str(group), "it is masked")
            self.run.exclude_group(str(group), judge.latest_time_s)
        for group in self.calibration.groups if changed_columns else ():
            self._update_masked_alarm(group, masked)

    def _update_masked_alarm(self, group: GroupLabel, has_new_masks: bool) -> None:
        """Record `has_new_masks` in the active alarm of `group`, and interrupt it if the judge has cleared it."""
        if alarm := self.alarms.groups[str(group)].active_alarm:
            alarm.has_new_masks |= has_new_masks
            if not self.judge.is_in_alarm(group):
                self.alarms.interrupt_group(str(group), "its masks have changed")

    def _log_tested_fractions(self, channels: Iterable[Channel]) -> None:
        """Log the fraction of events that is tested under the masks, for each group of `channels`."""
        for group in sorted({channel[0] for channel in channels}):
            if not (fraction := self.judge.get_tested_fraction(group)):
                self.alarms.groups[str(group)].last = None
                self.event_log.add_entry(
                    f"Masks leave too few events in chamber {group}, so only its counts are tested."
                )
            elif fraction < 1:
                self.event_log.add_entry(f"Masks leave {fraction:.0%} of the events in chamber {group} to be tested.")

    def prepare_judge(self, calibration: Calibration, path: Path, sample: SourceData | None = None) -> Judge:
        """Create a judge for `calibration`, loaded from `path`, with the current masks. Validate it on `sample`."""
        require(calibration.identity != self.calibration.identity, f"{path}: is the calibration in use.")
        require(
            calibration.has_same_geometry(self.calibration),
            f"{path}: is for other chambers. Start a monitor with a new state for them.",
        )
        if calibration.header.schema.histograms:
            # The lumisections that are already certified lack a new histogram, and would be removed from the list.
            new_names = ", ".join(str(name) for name in calibration.groups if name not in self.calibration.groups)
            require(not new_names, f"{path}: adds the histograms {new_names}. Start a monitor with a new state.")
        if sample is not None:
            Judge(calibration).feed(sample, f"The source, for {path}")
        judge = self._create_judge(calibration)
        judge.set_masks(self.judge.masks)
        judge.set_table_masks(
            set(self.judge.masked_groups) & set(calibration.groups),
            set(self.judge.masked_columns) & set(calibration.columns),
        )
        return judge

    def replace_judge(self, judge: Judge, path: Path | None, origin: str) -> None:
        """Judge the partial batches, and switch to `judge`.

        `path` is its calibration file, or None to use the copy in the state directory. `origin` is logged.
        """
        calibration = judge.calibration
        if self._state:
            copy_path = self._state.get_calibration_path(calibration.identity)
            calibration.save(copy_path)
            path = path or copy_path
        self._interrupt_groups("the calibration has changed")
        # The new judge cannot detect a pause before its first event.
        self.run.close_good_ranges()
        judge.next_batch_number = self.judge.next_batch_number
        self.judge = judge
        earlier_identities = (identity for identity in self._calibration_identities if identity != calibration.identity)
        self._calibration_identities = [*earlier_identities, calibration.identity]
        self.loaded_calibration_path = str(path.absolute()) if path else self.loaded_calibration_path
        self.event_log.add_entry(f"Calibration {calibration.identity[:12]} {origin}.", "control")
        self._update_groups()
        self._log_tested_fractions(judge.masks)
        for warning in calibration.warnings:
            self.event_log.add_entry(warning)
