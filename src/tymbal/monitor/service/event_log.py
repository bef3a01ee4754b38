"""The log of alarms, warnings and operator actions."""

import json
import time
from collections import deque
from collections.abc import Iterable
from typing import Literal

from tymbal.core.progress import log
from tymbal.monitor.service.append_only_log import AppendOnlyLog

_MAX_ENTRY_COUNT = 100


def format_timestamp(unix_time_s: float | None = None) -> str:
    """Format `unix_time_s`, or the current time, as ISO 8601 in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_time_s))


class EventLog:
    """Writes entries to standard error and to `log_file`, and keeps the latest `entries` for the page."""

    def __init__(self, log_file: AppendOnlyLog | None, entries: Iterable[dict[str, str]]) -> None:
        self._log_file = log_file
        self.entries = deque(entries, _MAX_ENTRY_COUNT)
        self.has_unsaved_entries = False

    def add_entry(self, text: str, kind: Literal["alarm", "warning", "control", "info"] = "warning") -> None:
        """Log `text` with the current time. `kind` sets the log level and the colour on the page."""
        entry = {"time": format_timestamp(), "kind": kind, "text": text}
        (log.warning if kind in ("alarm", "warning") else log.info)("%s %s", entry["time"], text)
        self.entries.append(entry)
        self.has_unsaved_entries = True
        if self._log_file:
            self._log_file.append_line(json.dumps(entry))
