import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tymbal.drift.decode.numbers import parse_number_lines, parse_plain_rows
from tymbal.io.layout import TableLayout
from tymbal.io.rows import RowParser

NAN = float("nan")


def parse_to_lists(text, separator):
    """Return the numbers of each line of `text`, as a list of lists."""
    values, starts = parse_number_lines(text, separator)
    return [line.tolist() for line in np.split(values, starts[1:])[:-1]]


@given(
    rows=st.lists(st.lists(st.floats(-1e12, 1e12) | st.integers(0, 2**32), min_size=1), min_size=1),
    number_format=st.sampled_from(["{:.3e}", "{:+.6f}", "{:.0f}", '"{:.9G}"']),
    separator=st.sampled_from(", ;\t"),
)
def test_parse_number_lines_matches_python_float(rows, number_format, separator):
    cells = [[number_format.format(value) for value in row] for row in rows]
    expected = [pytest.approx([float(cell.strip('"')) for cell in row], rel=1e-14, abs=1e-290) for row in cells]
    assert parse_to_lists("\n".join(map(separator.join, cells)).encode(), separator) == expected


@pytest.mark.parametrize(
    ("text", "separator", "expected"),
    [
        (b"1,,x,2e,1 2,3;4,5", ",", [[1, NAN, NAN, NAN, NAN, NAN, 5]]),
        (b"# 1\n\nA;B\n;;\n 1,5 ; -2;;", ";", [[1.5, -2]]),
        (b"  1 \t2  x3 4x 5 \n6", " ", [[1, 2, NAN, NAN, 5], [6]]),
        (b"1" * 40 + b",7", ",", [[NAN, 7]]),
    ],
)
def test_parse_number_lines_produces_nan_for_invalid_field(text, separator, expected):
    assert parse_to_lists(text, separator) == [pytest.approx(row, nan_ok=True) for row in expected]


@given(text=st.text('0123456789.,;e+-#x" \t\n', max_size=40), separator=st.sampled_from(", ;\t"))
def test_parse_number_lines_never_returns_empty_line(text, separator):
    assert all(parse_to_lists(text.encode(), separator))


@given(
    st.lists(st.lists(st.text("0123456789.,e+- ", min_size=1, max_size=4), min_size=1, max_size=3), max_size=1),
    st.sampled_from(", ;\t"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_parse_plain_rows_matches_row_parser_on_accepted_input(rows, separator, terminator):
    text = "".join(separator.join(row) + terminator for row in [["12", "-0.5"], *rows, ["1e3", "7"]]).encode()
    expected = RowParser(TableLayout(separator, ["x", "y"], 0, ["number"] * 2, "."), ["x", "y"]).parse(text)
    values = parse_plain_rows(text, separator, 2)
    assert values is not None or rows
    if values is not None:
        assert not expected.bad_rows
        np.testing.assert_allclose(values, expected.frame.to_numpy(), rtol=1e-15)
