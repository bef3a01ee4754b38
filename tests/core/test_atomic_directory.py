"""`write_directory_atomically` replaces and deletes only the files in its own manifest."""

import itertools
import json
import os
import random
import shutil
from pathlib import Path

import pytest

from tymbal.core.atomic import MANIFEST_FILE, read_owned_files, write_directory_atomically
from tymbal.core.errors import InputError

NAMES = ("sources/top", "vectors")


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def write_output(directory, text, names=NAMES, marker="marker", **options):
    with write_directory_atomically(directory, marker, **options) as staging_directory:
        write_files(staging_directory, dict.fromkeys([marker, *names], text))


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_FILE)
    return {str(path.relative_to(directory)): path.read_text() for path in paths}


def test_rewrite_keeps_user_files_and_deletes_obsolete_output(tmp_path):
    write_output(tmp_path, "first", ["sources/top", "sources/old", "obsolete/deep/file"])
    user_files = {"notes": "user data", "sources/pins.xdc": "user data", "sources/more/notes": "user data"}
    write_files(tmp_path, user_files)
    write_output(tmp_path, "second")
    assert read_files(tmp_path) == user_files | dict.fromkeys(["marker", *NAMES], "second")
    assert not (tmp_path / "obsolete").exists()


def test_random_rewrites_never_change_user_files(tmp_path):
    rng = random.Random(0)
    candidates = [f"{parent}{name}" for parent in ("", "a/", "a/b/", "c/") for name in "uvwxyz"]
    write_output(tmp_path, "", [])
    output, user_files = {"marker": ""}, {}
    refusal_count = 0
    for step in range(40):
        if step % 5 == 0:
            user_files[rng.choice([name for name in candidates if name not in output])] = "user data"
            write_files(tmp_path, user_files)
        names = rng.sample(candidates, 3)
        if user_files.keys() & names:
            refusal_count += 1
            with pytest.raises(InputError, match="did not write"):
                write_output(tmp_path, str(step), names)
        else:
            write_output(tmp_path, str(step), names)
            output = dict.fromkeys(["marker", *names], str(step))
        assert read_files(tmp_path) == output | user_files
    assert 5 < refusal_count < 35


@pytest.mark.parametrize("user_name", ["new/file", "new", "new/file/notes"])
def test_user_path_that_collides_with_new_output_is_refused(tmp_path, user_name):
    write_output(tmp_path, "first")
    write_files(tmp_path, {user_name: "user data"})
    expected_files = read_files(tmp_path)
    with pytest.raises(InputError, match=r"new.*did not write"):
        write_output(tmp_path, "second", ["new/file"])
    assert read_files(tmp_path) == expected_files


def test_directory_or_link_that_replaced_an_owned_file_is_kept(tmp_path):
    write_output(tmp_path, "first")
    for name in NAMES:
        (tmp_path / name).unlink()
    write_files(tmp_path, {"vectors/notes": "user data"})
    (tmp_path / "sources/top").symlink_to("../vectors/notes")
    write_output(tmp_path, "second", [])
    assert read_files(tmp_path) == {"marker": "second", "vectors/notes": "user data", "sources/top": "user data"}


def test_directory_without_marker_or_of_another_kind_is_refused(tmp_path):
    write_output(tmp_path / "other", "first", ["marker"], marker="other_marker")
    for directory in (tmp_path, tmp_path / "other"):
        with pytest.raises(InputError, match=r"did not write|another kind"):
            write_output(directory, "second")
    assert read_files(tmp_path) == {"other/marker": "first", "other/other_marker": "first"}


def test_retained_files_stay_owned_and_reserved_files_are_cleared(tmp_path):
    write_output(tmp_path, "first", reserved_files=["log"])
    write_files(tmp_path, {"log": "from the first run"})
    write_output(tmp_path, "second", [], retained_files=["vectors"], reserved_files=["log"])
    assert read_files(tmp_path) == {"marker": "second", "vectors": "first"}
    assert read_owned_files(tmp_path, "marker") == {"marker", "vectors"}
    write_files(tmp_path, {"report": "user data"})
    with pytest.raises(InputError, match=r"report.*did not write"):
        write_output(tmp_path, "third", reserved_files=["report"])


@pytest.mark.parametrize(
    ("legacy_files", "retained_names"), [(None, ["old", "sources/pins"]), (["marker", "old", *NAMES], ["sources/pins"])]
)
def test_directory_without_manifest_loses_only_legacy_files(tmp_path, legacy_files, retained_names):
    write_files(tmp_path, dict.fromkeys(["marker", "old", "sources/pins", *NAMES], "first"))
    write_output(tmp_path, "second", legacy_files=legacy_files)
    assert read_files(tmp_path) == dict.fromkeys(retained_names, "first") | dict.fromkeys(["marker", *NAMES], "second")


@pytest.mark.parametrize("entry", ["../notes", "{parent}/notes", 3])
def test_manifest_with_path_outside_directory_is_refused(tmp_path, entry):
    write_output(tmp_path / "output", "first")
    write_files(tmp_path, {"notes": "user data"})
    files = ["marker", *NAMES, entry.format(parent=tmp_path) if isinstance(entry, str) else entry]
    (tmp_path / "output" / MANIFEST_FILE).write_text(json.dumps({"marker": "marker", "files": files}))
    with pytest.raises(InputError, match=MANIFEST_FILE):
        write_output(tmp_path / "output", "second")
    assert (tmp_path / "notes").read_text() == "user data"


@pytest.mark.parametrize("failing_move_index", range(8))
def test_error_at_any_move_rolls_back_and_kill_is_repaired(tmp_path, monkeypatch, failing_move_index):
    def rename_or_fail(source, destination):
        if next(move_indices) == failing_move_index:
            shutil.copytree(tmp_path / "design", tmp_path / "killed")
            raise OSError("disk full")
        os.rename(source, destination)  # noqa: PTH104

    write_output(tmp_path / "design", "first")
    write_files(tmp_path / "design", {"sources/pins": "user data"})
    expected_files = read_files(tmp_path / "design")
    move_indices = itertools.count()
    monkeypatch.setattr(Path, "rename", rename_or_fail)
    with pytest.raises(OSError, match="disk full"):
        write_output(tmp_path / "design", "second", ["sources/top", "added/file"])
    assert read_files(tmp_path / "design") == expected_files
    assert not (tmp_path / "design/added").exists()
    files_after_kill = read_files(tmp_path / "killed")
    assert "marker" not in files_after_kill or expected_files.items() <= files_after_kill.items()
    write_output(tmp_path / "killed", "first")
    assert expected_files.items() <= read_files(tmp_path / "killed").items()
    assert not (tmp_path / "killed/added/file").exists()


def test_staging_of_new_directory_does_not_claim_its_parent(tmp_path):
    (tmp_path / "README.md").write_text("user data")
    with write_directory_atomically(tmp_path / "design", "marker"), pytest.raises(InputError, match="did not write"):
        write_output(tmp_path, "second")
