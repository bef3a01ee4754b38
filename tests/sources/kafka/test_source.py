"""A topic on librdkafka's mock cluster delivers each word or row once and in time order, wherever it is resumed."""

import json
import time
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.kafka.mock_cluster import MockCluster, frame_words
from tymbal.core.errors import InputError
from tymbal.drift.words import pack_fields
from tymbal.io.text import parse_text
from tymbal.sources.base import StreamStart
from tymbal.sources.blocks import read_blocks
from tymbal.sources.kafka import client, source
from tymbal.sources.kafka.properties import read_properties
from tymbal.sources.registry import open_source

WORDS = pack_fields((2, 61), (np.arange(25_600) % 128, 49), (2 * np.arange(25_600), 17), (7, 5), (1, 0))
MESSAGES = frame_words(WORDS, 591)
TABLE = pl.DataFrame(
    {
        "time": np.arange(600) / 8,
        "x": np.random.default_rng(0).normal(size=600),
        "label": ['a, "b"', "c"] * 300,
    }
)
PASSWORD = "correct-horse-battery"


class TopicReader:
    """Collects the `data`, the stream `starts` and the `notifications` of a topic, across restarts."""

    def __init__(self, uri, follow=False, **options):
        self.uri = uri
        self.options = options | {"follow": follow}
        self.data = b""
        self.starts = []
        self.notifications = []
        self.source = open_source(uri, notify=self.notifications.append, **self.options)

    def restart(self):
        state = json.loads(json.dumps(self.source.get_state()))
        self.source.close()
        self.source = open_source(self.uri, notify=self.notifications.append, state=state, **self.options)

    def read_until(self, condition, max_bytes=10_000):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline, self.notifications
            chunk = self.source.read(max_bytes)
            if isinstance(chunk, StreamStart):
                self.starts.append((len(self.data), chunk.run, chunk.is_continuation))
            elif chunk:
                self.data += chunk

    def read_to_end(self):
        self.read_until(lambda: self.source.ended)
        return self.data

    def close(self):
        self.source.close()


@pytest.fixture
def open_reader(cluster):
    readers = []

    def open_topic_reader(*arguments, **options):
        readers.append(TopicReader(*arguments, **options))
        return readers[-1]

    yield open_topic_reader
    for reader in readers:
        reader.close()


@pytest.mark.parametrize("name", ["run591.dat", "newfw_run.dat"])
def test_replay_restores_a_real_run(cluster, data, name):
    words = np.fromfile(data / "drift" / name, np.uint64)
    messages = frame_words(words, 591)
    topic = cluster.create_topic()
    topic.produce_messages(messages, timestamps=range(1, len(messages) + 1))
    replayed_words = np.frombuffer(b"".join(read_blocks(topic.uri)), np.uint64)
    np.testing.assert_array_equal(replayed_words, words)


def test_replay_resumes_after_any_chunk_and_marks_each_run_once(cluster, open_reader):
    topic = cluster.create_topic()
    topic.produce_messages(MESSAGES + frame_words(WORDS[:6400], 592))
    reader = open_reader(topic.uri)
    for condition in (lambda: reader.starts, lambda: len(reader.data) > 70_000, lambda: reader.starts[-1][1] == 592):
        reader.read_until(condition)
        reader.restart()
    assert reader.read_to_end() == WORDS.tobytes() + WORDS[:6400].tobytes()
    # Each restart adds a continuation of its run.
    assert [start[1:] for start in reader.starts] == [(591, False), (591, True), (591, True), (592, True), (592, True)]
    assert reader.starts[3][0] == WORDS.nbytes
    assert not reader.notifications
    assert open_reader(f"{topic.uri}?run=592").read_to_end() == WORDS[:6400].tobytes()


def test_source_requests_a_checkpoint_at_each_new_run(cluster, open_reader):
    topic = cluster.create_topic(1)
    topic.produce_messages(frame_words(WORDS[:128], 1) + frame_words(WORDS[:128], 2))
    reader = open_reader(topic.uri)
    for expected_run in (1, 2):
        reader.read_until(lambda: reader.source.needs_checkpoint)
        assert reader.starts[-1] == (len(reader.data), expected_run, expected_run == 2)
        reader.source.commit()


def test_replay_stops_at_initial_end_offsets(cluster, open_reader):
    topic = cluster.create_topic()
    topic.produce_messages(MESSAGES[:100])
    reader = open_reader(topic.uri)
    topic.produce_messages(MESSAGES[100:])
    assert reader.read_to_end() == WORDS[:12_800].tobytes()
    reader.restart()
    assert reader.read_to_end() == WORDS.tobytes()


def test_replay_bounds_its_buffer_when_one_partition_is_far_ahead(cluster, open_reader, monkeypatch):
    monkeypatch.setattr(source, "MAX_PARTITION_BYTES", 20_000)
    monkeypatch.setattr(client, "_MAX_POLL_COUNT", 10)
    topic = cluster.create_topic(2)
    topic.produce_messages(MESSAGES, partitions=[1] * 60 + [0] * 140)
    reader = open_reader(topic.uri)
    reader.read_until(lambda: len(reader.data) > 30_000)
    assert reader.source._buffered_bytes[0] < 50_000
    assert reader.read_to_end() == WORDS.tobytes()


def test_live_source_waits_for_a_late_partition(cluster, open_reader):
    topic = cluster.create_topic(3)
    reader = open_reader(f"{topic.uri}?max_delay_s=1", follow=True)
    topic.produce_messages(MESSAGES[1::2], partitions=[1] * 100)
    reader.read_until(lambda: reader.source._buffered_bytes.total())
    topic.produce_messages(MESSAGES[::2], partitions=[0] * 100)
    reader.read_until(lambda: len(reader.data) == WORDS.nbytes and reader.source.caught_up)
    assert reader.data == WORDS.tobytes()
    assert reader.source.get_backlog_bytes() == 0


def encode_csv_messages(separator=",", row_count=7, header_count=1000):
    parts = enumerate(TABLE.iter_slices(row_count))
    return [part.write_csv(separator=separator, include_header=index < header_count).encode() for index, part in parts]


ROW_MESSAGES = {
    "json objects": [json.dumps(row, indent=1).encode() for row in TABLE.to_dicts()],
    "json arrays": [part.write_json().encode() for part in TABLE.iter_slices(7)],
    "json lines": [part.write_ndjson().encode() for part in TABLE.iter_slices(7)],
    "csv with headers": encode_csv_messages(";"),
    "csv with one header": [message.rstrip() for message in encode_csv_messages(row_count=1, header_count=1)],
}


@pytest.mark.parametrize("encoding", ROW_MESSAGES)
def test_rows_are_merged_by_their_time_column_and_resumed_within_a_message(cluster, open_reader, encoding):
    topic = cluster.create_topic()
    topic.produce_messages(ROW_MESSAGES[encoding], timestamps=[1] * len(ROW_MESSAGES[encoding]))
    assert_frame_equal(parse_text(b"".join(read_blocks(topic.uri)), ""), TABLE, check_exact=True)
    reader = open_reader(topic.uri, time_column="time", time_format="s")
    reader.read_until(lambda: reader.data, max_bytes=1000)
    reader.restart()
    assert_frame_equal(parse_text(reader.read_to_end(), ""), TABLE, check_exact=True)


def test_source_interleaves_rows_of_different_messages(cluster, open_reader):
    topic = cluster.create_topic(2)
    topic.produce_messages([part.write_csv().encode() for part in TABLE.partition_by("label")], partitions=[0, 1])
    assert_frame_equal(parse_text(open_reader(topic.uri).read_to_end(), ""), TABLE)


def test_rows_without_a_time_column_are_merged_by_timestamp(cluster, open_reader):
    topic = cluster.create_topic()
    topic.produce_messages([json.dumps({"x": x}).encode() for x in TABLE["x"]], timestamps=range(1, 601))
    assert_frame_equal(parse_text(open_reader(topic.uri).read_to_end(), ""), TABLE.select("x"))


def test_new_header_or_run_column_starts_a_stream(cluster, open_reader):
    topic = cluster.create_topic(1)
    topic.produce_messages([b"run,x\n5,0.5\n6,1.5", b"one,two", b"x,run\n2.5,6"])
    reader = open_reader(topic.uri)
    assert reader.read_to_end() == b"run,x\n5,0.5\n6,1.5\none,two\nx,run\n2.5,6\n"
    assert reader.starts == [(0, 5, False), (12, 6, True), (26, 6, False)]


@pytest.mark.parametrize("messages", [MESSAGES, ROW_MESSAGES["json lines"]])
def test_messages_in_another_format_are_skipped_and_counted(cluster, open_reader, messages):
    valid_topic, corrupted_topic = cluster.create_topic(1), cluster.create_topic(1)
    valid_topic.produce_messages(messages)
    corrupted_topic.produce_messages([b"test 1", *messages[:9], b'{"x": 1', None, b"\xff\xfe", *messages[9:]])
    reader = open_reader(corrupted_topic.uri)
    assert reader.read_to_end() == open_reader(valid_topic.uri).read_to_end()
    assert sum(int(text.split("skipped ")[1].split()[0]) for text in reader.notifications) == 3


def test_topic_in_no_known_format_is_rejected(cluster):
    topic = cluster.create_topic()
    topic.produce_messages([message[8:] for message in MESSAGES])
    with pytest.raises(InputError, match="no known format"):
        list(read_blocks(topic.uri))


def test_expired_messages_are_counted(cluster, open_reader):
    topic = cluster.create_topic(1)
    topic.produce_messages(MESSAGES[:10])
    reader = open_reader(topic.uri)
    reader.read_to_end()
    topic.produce_messages(MESSAGES[10:50])
    topic.produce_messages(MESSAGES[50:])
    topic.expire_messages(0, 50)
    reader.restart()
    assert reader.read_to_end() == WORDS[:1280].tobytes() + WORDS[6400:].tobytes()
    (notification,) = reader.notifications
    assert "40 messages of partition 0 expired before they were read (offsets 10 to 49)" in notification


@pytest.mark.parametrize("message_count", [5, 9, 30])
def test_replaced_topic_is_read_from_its_start(cluster, open_reader, message_count):
    topic = cluster.create_topic(1, "hits")
    topic.produce_messages(MESSAGES[:10])
    reader = open_reader(topic.uri)
    reader.read_to_end()
    with closing(MockCluster()) as other_cluster:
        replacement_topic = other_cluster.create_topic(1, "hits")
        replacement_topic.produce_messages(MESSAGES[10 : 10 + message_count])
        reader.uri = replacement_topic.uri
        reader.restart()
        assert reader.read_to_end() == WORDS[: 128 * (10 + message_count)].tobytes()
    assert "truncated or replaced after offset 9" in reader.notifications[0]


def test_live_source_reads_the_added_partitions_of_a_recreated_topic(cluster, open_reader):
    topic = cluster.create_topic(1)
    topic.produce_messages(MESSAGES[:150])
    reader = open_reader(f"{topic.uri}?max_delay_s=0.1", follow=True)
    reader.read_until(lambda: len(reader.data) == 153_600)
    cluster.call_mock_function("topic_delete", topic.name.encode())
    cluster.create_topic(3, topic.name).produce_messages(MESSAGES[150:])
    reader.read_until(lambda: len(reader.data) == WORDS.nbytes)
    np.testing.assert_array_equal(np.sort(np.frombuffer(reader.data, np.uint64)), np.sort(WORDS))


def test_state_of_another_topic_is_rejected(cluster, open_reader):
    state = open_reader(cluster.create_topic(name="hits").uri).source.get_state()
    with pytest.raises(InputError, match="is not the topic 'hits'"):
        open_source(cluster.create_topic().uri, False, print, state)


def test_source_reports_broker_outage_and_recovers_all_messages(cluster, open_reader, monkeypatch):
    monkeypatch.setattr(client, "DISCONNECTION_TIMEOUT_S", 0.4)
    topic = cluster.create_topic()
    topic.produce_messages(MESSAGES[:100])
    reader = open_reader(f"{topic.uri}?max_delay_s=0.5", follow=True)
    reader.read_until(lambda: len(reader.data) == 102_400)
    assert not reader.source.connection_error
    cluster.call_mock_function("broker_set_down", 2)
    reader.read_until(lambda: reader.source.connection_error)
    assert "no broker serves 3 of 4 partitions" in reader.source.connection_error
    cluster.call_mock_function("broker_set_up", 2)
    topic.produce_messages(MESSAGES[100:])
    reader.read_until(lambda: len(reader.data) == WORDS.nbytes)
    assert reader.data == WORDS.tobytes()
    assert not reader.source.connection_error


def test_replay_fails_without_a_broker(cluster, open_reader, monkeypatch):
    topic = cluster.create_topic()
    cluster.call_mock_function(
        "push_request_errors", 1, 200, *[6] * 200
    )  # Each fetch fails with NOT_LEADER_OR_FOLLOWER.
    reader = open_reader(topic.uri)
    monkeypatch.setattr(client, "REQUEST_TIMEOUT_S", 0.3)
    cluster.call_mock_function("broker_set_down", -1)
    with pytest.raises(ConnectionError, match=topic.name):
        reader.read_to_end()
    with pytest.raises(ConnectionError, match=r"no broker answers .*Connection refused"):
        open_reader(topic.uri, follow=True)


def test_unknown_topic_is_rejected(cluster):
    cluster.call_mock_function("topic_create", b"absent", 1, 1)
    cluster.call_mock_function("topic_delete", b"absent")
    with pytest.raises(InputError, match=r"absent: .*Unknown topic"):
        list(read_blocks(f"kafka://{cluster.brokers}/absent"))


def test_read_properties_translates_a_java_client_file(tmp_path):
    (tmp_path / "client").write_bytes(
        b"\xef\xbb\xbf# Comment\r\nsecurity.protocol = SASL_SSL\r\n\r\nsasl.jaas.config=org.Module required \\\r\n"
        b'  username="shift" \\\r\n  password="a=b #c";\r\n'
    )
    expected = {"security.protocol": "SASL_SSL", "sasl.username": "shift", "sasl.password": "a=b #c"}
    assert read_properties(tmp_path / "client") == expected


@pytest.mark.parametrize(
    ("properties", "expected_error"),
    [
        (f"sasl.password=\n{PASSWORD}", "line 2 is not a property"),
        (f"isolation.level={PASSWORD}", "Invalid value"),
        (f"sasl.passwort={PASSWORD}", "No such configuration property"),
        # The mock cluster has no SASL, so this failure shows that the properties take effect.
        (
            f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=shift\nsasl.password={PASSWORD}\n"
            "debug=all",
            "no broker answers .*SASL",
        ),
    ],
)
def test_errors_redact_property_values(cluster, tmp_path, capfd, monkeypatch, properties, expected_error):
    monkeypatch.setattr(client, "REQUEST_TIMEOUT_S", 0.5)
    (tmp_path / "client").write_text(properties)
    with pytest.raises((InputError, ConnectionError), match=expected_error) as error:
        list(read_blocks(f"{cluster.create_topic().uri}?config={tmp_path}/client"))
    assert PASSWORD not in str(error.value) + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    "template", ["{brokers}", "shift:{password}@{brokers}/hits", "{brokers}/hits?password={password}"]
)
def test_invalid_address_is_rejected_without_quoting_it(cluster, template):
    with pytest.raises(InputError, match="config=FILE") as error:
        list(read_blocks("kafka://" + template.format(brokers=cluster.brokers, password=PASSWORD)))
    assert PASSWORD not in str(error.value)
