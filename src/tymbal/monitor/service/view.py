"""A JSON snapshot of the monitor, for the page and the metrics."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tymbal.core.errors import InputError
from tymbal.monitor.service.alarm import AlarmState
from tymbal.monitor.service.group_status import GroupStatus
from tymbal.monitor.service.output import format_cause
from tymbal.monitor.service.plots import compute_occupancy, compute_plots
from tymbal.monitor.service.run_controller import RunController
from tymbal.monitor.service.source_reader import SourceReader

_NO_RECENT_DATA = {"recent": None, "events": 0, "deviating": None}


def _build_status_view(status: GroupStatus, has_data: bool, is_masked: bool = False) -> dict[str, Any]:
    """Build the JSON view of `status` and its displayed alarm. `last` is None unless `has_data` is true."""
    alarm = None if status.state is AlarmState.CLOSED else status.latest_alarm
    last_verdict = status.last if has_data else None
    idle_state = "masked" if is_masked else "good" if last_verdict else "waiting"
    return status.to_dict() | {
        "last": last_verdict,
        "state": alarm.state if alarm else idle_state,
        "active": status.state.is_active,
        "acknowledged": status.state is AlarmState.ACKNOWLEDGED,
        "unacknowledged": status.state.needs_acknowledgement,
        "alarm_id": alarm and alarm.id,
        "alarm": alarm and alarm.verdict,
        "raised": alarm and alarm.raised,
        "ended": alarm and alarm.ended,
    }


def _has_current_data(controller: RunController) -> bool:
    return controller.run.active and not controller.alarms.source.state.is_active


def build_plot_view(controller: RunController, group_names: Iterable[str]) -> dict[str, Any]:
    """Build the `history` and the current plots of each group in `group_names`. Unknown names are ignored.

    For a group without current data, the histograms contain only the reference.
    """
    labels = {str(group): group for group in controller.calibration.groups}
    view: dict[str, dict[str, Any]] = {}
    for name in filter(labels.__contains__, group_names):
        status = controller.alarms.groups[name]
        view[name] = compute_plots(controller.judge, labels[name]) | {"history": list(status.history)}
        if not (status.last and _has_current_data(controller)):
            histograms = view[name]["histograms"]
            view[name]["histograms"] = {title: values | _NO_RECENT_DATA for title, values in histograms.items()}
    return view


def build_alarm_view(controller: RunController, alarm_id: int) -> dict[str, Any]:
    """Return the fields of the alarm `alarm_id`, with its stored snapshot under the key `plots`."""
    for alarm in controller.alarms.history:
        if alarm.id == alarm_id:
            return vars(alarm) | {"plots": controller.snapshots.get_snapshot(alarm_id)}
    raise InputError(f"There is no alarm {alarm_id} in the list.")


def build_view(controller: RunController, reader: SourceReader, calibration_path: Path) -> dict[str, Any]:
    """Build a snapshot of `controller` and `reader`. It shares no mutable data, so another thread may read it."""
    calibration = controller.calibration
    schema = calibration.header.schema
    judge = controller.judge
    run = controller.run
    has_data = _has_current_data(controller)
    last_data_time_s = controller.last_data_unix_time_s
    return {
        "time": time.time(),
        "batches": judge.next_batch_number,
        "group_noun": "" if schema.histograms else schema.group_column or "chamber",
        "data_time_s": judge.latest_time_s,
        "run": {
            "name": run.name,
            "active": run.active,
            "ranges": [dict(row) for row in run.rows],
            "file": run.file_name,
            "clock_offset_s": run.clock_offset_s,
        },
        "runs": list(controller.range_files.run_names | {run.name: None}),
        "run_starts": list(controller.run_starts),
        "calibration": {
            "file": str(calibration_path),
            "identity": calibration.identity[:12],
            "promise": calibration.false_alarm_description,
            "has_times": calibration.has_times,
            "batch_size": calibration.batch_size,
            "warnings": calibration.warnings,
        },
        "source": {
            **_build_status_view(controller.alarms.source, has_data),
            **reader.counts,
            "name": reader.name,
            "file": reader.decoder.name,
            "last_data_time": last_data_time_s,
            "quiet_s": time.time() - last_data_time_s if last_data_time_s else time.monotonic() - reader.last_data_time,
            "behind": reader.is_behind,
            "backlog_bytes": reader.source.get_backlog_bytes(),
            "hits": reader.decoder.hit_count,
            "rows": reader.decoder.row_count,
            "corrupt": reader.decoder.corrupt_count,
            "duplicates": reader.decoder.duplicate_count,
            "strays": judge.unknown_group_count,
            "time_jumps": reader.decoder.time_jump_count,
        },
        "chambers": [
            {
                "name": group,
                "tested_share": judge.get_tested_fraction(group),
                **_build_status_view(controller.alarms.groups[str(group)], has_data, group in judge.masked_groups),
            }
            for group in calibration.groups
        ],
        "alarms": [
            {name: getattr(alarm, name) for name in ("id", "chamber", "run", "start_time", "state", "ended")}
            | {"cause": format_cause(alarm.verdict)}
            for alarm in controller.alarms.history
        ],
        "occupancy": compute_occupancy(judge),
        "columns": [feature.name for feature in schema.features if feature.statistic != "condition"],
        "masks": judge.masks,
        "masked_chambers": judge.masked_groups,
        "masked_columns": judge.masked_columns,
        "log": list(controller.event_log.entries),
        "bursts": controller.alarms.burst_count,
        "last_burst": controller.alarms.last_burst,
    }
