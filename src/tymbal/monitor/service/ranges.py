"""The good and bad time ranges of each group in a run.

A good range covers only tested events: it ends at a pause in the data, and lists the masks of its batches. A bad range
starts at the estimated onset of the fault, and lasts until a verdict shows that the data are healthy.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import polars as pl

from tymbal.monitor.service.alarm import Alert, Record
from tymbal.monitor.service.event_log import format_timestamp

MAX_ROW_COUNT = 1000
"""A run with more completed ranges continues in another file, which bounds the size of a checkpoint."""
_MAX_PAUSE_COUNT = 100
SCHEMA = {
    "chamber": pl.String,
    "quality": pl.String,
    "start_s": pl.Float64,
    "end_s": pl.Float64,
    "first_batch": pl.Int64,
    "last_batch": pl.Int64,
    "diagnosis": pl.String,
    "judged_from": pl.String,
    "judged_until": pl.String,
    "masks": pl.String,
    "start_utc": pl.String,
    "end_utc": pl.String,
    "alarm": pl.Int64,
    "ending": pl.String,
}
# Data times from 2001 to 2106 are dates.
_DATE_RANGE_S = 1e9, 2.0**32

type Row = dict[str, Any]


@dataclass
class GroupCursor:
    """The position of one group in its run. Times are data times in seconds."""

    row_index: int | None = None
    """The group's open range, which the next verdict may extend."""
    batch_start_s: float | None = None
    """The start of the latest batch of events. An earlier start of the next batch indicates a time reversal."""
    alarm_end_s: float | None = None
    """The end of the latest alarm verdict."""
    masks: list[str] | None = None
    """The masked channels at the end of the latest batch of events."""
    pauses: list[list[float]] = field(default_factory=list)
    """The start and end of each interval that the next good batches must not certify."""

    def add_pause(self, start_s: float, end_s: float) -> None:
        """Append the pause from `start_s` to `end_s`. At `_MAX_PAUSE_COUNT` pauses, merge it with the last one."""
        if len(self.pauses) >= _MAX_PAUSE_COUNT:
            last_start_s, last_end_s = self.pauses.pop()
            start_s, end_s = min(start_s, last_start_s), max(end_s, last_end_s)
        self.pauses.append([start_s, end_s])


def _extend_row(row: Row, end_s: float | None) -> None:
    if end_s is not None:
        row["start_s"] = end_s if row["start_s"] is None else row["start_s"]
        row["end_s"] = end_s if row["end_s"] is None else max(end_s, row["end_s"])


@dataclass
class Run:
    """A run and its ranges. `rows` are those of the current file, which is number `part` of the run."""

    name: str
    active: bool = True
    part: int = 1
    rows: list[Row] = field(default_factory=list)
    cursors: dict[str, GroupCursor] = field(default_factory=dict)
    silence_index: int | None = None
    """The row of the latest silence of the source."""
    clock_offset_s: float | None = None
    """Unix time minus data time since the latest pause or step back, or None if the source is not live."""

    def get_state(self) -> dict[str, Any]:
        """Return the fields as JSON values, for a checkpoint."""
        return vars(self) | {"cursors": {group: asdict(cursor) for group, cursor in self.cursors.items()}}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Build a run from `state`, the result of `get_state` or its equivalent in monitor state 2."""
        if "open" in state:
            cursors = {group: GroupCursor(*position) for group, position in state["open"].items()}
            silence_index = cursors.pop("", GroupCursor()).row_index
            return cls(state["name"], state["active"], state["part"], state["rows"], cursors, silence_index)
        return cls(**{**state, "cursors": {group: GroupCursor(**values) for group, values in state["cursors"].items()}})

    @property
    def file_name(self) -> str:
        return f"{self.name}.csv" if self.part == 1 else f"{self.name}+{self.part}.csv"

    def set_groups(self, groups: Iterable[str]) -> None:
        """Set the tracked groups to `groups`, preserving the cursors of those that are already tracked."""
        self.cursors = {group: self.cursors.get(group) or GroupCursor() for group in groups}

    def _get_open_row(self, group: str, quality: str) -> Row | None:
        index = self.cursors[group].row_index
        return self.rows[index] if index is not None and self.rows[index]["quality"] == quality else None

    def _open_row(self, group: str, quality: str, start_s: float | None, batch: int, timestamp: str) -> Row:
        row = {"chamber": group, "quality": quality, "start_s": start_s, "end_s": start_s}
        row |= {"first_batch": batch, "last_batch": batch, "judged_from": timestamp, "judged_until": timestamp}
        self.cursors[group].row_index = len(self.rows)
        self.rows.append(row)
        return row

    def update_clock_offset(self, offset_s: float) -> None:
        """Keep the minimum of `offset_s`, which is arrival time minus data time: it has the lowest latency."""
        self.clock_offset_s = offset_s if self.clock_offset_s is None else min(offset_s, self.clock_offset_s)

    def _freeze_clock_offset(self) -> None:
        """Store the clock offset in the existing rows and reset it, because data time may be discontinuous."""
        if self.clock_offset_s is not None:
            for row in self.rows:
                row.setdefault("clock_offset_s", self.clock_offset_s)
            self.clock_offset_s = None

    def add_pause(self, start_s: float, end_s: float) -> None:
        """Record that no group had data from `start_s` to `end_s`."""
        self._freeze_clock_offset()
        for cursor in self.cursors.values():
            cursor.add_pause(start_s, end_s)

    def close_good_ranges(self) -> None:
        """Close all open good ranges, because the next batches may not be contiguous with them."""
        for group, cursor in self.cursors.items():
            if self._get_open_row(group, "good"):
                cursor.row_index = None

    def exclude_group(self, group: str, end_s: float | None) -> None:
        """Close the good range of `group`, and exclude the data up to `end_s` from its later good ranges."""
        cursor = self.cursors[group]
        if self._get_open_row(group, "good"):
            cursor.row_index = None
        if end_s is not None:
            cursor.add_pause(min(cursor.batch_start_s or 0.0, end_s), end_s)

    def add_verdict(self, record: Record, timestamp: str, masks: list[str], alarm_id: int | None) -> None:
        """Update the ranges with the verdict `record`, computed at `timestamp` under its group's `masks`.

        `alarm_id` identifies the alarm that is active in the group after the verdict, if there is one.
        """
        group = str(record["chamber"])
        cursor = self.cursors[group]
        if record["events"] and record["start_s"] is not None:
            if cursor.batch_start_s is not None and record["start_s"] < cursor.batch_start_s:
                cursor.row_index = None
                self._freeze_clock_offset()
                self._restart_bad_ranges(record, timestamp)
            cursor.batch_start_s = record["start_s"]
        if alarm_id is not None:
            self._add_alarm(group, record, timestamp, alarm_id)
        elif record["events"]:
            self._add_good_batch(group, record, timestamp, masks)
        else:
            self._add_count_recovery(group, record["end_s"])
        if record["events"]:
            cursor.masks = masks
            cursor.pauses = [pause for pause in cursor.pauses if record["end_s"] is None or pause[0] >= record["end_s"]]
        self.extend_bad_ranges(record["end_s"], timestamp, record["batch"])

    def _add_alarm(self, group: str, record: Record, timestamp: str, alarm_id: int) -> None:
        if not (row := self._get_open_row(group, "bad")):
            onset_s = record["since_s"] if record["new"] and record["since_s"] is not None else record["start_s"]
            if onset_s is not None and record["end_s"] is not None:
                onset_s = self._truncate_good_ranges(group, onset_s, record["end_s"])
            row = self._open_row(group, "bad", onset_s, record["batch"], timestamp)
        _extend_row(row, record["end_s"])
        row.update(last_batch=record["batch"], judged_until=timestamp, diagnosis=" or ".join(record["diagnosis"]))
        row.update(alarm=alarm_id, ending=None)
        self.cursors[group].alarm_end_s = record["end_s"]

    def record_alarm_end(self, alert: Alert) -> None:
        """Set `ending` in the rows of the alarm of `alert` to "recovered", or to the reason of the interruption."""
        for row in self.rows:
            if row.get("alarm") == alert["alarm"]:
                row["ending"] = "recovered" if alert["recovered"] else alert["reason"]
        if alert["chamber"] is None:
            self.extend_silence(alert["time"])

    def _truncate_good_ranges(self, group: str, onset_s: float, alarm_end_s: float) -> float:
        """Truncate the good ranges of `group` before `alarm_end_s` at `onset_s`. Return the bad range's start."""
        bad_start_s = onset_s
        following_row: Row | None = None
        for row in (row for row in reversed(self.rows) if row["chamber"] == group):
            limit_s = following_row["start_s"] if following_row else alarm_end_s
            if row["quality"] == "bad" or row["end_s"] is None or row["end_s"] > limit_s:
                break
            if following_row:
                # The onset is estimated in live time, which excludes the pause between two ranges.
                onset_s -= limit_s - row["end_s"]
            bad_start_s = row["end_s"] = min(max(onset_s, row["start_s"]), row["end_s"])
            if onset_s >= row["start_s"]:
                break
            following_row = row
        return bad_start_s

    def _add_count_recovery(self, group: str, end_s: float | None) -> None:
        """Close the bad range of `group` at `end_s`, the end of a healthy counting window without events."""
        if row := self._get_open_row(group, "bad"):
            _extend_row(row, end_s)
            self.cursors[group].row_index = None
            if end_s is not None:
                # The next batch may start with events from before the fault.
                self.cursors[group].add_pause(min(row["start_s"], end_s), end_s)

    def _add_good_batch(self, group: str, record: Record, timestamp: str, masks: list[str]) -> None:
        cursor = self.cursors[group]
        start_s, end_s = record["start_s"], record["end_s"]
        # A batch during which the masks changed was tested under both sets.
        masks_text = "; ".join(dict.fromkeys([*masks, *(cursor.masks or ())])) or None
        row = self._get_open_row(group, "good")
        if row and row.get("masks") != masks_text:
            start_s = row["end_s"]
            row = None
        if (bad_row := self._get_open_row(group, "bad")) and start_s is not None:
            # Events from before a mask change are bad, even if they pass the test under the new masks.
            start_s = start_s if cursor.masks in (None, masks) or end_s is None else end_s
            if cursor.alarm_end_s is not None:
                start_s = max(start_s, cursor.alarm_end_s)
            bad_row["end_s"] = start_s
        row = row or self._open_row(group, "good", start_s, record["batch"], timestamp)
        fields = {"last_batch": record["batch"], "judged_until": timestamp, "masks": masks_text}
        for pause_start_s, pause_end_s in sorted(cursor.pauses):
            if None not in (end_s, row["end_s"]) and pause_start_s < end_s and pause_end_s > row["end_s"]:
                _extend_row(row, pause_start_s)
                row.update(fields)
                row = self._open_row(group, "good", pause_end_s, record["batch"], timestamp)
                cursor.batch_start_s = pause_end_s
        _extend_row(row, end_s)
        row.update(fields)

    def _restart_bad_ranges(self, record: Record, timestamp: str) -> None:
        """Continue in a new row each open bad range that starts after `record` ends, as after a time reversal."""
        for group, cursor in self.cursors.items():
            row = self._get_open_row(group, "bad")
            if row and None not in (row["start_s"], record["end_s"]) and record["end_s"] < row["start_s"]:
                new_row = self._open_row(group, "bad", record["start_s"], record["batch"], timestamp)
                new_row.update({name: row.get(name) for name in ("diagnosis", "alarm", "ending")})
                cursor.alarm_end_s = None

    def extend_bad_ranges(self, end_s: float | None, timestamp: str, batch: int | None = None) -> None:
        """Extend all open bad ranges to `end_s`, or to `batch` if `end_s` is None. Dead groups have no verdicts."""
        for group in self.cursors:
            if row := self._get_open_row(group, "bad"):
                _extend_row(row, end_s)
                row["judged_until"] = timestamp
                if end_s is None and batch is not None:
                    row["last_batch"] = batch

    def start_silence(self, batch: int, start_timestamp: str, timestamp: str, alarm_id: int) -> None:
        """Add a bad range of `alarm_id` for all groups, from `start_timestamp` to `timestamp`, without data times."""
        self.close_good_ranges()
        self.silence_index = len(self.rows)
        row: Row = {"chamber": "all", "quality": "bad", "start_s": None, "end_s": None, "diagnosis": "silent"}
        row |= {"alarm": alarm_id}
        self.rows.append(
            row | {"first_batch": batch, "last_batch": batch, "judged_from": start_timestamp, "judged_until": timestamp}
        )

    def extend_silence(self, timestamp: str) -> None:
        """Extend the range of the latest silence to `timestamp`."""
        if self.silence_index is not None:
            self.rows[self.silence_index]["judged_until"] = timestamp

    def _list_open_indices(self) -> list[int]:
        return sorted({cursor.row_index for cursor in self.cursors.values() if cursor.row_index is not None})

    def list_completed_rows(self) -> list[Row]:
        """List the rows of the current file that are not the open range of a group."""
        open_indices = set(self._list_open_indices())
        return [row for index, row in enumerate(self.rows) if index not in open_indices]

    def start_next_file(self) -> None:
        """Drop the completed rows, once they are written, and continue the open ranges in the next file."""
        open_indices = self._list_open_indices()
        self.rows = [self.rows[index] for index in open_indices]
        self.part += 1
        self.silence_index = None
        for cursor in self.cursors.values():
            if cursor.row_index is not None:
                cursor.row_index = open_indices.index(cursor.row_index)


def _add_utc_times(row: Row, clock_offset_s: float | None) -> Row:
    """Return a copy of `row` with `start_utc` and `end_utc`, if they are known. See `Run.clock_offset_s`."""
    if row["start_s"] is None or row["end_s"] is None:
        return row | {"start_utc": row["judged_from"], "end_utc": row["judged_until"]}
    is_date = _DATE_RANGE_S[0] <= row["start_s"] < _DATE_RANGE_S[1]
    offset_s = 0.0 if is_date else row.get("clock_offset_s", clock_offset_s)
    if offset_s is None:
        return row
    return row | {f"{edge}_utc": format_timestamp(row[f"{edge}_s"] + offset_s) for edge in ("start", "end")}


def build_range_table(run_name: str, rows: list[Row], clock_offset_s: float | None = None) -> pl.DataFrame:
    """Build the table of `rows` for the run `run_name`, sorted by group and then by batch.

    `clock_offset_s` converts the data times of the rows that have no offset of their own to Unix time.
    """
    rows = [_add_utc_times(row, clock_offset_s) for row in rows]
    table = pl.DataFrame(rows, SCHEMA).sort("chamber", "first_batch", maintain_order=True)
    # A good range has zero length if a fault began before it, or if a pause begins where it does.
    is_empty = (pl.col("quality") == "good") & (pl.col("start_s") == pl.col("end_s")).fill_null(False)
    return table.filter(~is_empty).select(pl.lit(run_name).alias("run"), pl.all())
