import io
import json
import zipfile

import numpy as np
import pytest

from tests.limits import limit_memory, simulate_full_disk
from tymbal.core import stored
from tymbal.core.atomic import (
    remove_temporary_files,
    require_distinct_output,
    write_file_atomically,
)
from tymbal.core.errors import InputError
from tymbal.core.seeds import create_generator


def test_write_file_atomically_keeps_existing_file_on_error(tmp_path):
    def write_partially(path):
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_text("half")
            raise OSError("disk full")

    (tmp_path / "out").write_text("whole")
    with pytest.raises(OSError, match="disk full"):
        write_partially(tmp_path / "out")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "whole"}


def test_remove_temporary_files_removes_only_matching_outputs(tmp_path):
    open_writers = [write_file_atomically(tmp_path / name) for name in ("state", "other", "runs/1.json")]
    temporary_paths = [writer.__enter__().parent for writer in open_writers]
    remove_temporary_files(tmp_path, "state", "runs/*")
    assert [temporary_path.exists() for temporary_path in temporary_paths] == [False, True, False]
    remove_temporary_files(tmp_path, "**/*")
    assert [path.name for path in tmp_path.rglob("*")] == ["runs"]


def test_write_file_atomically_preserves_symlink_and_permissions(tmp_path):
    (tmp_path / "store").write_text("first")
    (tmp_path / "store").chmod(0o640)
    (tmp_path / "out").symlink_to("store")
    with write_file_atomically(tmp_path / "out") as temporary_path:
        temporary_path.write_text("second")
    assert (tmp_path / "out").is_symlink()
    assert ((tmp_path / "store").read_text(), (tmp_path / "store").stat().st_mode & 0o777) == ("second", 0o640)


def test_write_file_atomically_names_output_on_full_disk(tmp_path):
    with (
        pytest.raises(OSError, match=r"large: .*inner"),
        write_file_atomically(tmp_path / "outer"),
        write_file_atomically(tmp_path / "inner") as temporary_path,
        simulate_full_disk(10),
    ):
        temporary_path.write_bytes(bytes(100))


def test_write_file_atomically_rejects_unwritable_path(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(InputError, match="file/out: cannot be written"), write_file_atomically(tmp_path / "file/out"):
        pass


def test_require_distinct_output_follows_symlinks(tmp_path):
    (tmp_path / "input").write_text("data")
    (tmp_path / "link").symlink_to("input")
    with pytest.raises(InputError, match="also an input"):
        require_distinct_output(tmp_path / "link", tmp_path / "input")


@pytest.fixture
def stored_path(tmp_path):
    stored.save(tmp_path / "a", "model", 2, {"name": "é"}, {"weights": np.arange(300, dtype=np.int16)})
    return tmp_path / "a"


def test_stored_file_round_trips_with_deterministic_bytes(stored_path, tmp_path):
    content = stored.load(stored_path, "model", 3)
    assert (content.version, content.meta) == (2, {"name": "é"})
    np.testing.assert_array_equal(content.arrays["weights"], np.arange(300, dtype=np.int16), strict=True)
    stored.save(tmp_path / "b", content.kind, content.version, content.meta, content.arrays)
    assert (tmp_path / "b").read_bytes() == stored_path.read_bytes()


@pytest.mark.parametrize(("kind", "version", "cause"), [("teacher", 2, "not a teacher"), ("model", 1, "Upgrade")])
def test_load_rejects_other_kind_or_newer_version(stored_path, kind, version, cause):
    with pytest.raises(InputError, match=cause):
        stored.load(stored_path, kind, version)


def test_save_refuses_to_replace_other_kind_or_foreign_file(stored_path, tmp_path):
    (tmp_path / "notes.tymbal").write_text("the user's notes")
    for path, cause in ((stored_path, "holds a model"), (tmp_path / "notes.tymbal", "holds other data")):
        original_bytes = path.read_bytes()
        with pytest.raises(InputError, match=cause):
            stored.save(path, "calibration", 1, {}, {})
        assert path.read_bytes() == original_bytes
    stored.save(stored_path, "model", 3, {}, {})
    assert stored.load(stored_path, "model", 3).version == 3


def test_load_rejects_or_tolerates_each_flipped_bit(stored_path):
    original_bytes = stored_path.read_bytes()
    rejected_count = 0
    for index in range(len(original_bytes)):
        stored_path.write_bytes(
            original_bytes[:index] + bytes([original_bytes[index] ^ 0x10]) + original_bytes[index + 1 :]
        )
        try:
            content = stored.load(stored_path, "model", 2)
        except InputError:
            rejected_count += 1
        else:
            assert content.meta == {"name": "é"}
            assert content.arrays["weights"].tolist() == list(range(300))
    assert rejected_count > 600


def encode_npy(array, **header_fields):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array) | header_fields)
    return file.getvalue() + array.tobytes()


@pytest.mark.parametrize(
    ("changes", "member", "cause"),
    [
        ({}, encode_npy(np.ones(1), descr="|O"), "Object arrays"),
        ({}, encode_npy(np.ones(1), shape=(10**11,)), "damaged in 'weights'"),
        ({}, encode_npy(np.ones(1, ">f8")), "damaged in 'weights'"),
        ({"arrays": ["weights"] * 1000}, encode_npy(np.ones(10_000)), "damaged in 'weights'"),
        ({"meta": []}, encode_npy(np.ones(1)), "damaged in its header"),
        ({"version": 0}, encode_npy(np.ones(1)), "damaged in its header"),
    ],
    ids=["pickle", "huge shape", "byte order", "repeats", "meta", "version"],
)
def test_load_rejects_valid_zip_with_invalid_content(stored_path, changes, member, cause):
    with zipfile.ZipFile(stored_path) as archive:
        header = json.loads(archive.read("tymbal.json"))
    with zipfile.ZipFile(stored_path, "w") as archive:
        archive.writestr("tymbal.json", json.dumps(header | changes))
        archive.writestr("weights.npy", member)
    with limit_memory(100), pytest.raises(InputError, match=cause):
        stored.load(stored_path, "model", 2)


def test_create_generator_depends_on_seed_and_labels():
    draws = [
        create_generator(*seed_and_labels).random()
        for seed_and_labels in [(0, "toy", 1), (0, "toy", 2), (1, "toy", 1), (0, "split", 1)]
    ]
    assert len(set(draws)) == 4
    assert create_generator(0, "toy", 1).random() == draws[0]
