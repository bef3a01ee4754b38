"""The plots of a group: its current ones, and a snapshot for each alarm in the list."""

import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tymbal.monitor.batch import GroupLabel
from tymbal.monitor.judge import Judge
from tymbal.monitor.service.alarm_registry import MAX_ALARM_COUNT
from tymbal.monitor.service.state_directory import ComponentState
from tymbal.monitor.verdict import Verdict

# Every checkpoint rewrites the snapshots.
_MAX_TOTAL_BYTES = 2 << 20
# A snapshot is replaced when the evidence has grown by this factor, so it shows the fault and not its start or end.
_EVIDENCE_FACTOR = 1.5


def compute_occupancy(judge: Judge) -> dict[str, list[Any]] | None:
    """Return `Judge.compute_occupancy` of `judge` as JSON values."""
    occupancy = judge.compute_occupancy()
    return {name: np.nan_to_num(values).tolist() for name, values in occupancy.items()} if occupancy else None


def compute_plots(judge: Judge, group: GroupLabel) -> dict[str, Any]:
    """Compute the current `histograms` and `occupancy` of `group` from `judge`, as JSON values."""
    occupancy = compute_occupancy(judge)
    group_index = judge.calibration.groups.index(group)
    return {
        "histograms": judge.compute_histograms(group),
        "occupancy": occupancy and {name: values[group_index] for name, values in occupancy.items()},
    }


class SnapshotStore:
    """Keeps the plots of each recent alarm, as compressed JSON.

    A fault can start and end within one chunk, so the plots are captured at each verdict, during `Judge.feed`.
    """

    def __init__(self, saved_state: ComponentState | None, is_enabled: bool) -> None:
        meta, arrays = saved_state or ({"ids": [], "sizes": []}, {"data": np.empty(0, np.uint8)})
        parts = np.split(arrays["data"], np.cumsum(meta["sizes"], dtype=np.int64))[:-1]
        self._snapshots: dict[int, bytes] = dict(zip(meta["ids"], (part.tobytes() for part in parts), strict=True))
        self._severities: dict[str, Sequence[float]] = meta.get("severities", {})
        """For each group, the evidence and the number of channels in alarm at its latest snapshot."""
        self._pending_snapshots: dict[int, bytes] = {}
        self.is_enabled = is_enabled
        """Whether plots are captured. Without a page or a state directory, nothing could show them."""

    def get_state(self) -> ComponentState:
        """Return the snapshots, for a checkpoint."""
        meta = {
            "ids": list(self._snapshots),
            "sizes": [len(snapshot) for snapshot in self._snapshots.values()],
            "severities": self._severities,
        }
        return meta, {"data": np.frombuffer(b"".join(self._snapshots.values()), np.uint8)}

    def capture_plots(self, judge: Judge, verdict: Verdict) -> None:
        """Capture the plots of `judge` if `verdict` starts an alarm, or has higher evidence or more channels."""
        if not (verdict.alarm and self.is_enabled):
            return
        group = str(verdict.chamber)
        evidence, channel_count = self._severities.get(group, (0, 0))
        if verdict.new or verdict.evidence > _EVIDENCE_FACTOR * evidence or len(verdict.channels) > channel_count:
            self._severities[group] = verdict.evidence, len(verdict.channels)
            snapshot = compute_plots(judge, verdict.chamber) | {"verdict": verdict.to_record()}
            self._pending_snapshots[verdict.batch] = zlib.compress(json.dumps(snapshot).encode(), 1)

    def assign_snapshot(self, batch: int, alarm_id: int) -> None:
        """Store the pending snapshot of `batch`, if any, under `alarm_id`, and evict the oldest over the limits."""
        if snapshot := self._pending_snapshots.pop(batch, None):
            self._snapshots[alarm_id] = snapshot
            while len(self._snapshots) > 1 and (
                len(self._snapshots) > MAX_ALARM_COUNT or sum(map(len, self._snapshots.values())) > _MAX_TOTAL_BYTES
            ):
                del self._snapshots[min(self._snapshots)]

    def get_snapshot(self, alarm_id: int) -> dict[str, Any]:
        """Return the `histograms`, `occupancy` and `verdict` stored for `alarm_id`, or an empty dictionary."""
        snapshot = self._snapshots.get(alarm_id)
        return json.loads(zlib.decompress(snapshot)) if snapshot else {}
