"""The merge restores the order in which records were produced, however they are spread over partitions."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tymbal.sources.kafka.merge import PartitionMerger, Record


def build_records(times_s, partitions, runs=None, timestamps=None):
    """Build records whose offset, and by default whose timestamp, is their index."""
    columns = zip(times_s, timestamps or range(len(times_s)), partitions, runs or [1] * len(times_s), strict=True)
    return [
        Record(int(time_s * 1e9), timestamp, int(partition), index, 0, 0, 0.0, run, "", b"")
        for index, (time_s, timestamp, partition, run) in enumerate(columns)
    ]


def merge_records(records):
    merger = PartitionMerger(None, 0)
    merger.add_records(sorted(records, key=lambda record: record.partition))
    return list(merger.pop_records(set(), set(), math.inf))


@given(st.lists(st.tuples(st.floats(0.001, 500), st.integers(0, 4), st.integers(0, 9)), min_size=1))
def test_merger_orders_by_data_time_under_any_timestamps(items):
    steps_s, partitions, timestamps = zip(*items, strict=True)
    records = build_records(np.cumsum(steps_s), partitions, timestamps=timestamps)
    assert merge_records(records) == records


@pytest.mark.parametrize("seed", range(5))
def test_merger_completes_each_run_before_the_next(seed):
    partitions = np.random.default_rng(seed).integers(4, size=150)
    records = build_records(np.arange(150) % 50 / 40, partitions, runs=[9] * 50 + [3] * 50 + [4] * 50)
    assert merge_records(records) == records


@pytest.mark.parametrize("seed", range(5))
def test_merger_follows_a_counter_reset_within_a_run(seed):
    records = build_records(np.arange(400) % 200 / 40, np.random.default_rng(seed).integers(4, size=400))
    assert merge_records(records) == records


@pytest.mark.parametrize("outlier_s", [0, 300_000])
@pytest.mark.parametrize("outlier_index", [0, 50])
def test_merger_does_not_block_a_partition_behind_a_stale_message(outlier_s, outlier_index):
    times_s = 100 + np.arange(200) / 40
    times_s[outlier_index] = outlier_s
    records = build_records(times_s, np.arange(200) % 4)
    outlier = records[outlier_index]
    merged_records = merge_records(records)
    assert [record for record in merged_records if record != outlier] == [
        record for record in records if record != outlier
    ]


def test_merger_waits_for_fetching_partition_and_times_out_on_idle_partition():
    records = build_records([1, 2], [0, 0])
    merger = PartitionMerger(None, 0)
    merger.add_records(records)
    assert not list(merger.pop_records({1}, set(), math.inf))
    assert not list(merger.pop_records(set(), {1}, -1.0))
    assert list(merger.pop_records(set(), {1}, 0.0)) == records
