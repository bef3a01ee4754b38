"""Reading histograms from tables, arrays and ROOT files."""

import json

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import uproot

from tymbal.core.errors import InputError
from tymbal.io.histograms import read_histograms, split_histograms

COUNTS = np.random.default_rng(0).poisson(50, (6, 12))
MAPS = COUNTS.reshape(6, 4, 3)
KEYS = {"run": [7, 7, 7, 9, 9, 9], "lumi": [1, 2, 3, 1, 2, 5]}
LABELS = {"y": [1, 0, 1, 1, 1, 1], "good": [1] * 6, "good_pixel": [1] * 6, "entries": COUNTS.sum(axis=1)}


def check_series(all_series, expected_counts):
    (series,) = all_series
    np.testing.assert_array_equal(series.counts, expected_counts, strict=False)
    assert series.counts.shape == expected_counts.shape
    assert {"run": series.runs.tolist(), "lumi": series.lumis.tolist()} == KEYS
    return series


@pytest.mark.parametrize("pattern", ["bin_{}", "Bin{}", "{}", "charge[{}]"])
def test_read_histograms_orders_numbered_columns_and_skips_labels(tmp_path, pattern):
    bins = {pattern.format(index): COUNTS[:, index] for index in sorted(range(12), key=str)}
    pl.DataFrame(KEYS | LABELS | bins | {"temperature": [20.5] * 6}).write_csv(tmp_path / "table.csv")
    check_series(read_histograms(tmp_path / "table.csv"), COUNTS)


def test_read_histograms_reads_columns_named_by_bin_centres(tmp_path):
    pl.DataFrame(KEYS | {str(index / 4): COUNTS[:, index] for index in range(12)}).write_csv(tmp_path / "table.csv")
    check_series(read_histograms(tmp_path / "table.csv"), COUNTS)


@pytest.mark.parametrize("pattern", ["bin_{}_{}", "phi{}_eta{}"])
def test_split_histograms_reads_two_bin_numbers_as_a_map(pattern):
    bins = {pattern.format(*index): MAPS[:, *index] for index in np.ndindex(4, 3)}
    check_series(split_histograms(pl.DataFrame(KEYS | bins), "table"), MAPS)


def test_split_histograms_uses_named_columns_without_labels_or_flags():
    bins = {"muon": COUNTS[:, 0], "jet": COUNTS[:, 1], "tau": COUNTS[:, 2]}
    frame = pl.DataFrame(KEYS | LABELS | bins | {"shifter_ok": [0, 1, 1, 1, 1, 1]})
    assert check_series(split_histograms(frame, "table"), COUNTS[:, :3]).columns == ("muon", "jet", "tau")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_read_histograms_reads_a_column_of_lists(tmp_path, suffix):
    cells = COUNTS.tolist() if suffix == "parquet" else list(map(json.dumps, COUNTS.tolist()))
    frame = pl.DataFrame({"fromrun": KEYS["run"], "ls_number": KEYS["lumi"], "hname": ["charge"] * 6, "histo": cells})
    getattr(frame, f"write_{suffix}")(tmp_path / f"table.{suffix}")
    assert check_series(read_histograms(tmp_path / f"table.{suffix}"), COUNTS).name == "charge"


@pytest.mark.parametrize(
    ("counts", "convert_cell"),
    [
        (COUNTS, list),
        (MAPS, np.array),
        (np.tile(COUNTS, 8), np.array),
        (np.tile(COUNTS, 8) - 45.0, np.array),
        (np.tile(COUNTS, 2) * 1e9, np.array),
    ],
    ids=["scalars", "maps", "wrapped", "floats", "exponents"],
)
def test_read_histograms_reads_numpy_cells_saved_by_pandas(tmp_path, counts, convert_cell):
    pd.DataFrame(KEYS | {"histo": list(map(convert_cell, counts))}).to_csv(tmp_path / "table.csv")
    check_series(read_histograms(tmp_path / "table.csv"), counts)


def test_split_histograms_separates_names_with_different_bin_counts():
    bins = {f"bin_{index}": COUNTS[:, index].tolist() for index in range(4)}
    bins["bin_3"][1::2] = [None] * 3
    charge, size = split_histograms(pl.DataFrame({"hname": ["charge", "size"] * 3} | bins), "table")
    np.testing.assert_array_equal(charge.counts, COUNTS[::2, :4])
    np.testing.assert_array_equal(size.counts, COUNTS[1::2, :3])
    assert (size.name, size.row_indices.tolist(), size.runs.tolist()) == ("size", [1, 3, 5], [-1] * 3)


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_read_histograms_reads_several_arrays_with_their_keys(tmp_path, suffix):
    path = tmp_path / f"arrays.{suffix}"
    arrays = KEYS | {"charge": COUNTS, "occupancy": MAPS[..., None], "labels": np.eye(6), "edges": np.arange(13)}
    if suffix == "npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    charge, occupancy = read_histograms(path)
    assert check_series([charge], COUNTS).name == "charge"
    assert check_series([occupancy], MAPS).name == "occupancy"
    check_series(read_histograms(f"{path}:occupancy"), MAPS)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("DQMData/Run {}/Pixel/By Lumi Section {}-{}/Barrel/map", "Pixel/Barrel/map"),
        ("run_{}/lumi_{}/map", "map"),
        ("map_run{}_ls{}", "map"),
    ],
)
def test_read_histograms_takes_keys_from_root_paths(tmp_path, pattern, name):
    with uproot.recreate(tmp_path / "dqm.root") as file:
        for run, lumi, counts in zip(*KEYS.values(), MAPS, strict=True):
            file[pattern.format(run, lumi, lumi)] = counts * 1.0, np.arange(5.0), np.arange(4.0)
        file["comment"] = "not a histogram"
    series = check_series(read_histograms(tmp_path / "dqm.root"), np.pad(MAPS, [(0, 0), (1, 1), (1, 1)]))
    assert (series.name, series.limits) == (name, (0, 4, 0, 3))


def test_read_histograms_selects_root_directory_and_takes_keys_from_file_name(tmp_path):
    path = tmp_path / "DQM_V0001_R000297050_L000012.root"
    with uproot.recreate(path) as file:
        file["Pixel/charge"] = file["Strip/charge"] = COUNTS[0] * 1.0, np.arange(13.0)
    (series,) = read_histograms(f"{path}:Pixel")
    assert (series.name, series.runs[0], series.lumis[0]) == ("Pixel/charge", 297050, 12)
    np.testing.assert_array_equal(series.counts[0, 1:-1], COUNTS[0])
    with pytest.raises(InputError, match="has no TH1 or TH2 at 'Muon'"):
        read_histograms(f"{path}:Muon")


def test_read_histograms_rejects_unequal_arrays_and_tables_without_bins(tmp_path):
    np.savez(tmp_path / "arrays.npz", charge=COUNTS, run=[1, 2])
    with pytest.raises(InputError, match=r"charge \(6, 12\), run \(2,\)"):
        read_histograms(tmp_path / "arrays.npz")
    with pytest.raises(InputError, match="has a row per bin"):
        split_histograms(pl.DataFrame(KEYS | {"bin": range(6), "count": COUNTS[:, 0]}), "table")
    with pytest.raises(InputError, match="has no bins"):
        split_histograms(pl.DataFrame(KEYS | LABELS), "table")
