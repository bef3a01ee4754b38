import os
import tracemalloc

import awkward as ak
import h5py
import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

from tests.calo.image_files import EMULATED_TREE, HARDWARE_TREE, draw_random_images, write_hdf5, write_ntuple
from tymbal.calo.block import concatenate_blocks
from tymbal.calo.ntuple import sum_towers
from tymbal.calo.readers import describe_origin, load_images, read_images
from tymbal.core.errors import InputError

IMAGES = draw_random_images(25)


def save_images(directory, suffix, array):
    """Save `array` in `directory`, in the format of `suffix`, and return the path."""
    if suffix == ".h5":
        return write_hdf5(directory / "in.h5", CaloRegions=array)
    np.save(directory / "in.npy", array)
    return directory / "in.npy"


@pytest.mark.parametrize("layout", ["array", "compound", "one record per event", "three datasets"])
def test_read_images_supports_every_hdf5_layout_and_acceptance_flag(tmp_path, layout):
    fields = {"taubit": IMAGES > 3, "et": IMAGES.astype(np.int16), "egbit": IMAGES > 4}
    compound_array = np.empty(IMAGES.shape, [(name, values.dtype) for name, values in fields.items()])
    records = np.empty(25, [(name, values.dtype, (18, 14)) for name, values in fields.items()])
    for name, values in fields.items():
        compound_array[name] = records[name] = values
    datasets = {"array": {"CaloRegions": IMAGES}, "compound": {"CaloRegions": compound_array}, "three datasets": fields}
    datasets["one record per event"] = {"CaloRegions": records}
    is_accepted = np.arange(25) % 3 == 0
    path = write_hdf5(
        tmp_path / "in.h5", **datasets[layout], AcceptanceFlag=is_accepted.astype(float), event=np.arange(25)
    )
    np.testing.assert_array_equal(concatenate_blocks(read_images(path, block_size=7)).images, IMAGES)
    accepted_block = concatenate_blocks(read_images(path, block_size=2, accepted_only=True))
    np.testing.assert_array_equal(accepted_block.images, IMAGES[is_accepted])
    np.testing.assert_array_equal(accepted_block.columns["event"], np.flatnonzero(is_accepted))


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
@pytest.mark.parametrize(
    "array",
    [
        IMAGES[..., None],
        np.asfortranarray(IMAGES),
        *(IMAGES.astype(dtype) for dtype in ("u1", ">i4", "i8", "f2", ">f8")),
    ],
)
def test_load_images_accepts_any_dtype_and_order(tmp_path, suffix, array):
    images = load_images(save_images(tmp_path, suffix, array)).images
    assert images.dtype == np.uint16
    np.testing.assert_array_equal(images, IMAGES)


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (-1, "negative"),
        (0.5, "fractional"),
        (1024, "too large"),
        (65537, "too large"),
        (np.nan, "NaN"),
        (np.inf, "NaN"),
    ],
)
def test_read_images_reports_index_of_invalid_count(tmp_path, suffix, value, cause):
    array = IMAGES.astype(type(value))
    array[23, 4, 5] = value
    with pytest.raises(InputError, match=rf"in{suffix}: .* at \[23, 4, 5\], which is {cause}"):
        list(read_images(save_images(tmp_path, suffix, array), block_size=10))


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
@pytest.mark.parametrize(
    ("array", "message"),
    [
        (IMAGES.transpose(0, 2, 1), r"\(25, 14, 18\).*Transpose"),
        (IMAGES[0], "Add a first axis"),
        (IMAGES.reshape(25, -1), r"shape \(25, 252\)"),
        (np.array(3), r"shape \(\)"),
        (IMAGES[:0], "no events"),
        (IMAGES > 0, "type bool"),
    ],
)
def test_load_images_rejects_wrong_shape_or_dtype(tmp_path, suffix, array, message):
    with pytest.raises(InputError, match=message):
        load_images(save_images(tmp_path, suffix, array))


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"pictures": IMAGES}, "no dataset 'CaloRegions' or 'et', only .'pictures'"),
        ({"CaloRegions": np.zeros((2, 18, 14), [("pt", "i2")])}, "Name the energies 'et'"),
        ({"et": IMAGES, "AcceptanceFlag": np.ones(24)}, "one number for each image"),
        ({"et": IMAGES, "AcceptanceFlag": np.full(25, np.nan)}, "holds NaN"),
        ({"et": IMAGES, "AcceptanceFlag": np.zeros(25)}, "is set for no event"),
    ],
)
def test_read_images_rejects_invalid_hdf5_contents(tmp_path, datasets, message):
    with pytest.raises(InputError, match=message):
        list(read_images(write_hdf5(tmp_path / "in.h5", **datasets), accepted_only=True))


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".root"])
@pytest.mark.parametrize("length_fraction", [0.002, 0.5, 0.995])
def test_load_images_rejects_truncated_file(tmp_path, suffix, length_fraction):
    if suffix == ".root":
        path = write_ntuple(tmp_path / "in.root", {EMULATED_TREE: [[(3, 1, 1)]] * 25})
    else:
        path = save_images(tmp_path, suffix, IMAGES)
    path.write_bytes(path.read_bytes()[: int(length_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"in{suffix}: .*truncated"):
        load_images(path)


@pytest.mark.parametrize("chunks", [(4, 5, 3), (25, 1, 14)])
def test_read_images_supports_any_chunk_shape(tmp_path, chunks):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("et", data=IMAGES, chunks=chunks, compression="gzip")
        file["event"] = np.arange(25)
    blocks = list(read_images(tmp_path / "in.h5", block_size=7))
    assert max(map(len, blocks)) == 7
    np.testing.assert_equal(vars(concatenate_blocks(blocks)), {"images": IMAGES, "columns": {"event": np.arange(25)}})


def test_read_images_skips_hdf5_user_block(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w", userblock_size=1024) as file:
        file["et"] = IMAGES
    np.testing.assert_array_equal(concatenate_blocks(read_images(tmp_path / "in.h5", block_size=7)).images, IMAGES)


def test_load_images_reads_across_ntuple_baskets(tmp_path):
    counts = np.arange(10_000) % 500
    with uproot.recreate(tmp_path / "in.root") as file:
        tree = file.mktree(EMULATED_TREE, dict.fromkeys(("iet", "ieta", "iphi"), "var * int32"))
        for basket in np.split(counts, [300, 1200]):
            ones = ak.unflatten(np.ones_like(basket), np.ones_like(basket))
            tree.extend({"iet": ones * basket, "ieta": ones, "iphi": ones})
    np.testing.assert_array_equal(load_images(tmp_path / "in.root").images[:, 0, 7], counts)


def test_load_images_rejects_negative_int8(tmp_path):
    with pytest.raises(InputError, match="negative"):
        load_images(save_images(tmp_path, ".npy", np.full((1, 18, 14), -1, np.int8)))


def test_concatenate_blocks_releases_file_descriptors(tmp_path):
    def read_and_count_descriptors(path):
        for _ in range(50):
            yield from read_images(path)
            descriptor_counts.append(len(os.listdir("/proc/self/fd")))  # noqa: PTH208

    descriptor_counts = []
    assert len(concatenate_blocks(read_and_count_descriptors(save_images(tmp_path, ".npy", IMAGES)))) == 50 * 25
    assert max(descriptor_counts) - min(descriptor_counts) < 3


def test_read_images_memory_is_independent_of_file_size(tmp_path):
    path = save_images(tmp_path, ".h5", np.zeros((20_000, 18, 14), np.int32))
    tracemalloc.start()
    event_count = sum(len(block) for block in read_images(path, block_size=500))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert event_count == 20_000
    assert peak_bytes < path.stat().st_size / 5


@given(st.lists(st.tuples(st.integers(0, 511), st.integers(-41, 41).filter(bool), st.integers(1, 72)), max_size=300))
def test_sum_towers_equals_block_sum_of_tower_grid(towers):
    grid = np.zeros((72, 83), int)
    for iet, ieta, iphi in towers:
        grid[iphi - 1, ieta + 41] += iet
    central_towers = np.delete(np.roll(grid, 2, axis=0)[:, 13:70], 28, axis=1)
    images = sum_towers(np.array([len(towers)]), *np.array(towers, np.int16).reshape(-1, 3).T.copy())
    np.testing.assert_array_equal(images[0], central_towers.reshape(18, 4, 14, 4).sum(axis=(1, 3)).clip(max=1023))


def test_read_images_prefers_emulated_towers_and_reads_event_ids(tmp_path):
    emulated_towers = [[(5, -28, 71), (2, -25, 2), (9, 30, 1)], [], [(511, 28, 70), (511, 27, 70), (511, 26, 70)]]
    event_ids = {
        "run": np.full(3, 7, "u4"),
        "lumi": np.arange(3, dtype="u4"),
        "event": np.arange(3, dtype="u8") + 2**40,
    }
    path = write_ntuple(
        tmp_path / "a: b.root", {HARDWARE_TREE: [[(1, 1, 1)]] * 3, EMULATED_TREE: emulated_towers}, event_ids
    )
    block = concatenate_blocks(read_images(path, block_size=2))
    expected_images = np.zeros((3, 18, 14))
    expected_images[0, 0, 0], expected_images[2, 17, 13] = 7, 1023
    np.testing.assert_array_equal(block.images, expected_images)
    np.testing.assert_equal(block.columns, event_ids)


@pytest.mark.parametrize(
    ("trees", "event_ids", "message"),
    [
        ({"other": [[(1, 1, 1)]]}, None, "has no tree"),
        ({EMULATED_TREE: []}, None, "no events"),
        ({EMULATED_TREE: [[], [(-1, 1, 1)]]}, None, "entry 1 has a tower with negative iet"),
        ({EMULATED_TREE: [[(1, 0, 1)]]}, None, "entry 0 has a tower"),
        ({EMULATED_TREE: [[(1, 1, 73)]]}, None, "entry 0 has a tower"),
        ({EMULATED_TREE: [[(1, 1, 1)]]}, {"run": np.ones(2, "u4")}, "differ in length"),
    ],
)
def test_load_images_rejects_invalid_ntuple(tmp_path, trees, event_ids, message):
    with pytest.raises(InputError, match=message):
        load_images(write_ntuple(tmp_path / "in.root", trees, event_ids))


def test_read_images_matches_reference_on_real_ntuple(data):
    block = concatenate_blocks(read_images(data / "calo/l1ntuple_2018_run320040.root", block_size=64))
    images, columns = block.images, block.columns
    assert (len(images), images.sum(), np.count_nonzero(images), images.max()) == (200, 51802, 19738, 54)
    assert images[:3].sum(axis=(1, 2)).tolist() == [347, 140, 306]
    assert (images[0, 3, 6], images[1, 6, 9], images[2, 8, 1]) == (12, 15, 20)
    assert columns["event"][:3].tolist() == [958997146, 959671731, 958642438]
    assert (set(columns["run"]), set(columns["lumi"])) == ({320040}, {612})


@pytest.mark.parametrize(
    ("name", "expected_sum", "expected_max"), [("collisions_2018d", 313996, 632), ("gghbb_simulated", 581393, 1023)]
)
def test_load_images_matches_reference_on_real_arrays(data, name, expected_sum, expected_max):
    images = load_images(data / f"calo/{name}.npy").images
    assert (len(images), images.sum(), images.max()) == (500, expected_sum, expected_max)


def test_load_images_ignores_simulation_columns_in_foreign_file(tmp_path):
    path = write_hdf5(tmp_path / "in.h5", et=IMAGES, pileup=np.full(25, 31.5), source=np.zeros(25), run=np.ones(25))
    assert list(load_images(path).columns) == ["run"]


def test_load_images_rejects_concatenated_npy_arrays(tmp_path):
    with (tmp_path / "in.npy").open("wb") as file:
        np.save(file, IMAGES[:10])
        np.save(file, IMAGES[10:])
    with pytest.raises(InputError, match="trailing bytes after its array"):
        load_images(tmp_path / "in.npy")


def test_load_images_reads_skimmed_ntuple_and_reports_missing_branch(tmp_path):
    path = write_ntuple(tmp_path / "in.root", {EMULATED_TREE: [[(1, 1, 1)]]}, {"event": np.array([7], "u8")})
    np.testing.assert_equal(load_images(path).columns, {"event": [7]})
    with uproot.recreate(path) as file:
        file.mktree(EMULATED_TREE, {"iet": "var * int16", "ieta": "var * int16"})
    with pytest.raises(InputError, match="has no branch iphi"):
        load_images(path)


def test_describe_origin_truncates_long_list(tmp_path):
    paths = [write_hdf5(tmp_path / f"{index}.h5", et=IMAGES) for index in range(20)]
    assert describe_origin(*paths) == "0.h5, 1.h5, 2.h5 and 17 more"


def test_read_images_derives_acceptance_flag_from_generated_jets(tmp_path):
    jets = [[(31, -2.3)], [], [(30, 0)], [(99, -2.5), (10, 0)], [(10, 3), (40, 2.39)]]
    events = [[(count, 1, 1)] for count in range(1, 6)]
    path = write_ntuple(tmp_path / "in.root", {EMULATED_TREE: events}, jets=jets)
    assert concatenate_blocks(read_images(path, block_size=2)).columns["AcceptanceFlag"].tolist() == [
        True,
        False,
        False,
        False,
        True,
    ]
    assert concatenate_blocks(read_images(path, accepted_only=True)).images.sum(axis=(1, 2)).tolist() == [1, 5]
    with pytest.raises(InputError, match="generator tree and the tower tree differ"):
        load_images(write_ntuple(path, {EMULATED_TREE: events}, jets=jets[:4]))
