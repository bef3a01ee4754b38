"""Each byte or row of a source is delivered once, whatever happens to the source and wherever it is resumed."""

import gzip
import json
import os

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tymbal.core.errors import InputError
from tymbal.sources import directory, registry
from tymbal.sources.base import SourceOptions, StreamStart
from tymbal.sources.registry import open_source

DATA = np.random.default_rng(0).bytes(30_000)
OTHER_DATA = np.random.default_rng(1).bytes(30_000)


class Consumer:
    """Collects the chunks of a source as the contents of a list of files, and its notifications as `messages`."""

    def __init__(self, path, follow=True, spool_path=None):
        self.path = path
        self.follow = follow
        self.spool_path = spool_path
        self.files = []
        self.messages = []
        self.state = None
        self.open()

    def open(self):
        self.source = open_source(self.path, self.follow, self.messages.append, self.state, self.spool_path)

    def save_state(self):
        self.state = json.loads(json.dumps(self.source.get_state()))
        self.source.commit()

    def stop(self):
        self.save_state()
        self.source.close()

    def restart(self):
        self.stop()
        self.open()

    def read_available(self):
        """Read until the source has no more data, and return the contents of all files so far."""
        while not self.source.ended:
            chunk = self.source.read(7001)
            if self.source.needs_checkpoint:
                self.save_state()
            if isinstance(chunk, StreamStart):
                self.files += [] if chunk.is_continuation else [b""]
                self.skip_bytes = chunk.processed_bytes
            elif isinstance(chunk, bytes):
                self.files[-1] += chunk[self.skip_bytes :]
                self.skip_bytes = max(self.skip_bytes - len(chunk), 0)
            elif chunk is not None:
                self.files[-1] += chunk.to_numpy().astype(np.uint8).tobytes()
            elif self.source.caught_up:
                break
        return self.files


def append_bytes(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """An empty directory that is scanned at each read, and whose files settle immediately."""
    monkeypatch.setattr(directory, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(directory, "_SCAN_INTERVAL_FACTOR", 0)
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@given(st.lists(st.tuples(st.integers(0, 31_000), st.booleans()), max_size=6), st.booleans())
def test_file_source_resumes_growing_file_at_any_offset(tmp_path_factory, read_offsets, is_compressed):
    content = gzip.compress(DATA[:9000]) + gzip.compress(DATA[9000:]) + bytes(100) if is_compressed else DATA
    path = tmp_path_factory.mktemp("growing") / "run.dat"
    path.touch()
    consumer = Consumer(path)
    for end_offset, should_restart in [*sorted(read_offsets), (len(content), False)]:
        append_bytes(path, content[path.stat().st_size : end_offset])
        consumer.read_available()
        if should_restart:
            consumer.restart()
    consumer.stop()
    assert consumer.files == [DATA]
    assert consumer.messages == []


@pytest.mark.parametrize("is_stopped", [False, True])
def test_file_source_reads_rotated_files_in_order(tmp_path, is_stopped):
    path = tmp_path / "run.dat"
    path.write_bytes(DATA[:10_000])
    consumer = Consumer(path)
    consumer.read_available()
    append_bytes(path, DATA[10_000:])
    path.rename(tmp_path / "run.dat.3")
    contents = {
        "run.dat.4": DATA[::2],
        "run.dat.3": DATA,
        "run.dat.2": OTHER_DATA[:9000],
        "run.dat.md5": b"no data",
        "run.dat.1": OTHER_DATA[9000:],
        "run.dat": DATA[::-1],
    }
    for modification_time, (name, content) in enumerate(contents.items()):
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, (modification_time, modification_time))
    if is_stopped:
        consumer.restart()
        while (chunk := consumer.source.read(30_000)) and not isinstance(chunk, StreamStart):
            consumer.files[-1] += chunk
        consumer.files.append(b"")
        consumer.restart()
    assert consumer.read_available() == [DATA, OTHER_DATA[:9000], OTHER_DATA[9000:], DATA[::-1]]
    assert "rotated again, so run.dat.1" in consumer.messages[-2]


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize("rotation", ["rename", "copy and truncate"])
def test_file_source_reads_rotated_file_to_its_end(tmp_path, rotation, is_stopped):
    path = tmp_path / "run.dat"
    path.write_bytes(DATA[:10_000])
    consumer = Consumer(path)
    consumer.read_available()
    if is_stopped:
        consumer.stop()
    append_bytes(path, DATA[10_000:])
    if rotation == "rename":
        path.rename(tmp_path / "run.dat.1")
    else:
        (tmp_path / "run.dat.1").write_bytes(DATA)
    path.write_bytes(OTHER_DATA)
    if is_stopped:
        consumer.open()
    assert consumer.read_available() == [DATA, OTHER_DATA]


@pytest.mark.parametrize(
    "replacement", [OTHER_DATA[:500], OTHER_DATA, DATA[:5000] + OTHER_DATA], ids=["shorter", "longer", "same head"]
)
def test_file_source_rereads_overwritten_file(tmp_path, replacement):
    path = tmp_path / "run.dat"
    path.write_bytes(DATA[:10_000])
    consumer = Consumer(path)
    consumer.read_available()
    path.write_bytes(replacement)
    assert consumer.read_available() == [DATA[:10_000], replacement]
    assert "truncated or replaced after 10,000 bytes" in consumer.messages[0]


def test_file_source_reports_damaged_gzip_once(tmp_path):
    (tmp_path / "run.gz").write_bytes(gzip.compress(DATA) + OTHER_DATA)
    consumer = Consumer(tmp_path / "run.gz")
    assert consumer.read_available() == consumer.read_available() == [DATA]
    assert ["the gzip stream is damaged" in message for message in consumer.messages] == [True]


def test_open_source_rejects_state_of_another_source(tmp_path, data_directory):
    (data_directory / "a.dat").write_bytes(DATA)
    (tmp_path / "a.dat").write_bytes(OTHER_DATA)
    (tmp_path / "copy.dat").write_bytes(DATA + OTHER_DATA)
    states = {}
    for path in (data_directory, data_directory / "a.dat"):
        consumer = Consumer(path, follow=False)
        consumer.read_available()
        states[path.name] = consumer.source.get_state()
    for name, path, message in (
        ("a.dat", tmp_path / "a.dat", "is not the file 'a.dat'"),
        ("a.dat", data_directory, "is a folder, and the state has read a file"),
        ("data", tmp_path, "is not the directory 'data'"),
    ):
        with pytest.raises(InputError, match=message):
            open_source(path, False, print, states[name])
    assert open_source(tmp_path / "copy.dat", False, print, states["a.dat"]).read(10**6) == OTHER_DATA


def test_open_source_dispatches_on_uri_scheme(tmp_path, monkeypatch):
    (tmp_path / "a.dat").write_bytes(DATA)
    assert Consumer(f"file://{tmp_path}/a.dat", follow=False).read_available() == [DATA]
    with pytest.raises(InputError, match="the scheme 'memory' is not supported"):
        open_source("memory://queue/topic", True, print)
    monkeypatch.setitem(registry.SOURCE_TYPES, "memory", lambda *arguments: arguments)
    assert open_source("memory://queue/topic", True, print) == ("queue/topic", SourceOptions(True, print), None)


def test_directory_source_reads_in_natural_order_and_skips_temporary_files(data_directory):
    for name in ("run_10.dat", "run_9.dat", ".run_1.dat", "run_2.dat.part", "run_3.tmp", "run_9.dat.md5", "plot.png"):
        (data_directory / name).write_bytes(name.encode())
    (data_directory / "run_0.dat").touch()
    consumer = Consumer(data_directory)
    assert consumer.read_available() == [b"run_9.dat", b"run_10.dat"]
    assert consumer.messages[0].endswith("plot.png, run_9.dat.md5.")
    consumer.restart()
    (data_directory / "run_2.dat.part").rename(data_directory / "run_2.dat")
    assert consumer.read_available()[2:] == [b"run_2.dat.part"]


def test_directory_source_waits_for_growing_file_and_reads_late_bytes(data_directory, monkeypatch):
    (data_directory / "a.dat").write_bytes(DATA[:1000])
    (data_directory / "b.dat").write_bytes(OTHER_DATA)
    monkeypatch.setattr(directory, "SETTLE_SECONDS", 1000)
    consumer = Consumer(data_directory)
    assert consumer.read_available() == [DATA[:1000]]
    append_bytes(data_directory / "a.dat", DATA[1000:2000])
    monkeypatch.setattr(directory, "SETTLE_SECONDS", 0)
    assert consumer.read_available() == [DATA[:2000], OTHER_DATA]
    consumer.restart()
    append_bytes(data_directory / "a.dat", DATA[2000:])
    assert consumer.read_available() == [DATA[:2000], OTHER_DATA, DATA[2000:]]


def test_directory_source_reads_binary_table_once_complete(data_directory, tmp_path):
    pl.DataFrame({"x": list(DATA)}).write_parquet(tmp_path / "complete.parquet")
    content = (tmp_path / "complete.parquet").read_bytes()
    (data_directory / "a.parquet").write_bytes(content[:5000])
    consumer = Consumer(data_directory)
    assert consumer.read_available() == [b""]
    assert consumer.messages == []
    (data_directory / "b.dat").write_bytes(OTHER_DATA)
    consumer.read_available()
    assert "a.parquet: cannot be read as Parquet" in consumer.messages[0]
    append_bytes(data_directory / "a.parquet", content[5000:])
    consumer.restart()
    assert consumer.read_available() == [b"", OTHER_DATA, DATA]
    consumer.restart()
    assert len(consumer.read_available()) == 3


@pytest.mark.parametrize("is_stopped", [False, True])
def test_directory_source_tracks_renamed_and_removed_files(data_directory, is_stopped):
    (data_directory / "a.dat").write_bytes(b"first")
    (data_directory / "live.dat").write_bytes(DATA[:100])
    consumer = Consumer(data_directory)
    consumer.read_available()
    if is_stopped:
        consumer.stop()
    append_bytes(data_directory / "live.dat", DATA[100:])
    (data_directory / "live.dat").rename(data_directory / "b.dat")
    (data_directory / "live.dat").write_bytes(OTHER_DATA)
    (data_directory / "a.dat").rename(data_directory / "old.dat")
    if is_stopped:
        consumer.open()
    assert b"".join(consumer.read_available()) == b"first" + DATA + OTHER_DATA
    for name in ("old.dat", "b.dat"):
        (data_directory / name).unlink()
    consumer.read_available()
    assert consumer.source.get_state()["done"] == {}


@pytest.fixture
def named_pipe(tmp_path):
    """The path of a named pipe, and a descriptor that keeps it open for writing."""
    os.mkfifo(tmp_path / "pipe")
    descriptor = os.open(tmp_path / "pipe", os.O_RDWR)
    yield tmp_path / "pipe", descriptor
    os.close(descriptor)


@pytest.mark.parametrize("checkpoint_offset", [0, 10, 5000])
def test_pipe_source_recovers_uncommitted_bytes_from_spool(named_pipe, tmp_path, checkpoint_offset):
    path, descriptor = named_pipe
    consumer = Consumer(path, spool_path=tmp_path / "spool")
    os.write(descriptor, DATA[:checkpoint_offset])
    committed_files = list(consumer.read_available())
    consumer.save_state()
    os.write(descriptor, DATA[checkpoint_offset:20_000])
    consumer.read_available()
    consumer.source.close()
    consumer.files = committed_files
    consumer.open()
    os.write(descriptor, DATA[20_000:])
    assert consumer.read_available() == [DATA]


@pytest.mark.parametrize("restart_offset", [30, 20_000])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_pipe_source_skips_retransmitted_bytes(named_pipe, tmp_path, is_compressed, restart_offset):
    path, descriptor = named_pipe
    content = gzip.compress(DATA) if is_compressed else DATA
    consumer = Consumer(path, spool_path=tmp_path / "spool")
    os.write(descriptor, content[:restart_offset])
    consumer.read_available()
    consumer.restart()
    os.write(descriptor, content)
    assert consumer.read_available() == [DATA]


def test_pipe_source_follows_successive_writers(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    consumer = Consumer(tmp_path / "pipe")
    for data in (DATA, b"short", DATA):
        (tmp_path / "pipe").write_bytes(data)
        consumer.read_available()
    assert consumer.files == [DATA, b"short", DATA]
    assert not consumer.source.ended
