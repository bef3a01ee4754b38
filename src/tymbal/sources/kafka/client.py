"""The connection to a topic. It reads every partition from given positions, and stores nothing on the broker."""

import json
import logging
import math
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka import Message as KafkaMessage

from tymbal.core.errors import InputError, require
from tymbal.sources.base import SourceOptions
from tymbal.sources.kafka.address import TopicAddress
from tymbal.sources.kafka.properties import read_properties, redact_values

REQUEST_TIMEOUT_S = 10.0
"""The time limit of each request at start-up, and of a replay that receives nothing."""
DISCONNECTION_TIMEOUT_S = 3.0
"""A partition that has had no broker for this long is lost. A change of leader takes less."""
_MAX_POLL_COUNT = 2000
_DEFAULT_PROPERTIES = {
    "client.id": "tymbal",
    # The client requires a group, although it neither joins it nor commits to it.
    "group.id": "tymbal",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    # The default of 60 s would delay the detection of a broker that accepts requests and does not answer.
    "socket.timeout.ms": 10_000,
    "reconnect.backoff.max.ms": 2000,
    "topic.metadata.refresh.interval.ms": 10_000,
}
_FIXED_PROPERTIES = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",
    "statistics.interval.ms": 500,
}
# The client's own log lines may quote its configuration. Its errors are reported through `_record_error`.
_NULL_LOGGER = logging.Logger("librdkafka", logging.CRITICAL + 1)


class Position(NamedTuple):
    """The last record that was delivered from a partition. The order of the fields is stored in checkpoints."""

    offset: int
    row_index: int
    checksum: int


class Message(NamedTuple):
    """A message that has not been delivered completely."""

    value: bytes
    timestamp_ms: int
    partition: int
    offset: int
    checksum: int
    first_row_index: int
    """The number of its records that were delivered before a restart."""


@dataclass
class _Partition:
    resume_position: Position | None
    """The position to verify against the first message, which is read again for that purpose."""
    next_offset: int
    is_rewound: bool
    """Whether the next message is the oldest that the broker retains."""
    end_offset: float = math.inf
    """The offset at which a replay ends."""
    high_offset: int = 0
    is_at_end: bool = False
    is_paused: bool = False
    connected_time_s: float | None = None


class TopicClient:
    """Fetches the messages of the topic at `address` that follow `positions`, and reports those that are lost."""

    def __init__(self, address: TopicAddress, options: SourceOptions, positions: Mapping[int, Position]) -> None:
        self._address = address
        self._follow = options.follow
        self._notify = options.notify
        self._positions = dict(positions)
        self._properties = read_properties(address.properties_path) if address.properties_path else {}
        self._partitions: dict[int, _Partition] = {}
        self._last_error = ""
        self._last_fetch_error = ""
        self._statistics = ""
        self._stalled_s = 0.0
        """The time spent waiting since the last message."""
        self.drain_time = -math.inf
        """The last time at which every fetched message had been returned."""
        self.connection_error = ""
        """Why some partitions cannot be read now, or empty."""
        callbacks = {"error_cb": self._record_error, "stats_cb": self._record_statistics, "logger": _NULL_LOGGER}
        configuration: dict[str, Any] = {**_DEFAULT_PROPERTIES, **self._properties, **_FIXED_PROPERTIES, **callbacks}
        try:
            self._consumer = Consumer(configuration | {"bootstrap.servers": address.brokers})
        except (KafkaException, TypeError, ValueError) as error:
            raise InputError(
                f"{address.properties_path}: {self._format_error(error.args[0])}. Use the properties of librdkafka."
            ) from None
        try:
            self._open_topic()
        except BaseException:
            self.close()
            raise

    def _format_error(self, error: object) -> str:
        """Format `error` as text, with secret property values redacted."""
        text = error.str() if isinstance(error, KafkaError) else str(error)
        return redact_values(text, self._properties).rstrip(".")

    def _record_error(self, error: KafkaError) -> None:
        """Store the message of `error`. This is the consumer's error callback."""
        # This code only summarizes the errors before it, which name the cause.
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = self._format_error(error)

    def _record_statistics(self, statistics: str) -> None:
        """Store the JSON text `statistics`. This is the consumer's statistics callback."""
        self._statistics = statistics

    def _open_topic(self) -> None:
        """Start to fetch each partition. A live source that resumes does not need a broker for that."""
        address = self._address
        end_offsets: dict[int, float] = dict.fromkeys(self._positions, math.inf)
        try:
            metadata = self._consumer.list_topics(address.topic, REQUEST_TIMEOUT_S).topics[address.topic]
            require(
                not metadata.error,
                f"{address.name}: {self._format_error(metadata.error)}. Check the topic's name and access rights.",
            )
            end_offsets = {
                partition_index: self._query_end_offset(partition_index) for partition_index in metadata.partitions
            }
        except KafkaException as error:
            self._consumer.poll(0)
            if not (self._follow and self._positions):
                raise ConnectionError(
                    f"{address.name}: no broker answers ({self._last_error or self._format_error(error.args[0])}). "
                    "Check the address, and the security settings in ?config=FILE."
                ) from None
        for partition_index, end_offset in end_offsets.items():
            self._add_partition(partition_index).end_offset = end_offset

    def _query_end_offset(self, partition_index: int) -> float:
        """Query the high watermark of `partition_index`, or return infinity for a live source."""
        if self._follow:
            return math.inf
        return self._consumer.get_watermark_offsets(self._build_key(partition_index), REQUEST_TIMEOUT_S)[1]

    def _build_key(self, partition_index: int, offset: int = OFFSET_BEGINNING) -> TopicPartition:
        """Build the `TopicPartition` of `partition_index` at `offset`."""
        return TopicPartition(self._address.topic, partition_index, offset)

    def _add_partition(self, partition_index: int) -> _Partition:
        """Assign the partition `partition_index` to the consumer, at its stored position or its first offset."""
        position = self._positions.get(partition_index)
        self._partitions[partition_index] = _Partition(
            position, position.offset + 1 if position else 0, is_rewound=not position
        )
        self._consumer.incremental_assign(
            [self._build_key(partition_index, position.offset if position else OFFSET_BEGINNING)]
        )
        return self._partitions[partition_index]

    def _rewind_partition(self, partition_index: int) -> None:
        """Fetch the partition `partition_index` from its oldest message."""
        self._partitions[partition_index].is_rewound = True
        self._partitions[partition_index].is_at_end = False
        self._consumer.incremental_unassign([self._build_key(partition_index)])
        self._consumer.incremental_assign([self._build_key(partition_index)])

    def _report_gap(self, partition_index: int, oldest_offset: int) -> None:
        """Report messages lost before `oldest_offset`, the first offset of the rewound `partition_index`."""
        partition = self._partitions[partition_index]
        if (lost_count := oldest_offset - partition.next_offset) > 0:
            self._notify(
                f"{self._address.name}: {lost_count:,} messages of partition {partition_index} "
                f"expired before they were read (offsets {partition.next_offset} to {oldest_offset - 1})."
            )
        elif lost_count:
            self._notify(
                f"{self._address.name}: partition {partition_index} was truncated or replaced after offset "
                f"{partition.next_offset - 1} was read. It is read again from its start."
            )
        partition.next_offset = oldest_offset
        partition.resume_position = None
        partition.is_rewound = False

    def _handle_event(self, event: Any, error: KafkaError) -> bool:
        """Apply the `event` that carries `error`. Return whether its partition must be rewound."""
        partition_index = event.partition()
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            return True
        if error.code() == KafkaError._PARTITION_EOF:
            partition = self._partitions[partition_index]
            if partition.is_rewound:
                self._report_gap(partition_index, event.offset())
            if event.offset() < partition.next_offset:
                return True
            # Transaction markers have offsets too.
            partition.next_offset = event.offset()
            partition.is_at_end = True
        elif (error_message := self._format_error(error)) != self._last_fetch_error:
            self._last_error = self._last_fetch_error = error_message
            self._notify(f"{self._address.name}: {error_message}.")
        return False

    def _collect_messages(self, events: list[Any]) -> list[Message]:
        """Advance the partitions by `events`, and return the messages among them that are to be delivered."""
        messages = []
        invalid_indices = set()
        for event in events:
            partition_index = event.partition()
            if partition_index in invalid_indices:
                continue
            if error := event.error():
                if self._handle_event(event, error):
                    invalid_indices.add(partition_index)
                continue
            partition = self._partitions[partition_index]
            offset = event.offset()
            value = event.value() or b""
            checksum = zlib.crc32(value)
            first_row_index = 0
            if partition.is_rewound:
                self._report_gap(partition_index, offset)
            elif position := partition.resume_position:
                partition.resume_position = None
                if offset == position.offset and checksum != position.checksum:
                    invalid_indices.add(partition_index)
                    continue
                first_row_index = position.row_index + 1 if offset == position.offset else 0
            partition.next_offset = offset + 1
            partition.is_at_end = partition.next_offset >= partition.end_offset
            if offset < partition.end_offset and value:
                messages.append(
                    Message(value, event.timestamp()[1], partition_index, offset, checksum, first_row_index)
                )
        for partition_index in invalid_indices:
            self._rewind_partition(partition_index)
        return messages

    def _apply_statistics(self, statistics: Mapping[str, Any]) -> None:
        """Update the partitions and `connection_error` from `statistics`, as in librdkafka's STATISTICS.md."""
        time_s = statistics["ts"] / 1e6
        connected_brokers = {broker["nodeid"] for broker in statistics["brokers"].values() if broker["state"] == "UP"}
        reports = statistics["topics"].get(self._address.topic, {}).get("partitions", {})
        if self._follow:
            # Partition -1 is the client's queue for unassigned messages.
            for partition_index in set(map(int, reports)) - {-1, *self._partitions}:
                self._add_partition(partition_index)
        lost_indices = []
        for partition_index, partition in self._partitions.items():
            report = reports.get(str(partition_index), {})
            partition.high_offset = report.get("hi_offset", 0)
            is_connected = report.get("broker") in connected_brokers - {-1}
            if is_connected or partition.is_paused or partition.connected_time_s is None:
                partition.connected_time_s = time_s
            if time_s - partition.connected_time_s > DISCONNECTION_TIMEOUT_S:
                lost_indices.append(partition_index)
        self.connection_error = ""
        if lost_indices:
            cause = f" ({self._last_error})" if self._last_error else ""
            self.connection_error = f"no broker serves {len(lost_indices)} of {len(self._partitions)} partitions{cause}"

    def poll_messages(self, timeout_s: float) -> list[Message]:
        """Return the next messages, waiting up to `timeout_s` seconds. Raise `ConnectionError` if a replay stalls."""
        start_time = time.monotonic()
        # `consume` waits for the full count, so only the first event is awaited.
        first_event: KafkaMessage | None = self._consumer.poll(timeout_s)
        events = [] if first_event is None else [first_event, *self._consumer.consume(_MAX_POLL_COUNT, 0)]
        if len(events) <= _MAX_POLL_COUNT:
            self.drain_time = start_time
        messages = self._collect_messages(events)
        if statistics := self._statistics:
            self._statistics = ""
            self._apply_statistics(json.loads(statistics))
        self._stalled_s = 0.0 if messages else self._stalled_s + time.monotonic() - start_time
        if not self._follow and self._stalled_s > REQUEST_TIMEOUT_S:
            cause = self.connection_error or self._last_error or "no broker answers"
            raise ConnectionError(f"{self._address.name}: {cause}.")
        return messages

    def list_partitions(self, is_at_end: bool) -> set[int]:
        """List the partitions that were read to their current end if `is_at_end` is true, and otherwise the others."""
        return {
            partition_index
            for partition_index, partition in self._partitions.items()
            if partition.is_at_end == is_at_end
        }

    def count_unread_messages(self) -> int:
        """Count the messages that the brokers had at the last report, and that have not been returned yet."""
        return sum(max(partition.high_offset - partition.next_offset, 0) for partition in self._partitions.values())

    def set_paused(self, partition_index: int, is_paused: bool) -> None:
        """Pause the fetching of `partition_index` if `is_paused` is true, and otherwise resume it."""
        if self._partitions[partition_index].is_paused != is_paused:
            self._partitions[partition_index].is_paused = is_paused
            (self._consumer.pause if is_paused else self._consumer.resume)([self._build_key(partition_index)])

    def close(self) -> None:
        """Close the connections."""
        self._consumer.close()
