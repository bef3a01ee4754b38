"""`TableParser` classifies each row identically for any chunk boundaries."""

import json

import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tymbal.core.errors import InputError
from tymbal.io.layout import TableLayout
from tymbal.io.rows import RowParser
from tymbal.io.text import TableParser, parse_text

NUMERIC_COLUMNS = ["x", "n"]
NUMBERS = ["1", "-20", "+3", "2.5", "1e3", ".5", "7.", "0,5", "1,234", "\u22124", " 6", "inf", "true", "", "NA", '"8"']
LABELS = ["a", "µ±", "漢字", "#1", "#jet", "Total", "mean", '"a,;b"', '"a\nb"', '"a\r\n\r\n""b"""', '""', " c ", "x^"]
DAMAGE = ['"', '"open', 'a"b', '"a"b', '"1"2', "oops", "1e", "-", "0x1", "1_0", "#DIV/0!", "\0", "\udcff", "\ufeff1"]
SKIPPED_LINES = ["", "  ", "# note", '# 5" pipe', "#note, 2", "# a,1,2"]


@st.composite
def generate_table(draw):
    """Generate the bytes of a table with the columns name, x and n, whose rows are valid, unusual or damaged."""
    separator = draw(st.sampled_from(",;\t "))
    terminator = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    header = separator.join([draw(st.sampled_from(["name", '"näme\n[id]"'])), "x", "n"])
    numbers = st.sampled_from(NUMBERS)
    any_cell = st.sampled_from(NUMBERS + LABELS + DAMAGE)
    line = st.one_of(
        st.tuples(st.sampled_from(LABELS), numbers, numbers).map(separator.join),
        st.tuples(st.sampled_from(LABELS), st.just("1"), st.just("2")).map(separator.join),
        st.lists(any_cell, min_size=2, max_size=4).map(separator.join),
        st.sampled_from([*SKIPPED_LINES, header, separator * 2]),
    )
    first_value = draw(st.sampled_from(["1", "1.5", '"1,5"']))
    regular_rows = [separator.join(["a", first_value, "2"])] * draw(st.sampled_from([3, 19, 25]))
    lines = [header, *regular_rows, *draw(st.lists(line, max_size=8))]
    return (terminator.join(lines) + draw(st.sampled_from(["", terminator]))).encode(errors="surrogateescape")


def parse_in_chunks(data, split_offsets):
    """Feed `data` in chunks that end at `split_offsets`, restoring the parser from JSON each time.

    Return the rows, and the messages of the bad rows or of the error that rejects the table.
    """
    parser = TableParser("a.csv", NUMERIC_COLUMNS)
    rows = []
    bad_rows = []
    for start, end in zip([0, *split_offsets], [*split_offsets, None], strict=True):
        try:
            parsed_rows = parser.feed(data[start:end], last=end is None)
        except InputError as error:
            return rows, [str(error).removeprefix("a.csv: ")]
        rows += parsed_rows.frame.rows()
        bad_rows += [*parsed_rows.bad_rows, *filter(None, [parsed_rows.truncated_row])]
        parser = TableParser("a.csv", NUMERIC_COLUMNS, state=json.loads(json.dumps(parser.get_state())))
    assert parser.bad_row_count + bool(parser.pending) == len(bad_rows)
    return rows, [str(bad_row) for bad_row in bad_rows]


@given(generate_table(), st.lists(st.integers(0, 120), min_size=1, max_size=6), st.integers(0, 10_000))
def test_table_parser_gives_same_rows_for_any_chunk_boundaries(data, distances_from_end, offset):
    split_offsets = sorted([offset % len(data), *(max(len(data) - distance, 0) for distance in distances_from_end)])
    expected_rows, expected_messages = parse_in_chunks(data, [])
    assert parse_in_chunks(data, split_offsets) == (expected_rows, expected_messages)
    if expected_messages:
        with pytest.raises(InputError) as error_info:
            parse_text(data, "a.csv", NUMERIC_COLUMNS)
        assert str(error_info.value) == f"a.csv: {expected_messages[0]}"
    else:
        assert parse_text(data, "a.csv", NUMERIC_COLUMNS).rows() == expected_rows


def test_table_parser_classifies_rows_fed_byte_by_byte():
    lines = ['"nä\r\nme";x;n', *["a;1.5;2"] * 20, '"µ;\r\n漢";2.5;3', "b;1,234;4", "#1;NA;5", "c;1", "Total;9;9", ""]
    data = "\r\n".join(lines).encode()
    rows, bad_rows = parse_in_chunks(data, range(len(data)))
    assert rows == [*[("a", 1.5, 2)] * 20, ("µ;\n漢", 2.5, 3), ("#1", None, 5)]
    assert [bad_row.split()[1] for bad_row in bad_rows] == ["25", "27", "28"]


@given(
    st.sampled_from(",;\t "),
    st.sampled_from(["", ".", ","]),
    st.lists(st.tuples(*[st.sampled_from(NUMBERS + LABELS + DAMAGE), st.sampled_from(NUMBERS + DAMAGE)]), max_size=2),
)
@example(",", ".", [('a"b', "1")])
@example(",", ".", [('"a"b"c"', "1")])
@example(",", ".", [('"a\r\nb"', "1")])
@example(",", ".", [("# a", "1")])
def test_row_parser_is_unaffected_by_comment_that_disables_fast_path(separator, decimal_mark, rows):
    text = "".join(separator.join([*row, "1"]) + "\n" for row in [("a", "1"), *rows]).encode(errors="surrogateescape")
    results = []
    for suffix in (b"", b"# comment\n"):
        layout = TableLayout(separator, ["name", "x", "n"], 0, ["text", "number", "number"], decimal_mark)
        parsed_rows = RowParser(layout, NUMERIC_COLUMNS).parse(text + suffix)
        results.append((parsed_rows.frame.rows(), parsed_rows.bad_rows, layout.decimal_mark))
    assert results[0] == results[1]


def test_table_parser_confines_unpaired_quotes_to_their_lines():
    data = b"name,x,n\n" + b"a,1,2\n" * 20 + b'"b,1,2\n' + b"c,3,4\n" * 2 + b'd",1,2\n'
    rows, bad_rows = parse_in_chunks(data, [])
    assert rows == [("a", 1, 2)] * 20 + [("c", 3, 4)] * 2
    assert [bad_row.split()[1] for bad_row in bad_rows] == ["22", "25"]


def test_table_parser_confines_invalid_bytes_to_their_row():
    rows, bad_rows = parse_in_chunks(b"name,x,n\n\xb5,1,2\nb,3,4\n", [])
    assert rows == [("b", 3, 4)]
    assert [bad_row[:19] for bad_row in bad_rows] == ["line 2 is not UTF-8"]


def test_table_parser_completes_truncated_row_when_file_grows():
    parser = TableParser("a.csv")
    assert parser.feed(b"x,y\n1,2\n3,4\n5", last=True).truncated_row.line_number == 4
    appended_rows = parser.feed(b"0,6\n7\n")
    assert appended_rows.frame.rows() == [(50, 6)]
    assert [bad_row.line_number for bad_row in appended_rows.bad_rows] == [5]


def test_table_parser_carries_column_names_to_next_file():
    parser = TableParser("", ["x"], text_columns=["CHAMBER"])
    frames = []
    for data in (b"chamber,x\n01,2.5\n", b"chamber,x\n", b"x,chamber\n", b"02,3.5\n"):
        parser.start_file("a.csv")
        frames.append(parser.feed(data, last=True).frame)
    assert pl.concat(frames, how="diagonal").to_dict(as_series=False) == {"chamber": ["01", "02"], "x": [2.5, 3.5]}
    assert parser.bad_row_count == 0


def test_table_parser_rejects_single_line_without_expected_column():
    with pytest.raises(InputError, match="no row of numbers"):
        TableParser("notes.txt", NUMERIC_COLUMNS[:1]).feed(b"Notes of the shift\n", last=True)


def test_table_parser_resumes_from_monitor_state_2():
    layout = {"separator": ";", "names": ["chamber", "x"], "first_row": 1}
    state = {"layout": layout, "before": None, "kinds": ["text", "number"], "rest": b"1;2,".hex(), "corrupt": 3}
    parser = TableParser("a.csv", ["x"], state=state)
    assert parser.feed(b"125\n2;0,5\n2;oops\n").frame.rows() == [("1", 2.125), ("2", 0.5)]
    assert parser.bad_row_count == 4
