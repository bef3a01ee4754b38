"""Binary table formats, on generated files and on files written by other programs."""

import gzip
import logging
import subprocess
import sys

import awkward as ak
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import polars as pl
import pytest
import uproot

from tests.calo.image_files import write_hdf5
from tymbal.core.errors import InputError
from tymbal.io.frames import convert_to_array
from tymbal.io.tables import read_table

COLUMNS = {"time": [1.5, -20.25, 300.125], "hits": [4, 3, 4]}
ARRAYS = {name: np.array(values) for name, values in COLUMNS.items()}
JAGGED = ak.Array([[1.0], [], [2.0, 3.0]])


def write_tree(path, arrays):
    """Write `arrays` as the branches of a TTree."""
    with uproot.recreate(path) as file:
        file.mktree("events", arrays)


def write_rntuple(path, arrays):
    """Write `arrays` as the fields of an RNTuple."""
    with uproot.recreate(path) as file:
        file.mkrntuple("events", arrays)


WRITERS = {
    "a.parquet": pl.DataFrame(ARRAYS).write_parquet,
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(pl.DataFrame(ARRAYS).write_csv().encode())),
    "a.npz": lambda path: np.savez(path, **ARRAYS),
    "a.npy": lambda path: np.save(path, pd.DataFrame(ARRAYS).to_records(index=False)),
    "a.hdf": lambda path: write_hdf5(path, **{f"events/{name}": values[:, None] for name, values in ARRAYS.items()}),
    "rntuple.root": lambda path: write_rntuple(path, ARRAYS),
    "tree.root": lambda path: write_tree(path, ARRAYS),
}


@pytest.fixture
def case_directory(data):
    """The directory of tables that other programs wrote."""
    return data.parent / "cases" / "tables"


@pytest.fixture
def info_log(caplog):
    """The captured log, which includes tymbal's notes."""
    caplog.set_level(logging.INFO, "tymbal")
    return caplog


@pytest.mark.parametrize("name", WRITERS)
def test_read_table_returns_same_columns_from_every_format(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    assert read_table(path).to_dict(as_series=False) == COLUMNS
    assert read_table(path, ["HITS"]).to_dict(as_series=False) == {"HITS": COLUMNS["hits"]}
    with pytest.raises(InputError, match=r"no column 'hit'\. Did you mean 'hits'"):
        read_table(path, ["hit"])
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(InputError, match=name):
        read_table(path)


@pytest.mark.parametrize("values", [[2**62 + 1, None, 0], [True, None, False], [1.5, None, 0.0], ["a", None, ""]])
def test_read_table_preserves_missing_rntuple_values(tmp_path, values):
    write_rntuple(tmp_path / "a.root", {"x": ak.Array(values)})
    assert read_table(tmp_path / "a.root")["x"].to_list() == values


@pytest.mark.parametrize("write", [write_tree, write_rntuple])
def test_read_table_derives_elements_and_lengths_of_jagged_branch(tmp_path, write):
    write(tmp_path / "a.root", {**ARRAYS, "jet_pt": JAGGED})
    pl.DataFrame({"jet_pt": JAGGED.to_list()}).write_parquet(tmp_path / "a.parquet")
    expected = {"jet_pt[0]": [1.0, None, 2.0], "Jet_pt[1]": [None, None, 3.0], "len(jet_pt)": [1, 0, 2]}
    for name in ("a.root", "a.parquet"):
        assert read_table(tmp_path / name, list(expected)).to_dict(as_series=False) == expected


@pytest.mark.parametrize("write", [write_tree, write_rntuple])
def test_read_table_skips_jagged_branch_unless_requested(tmp_path, info_log, write):
    write(tmp_path / "a.root", {**ARRAYS, "jet_pt": JAGGED, "matrix": np.ones((3, 2))})
    assert set(read_table(tmp_path / "a.root").columns) - {"njet_pt"} == set(COLUMNS)
    assert "excludes jet_pt (is jagged" in info_log.text
    with pytest.raises(InputError, match="column 'jet_pt' is jagged"):
        read_table(tmp_path / "a.root", ["jet_pt", "hits"])


def test_read_table_reads_null_parquet_column_as_missing(tmp_path):
    pl.DataFrame({"pt": [1.5], "z": [None]}).write_parquet(tmp_path / "a.parquet")
    np.testing.assert_equal(convert_to_array(read_table(tmp_path / "a.parquet"), ""), [[1.5, np.nan]])


def test_read_table_skips_unreadable_hdf5_datasets(tmp_path, info_log):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(ARRAYS, version=3, empty=h5py.Empty("f4"), names=["a", "b"], amplitude=np.ones(3, complex))
        file.create_dataset("jets", (3,), h5py.vlen_dtype("f4"))
        file.create_dataset("packed", (3,), "f4", compression=40_000, allow_unknown_filter=True)
        file["label"] = ["zb", "zb", "tt"]
    assert read_table(tmp_path / "a.h5").to_dict(as_series=False) == {**COLUMNS, "label": ["zb", "zb", "tt"]}
    assert all(
        note in info_log.text for note in ("amplitude, empty, names, version", "jets (is jagged", "filter 40000")
    )


def test_read_table_skips_pickled_and_multivalued_numpy_columns(tmp_path, info_log):
    np.savez(tmp_path / "a.npz", **ARRAYS, options=np.array([{}, {}, {}]))
    np.save(tmp_path / "a.npy", np.ones(3, [("pt", ">f2"), ("position", "f4", 3)]))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    assert read_table(tmp_path / "a.npz").to_dict(as_series=False) == COLUMNS
    assert read_table(tmp_path / "a.npy").to_dict(as_series=False) == {"pt": [1, 1, 1]}
    assert all(note in info_log.text for note in ("options (holds pickled", "position (is not one number"))
    with pytest.raises(InputError, match="holds pickled objects"):
        read_table(tmp_path / "objects.npy")


@pytest.mark.parametrize(("name", "write"), [("a.h5", write_hdf5), ("a.npz", np.savez)])
def test_read_table_suggests_one_of_several_arrays(tmp_path, name, write):
    particles = np.arange(24.0).reshape(4, 3, 2)
    write(tmp_path / name, particles=particles, label=np.arange(4), jets=np.ones((4, 5)))
    with pytest.raises(InputError, match=f"Name one, as {name}:jets"):
        read_table(tmp_path / name)
    np.testing.assert_array_equal(read_table(f"{tmp_path / name}:particles").to_numpy(), particles.reshape(4, 6))


def test_read_table_loads_compression_plugins(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(2000) % 7, compression=hdf5plugin.Blosc())
    # This process has already registered the plugins.
    code = "import sys; from tymbal.io.tables import read_table; print(read_table(sys.argv[1])['x'].sum())"
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.h5"])
    assert int(output) == sum(row % 7 for row in range(2000))


def test_read_table_names_object_members_as_root_does(data):
    table = read_table(f"{data}/calo/l1ntuple_2018_run320040.root:l1EventTree/L1EventTree", ["run", "event"])
    assert table.row(0) == (320040, 958997146)


def test_read_table_matches_parquet_for_optional_fields(case_directory):
    integers = read_table(case_directory / "optional_int.root")
    assert integers.equals(pl.read_parquet(case_directory / "optional_int.parquet"))
    flags = read_table(case_directory / "optional_bool.root")["tight"]
    assert dict(flags.value_counts().rows()) == {True: 214, False: 230, None: 156}


def test_read_table_splits_leaf_list(case_directory):
    expected = {"x": [1.1, 2.2, 3.3, 4, 5.5], "y": [1, 2, 3, 4, 5], "z": [97, 98, 99, 100, 101]}
    assert read_table(case_directory / "leaflist.root").to_dict(as_series=False) == expected


@pytest.mark.parametrize(
    ("name", "shape", "first_value"),
    [
        ("double32_float16.root", (17, 10), pytest.approx(-2)),
        ("rntuple_variant.root", (5, 9), "one"),
    ],
)
def test_read_table_reads_scalar_columns_written_by_root(case_directory, name, shape, first_value):
    table = read_table(case_directory / name)
    assert (table.shape, table[0, 0]) == (shape, first_value)


@pytest.mark.parametrize(("column", "message"), [("MET_ph", "Did you mean 'MET_phi'"), ("Jet_pt", "is jagged")])
def test_read_table_explains_unusable_nanoaod_column(case_directory, column, message):
    with pytest.raises(InputError, match=message) as error:
        read_table(case_directory / "nanoaod.root", [column])
    assert len(str(error.value)) < 600
