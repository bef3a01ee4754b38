"""Progress as log lines, which read the same in a terminal and in a rule's log file."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized

log = logging.getLogger("tymbal")
_LOG_INTERVAL_S = 5.0


def configure_logging() -> None:
    """Send tymbal's log lines to standard error."""
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False


def track_progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, and every 5 s log `label` with the completed count. `total` defaults to `len(items)`."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    start_time = last_log_time = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last_log_time >= _LOG_INTERVAL_S:
            last_log_time = now
            estimate = f" of {total}, about {(now - start_time) * (total - count) / count:.0f} s left" if total else ""
            log.info("%s: %d%s", label, count, estimate)
