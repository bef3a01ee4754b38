"""The journal's exactly-once guarantee, under kills and rotation."""

import os
import random
import shutil

import pytest

from tymbal.core.errors import InputError
from tymbal.monitor.service.append_only_log import AppendOnlyLog


@pytest.mark.parametrize("written_size", [0, 3, 8])
def test_write_pending_completes_a_partly_written_line(tmp_path, written_size):
    (tmp_path / "journal").write_bytes(b"one\n" + b"two\nsix\n"[:written_size])
    AppendOnlyLog(tmp_path / "journal", 0, 4, b"two\nsix\n").write_pending()
    assert (tmp_path / "journal").read_bytes() == b"one\ntwo\nsix\n"


def test_write_pending_does_not_append_to_a_replaced_file(tmp_path):
    log = AppendOnlyLog(tmp_path / "journal")
    log.append_line("a line of the monitor")
    log.path.write_text("notes\n")
    with pytest.raises(InputError, match="Move the file away"):
        log.write_pending()
    assert log.path.read_text() == "notes\n"


@pytest.mark.parametrize("seed", range(10))
def test_log_contains_each_line_once_after_random_rotations_and_restarts(tmp_path, seed):
    rng = random.Random(seed)
    path = tmp_path / "journal"
    log = AppendOnlyLog(path)
    rotated_paths = []
    expected_lines = []

    def maybe_rotate_file():
        if path.exists() and rng.random() < 0.25:
            rotated_paths.append(tmp_path / f"journal.{len(rotated_paths)}")
            shutil.copy(path, rotated_paths[-1])
            path.unlink() if rng.random() < 0.5 else os.truncate(path, 0)

    for _ in range(40):
        for _ in range(rng.randrange(3)):
            expected_lines.append(f"batch {len(expected_lines)}")
            log.append_line(expected_lines[-1])
        checkpoint = (log.rotated_size, log.size, bytes(log.pending))
        maybe_rotate_file()
        is_killed_before_write = rng.random() < 0.2
        if not is_killed_before_write:
            log.write_pending()
        if is_killed_before_write or rng.random() < 0.3:
            maybe_rotate_file()
            log = AppendOnlyLog(path, *checkpoint)
    log.write_pending()
    content = "".join(file.read_text() for file in [*rotated_paths, path])
    assert content.splitlines() == expected_lines
    assert log.total_size == len(content)
