"""The table writers, and the choice of a reader."""

import polars as pl
import pytest

from tymbal.core.errors import InputError
from tymbal.io.tables import open_table_writer, read_table, write_table


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_open_table_writer_concatenates_frames_in_order(tmp_path, suffix):
    with open_table_writer(tmp_path / f"a{suffix}") as append_frame:
        for row in range(12):
            append_frame(pl.DataFrame({"row": [row]}))
    assert read_table(tmp_path / f"a{suffix}")["row"].to_list() == list(range(12))
    assert len(list(tmp_path.iterdir())) == 1


def test_write_table_escapes_spreadsheet_formulas(tmp_path):
    write_table(pl.DataFrame({"=name": ["=1+1", "plain"], "value": [-1, 2]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "'=name,value\n'=1+1,-1\nplain,2\n"


def test_read_table_rejects_unknown_extension(tmp_path):
    (tmp_path / "a.doc").write_text("pt\n1\n")
    with pytest.raises(InputError, match=r"'\.doc' is not a supported table format.*\.parquet"):
        read_table(tmp_path / "a.doc")
