"""Reading of a student's samples from files."""

import numpy as np
import polars as pl
import pytest

from tests.calo.image_files import write_hdf5
from tymbal.operations.labelled import read_labelled_samples

VALUES = np.random.default_rng(0).normal(size=(50, 3))


@pytest.fixture
def table_path(tmp_path):
    """A CSV table of two features and a score, with an identifier, a time and a text column."""
    path = tmp_path / "events.csv"
    table = pl.DataFrame(VALUES, ["pt", "eta", "score"])
    table.with_columns(event=pl.int_range(50) * 3, when=pl.datetime(2024, 5, 13), sample=pl.lit("zb")).write_csv(path)
    return path


def test_read_labelled_samples_uses_only_features(table_path):
    inputs, scores, columns = read_labelled_samples([table_path], [table_path])
    assert columns == ["pt", "eta"]
    np.testing.assert_array_equal(np.column_stack([*inputs, *scores]), VALUES)


def test_read_labelled_samples_uses_identifier_when_named(table_path):
    inputs, _, columns = read_labelled_samples([table_path], [table_path], ["event"])
    assert columns == ["event"]
    assert inputs[0].ravel().tolist() == list(range(0, 150, 3))


def test_read_labelled_samples_matches_later_tables_by_name(table_path, tmp_path):
    pl.read_csv(table_path).select("eta", "score", "pt").write_parquet(tmp_path / "reordered.parquet")
    inputs, _, _ = read_labelled_samples([table_path, tmp_path / "reordered.parquet"], [table_path] * 2)
    np.testing.assert_array_equal(inputs[1], VALUES[:, :2])


def test_read_labelled_samples_keeps_shape_of_hdf5_dataset(tmp_path):
    particles = np.arange(300.0).reshape(50, 3, 2)
    path = write_hdf5(tmp_path / "a.h5", particles=particles, score=VALUES[:, 2])
    inputs, _, columns = read_labelled_samples([f"{path}:particles"], [path])
    assert columns is None
    np.testing.assert_array_equal(inputs[0], particles)
