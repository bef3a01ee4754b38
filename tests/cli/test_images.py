import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

from tests.calo.image_files import draw_random_images, write_hdf5
from tymbal.calo.block import ImageBlock
from tymbal.calo.readers import load_images
from tymbal.calo.writers import write_images

IMAGES = draw_random_images(20)


@pytest.fixture
def input_path(tmp_path):
    return write_hdf5(tmp_path / "in.h5", et=IMAGES, AcceptanceFlag=np.arange(20) < 5, event=np.arange(20) + 2**40)


def test_images_concatenates_files_in_order(tymbal, input_path, tmp_path):
    np.save(tmp_path / "more.npy", IMAGES[:3, ..., None].astype(float))
    assert (
        tymbal("images", input_path, tmp_path / "more.npy", "-o", tmp_path / "out.npy", "--json").json["events"] == 23
    )
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), [*IMAGES, *IMAGES[:3]])


def test_images_keeps_event_ids_only_if_every_input_has_them(tymbal, input_path, tmp_path):
    assert tymbal("images", input_path, "--accepted-only", "-o", tmp_path / "a.h5", "--json").json["events"] == 5
    np.save(tmp_path / "bare.npy", IMAGES)
    mixed_outcome = tymbal("images", input_path, tmp_path / "bare.npy", "-o", tmp_path / "b.h5")
    assert "'event' is omitted" in mixed_outcome.err
    with h5py.File(tmp_path / "a.h5") as accepted_file, h5py.File(tmp_path / "b.h5") as mixed_file:
        np.testing.assert_array_equal(accepted_file["CaloRegions"], IMAGES[:5])
        np.testing.assert_array_equal(accepted_file["event"], np.arange(5) + 2**40)
        assert {name: len(values) for name, values in mixed_file.items()} == {"CaloRegions": 40}


def test_images_converts_real_ntuple_with_event_ids(tymbal, data, tmp_path):
    outcome = tymbal("images", data / "calo/l1ntuple_2018_run320040.root", "-o", tmp_path / "out.h5", "--json")
    assert outcome.json["events"] == 200
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["CaloRegions"][()].sum() == 51802
        assert [file[name][0] for name in ("run", "lumi", "event")] == [320040, 612, 958997146]


@pytest.mark.parametrize(
    ("second_input", "output", "message"),
    [
        ("bad.npy", "out.h5", "negative"),
        ("bad.npy", "out.npy", "negative"),
        ("absent.npy", "out.npy", "no such file"),
        ("notes.txt", "out.npy", "images are read from"),
        ("in.h5", "out.csv", "written as .npy or .h5"),
        ("in.h5", "in.h5", "is also an input"),
    ],
)
def test_images_rejects_invalid_input_without_writing(tymbal, input_path, tmp_path, second_input, output, message):
    np.save(tmp_path / "bad.npy", -np.ones((2, 18, 14)))
    (tmp_path / "notes.txt").write_text("1")
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = tymbal("images", input_path, tmp_path / second_input, "-o", tmp_path / output, "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files


@pytest.mark.parametrize("output", ["out.npy", "out.h5"])
def test_images_replaces_its_own_output(tymbal, input_path, tmp_path, output):
    assert tymbal("images", input_path, "-o", tmp_path / output).status == 0
    assert tymbal("images", input_path, "--accepted-only", "-o", tmp_path / output).status == 0
    np.testing.assert_array_equal(load_images(tmp_path / output).images, IMAGES[:5])


def write_annotated_output(path):
    """Write an output of `images` to `path`, and add a dataset of the user's to it."""
    write_images([ImageBlock(IMAGES)], path, "in.h5")
    with h5py.File(path, "a") as file:
        file["labels"] = np.ones(20)


def write_two_arrays(path):
    """Save two arrays of images to the one NumPy file `path`."""
    with path.open("wb") as file:
        np.save(file, IMAGES)
        np.save(file, IMAGES)


@pytest.mark.parametrize(
    ("output", "write_existing"),
    [
        ("scores.npy", lambda path: np.save(path, np.ones(20))),
        ("floats.npy", lambda path: np.save(path, IMAGES.astype(float))),
        ("bytes.npy", lambda path: np.save(path, IMAGES.astype(np.uint8))),
        ("two.npy", write_two_arrays),
        ("notes.h5", lambda path: path.write_text("notes")),
        ("table.h5", lambda path: write_hdf5(path, pt=np.ones(20))),
        ("foreign.h5", lambda path: write_hdf5(path, CaloRegions=IMAGES)),
        ("annotated.h5", write_annotated_output),
    ],
)
def test_images_keeps_file_that_it_did_not_write(tymbal, input_path, tmp_path, output, write_existing):
    write_existing(tmp_path / output)
    original_bytes = (tmp_path / output).read_bytes()
    outcome = tymbal("images", input_path, "-o", tmp_path / output)
    assert outcome.status == 2
    assert f"{output}: holds other data" in outcome.err
    assert (tmp_path / output).read_bytes() == original_bytes


@pytest.mark.parametrize("compression", [hdf5plugin.Blosc(), hdf5plugin.Zstd()], ids=["blosc", "zstd"])
def test_images_reads_plugin_compression(tmp_path, compression):
    """The command runs in a new process, since this one has already registered the plugins."""
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("CaloRegions", data=IMAGES, **compression)
        file.create_dataset("event", data=np.arange(20), **compression)
    command = [sys.executable, "-m", "tymbal", "images", tmp_path / "in.h5", "-o", tmp_path / "out.h5"]
    subprocess.run(command, check=True)
    np.testing.assert_equal(
        vars(load_images(tmp_path / "out.h5")), {"images": IMAGES, "columns": {"event": np.arange(20)}}
    )
