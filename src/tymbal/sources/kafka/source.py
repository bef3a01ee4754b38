"""The source for a Kafka topic. Its state holds the offsets, so they are committed with the caller's checkpoint."""

import math
import time
from collections import Counter, deque
from itertools import chain, groupby, islice
from operator import attrgetter

from tymbal.core.errors import require
from tymbal.sources.base import (
    HEAD_BYTES,
    STATE_MISMATCH_REMEDY,
    Chunk,
    Source,
    SourceOptions,
    SourceState,
    StreamStart,
)
from tymbal.sources.kafka.address import parse_address
from tymbal.sources.kafka.client import Message, Position, TopicClient
from tymbal.sources.kafka.framing import MessageDecoder
from tymbal.sources.kafka.merge import PartitionMerger, Record

MAX_PARTITION_BYTES = 1 << 24
"""A partition is paused while its buffered records take this much memory."""
_RECORD_OVERHEAD_BYTES = 300
_READ_TIMEOUT_S = 0.05
_WARNING_INTERVAL_S = 30.0
_FORMAT_SAMPLE_SIZE = 100
_FORMATS = "the readout's (a 64-bit run number, then words), JSON objects, or CSV rows"


class KafkaSource(Source):
    """Delivers a topic as one stream of words or of CSV text. A `StreamStart` marks each new run or header."""

    def __init__(self, location: str, options: SourceOptions, state: SourceState | None) -> None:
        """Open the topic `location` (see `parse_address`), at its oldest messages or at `state`."""
        self._address = address = parse_address(location)
        self._options = options
        state = state or {}
        require(
            state.get("topic", address.topic) == address.topic,
            f"{address.name}: is not the topic '{state.get('topic')}' that the state has read. {STATE_MISMATCH_REMEDY}",
        )
        self._positions = {int(index): Position(*fields) for index, fields in state.get("positions", {}).items()}
        self._run: int | None = state.get("run")
        self._time_ns: int = state.get("time_ns", 0)
        self._header: str | None = state.get("header")
        """The header of the current stream, or None before the first."""
        self._is_header_pending: bool = state.get("is_header_pending", False)
        self._is_started = False
        """Whether this object has returned a `StreamStart`. A caller that had refused the stream then tries again."""
        self._decoder = MessageDecoder(
            options.time_column, options.time_format, state.get("format"), self._header or ""
        )
        self._merger = PartitionMerger(self._run, self._time_ns)
        self._undecoded: list[Message] = []
        """The first messages, until they show the topic's format."""
        self._merged: deque[Record] = deque()
        self._merged_bytes = self._message_bytes = 0
        self._buffered_bytes: Counter[int] = Counter()
        """The memory of the records in the merger, by partition."""
        self._last_warning_time = -math.inf
        self.ended = self.caught_up = self.needs_checkpoint = False
        self._client = TopicClient(address, options, self._positions)

    def _detect_format(self) -> list[Message]:
        """Return the undecoded messages if they show the format. Any partition may hold the header of CSV rows."""
        fetching_partitions = self._client.list_partitions(is_at_end=False)
        message_counts = Counter(message.partition for message in self._undecoded)
        # A replay waits for enough rows to infer their time column.
        sample_size = 1 if self._options.follow else _FORMAT_SAMPLE_SIZE
        full_partitions = {
            index for index, count in message_counts.items() if count * self._message_bytes > MAX_PARTITION_BYTES
        }
        for index in full_partitions:
            self._client.set_paused(index, True)
        if not message_counts or any(
            message_counts[index] < sample_size for index in fetching_partitions - full_partitions
        ):
            return []
        messages = sorted(self._undecoded, key=attrgetter("partition"))
        samples = (list(islice(group, _FORMAT_SAMPLE_SIZE)) for _, group in groupby(messages, attrgetter("partition")))
        self._decoder.detect_format(list(chain.from_iterable(samples)))
        if self._decoder.format:
            self._undecoded = []
            return messages
        can_receive_more = self._options.follow and len(self._undecoded) < _FORMAT_SAMPLE_SIZE
        require(can_receive_more, f"{self._address.name}: its messages are in no known format. Send {_FORMATS}.")
        return []

    def _fetch_records(self, timeout_s: float) -> None:
        """Add the messages that arrive within `timeout_s` seconds to the merger."""
        messages = self._client.poll_messages(timeout_s)
        if messages:
            self._message_bytes = sum(len(message.value) for message in messages) // len(messages)
        if not self._decoder.format:
            self._undecoded += messages
            messages = self._detect_format()
        if not messages:
            return
        records = list(self._decoder.decode_messages(messages, time.monotonic()))
        if self._address.run is not None:
            records = [record for record in records if record.run == self._address.run]
        for record in records:
            self._buffered_bytes[record.partition] += len(record.data) + _RECORD_OVERHEAD_BYTES
        self._merger.add_records(records)
        for index in {message.partition for message in messages}:
            self._client.set_paused(index, self._buffered_bytes[index] > MAX_PARTITION_BYTES)

    def _merge_records(self, max_bytes: int) -> None:
        """Take records from the merger until `max_bytes` are merged, or the next one may not have arrived."""
        client = self._client
        idle_partitions = client.list_partitions(is_at_end=True) if self._options.follow else set()
        # The partitions of a disconnected broker appear idle, but may have unread messages.
        max_arrival_time = -math.inf if client.connection_error else client.drain_time - self._address.max_delay_s
        for record in self._merger.pop_records(
            client.list_partitions(is_at_end=False), idle_partitions, max_arrival_time
        ):
            self._merged.append(record)
            self._merged_bytes += len(record.data)
            self._buffered_bytes[record.partition] -= len(record.data) + _RECORD_OVERHEAD_BYTES
            if self._merged_bytes >= max_bytes:
                break
        for index, byte_count in self._buffered_bytes.items():
            if byte_count <= MAX_PARTITION_BYTES // 2:
                client.set_paused(index, False)

    def _start_stream(self, record: Record) -> StreamStart:
        """Switch to the run and the header of `record`."""
        self._is_started = True
        is_continuation = record.header == self._header
        self._is_header_pending |= not is_continuation
        # The caller writes the results of a run when it ends. A restart must not start that run a second time.
        self.needs_checkpoint = record.run != self._run
        self._header = record.header
        self._run = record.run
        name = self._address.name if record.run is None else f"{self._address.name}, run {record.run}"
        return StreamStart(name, record.data[:HEAD_BYTES], is_continuation=is_continuation, run=record.run)

    def _pop_chunk(self) -> Chunk:
        """Return the merged data up to the next change of run or header, and advance the positions past them."""
        merged_records = self._merged
        stream = self._run, self._header
        records = []
        while self._is_started and merged_records and (merged_records[0].run, merged_records[0].header) == stream:
            records.append(merged_records.popleft())
        if not records:
            return self._start_stream(merged_records[0])
        for index, record in {record.partition: record for record in records}.items():
            self._positions[index] = Position(record.offset, record.row_index, record.checksum)
        self._time_ns = records[-1].time_ns
        data = b"".join(record.data for record in records)
        self._merged_bytes -= len(data)
        if self._is_header_pending and self._header:
            data = f"{self._header}\n".encode(errors="replace") + data
        self._is_header_pending = False
        return data

    def _report_invalid_messages(self) -> None:
        """Report the number of skipped messages, at most once per `_WARNING_INTERVAL_S` and at the end."""
        is_due = self.ended or time.monotonic() - self._last_warning_time > _WARNING_INTERVAL_S
        if is_due and (count := self._decoder.invalid_count):
            self._options.notify(
                f"{self._address.name}: skipped {count:,} messages that are not in the topic's format, "
                f"'{self._decoder.format}'."
            )
            self._decoder.invalid_count = 0
            self._last_warning_time = time.monotonic()

    def read(self, max_bytes: int) -> Chunk | None:
        """Return the next chunk of about `max_bytes` at most, or None if none is complete within the timeout."""
        deadline = time.monotonic() + _READ_TIMEOUT_S
        is_complete = False
        while self._merged_bytes < max_bytes:
            self._merge_records(max_bytes)
            is_fetched = not (self._options.follow or self._client.list_partitions(is_at_end=False))
            is_complete = is_fetched and self._merger.is_empty
            if is_complete or self._merged_bytes >= max_bytes or (timeout_s := deadline - time.monotonic()) <= 0:
                break
            self._fetch_records(timeout_s)
        self.ended = is_complete and not self._merged
        self.connection_error = self._client.connection_error
        self.caught_up = self._merged_bytes < max_bytes and not self._client.count_unread_messages()
        self._report_invalid_messages()
        chunk = self._pop_chunk() if self._merged else None
        self.caught_up &= not self._merged
        return chunk

    def get_backlog_bytes(self) -> int:
        """Estimate the number of undelivered bytes from the size of the latest messages."""
        unread_bytes = self._client.count_unread_messages() * self._message_bytes
        return unread_bytes + self._merged_bytes + self._buffered_bytes.total()

    def get_state(self) -> SourceState:
        """Return the last delivered record of each partition, and the current stream. It holds no client property."""
        return {
            "kind": "kafka",
            "topic": self._address.topic,
            "positions": {str(index): list(position) for index, position in self._positions.items()},
            "run": self._run,
            "time_ns": self._time_ns,
            "format": None if self._header is None else self._decoder.format,
            "header": self._header,
            "is_header_pending": self._is_header_pending,
        }

    def commit(self) -> None:
        """Clear `needs_checkpoint`. No offset is committed to the broker, whose retention does not depend on it."""
        self.needs_checkpoint = False

    def close(self) -> None:
        """Close the connections."""
        self._client.close()
