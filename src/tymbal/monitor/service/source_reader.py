"""The source reader: it decodes a source for the run controller, and tracks corrupt data, silence and backlog."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from tymbal.core.errors import InputError, require
from tymbal.io.histograms import read_histogram_table
from tymbal.io.tables import read_table
from tymbal.monitor.adapters.base import SourceData
from tymbal.monitor.service.options import DEFAULT_DIRECTORY_SILENCE_S, DEFAULT_SILENCE_S, ServiceOptions
from tymbal.monitor.service.run_controller import RunController
from tymbal.monitor.service.state_directory import ComponentState, StateDirectory
from tymbal.sources.base import StreamStart
from tymbal.sources.registry import get_source_kind, open_source

_WARNING_INTERVAL_S = 30.0


class SourceReader:
    """Reads the source `name`. Invalid data raise `InputError`, or log a warning after a live source's first batch."""

    def __init__(
        self, name: str | Path, options: ServiceOptions, controller: RunController, state: StateDirectory | None
    ) -> None:
        self.name = str(name)
        self.kind = get_source_kind(name)
        self._options = options
        self._controller = controller
        self._log = controller.event_log.add_entry
        self.is_live = options.follow or self.kind == "pipe"
        default_silence_s = DEFAULT_DIRECTORY_SILENCE_S if self.kind == "folder" else DEFAULT_SILENCE_S
        self.silence_s = options.silence_s or default_silence_s
        saved_states = state.saved_states if state else {}
        self.create_decoder(saved_states.get("decoder"))
        self.counts, _ = saved_states.get("counts", ({"bytes": 0, "refused_files": 0, "unjudged": 0}, {}))
        source_state = saved_states["source"][0] if saved_states else None
        spool_path = state.spool_path if state else None
        schema = controller.calibration.header.schema
        reader = read_histogram_table if schema.histograms else read_table
        self.source = open_source(
            name, options.follow, self._log, source_state, spool_path, schema.time_column, schema.time_format, reader
        )
        self.recent_data: SourceData | None = None
        """A sample on which a new calibration is validated."""
        self.is_behind = False
        self.last_data_time = time.monotonic()
        self._backlog_start_time: float | None = None
        self._last_warning_time = -_WARNING_INTERVAL_S

    def create_decoder(self, decoder_state: ComponentState | None) -> None:
        """Create the decoder of the current calibration. It continues from `decoder_state`, if that is given."""
        self.decoder = self._controller.calibration.create_decoder()
        if decoder_state:
            self.decoder.restore_state(*decoder_state)
        self._reported_counts = self._count_problems()

    def get_state(self) -> dict[str, ComponentState]:
        """Return the states of the source, the decoder and the counters, by their keys in the checkpoint."""
        return {
            "source": (self.source.get_state(), {}),
            "decoder": self.decoder.get_state(),
            "counts": (self.counts, {}),
        }

    @property
    def _decoded_count(self) -> int:
        return self.decoder.hit_count + self.decoder.row_count

    def _decode_and_judge(self, decode: Callable[[], list[SourceData]]) -> None:
        """Judge the result of `decode`. In a directory or a live source, an `InputError` skips the rest of the file."""
        try:
            for data in decode():
                self._controller.judge_data(data, self.decoder.name)
                self.recent_data = data.head(1) if isinstance(data, pl.DataFrame) else data
        except InputError as error:
            if self.kind != "folder" and not (self._options.follow and self._controller.judge.next_batch_number):
                raise
            self.decoder.skip_file()
            self.counts["refused_files"] += 1
            self._log(f"{error} The rest of it is skipped.")

    def _end_previous_stream(self, start: StreamStart) -> None:
        """Flush the decoder unless `start` continues the stream, and start a run if `start.run` has changed."""
        if start.run is not None and start.run != self._controller.source_run_number:
            self._decode_and_judge(self.decoder.finish)
            self._controller.start_source_run(start.run)
        elif not start.is_continuation:
            self._decode_and_judge(self.decoder.end_file)

    def process_next_chunk(self) -> bool:
        """Read and judge the source's next chunk. Return whether it contained data."""
        judge = self._controller.judge
        chunk = self.source.read(self.decoder.chunk_size_bytes)
        previous_decoded_count = self._decoded_count
        previous_unknown_count = judge.unknown_group_count
        previous_refused_count = self.counts["refused_files"]
        if isinstance(chunk, StreamStart):
            self._end_previous_stream(chunk)
        if chunk is not None:
            self._decode_and_judge(partial(self.decoder.feed, chunk))
            self.counts["bytes"] += len(chunk) if isinstance(chunk, bytes) else 0
        decoded_count = self._decoded_count - previous_decoded_count
        if not self._controller.run.active:
            self.counts["unjudged"] += decoded_count
        # Data that cannot be judged leave the groups unmonitored, so they count as silence.
        has_known_groups = decoded_count > judge.unknown_group_count - previous_unknown_count
        was_judged = has_known_groups and self.counts["refused_files"] == previous_refused_count
        self._update_silence(was_judged or (isinstance(chunk, bytes) and self.decoder.is_detecting_format))
        self._update_backlog()
        if time.monotonic() - self._last_warning_time > _WARNING_INTERVAL_S:
            self.report_problems()
        return chunk is not None and not isinstance(chunk, StreamStart)

    def _update_silence(self, has_usable_data: bool) -> None:
        silent_s = time.monotonic() - self.last_data_time
        if has_usable_data:
            self.last_data_time = time.monotonic()
        if self.source.connection_error:
            self._controller.report_silence(time.time() - silent_s, self.source.connection_error)
        elif has_usable_data:
            self._controller.report_data(self.decoder.name, self.is_live)
        elif self.is_live and not self.source.ended and silent_s > self.silence_s:
            self._controller.report_silence(time.time() - silent_s)

    def _update_backlog(self) -> None:
        now = time.monotonic()
        self._backlog_start_time = None if self.source.caught_up else self._backlog_start_time or now
        is_behind = self.is_live and now - (self._backlog_start_time or now) > self._options.max_lag_s
        if is_behind and not self.is_behind:
            backlog_bytes = self.source.get_backlog_bytes()
            cause = (
                "the full pipe blocks its writer" if backlog_bytes is None else f"{backlog_bytes:,} bytes are unread"
            )
            self._log(f"The monitor is behind: {cause}. It skips nothing, so its verdicts are late.")
        elif self.is_behind and not is_behind:
            self._log("The monitor has caught up.", "info")
        self.is_behind = is_behind

    def _count_problems(self) -> Counter[str]:
        """Return the total count of each kind of bad data, by the template of its warning."""
        judge = self._controller.judge
        return Counter(
            {
                "skipped {count:,} corrupt words or lines.{row_error}": self.decoder.corrupt_count,
                "time steps back {count:,} times, as in a new run or with corrupt times.": self.decoder.time_jump_count,
                "time steps back {count:,} times. The rate tests need rows in time order.": judge.time_reversal_count,
                "{count:,} events lack the calibration's time column, so a dead chamber will not alarm.": (
                    judge.missing_time_count
                ),
                "{count:,} events are of chambers that the calibration lacks, and are not judged.": (
                    judge.unknown_group_count
                ),
            }
        )

    def report_problems(self) -> None:
        """Log a warning for each kind of bad data that has occurred since the previous report."""
        totals = self._count_problems()
        row_error = f" The latest bad row: {self.decoder.last_row_error}" if self.decoder.last_row_error else ""
        for template, new_count in (totals - self._reported_counts).items():
            self._log(f"{self.decoder.name}: {template.format(count=new_count, row_error=row_error)}")
            self._last_warning_time = time.monotonic()
        self._reported_counts = totals

    def finish_source(self) -> None:
        """Judge the buffered data at the end of the source. Raise `InputError` if the source had no usable data."""
        judge = self._controller.judge
        self._decode_and_judge(self.decoder.finish)
        require(self._decoded_count, f"{self.name}: holds no hits or events. Name a drift-tube run or an event table.")
        self._controller.judge_partial_batches()
        require(
            judge.next_batch_number or not (judge.unknown_group_count or self.counts["refused_files"]),
            f"{self.name}: nothing in it could be judged. Name data of the calibration's chambers, "
            f"{list(judge.calibration.groups)}, and with its columns.",
        )
        if byte_count := self.decoder.truncated_byte_count:
            self._log(
                f"{self.decoder.name}: the last word or line is truncated, and its {byte_count} bytes are ignored."
            )
