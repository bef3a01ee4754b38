"""Kafka

The real run 591, repeated, in the readout's own messages of 1 kB, compressed with Snappy and sent to random partitions.
The broker is librdkafka's mock cluster on loopback, which keeps 5 MB a partition. It and the producer share the cores
with the monitor, and CPU time is the monitor's alone. In the live case the producer sets the rate, at 600 times run
591's, and the broker drops what the monitor has not fetched within about a second.
"""

import multiprocessing
import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from benchmarks.bench_drift import ORBITS_PER_COPY, RUN_PATH
from benchmarks.bench_monitor import RUN_591_HIT_COUNT, RUN_591_RATE_HZ
from benchmarks.harness import Row
from tests.sources.kafka.mock_cluster import MockCluster, frame_words
from tymbal.monitor.calibrate import calibrate
from tymbal.monitor.service.loop import Monitor
from tymbal.monitor.service.options import ServiceOptions

TARGET_RATIO = 500
REPLAY_PARTITION_COUNT = 32
REPLAY_COPY_COUNT = 100
LIVE_RATIO = 600
LIVE_PARTITION_COUNT = 4
LIVE_COPY_COUNT = 160


@cache
def start_cluster():
    """Start the mock cluster of this process, once."""
    return MockCluster()


def create_topic(name, partition_count):
    """Create the topic `name`, and return its URI."""
    return start_cluster().create_topic(partition_count, name).uri


def produce_copies(name, copy_count, hits_per_s):
    """Send `copy_count` consecutive copies of run 591 to the topic `name`, at up to `hits_per_s`."""
    words = np.fromfile(RUN_PATH, "<u8")
    properties = {"compression.codec": "snappy", "sticky.partitioning.linger.ms": 0}
    producer = Producer({"bootstrap.servers": start_cluster().brokers, **properties})
    producer.list_topics(name, 10)
    start_time = time.monotonic()
    for index in range(copy_count):
        time.sleep(max(start_time + index * RUN_591_HIT_COUNT / hits_per_s - time.monotonic(), 0))
        for message in frame_words(words + np.uint64(index * ORBITS_PER_COPY << 17), 591):
            producer.produce(name, message)
        producer.flush()


@contextmanager
def open_monitor(calibration, source, **options):
    """Open a monitor that keeps a state and prints nothing."""
    with (
        tempfile.TemporaryDirectory() as state,
        Path(os.devnull).open("w") as null_file,
        redirect_stdout(null_file),
        Monitor(calibration, source, ServiceOptions(state=Path(state), **options)) as monitor,
    ):
        yield monitor


def measure_monitor(case, monitor, copy_count):
    """Run `monitor` on `copy_count` copies of run 591, and return its row."""
    start_time, start_cpu_s = time.perf_counter(), time.process_time()
    monitor.run()
    wall_s, cpu_s = time.perf_counter() - start_time, time.process_time() - start_cpu_s
    decoder = monitor.reader.decoder
    note = (
        f"{decoder.hit_count / 1e6:.0f} million hits; {decoder.hit_count / cpu_s / RUN_591_RATE_HZ:,.0f}x by CPU time; "
        f"{monitor.reader.counts['bytes'] / (copy_count * RUN_PATH.stat().st_size):.1%} of the bytes read; "
        f"steps back in time: {decoder.time_jump_count}; alarms: {monitor.controller.alarms.alarm_count}"
    )
    return Row(case, "hits/s", decoder.hit_count / wall_s, "run 591", RUN_591_RATE_HZ, f"{TARGET_RATIO}x", note)


def stop_when_read(monitor, production):
    """Stop `monitor` once the future `production` is done and the monitor has no backlog."""
    production.result()
    # The last few messages wait for `max_delay_s`, which is latency and not throughput.
    expected_bytes = 0.9999 * LIVE_COPY_COUNT * RUN_PATH.stat().st_size
    deadline = time.monotonic() + 10
    while monitor.reader.counts["bytes"] < expected_bytes and time.monotonic() < deadline:
        time.sleep(0.01)
    monitor.request_stop()


def run():
    if not RUN_PATH.exists():
        return
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, context) as broker:
        calibration = Path(directory) / "591.tymbal"
        calibrate([RUN_PATH]).save(calibration)
        with open_monitor(calibration, RUN_PATH) as monitor:
            monitor.run()

        uri = broker.submit(create_topic, "replay", REPLAY_PARTITION_COUNT).result()
        broker.submit(produce_copies, "replay", REPLAY_COPY_COUNT, np.inf).result()
        with open_monitor(calibration, uri) as monitor:
            row = measure_monitor(f"Replay to verdict, {REPLAY_PARTITION_COUNT} partitions", monitor, REPLAY_COPY_COUNT)
        yield row

        uri = broker.submit(create_topic, "live", LIVE_PARTITION_COUNT).result()
        with open_monitor(calibration, uri, follow=True) as monitor:
            production = broker.submit(produce_copies, "live", LIVE_COPY_COUNT, LIVE_RATIO * RUN_591_RATE_HZ)
            threading.Thread(target=stop_when_read, args=(monitor, production)).start()
            row = measure_monitor(f"Live to verdict, {LIVE_PARTITION_COUNT} partitions", monitor, LIVE_COPY_COUNT)
        yield row
