"""Generated events, and monitors that run in a thread or in a process that can be killed."""

import json
import multiprocessing
import os
import resource
import signal
import threading
import time
import urllib.error
import urllib.request
from contextlib import ExitStack

import numpy as np
import polars as pl

from tymbal.cli.main import main
from tymbal.drift.decode.numbers import parse_number_lines
from tymbal.monitor.adapters.decoder import StreamDecoder
from tymbal.monitor.service import loop
from tymbal.monitor.service.loop import Monitor
from tymbal.monitor.service.options import ServiceOptions
from tymbal.monitor.web.server import serve_page

BATCH_SIZE = 50
FAULT_NAME = "<img src=x onerror=alert(1)>"
INSTRUCTION = "Call <b>Ada</b> & <script>alert(2)</script>"
_OPENER_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Numba takes a second to start. This call initializes it once for all processes that `spawn_monitor` forks.
parse_number_lines(b"1 2", " ")


def generate_events(event_count, seed, start_s=0.0, shift=0.0):
    """Generate events of two chambers at 100 Hz in total, from `start_s`. `shift` is added to x in chamber 1."""
    rng = np.random.default_rng(seed)
    chamber = np.arange(event_count) % 2
    times = start_s + np.sort(rng.uniform(0, event_count / 100, event_count))
    x, y = rng.normal(size=(2, event_count))
    return pl.DataFrame(
        {"chamber": chamber, "time_s": times.round(5), "x": (x + shift * chamber).round(3), "y": y.round(3)}
    )


def append_rows(path, table):
    with path.open("ab") as file:
        table.write_csv(file, include_header=not file.tell())


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.02)
    return result


class LiveMonitor:
    """A monitor that follows `source` in a thread, and serves its page on loopback."""

    def __init__(self, calibration, source, state, server_options=None, **options):
        self.source = source
        self.state = state
        self._stack = ExitStack()
        options = ServiceOptions(**{"follow": True, "state": state, "silence_s": 1e6} | options)
        self.monitor = self._stack.enter_context(Monitor(calibration, source, options))
        self.url, self.token = self._stack.enter_context(serve_page(self.monitor, 0, **server_options or {}))
        self._thread = threading.Thread(target=self.monitor.run)
        self._thread.start()

    def close(self):
        self.monitor.request_stop()
        self._thread.join()
        self._stack.close()

    def send_request(self, path, body=None, headers=None, method=None):
        """Send a request for `path`, and return the status, text and headers of the response."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | (headers or {})
        try:
            response = _OPENER_WITHOUT_PROXY.open(urllib.request.Request(self.url + path, data, headers, method=method))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode(), response.headers

    def send_control(self, control, **body):
        status, text, _ = self.send_request(f"api/{control}", body)
        assert status == 200, text

    def send_rejected_control(self, control, **body):
        status, text, _ = self.send_request(f"api/{control}", body)
        assert status in (400, 503), text
        return json.loads(text)["error"]

    @property
    def view(self):
        return json.loads(self.send_request("api/state")[1])

    @property
    def states(self):
        return [chamber["state"] for chamber in self.view["chambers"]]

    @property
    def journal(self):
        path = self.state / "journal.jsonl"
        return parse_json_lines(path.read_text().rpartition("\n")[0]) if path.exists() else []

    def feed_events(self, table):
        """Append `table` to the source, and wait until the page shows that it is read."""
        previous_row_count = self.view["source"]["rows"]
        append_rows(self.source, table)
        wait_until(lambda: self.view["source"]["rows"] == previous_row_count + len(table))


def _run_monitor_command(arguments, stdout_path, stderr_path, stdin_path, max_file_size):
    # Small chunks, each followed by a checkpoint, so that kills interrupt every step of saving.
    StreamDecoder.chunk_size_bytes = 8001
    loop._CHECKPOINT_INTERVAL_FACTOR = 0
    os.setsid()
    for descriptor, path in ((1, stdout_path), (2, stderr_path)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    if stdin_path:
        os.dup2(os.open(stdin_path, os.O_RDONLY), 0)
    if max_file_size:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    main(["monitor", *map(str, arguments)])


def spawn_monitor(*arguments, stdout_path, stderr_path, stdin_path=None, max_file_size=None):
    """Start `tymbal monitor` in its own process group, from a fork server that has done the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    process = context.Process(
        target=_run_monitor_command, args=(arguments, stdout_path, stderr_path, stdin_path, max_file_size), daemon=True
    )
    process.start()
    return process
