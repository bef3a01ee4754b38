"""Writers replace their own kind of output, and nothing else."""

import numpy as np
import polars as pl
import pytest

from tests.calo.image_files import write_hdf5
from tymbal.core.errors import InputError
from tymbal.io.scores import read_scores, write_scores
from tymbal.io.tables import open_table_writer, read_table, write_table

EVENTS = pl.DataFrame({"score": [1.5], "pt": [2.5]})
OTHER_FILE_WRITERS = {
    "events.csv": EVENTS.write_csv,
    "events.parquet": EVENTS.write_parquet,
    "events.h5": lambda path: write_hdf5(path, score=np.ones(3), pt=np.ones(3)),
    "matrix.npy": lambda path: np.save(path, np.ones((3, 2))),
    "labels.npy": lambda path: np.save(path, np.arange(3)),
    **{f"bytes{suffix}": lambda path: path.write_bytes(b"\xff\0") for suffix in (".npy", ".h5", ".csv", ".parquet")},
}


def write_in_parts(frame, path):
    """Write `frame` to `path` through `open_table_writer`."""
    with open_table_writer(path) as append_frame:
        append_frame(frame)


@pytest.mark.parametrize("name", OTHER_FILE_WRITERS)
def test_write_scores_rejects_file_of_another_kind(tmp_path, name):
    path = tmp_path / name
    OTHER_FILE_WRITERS[name](path)
    original_bytes = path.read_bytes()
    with pytest.raises(InputError, match=f"{name}: holds other data"):
        write_scores(np.ones(3), path)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize("suffix", [".npy", ".csv", ".parquet", ".h5"])
def test_write_scores_replaces_empty_file_and_earlier_scores(tmp_path, suffix):
    path = tmp_path / f"scores{suffix}"
    path.touch()
    write_scores(np.ones(3, np.float32), path)
    write_scores(np.zeros(2), path)
    assert read_scores(path).tolist() == [0, 0]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("write", [write_table, write_in_parts])
def test_table_writer_replaces_only_table_of_same_columns(tmp_path, write, suffix):
    path = tmp_path / f"a{suffix}"
    frame = pl.DataFrame({'-pt, "raw"': [1], "eta": [2]})
    write(frame, path)
    write(frame * 2, path)
    with pytest.raises(InputError, match="holds other data"):
        write(EVENTS, path)
    assert read_table(path).rows() == [(2, 4)]
    assert list(tmp_path.iterdir()) == [path]
