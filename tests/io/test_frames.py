"""Conversion of in-memory tables."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tymbal.core.errors import InputError
from tymbal.io.frames import convert_to_array, convert_to_polars, is_table, select_columns

COLUMNS = {"pt": [1.5, 2.5], "hits": [3, 4]}


@pytest.mark.parametrize(
    "create_table",
    [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, lambda columns: pd.DataFrame(columns).to_records(index=False)],
)
def test_convert_to_polars_accepts_every_table_type(create_table):
    assert convert_to_polars(create_table(COLUMNS)).to_dict(as_series=False) == COLUMNS


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("Int64", 2**62 + 1),
        ("boolean", False),
        ("Float32", 1.5),
        ("str", "zb"),
        ("category", "zb"),
        ("category", 3),
        ("object", True),
        ("object", Decimal("1.25")),
        ("datetime64[s]", datetime(2024, 5, 13, 12)),
    ],
)
def test_convert_to_polars_preserves_missing_pandas_values(dtype, value):
    table = pd.DataFrame({"x": pd.Series([value, None], dtype=dtype)})
    assert convert_to_polars(table)["x"].to_list() == [value, None]


def test_convert_to_polars_includes_named_index_on_request():
    index = pd.DatetimeIndex(["2024-05-13 12:00", "2024-05-13 13:00"], tz="Europe/Zurich", name="when")
    table = pd.DataFrame(COLUMNS, index)
    assert convert_to_polars(table).columns == list(COLUMNS)
    assert convert_to_polars(table, include_index=True)["when"][0] == datetime(2024, 5, 13, 10)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([1, 2], "is of type list"),
        ({"a": [1], "b": [1, 2]}, "differ in length"),
        ({"a": [[1], [1, 2]]}, "not one number per event"),
        ({"a": np.ones((2, 2))}, "not one number per event"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns of one name"),
    ],
)
def test_convert_to_polars_rejects_malformed_table(table, message):
    with pytest.raises(InputError, match=f"data: .*{message}"):
        convert_to_polars(table, "data")


@pytest.mark.parametrize("value", [np.ones((2, 2)), pd.Series([1]), pl.Series([1]), "a.csv"])
def test_is_table_rejects_values_without_named_columns(value):
    assert not is_table(value)


def test_convert_to_array_converts_decimal_and_null_columns_to_floats():
    frame = pl.DataFrame({"x": [Decimal("1.25")], "z": [None]})
    np.testing.assert_array_equal(convert_to_array(frame, ""), np.array([[1.25, np.nan]]), strict=True)


def test_select_columns_suggests_similar_name_in_short_message():
    frame = pl.DataFrame({f"branch_{index}": [0] for index in range(1000)} | {"MET_phi": [0]})
    with pytest.raises(InputError, match="Did you mean 'MET_phi'") as error:
        select_columns(frame, ["MET_ph"], "a.root")
    assert len(str(error.value)) < 300
