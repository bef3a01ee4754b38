import gzip
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import polars as pl
import pytest

from tymbal.core.errors import InputError
from tymbal.sources.blocks import read_blocks

DATA = np.random.default_rng(0).bytes(30_000)


@pytest.mark.parametrize("kind", ["file", "pipe"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_read_blocks_yields_full_blocks(tmp_path, kind, compress):
    path = tmp_path / "run"
    if kind == "pipe":
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=[compress(DATA)], daemon=True).start()
    else:
        path.write_bytes(compress(DATA))
    assert list(read_blocks(path, 7001)) == [DATA[start : start + 7001] for start in range(0, len(DATA), 7001)]


def test_read_blocks_rejects_file_overwritten_while_reading(tmp_path):
    (tmp_path / "run.dat").write_bytes(DATA)
    blocks = read_blocks(tmp_path / "run.dat", 7001)
    next(blocks)
    (tmp_path / "run.dat").write_bytes(DATA[::-1])
    with pytest.raises(InputError, match="changed while it was read"):
        list(blocks)


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "is a directory"), ("a.parquet", "is a binary table"), ("a.gz", "is damaged"), ("none", "no such file")],
)
def test_read_blocks_rejects_unreadable_source(tmp_path, name, message):
    pl.DataFrame({"x": [1]}).write_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.gz").write_bytes(gzip.compress(DATA)[:10] + DATA)
    with pytest.raises(InputError, match=message):
        list(read_blocks(tmp_path / name))


@pytest.mark.parametrize(("command", "output_name"), [("drift", "events.csv"), ("calibrate", "good.tymbal")])
def test_command_exits_with_130_on_interrupt_while_pipe_is_idle(tmp_path, command, output_name):
    os.mkfifo(tmp_path / "pipe")
    arguments = [sys.executable, "-m", "tymbal", command, tmp_path / "pipe", "-o", tmp_path / output_name]
    # A test runner in the background ignores SIGINT, and its children would inherit that.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as process:
        signal.signal(signal.SIGINT, previous_handler)
        # Opening the pipe blocks until the command has opened it too.
        with (tmp_path / "pipe").open("wb"):
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        assert b"Traceback" not in process.stderr.read()
    assert not (tmp_path / output_name).exists()
