"""The monitor's main loop, in one thread: read, judge, save a checkpoint, print, and execute commands."""

import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tymbal.core.errors import InputError, TymbalError, require
from tymbal.core.progress import log
from tymbal.monitor.calibration import load
from tymbal.monitor.judge import Judge
from tymbal.monitor.service.options import ServiceOptions
from tymbal.monitor.service.output import print_lines
from tymbal.monitor.service.relay_client import RelayClient
from tymbal.monitor.service.run_controller import RunController
from tymbal.monitor.service.source_reader import SourceReader
from tymbal.monitor.service.state_directory import StateDirectory
from tymbal.monitor.service.view import build_view

if TYPE_CHECKING:
    from tymbal.monitor.service.webhook import Webhook

_POLL_INTERVAL_S = 0.1
_VIEW_INTERVAL_S = 0.5
_RETRY_INTERVAL_S = 1.0
# Data that have produced no verdict yet need a checkpoint only to shorten a restart.
_IDLE_CHECKPOINT_INTERVAL_S = 5.0
# The interval between checkpoints is this multiple of a checkpoint's duration, up to the limit below.
_CHECKPOINT_INTERVAL_FACTOR = 20
_MAX_CHECKPOINT_INTERVAL_S = 2.0


@dataclass(frozen=True)
class _Request:
    """A function that another thread has queued for the loop."""

    function: Callable[[Monitor], Any]
    is_read_only: bool
    is_cancelled: Callable[[], bool] = lambda: False
    future: Future[Any] = field(default_factory=Future)


class Monitor:
    """A context manager that judges `source` against the calibration at `calibration_path`.

    Other threads may call `submit_command`, `submit_query` and `request_stop`, and read `view`.
    """

    def __init__(self, calibration_path: str | Path, source: str | Path, options: ServiceOptions) -> None:
        self._initial_calibration_path = calibration_path
        self._options = options
        for directory in filter(None, (options.state, options.runs)):
            require(
                directory.resolve() != Path(source).resolve(),
                f"{directory}: is also the source. Name another output directory.",
            )
            require(directory.is_dir() or not directory.exists(), f"{directory}: is a file. Name a directory to write.")
        calibration = load(calibration_path)
        with ExitStack() as stack:
            self._state = stack.enter_context(closing(StateDirectory(options.state))) if options.state else None
            self.controller = RunController(calibration, options, self._state)
            stack.callback(self.controller.range_files.close)
            self.reader = SourceReader(source, options, self.controller, self._state)
            stack.callback(self.reader.source.close)
            self._webhook = self._start_webhook(options.webhook_url) if options.webhook_url else None
            if self._webhook:
                stack.callback(self._webhook.close)
            self._exit_stack = stack.pop_all()
        self._relay: RelayClient | None = None
        self._requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self._current_request: _Request | None = None
        self._is_stop_requested = self._has_unsaved_data = False
        self._last_checkpoint_time = self._last_view_time = time.monotonic()
        self._last_checkpoint_batch = self.controller.judge.next_batch_number
        self._checkpoint_duration_s = self.total_checkpoint_duration_s = 0.0
        self.io_error_message = ""
        """The I/O error that suspends the monitor, or an empty string."""
        self._suspension_record: dict[str, Any] = {}
        """The record that replaces the verdict in suspension alerts."""
        self.view: dict[str, Any] = {}
        """The snapshot for the page and the metrics, empty until `refresh_view`. It is replaced, never modified."""

    def _start_webhook(self, url: str) -> Webhook:
        """Start to post alerts to `url`, beginning with those that the previous process did not deliver."""
        # A monitor without a webhook avoids the import time of the HTTP client.
        from tymbal.monitor.service.webhook import Webhook

        saved_state = self._state and self._state.saved_states.get("webhook")
        webhook = Webhook(url, saved_state[0]["pending"] if saved_state else ())
        self.controller.alarms.listeners.append(webhook.enqueue_alert)
        return webhook

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def request_stop(self) -> None:
        """Make `run` save a checkpoint and return. A signal handler may call this."""
        self._is_stop_requested = True

    def submit_command(
        self, command: Callable[[Monitor], None], is_cancelled: Callable[[], bool] = lambda: False
    ) -> Future[None]:
        """Queue `command` for execution between two chunks. The future completes once its effect is saved.

        The command is skipped if `is_cancelled` returns true when it is dequeued.
        """
        self._requests.put(request := _Request(command, is_read_only=False, is_cancelled=is_cancelled))
        return request.future

    def submit_query[Result](self, query: Callable[[Monitor], Result]) -> Future[Result]:
        """Queue the read-only function `query` for execution between two chunks, and return its future."""
        self._requests.put(request := _Request(query, is_read_only=True))
        return request.future

    def _require_not_cancelled(self) -> None:
        if self._current_request and self._current_request.is_cancelled():
            raise TymbalError("The command was cancelled, and nothing was done.")

    @property
    def calibration_path(self) -> Path:
        """The file from which the current calibration was loaded."""
        return Path(self.controller.loaded_calibration_path or self._initial_calibration_path)

    def load_calibration(self, path: Path) -> None:
        """Switch to the calibration in the file `path`."""
        # Opening a pipe would block the loop.
        require(path.is_file(), f"{path}: no such file. Give the path of a calibration on the monitor's machine.")
        judge = self.controller.prepare_judge(load(path), path, self.reader.recent_data)
        self._replace_judge(judge, path, f"is loaded from {path}")

    def accept_recent_data(self, **bounds: Any) -> None:
        """Extend the calibration with the recent data within `bounds`; see `Judge.accept_recent_data`."""
        judge = self.controller.prepare_judge(self.controller.judge.accept_recent_data(**bounds), self.calibration_path)
        description = ", ".join(f"{name} = {value}" for name, value in bounds.items() if value is not None)
        note = "" if self._state else ". Without --state, it lasts until the monitor exits"
        self._replace_judge(judge, None, f"accepts recent data ({description}) as a new running condition{note}")

    def _replace_judge(self, judge: Judge, path: Path | None, origin: str) -> None:
        # Fitting the tests of `judge` may have taken seconds.
        self._require_not_cancelled()
        self.controller.replace_judge(judge, path, origin)
        self.reader.create_decoder(self.reader.decoder.get_state())

    def start_run(self, name: str | None) -> None:
        """Start the run `name`, and restart the silence timer."""
        self.controller.start_run(name)
        self.reader.last_data_time = time.monotonic()

    def refresh_view(self) -> None:
        """Replace `view` with a current snapshot."""
        loop_status = {
            "trouble": self.io_error_message,
            "save_seconds": self.total_checkpoint_duration_s,
            "webhook_pending": self._webhook.pending_count if self._webhook else 0,
            "webhook_dropped": self._webhook.dropped_count if self._webhook else 0,
        }
        self.view = build_view(self.controller, self.reader, self.calibration_path) | loop_status
        self._last_view_time = time.monotonic()

    def _write_logs(self, state: StateDirectory) -> None:
        """Write the pending journal and log lines of `state`, and send the journal lines to the relay process."""
        if self._options.as_json and not self._relay:
            self._relay = self._exit_stack.enter_context(closing(RelayClient(state.journal, state.printed_offset_path)))
        if self._relay:
            self._relay.enqueue_pending_lines()
        state.journal.write_pending()
        if self._relay:
            self._relay.release_lines()
        state.log.write_pending()

    def _save_checkpoint(self) -> None:
        """Save a checkpoint, and then write the logs and ranges and print the pending output."""
        start_time = time.monotonic()
        controller = self.controller
        self._has_unsaved_data = True
        alerts = self._webhook.get_pending_alerts() if self._webhook else []
        if self._state:
            states = controller.get_state() | self.reader.get_state()
            self._state.save_checkpoint(states | {"webhook": ({"pending": alerts}, {})})
        self.reader.source.commit()
        # One more checkpoint records that these lines are written, so a restart after a rotation cannot repeat them.
        has_pending_lines = bool(self._state and (self._state.journal.pending or self._state.log.pending))
        if self._state:
            self._write_logs(self._state)
        controller.write_ranges()
        self._has_unsaved_data = has_pending_lines
        controller.event_log.has_unsaved_entries = False
        self._last_checkpoint_time = time.monotonic()
        self._last_checkpoint_batch = controller.judge.next_batch_number
        self._checkpoint_duration_s = self._last_checkpoint_time - start_time
        self.total_checkpoint_duration_s += self._checkpoint_duration_s
        if controller.pending_output:
            print_lines(controller.pending_output)
            controller.pending_output = []

    def _is_checkpoint_due(self) -> bool:
        controller = self.controller
        elapsed_s = time.monotonic() - self._last_checkpoint_time
        has_new_batches = controller.judge.next_batch_number > self._last_checkpoint_batch
        has_delivered_alerts = self._webhook and self._webhook.has_unsaved_changes
        if has_new_batches or has_delivered_alerts or controller.event_log.has_unsaved_entries:
            max_interval_s = max(_MAX_CHECKPOINT_INTERVAL_S, 4 * self._checkpoint_duration_s)
            return elapsed_s >= min(_CHECKPOINT_INTERVAL_FACTOR * self._checkpoint_duration_s, max_interval_s)
        has_changes = self._has_unsaved_data or controller.alarms.source.state.is_active
        return has_changes and elapsed_s >= _IDLE_CHECKPOINT_INTERVAL_S

    def _execute_requests(self, timeout_s: float) -> None:
        """Execute all queued requests. If the queue is empty, wait up to `timeout_s` seconds for one."""
        with suppress(queue.Empty):
            for _ in range(max(self._requests.qsize(), 1)):
                self._execute_request(self._requests.get(timeout=timeout_s))

    def _execute_request(self, request: _Request) -> None:
        future = request.future
        if not future.set_running_or_notify_cancel():
            return
        self._current_request = request
        try:
            self._require_not_cancelled()
            if self.io_error_message and not request.is_read_only:
                raise TymbalError(f"Nothing can be changed now. {self.io_error_message}")
            result = request.function(self)
        except (TymbalError, OSError) as error:
            future.set_exception(error)
            return
        finally:
            self._current_request = None
        if request.is_read_only:
            future.set_result(result)
            return
        try:
            self._save_checkpoint()
        except OSError as error:
            future.set_exception(TymbalError(f"The command was executed, but could not be saved yet ({error})."))
            raise
        if self.view:
            self.refresh_view()
        future.set_result(None)

    def _run_iteration(self) -> None:
        """Process one chunk, save a checkpoint if one is due, and execute the queued requests."""
        source = self.reader.source
        if self.io_error_message:
            self._save_checkpoint()
        try:
            has_data = self.reader.process_next_chunk()
        except InputError:
            if self._state and self.reader.kind == "pipe":
                # The spooled data would raise the same error at each restart.
                self._state.spool_path.unlink(missing_ok=True)
            raise
        self._has_unsaved_data |= has_data
        if self.io_error_message:
            self.io_error_message = ""
            text = "The monitor resumes from where it was suspended."
            self.controller.alarms.publish_alert("end", self._suspension_record, text)
        if source.needs_checkpoint or self._is_checkpoint_due():
            self._save_checkpoint()
        self._execute_requests(_POLL_INTERVAL_S if source.caught_up and not source.ended and not has_data else 0)
        if has_data and source.caught_up and self._options.follow:
            self._execute_requests(_POLL_INTERVAL_S / 2)

    def _wait_after_io_error(self, error: OSError) -> None:
        """Suspend a live monitor for one retry interval after `error`. In a replay, raise `TymbalError`."""
        cause = str(error).rstrip(".")
        if not self.reader.is_live:
            remedy = ", and will resume from its last checkpoint" if self._state else ""
            raise TymbalError(f"{cause}. The monitor stops{remedy}.") from error
        if not self.io_error_message:
            self.io_error_message = f"The monitor is suspended, and judges nothing until this is fixed: {cause}."
            controller = self.controller
            self._suspension_record = {"run": controller.run.name, "batch": controller.judge.next_batch_number}
            self._suspension_record |= {"chamber": None, "diagnosis": ["suspended"]}
            controller.alarms.publish_alert("start", self._suspension_record, self.io_error_message)
        self._execute_requests(_RETRY_INTERVAL_S)

    def _log_startup(self) -> None:
        controller = self.controller
        run = controller.run
        if self._state and self._state.saved_states:
            batch = controller.judge.next_batch_number
            controller.event_log.add_entry(f"Resumes run {run.name} at batch {batch}.", "info")
        if not run.active:
            controller.event_log.add_entry(f"Run {run.name} is stopped, so nothing is judged. Start a run on the page.")
        for warning in controller.calibration.warnings:
            log.warning("%s", warning)

    def run(self) -> None:
        """Judge the source until it ends, or until `request_stop` is called."""
        self._log_startup()
        while not (self._is_stop_requested or self.reader.source.ended):
            try:
                self._run_iteration()
            except OSError as error:
                self._wait_after_io_error(error)
            if self.view and time.monotonic() - self._last_view_time >= _VIEW_INTERVAL_S:
                self.refresh_view()
        if self.reader.source.ended:
            self.reader.finish_source()
        self.reader.report_problems()
        self.reader.is_live = False
        try:
            self._save_checkpoint()
            if self._webhook:
                self._webhook.flush_alerts()
            if self._has_unsaved_data or self._webhook:
                self._save_checkpoint()
        except OSError as error:
            self._wait_after_io_error(error)
        if self._relay:
            self._relay.wait_until_printed(lambda: self._is_stop_requested)
        self.controller.certification.report_omissions(self.controller.calibration.groups)

    def format_summary(self) -> str:
        """Summarize the batches, the alarms and the skipped data in one line."""
        groups = self.controller.alarms.groups
        judge = self.controller.judge
        alarm_count = self.controller.alarms.alarm_count
        optional_items = {
            "Files skipped": self.reader.counts["refused_files"],
            "Duplicate hits": self.reader.decoder.duplicate_count,
            "Events of unknown chambers": judge.unknown_group_count,
            "With no batch": ", ".join(f"chamber {group}" for group in groups if not groups[group].batches),
            "Still in alarm": ", ".join(f"chamber {group}" for group in groups if groups[group].state.is_active),
        }
        outcome = "The source has ended" if self.reader.source.ended else "Stopped"
        return (
            f"{outcome}. Batches: {judge.next_batch_number:,}. "
            f"Alarms: {alarm_count:,}. Corrupt words or lines: {self.reader.decoder.corrupt_count:,}."
            + "".join(f" {label}: {value}." for label, value in optional_items.items() if value)
        )
