"""The merge of a topic's partitions into one sequence in time order."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Data times that differ by more than this, in the wrong direction, mark a discontinuity such as a counter reset.
_MAX_DISORDER_NS = 10**9


class Record(NamedTuple):
    """The words of one message, or one row. Records compare by their time, and then by their origin."""

    time_ns: int
    """The time in the data."""
    timestamp_ms: int
    """The time at which the message was produced."""
    partition: int
    offset: int
    row_index: int
    checksum: int
    """The CRC-32 of the message."""
    arrival_time: float
    run: int | None
    header: str
    """The line of column names that `data` belongs under, or empty."""
    data: bytes


class PartitionMerger:
    """Merges by the time in the data, and completes a run before the next. A partition's own order is never changed.

    Where the data's time is discontinuous, as in stale words or after a counter reset, message timestamps decide.
    """

    def __init__(self, run: int | None, time_ns: int) -> None:
        """Continue after a record of the run `run` with the time `time_ns`."""
        self._run = run
        self._time_ns = time_ns
        self._queues: dict[int, deque[Record]] = {}
        """The buffered records of each partition that has some."""
        self._backward_steps: dict[int, deque[Record]] = {}
        """Those of them that are far earlier than their predecessor in the same run."""

    def add_records(self, records: Iterable[Record]) -> None:
        """Buffer `records`, which are in the order of their partitions."""
        for record in records:
            if queue := self._queues.get(record.partition):
                previous_record = queue[-1]
                if record.time_ns < previous_record.time_ns - _MAX_DISORDER_NS and record.run == previous_record.run:
                    self._backward_steps.setdefault(record.partition, deque()).append(record)
                queue.append(record)
            else:
                self._queues[record.partition] = deque([record])

    @property
    def is_empty(self) -> bool:
        """Whether no record is buffered."""
        return not self._queues

    def _is_continuation(self, record: Record) -> bool:
        """Return whether `record` has the current run, and at most `_MAX_DISORDER_NS` of backward time step."""
        return record.run == self._run and record.time_ns >= self._time_ns - _MAX_DISORDER_NS

    def _is_overdue(self, head: Record, candidate: Record) -> bool:
        """Return whether `head` was produced before `candidate`, although the time in its data would defer it."""
        if head.run != candidate.run:
            return False
        is_older = head.timestamp_ms < candidate.timestamp_ms
        if head.time_ns < candidate.time_ns:
            return is_older
        # A forward time jump is stale data, and not a pause, if a backward step follows in its partition.
        backward_steps = self._backward_steps.get(head.partition)
        if not backward_steps or head.time_ns <= candidate.time_ns + _MAX_DISORDER_NS:
            return False
        return is_older or backward_steps[0].timestamp_ms <= candidate.timestamp_ms

    def _select_next_record(self, heads: list[Record]) -> Record:
        """Return which of `heads`, the first buffered record of each partition, comes next."""
        candidate = min(heads)
        if not self._backward_steps and self._is_continuation(candidate):
            return candidate
        oldest_head = min(heads, key=lambda head: (head.run != self._run, head.timestamp_ms, head.run or 0))
        run_heads = [head for head in heads if head.run == oldest_head.run]
        candidate = min(filter(self._is_continuation, run_heads), default=min(run_heads))
        return min((head for head in heads if self._is_overdue(head, candidate)), default=candidate)

    def pop_records(
        self, fetching_partitions: set[int], idle_partitions: set[int], max_arrival_time: float
    ) -> Iterator[Record]:
        """Remove and yield records for as long as no earlier one can arrive.

        `fetching_partitions` have unread messages. `idle_partitions` have none now, but may get some: while
        one of them has no buffered record, only records that arrived by `max_arrival_time` are yielded.
        """
        queues = self._queues
        while queues and queues.keys() >= fetching_partitions:
            record = self._select_next_record([queue[0] for queue in queues.values()])
            if record.arrival_time > max_arrival_time and not queues.keys() >= idle_partitions:
                return
            for buffers in (queues, self._backward_steps):
                if (buffer := buffers.get(record.partition)) and buffer[0] is record:
                    buffer.popleft()
                    if not buffer:
                        del buffers[record.partition]
            self._run = record.run
            self._time_ns = record.time_ns
            yield record
