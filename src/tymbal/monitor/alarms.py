"""Each group's alarm: when it starts and ends, and the verdicts that report it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tymbal.monitor.batch import NO_TIME, TICKS_PER_SECOND
from tymbal.monitor.calibration import CalibrationHeader
from tymbal.monitor.detection.changes import format_data_time
from tymbal.monitor.detection.protocol import Finding, Measurement
from tymbal.monitor.verdict import Change, Verdict
from tymbal.nplm.diagnosis import UNKNOWN

# The columns of `AlarmTracker.status`.
_IS_ACTIVE, _ONSET_S, _HEALTHY_SINCE_S, _BATCH_EVIDENCE = range(4)
_INITIAL_STATUS = 0, np.nan, np.nan, 0
_MIN_P_VALUE = 1e-300


def _convert_to_p_value(z: float) -> float:
    return max(math.erfc(z / math.sqrt(2)) / 2, _MIN_P_VALUE)


class AlarmTracker:
    """Combines the findings of all tests into one alarm per group."""

    def __init__(self, header: CalibrationHeader) -> None:
        self._header = header
        self.status = np.tile(_INITIAL_STATUS, (header.group_count, 1))

    def reset(self, group_index: int) -> None:
        """Clear the alarm, onset, recovery time and evidence of the group `group_index`."""
        self.status[group_index] = _INITIAL_STATUS

    def build_verdict(
        self,
        batch_number: int,
        measurement: Measurement,
        findings: Sequence[Finding],
        bursts: tuple[tuple[int, int, int, int], ...],
    ) -> Verdict:
        """Update the alarm of the group of `measurement` from every test's `findings`, and return the verdict."""
        header, status = self._header, self.status[measurement.group_index]
        start_s, end_s = map(self._convert_to_seconds, measurement.span_ticks)
        finding = Finding.combine(findings)
        tests = finding.tests
        if measurement.evidence is not None:
            status[_BATCH_EVIDENCE] = measurement.evidence
        create_verdict = partial(
            Verdict,
            batch=batch_number,
            chamber=header.schema.groups[measurement.group_index],
            events=measurement.event_count,
            start_s=start_s,
            end_s=end_s,
            t=measurement.t,
            p_value=_convert_to_p_value(measurement.z),
            z=measurement.z,
            evidence=max(float(status[_BATCH_EVIDENCE]), float(bool(tests)), finding.evidence),
            bursts=bursts,
            details=measurement.details,
        )
        was_active = bool(status[_IS_ACTIVE])
        status[_IS_ACTIVE] = bool(tests)
        if not tests:
            # The next fault cannot begin before the run, or before the end of the previous fault.
            if start_s is not None and (was_active or not status[_HEALTHY_SINCE_S] <= start_s):
                status[_HEALTHY_SINCE_S] = start_s
            return create_verdict()
        changes = self._select_changes(finding) if header.has_directions else ()
        if not was_active and start_s is not None:
            onset_s = np.fmax(start_s - max(measurement.lookback_s, 0), status[_HEALTHY_SINCE_S])
            status[_ONSET_S] = np.fmin(onset_s, start_s)
            if changes and changes[0].since_s is not None:
                status[_ONSET_S] = np.fmax(changes[0].since_s, status[_HEALTHY_SINCE_S])
        faults = self._select_known_faults(finding)
        instructions = tuple(header.instructions[name] for name in faults or [UNKNOWN] if name in header.instructions)
        diagnosis = faults
        if not faults:
            diagnosis = tuple(dict.fromkeys(change.kind for change in changes))
            instructions = instructions or tuple(dict.fromkeys(change.advice for change in changes))
        return create_verdict(
            alarm=True,
            new=not was_active,
            since_s=None if end_s is None else float(np.fmin(status[_ONSET_S], end_s)),
            tests=tests,
            diagnosis=diagnosis or (UNKNOWN,),
            features=finding.features,
            channels=finding.channels,
            instructions=instructions,
            changes=changes,
            alarm_p_value=_convert_to_p_value(finding.z) if header.has_directions and finding.z else None,
        )

    def _convert_to_seconds(self, ticks: int) -> float | None:
        return ticks / TICKS_PER_SECOND if self._header.has_times and ticks != NO_TIME else None

    def _select_known_faults(self, finding: Finding) -> tuple[str, ...]:
        # A few dead or hot channels change the event features like a weak group-wide fault, so a local finding is
        # matched only to local examples.
        local_faults = {example.name for example in self._header.examples if example.is_local}
        return tuple(name for name in finding.faults if name in local_faults or not finding.is_local)

    def _select_changes(self, finding: Finding) -> tuple[Change, ...]:
        """Return the changes of `finding`, `dead` and `hot` first, with the onset appended to their text.

        If `finding.is_local` and some changes name channels, only those changes are returned.
        """
        changes = [change for change in finding.changes if change.channels and finding.is_local] or finding.changes
        sorted_changes = sorted(changes, key=lambda change: change.kind not in ("dead", "hot"))
        return tuple(map(self._append_onset, sorted_changes))

    def _append_onset(self, change: Change) -> Change:
        if change.since_s is None or not self._header.has_times:
            return replace(change, since_s=None)
        onset = format_data_time(change.since_s, self._header.schema.time_format)
        return replace(change, text=f"{change.text}, since {onset}")
