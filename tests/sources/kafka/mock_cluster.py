"""librdkafka's mock cluster on loopback. Its control functions have no Python binding, so ctypes calls them."""

import ctypes
import itertools
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
from confluent_kafka import Producer, cimpl

MESSAGE_WORD_COUNT = 128
_LIBRARY = ctypes.CDLL(cimpl.__file__)
_PRODUCER_TYPE = 0
_topic_numbers = itertools.count()


def call_library(name, result_type, *arguments):
    """Call librdkafka's function `rd_kafka_NAME`."""
    function = getattr(_LIBRARY, f"rd_kafka_{name}")
    function.restype = result_type
    return function(*arguments)


def frame_words(words, run):
    """Split `words` into messages as the Legnaro readout does: the run number, then 1,024 bytes."""
    starts = range(0, len(words), MESSAGE_WORD_COUNT)
    return [np.uint64(run).tobytes() + words[start : start + MESSAGE_WORD_COUNT].tobytes() for start in starts]


class MockCluster:
    """Brokers 1 and 2. Partition 0 of each topic is on the first, and the other partitions are on the second."""

    def __init__(self):
        configuration = c_void_p(call_library("conf_new", c_void_p))
        call_library("conf_set", c_int, configuration, b"log_level", b"0", None, c_size_t(0))
        self._client = c_void_p(call_library("new", c_void_p, _PRODUCER_TYPE, configuration, None, c_size_t(0)))
        self._cluster = c_void_p(call_library("mock_cluster_new", c_void_p, self._client, 2))
        self.brokers = call_library("mock_cluster_bootstraps", c_char_p, self._cluster).decode()

    def call_mock_function(self, name, *arguments):
        """Call `rd_kafka_mock_NAME` on the cluster."""
        assert call_library(f"mock_{name}", c_int, self._cluster, *arguments) == 0

    def create_topic(self, partition_count=4, name=None):
        return MockTopic(self, name or f"topic{next(_topic_numbers)}", partition_count)

    def close(self):
        call_library("mock_cluster_destroy", None, self._cluster)
        call_library("destroy", None, self._client)


class MockTopic:
    def __init__(self, cluster, name, partition_count):
        self.cluster = cluster
        self.name = name
        self.partition_count = partition_count
        self.uri = f"kafka://{cluster.brokers}/{name}"
        self._rng = np.random.default_rng(0)
        cluster.call_mock_function("topic_create", name.encode(), partition_count, 1)
        for partition in range(partition_count):
            cluster.call_mock_function("partition_set_leader", name.encode(), partition, 2 if partition else 1)

    def produce_messages(self, messages, partitions=None, timestamps=None):
        """Send `messages` with Snappy, by default to random partitions and with the current time."""
        producer = Producer({"bootstrap.servers": self.cluster.brokers, "compression.codec": "snappy", "log_level": 0})
        producer.list_topics(self.name, 10)
        if partitions is None:
            partitions = self._rng.integers(self.partition_count, size=len(messages))
        for message, partition, timestamp in zip(messages, partitions, timestamps or [0] * len(messages), strict=True):
            producer.produce(self.name, message, partition=int(partition), timestamp=timestamp)
        assert producer.flush(10) == 0

    def expire_messages(self, partition, end_offset):
        """Delete the messages of `partition` before `end_offset`, as retention does."""
        self.cluster.call_mock_function("partition_delete_records", self.name.encode(), partition, c_int64(end_offset))
