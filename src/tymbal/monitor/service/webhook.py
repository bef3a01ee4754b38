"""The delivery of alerts to a webhook, by a background thread. The URL may hold a secret, so it is never logged."""

import threading
from collections import deque
from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import urlsplit

import requests

from tymbal.core.errors import InputError
from tymbal.core.progress import log
from tymbal.monitor.service.alarm import Alert

MAX_PENDING_COUNT = 1000
REQUEST_TIMEOUT_S = 10.0
FIRST_RETRY_DELAY_S = 0.5
MAX_RETRY_DELAY_S = 30.0
FLUSH_TIMEOUT_S = 10.0
_TRANSIENT_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def _parse_host(url: str) -> str:
    """Return the host of `url`, the only part that messages show. Raise `InputError` unless it is an HTTP URL."""
    try:
        parts = urlsplit(requests.Request("POST", url).prepare().url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https"):
        raise InputError("the webhook is not a valid URL. Give one that starts with http:// or https://.")
    return str(parts.hostname)


class Webhook:
    """Posts alerts to `url` as JSON, in order and at least once, starting with the `pending` ones of a checkpoint."""

    def __init__(self, url: str, pending: Iterable[Alert] = ()) -> None:
        self._url = url
        self._name = f"The webhook at {_parse_host(url)}"
        self._pending = deque(pending, MAX_PENDING_COUNT)
        self._condition = threading.Condition()
        self._is_closed = self._has_overflowed = False
        self.has_unsaved_changes = False
        """Whether an alert has left the queue since the last `get_pending_alerts`."""
        self.dropped_count = 0
        """Alerts that the server rejected, or that a full queue displaced."""
        threading.Thread(target=self._deliver_alerts, name="webhook", daemon=True).start()

    @property
    def pending_count(self) -> int:
        return len(self._pending)

    def enqueue_alert(self, alert: Alert) -> None:
        """Queue `alert`, without waiting for the network. A full queue drops its oldest alert."""
        with self._condition:
            is_full = len(self._pending) == MAX_PENDING_COUNT
            if is_full and not self._has_overflowed:
                log.warning("%s has %d undelivered alerts. The oldest are dropped.", self._name, MAX_PENDING_COUNT)
            self._has_overflowed = is_full
            self.dropped_count += is_full
            self._pending.append(alert)
            self._condition.notify_all()

    def get_pending_alerts(self) -> list[Alert]:
        """Return the undelivered alerts, for a checkpoint."""
        with self._condition:
            self.has_unsaved_changes = False
            return list(self._pending)

    def _post_alert(self, alert: Alert) -> str:
        """Post `alert` once. Return the cause of a failure that a retry may fix, or an empty string."""
        try:
            # A redirect would turn the POST into a GET without the alert. The response's body is never read.
            with requests.post(
                self._url, json=alert, timeout=REQUEST_TIMEOUT_S, allow_redirects=False, stream=True
            ) as response:
                status = response.status_code
        except (OSError, ValueError) as error:
            # The text of the error quotes the URL.
            return type(error).__name__
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_CLIENT_ERRORS:
            return f"status {status}"
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            log.warning("%s rejected an alert with status %d. Check its URL.", self._name, status)
            with self._condition:
                self.dropped_count += 1
        return ""

    def _deliver_alerts(self) -> None:
        """Post the queued alerts in order, retrying each with exponential backoff until delivered or rejected."""
        retry_delay_s = 0.0
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._pending or self._is_closed)
                if self._is_closed:
                    return
                alert = self._pending[0]
            failure = self._post_alert(alert)
            with self._condition:
                if failure:
                    if not retry_delay_s:
                        log.warning("%s failed (%s). The alert is retried.", self._name, failure)
                    retry_delay_s = min(2 * retry_delay_s or FIRST_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
                    self._condition.wait_for(lambda: self._is_closed, retry_delay_s)
                    continue
                if self._pending[0] is alert:
                    self._pending.popleft()
                retry_delay_s = 0.0
                self.has_unsaved_changes = True
                self._condition.notify_all()

    def flush_alerts(self) -> None:
        """Wait up to `FLUSH_TIMEOUT_S` seconds for the queue to empty, and report the alerts that remain."""
        with self._condition:
            if not self._condition.wait_for(lambda: not self._pending, FLUSH_TIMEOUT_S):
                log.warning(
                    "%s has not received %d alerts. With --state, the next start posts them.",
                    self._name,
                    len(self._pending),
                )

    def close(self) -> None:
        """Stop the thread after its current request."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
