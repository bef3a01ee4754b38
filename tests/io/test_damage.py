"""Tables and images that are damaged or declare an excessive size, and outputs on a full disk."""

import zipfile

import h5py
import numpy as np
import polars as pl
import pytest

from tests.calo.image_files import EMULATED_TREE, draw_random_images, write_hdf5, write_ntuple
from tests.limits import limit_memory, simulate_full_disk
from tymbal.calo import deposits
from tymbal.calo.block import ImageBlock
from tymbal.calo.readers import load_images
from tymbal.calo.writers import write_images
from tymbal.core.errors import InputError
from tymbal.io.frames import convert_to_array
from tymbal.io.scores import write_scores
from tymbal.io.tables import open_table_writer, read_table

IMAGES = draw_random_images(4)
COLUMNS = {"a": np.arange(20.0), "b": np.arange(20)}
WRITERS = {
    "images.npy": lambda path: np.save(path, IMAGES),
    "images.h5": lambda path: write_hdf5(path, et=IMAGES, run=np.arange(4)),
    "images.root": lambda path: write_ntuple(path, {EMULATED_TREE: [[(3, 1, 1), (4, -3, 9)]] * 5}),
    "table.csv": pl.DataFrame(COLUMNS).write_csv,
    "table.parquet": pl.DataFrame(COLUMNS).write_parquet,
    "table.npz": lambda path: np.savez(path, **COLUMNS),
    "table.h5": lambda path: write_hdf5(path, **COLUMNS),
}


def read_values(path):
    """Read `path` as images if its stem is `images`, and as a table otherwise."""
    return load_images(path).images if path.stem == "images" else convert_to_array(read_table(path), path)


def check_corrupted_reads(path):
    """Corrupt the file `path` 60 times, and assert that each read gives numbers or an error that names the file."""
    rng = np.random.default_rng(0)
    WRITERS[path.name](path)
    intact_bytes = path.read_bytes()
    expected = read_values(path)
    offsets = np.flatnonzero(bytearray(intact_bytes))[:1500]
    messages = []
    for _ in range(60):
        corrupted_bytes = np.array(bytearray(intact_bytes))
        corrupted_bytes[rng.choice(offsets, 2)] = rng.choice([0, 255, rng.integers(256), *b',"\n'], 2)
        path.unlink()
        path.write_bytes(corrupted_bytes)
        try:
            actual = read_values(path)
        except InputError as error:
            messages.append(str(error))
        else:
            has_checksums = path.suffix in (".npz", ".root")
            assert np.array_equal(actual, expected) if has_checksums else actual.dtype.kind in "iuf"
    assert len(messages) > 5
    assert all(message.startswith(str(path)) for message in messages)


@pytest.mark.parametrize("name", WRITERS)
def test_readers_return_numbers_or_name_corrupted_file(tmp_path, name):
    check_corrupted_reads(tmp_path / name)


def test_open_root_reads_intact_file_after_damaged_one(tmp_path, data):
    check_corrupted_reads(tmp_path / "images.root")
    assert len(load_images(data / "calo/l1ntuple_2018_run320040.root")) == 200


@pytest.mark.parametrize(("name", "shape"), [("images.h5", (4, 18, 14)), ("table.h5", (4,))])
@pytest.mark.parametrize("reference_type", ["link", "virtual"])
def test_hdf5_readers_follow_external_source_and_reject_missing_one(tmp_path, name, shape, reference_type):
    source_path = write_hdf5(tmp_path / "other.h5", values=np.ones(shape, "u2"))
    with h5py.File(tmp_path / name, "w") as file:
        if reference_type == "link":
            file["et"] = h5py.ExternalLink(source_path.name, "values")
        else:
            layout = h5py.VirtualLayout(shape, "u2")
            layout[:] = h5py.VirtualSource(source_path.name, "values", shape)
            file.create_virtual_dataset("et", layout)
    assert read_values(tmp_path / name).sum() == np.prod(shape)
    source_path.unlink()
    with pytest.raises(InputError, match="is missing"):
        read_values(tmp_path / name)


@pytest.mark.parametrize(("name", "shape"), [("images.h5", (4, 18, 14)), ("table.h5", (4,))])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_hdf5_readers_reject_partly_written_dataset(tmp_path, name, shape, compression):
    with h5py.File(tmp_path / name, "w") as file:
        file.create_dataset("et", shape, "u2", chunks=(2, *shape[1:]), compression=compression)[:2] = 1
    with pytest.raises(InputError, match="only partly written"):
        read_values(tmp_path / name)


def test_read_table_rejects_cyclic_hdf5_group(tmp_path):
    with h5py.File(tmp_path / "table.h5", "w") as file:
        file["loop"] = file
    with pytest.raises(InputError, match="holds the groups"):
        read_values(tmp_path / "table.h5")


@pytest.mark.parametrize("name", ["table.npz", "table.h5", "images.h5", "images.npy"])
def test_readers_reject_excessive_declared_size_before_allocating(tmp_path, name):
    path = tmp_path / name
    shape = (10**8, 18, 14) if "images" in name else (10**11,)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("et", shape, "u2", chunks=True)
    elif path.suffix == ".npy":
        np.lib.format.open_memmap(path, "w+", "u1", shape)
    else:
        with zipfile.ZipFile(path, "w") as archive, archive.open("a.npy", "w") as member:
            np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with limit_memory(200), pytest.raises(InputError, match=r"the limit is 20,000,000|may have 1,000,000,000"):
        read_values(path)
    path.unlink()


def test_read_table_reports_out_of_memory(tmp_path):
    np.lib.format.open_memmap(tmp_path / "table.npy", "w+", "f8", (10**8,))
    with limit_memory(200), pytest.raises(InputError, match="does not fit in memory"):
        read_values(tmp_path / "table.npy")


@pytest.mark.parametrize("levels", [[0], [0, 200]])
def test_load_deposits_rejects_out_of_range_indices(tmp_path, levels):
    towers = np.zeros((1, 2, 252), np.uint8)
    towers[0, 0, 0] = 2
    library = deposits.Deposits(towers, np.array(levels, np.uint8), np.ones(1, np.float32), np.ones(1, bool))
    deposits.save_deposits(tmp_path / "a.npz", library)
    with pytest.raises(InputError, match="arrays are inconsistent"):
        deposits.load_deposits(tmp_path / "a.npz")


@pytest.mark.parametrize("free_bytes", [300, 50_000, 100_900])
@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_images_command_keeps_previous_output_on_full_disk(tymbal, tmp_path, suffix, free_bytes):
    np.save(tmp_path / "in.npy", draw_random_images(200))
    output_path = tmp_path / f"out{suffix}"
    write_images([ImageBlock(IMAGES)], output_path, "test")
    previous_bytes = output_path.read_bytes()
    with simulate_full_disk(free_bytes):
        outcome = tymbal("images", tmp_path / "in.npy", "-o", output_path)
    assert (outcome.status, output_path.read_bytes(), len(list(tmp_path.iterdir()))) == (1, previous_bytes, 2)
    assert outcome.err == f"error: {output_path}: File too large.\n"


def write_scores_in_parts(scores, path):
    """Write `scores` to `path` through `open_table_writer`, in 20 parts."""
    with open_table_writer(path) as append_frame:
        for part in np.split(scores, 20):
            append_frame(pl.DataFrame({"score": part}))


@pytest.mark.parametrize(
    ("write", "suffix"),
    [(write_scores, suffix) for suffix in (".npy", ".h5", ".csv", ".parquet")]
    + [(write_scores_in_parts, suffix) for suffix in (".csv", ".parquet")],
)
@pytest.mark.parametrize(("row_count", "free_bytes"), [(200, 1000), (2000, 5000), (20_000, 20_000)])
def test_table_writers_keep_previous_output_on_full_disk(tmp_path, write, suffix, row_count, free_bytes):
    output_path = tmp_path / f"out{suffix}"
    write_scores(np.ones(3), output_path)
    previous_bytes = output_path.read_bytes()
    with simulate_full_disk(free_bytes), pytest.raises(OSError, match=f"out{suffix}"):
        write(np.random.default_rng(0).random(row_count), output_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [previous_bytes]
