"""Whole text tables, as people save them."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tymbal.core.errors import InputError
from tymbal.io.scores import read_scores
from tymbal.io.tables import read_table
from tymbal.io.text import parse_text, read_text

COLUMNS = {"time": [1.5, -20.25, 300.125], "hits": [4, 3, 4]}
CLEAN = "time,hits\n1.5,4\n-20.25,3\n300.125,4\n"
SEMICOLONS = CLEAN.replace(",", ";")
DIALECTS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": 'time,hits\n"1,5",4\n"-20,25",3\n"300,125",4\n',
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "  time hits\n   1.5    4\n-20.25    3\n300.125   4\n",
    "padded": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "title": "Run 591, chamber 2\n\n" + CLEAN,
    "padded title": "Run 591;\n;\n" + SEMICOLONS,
    "long title": "Operator on shift\n" * 60 + "\n" + CLEAN,
    "commented header": "# " + CLEAN.replace(",", " "),
    "comments": "# Run 591\n" + CLEAN.replace("4\n", "4\n# a pause\n#no beam, at all\n"),
    "commented rows": CLEAN.replace("3\n", "3\n# 2,5\n#2.5,5\n#-2,5\n"),
    "pandas index": pd.DataFrame(COLUMNS).to_csv(),
    "capitals": CLEAN.upper(),
    "title with a number": "Run;591\n" + SEMICOLONS,
    "Excel's separator": "sep=;\n" + SEMICOLONS,
    "mixed line ends": CLEAN.replace("\n", "\r", 1),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "R": '"time" "hits"\n' + CLEAN.partition("\n")[2].replace(",", " "),
    "concatenated": CLEAN.replace("3\n", "3\n\ufefftime,hits\n"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_table_gives_same_table_for_each_dialect(tmp_path, dialect):
    path = tmp_path / "mes données [1].CSV"
    path.write_bytes(DIALECTS[dialect].encode())
    assert read_table(path, list(COLUMNS)).to_dict(as_series=False) == COLUMNS
    assert read_table(path).width == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,hits\n", "no row of numbers"),
        ("time,hits\n1,2\n3\n4,5\n", "line 3 has 1 fields"),
        ("time,hits\n1,2\n3,4,5\n4,5\n", "line 3 has 3 fields"),
        ("time,hits\n1,2\n3,4\n5", "line 4 has 1 fields"),
        ("time,hits\n" + "1,2\n" * 500 + "2.5,3\n4\n", "line 503 has 1 fields"),
        ("time;hits\n1,234;2\n3,456;4\n", "decimal mark or a thousands separator"),
        ("time;hits\n" + "1;2\n" * 40 + "1,234;4\n", "line 42 .* decimal mark or a thousands separator"),
        ("time;hits\n" + "1.5;2\n" * 40 + "1,234;4\n2.5;1\n", r"line 42 .* comma \('1,234'\) and with a point"),
        ("time;hits\n1,5;1.200\n3,25;4\n", "line 2 .* with a comma and with a point"),
        ("time;hits\n" + "1,5;2\n" * 200 + "1.200;4\n", "line 202 .* with a comma and with a point"),
        ("time,hits\n#DIV/0!,2\n3,4\n", "line 2 has the text '#DIV/0!' in column 'time'"),
        ("time,Time\n1,2\n", "two columns are named"),
        ("time,hits\n1,2\n3,many\n", "line 3 has the text 'many' in column 'hits'"),
        ("time;hits\n1,5;2\n;3\nlate;4\n", "line 4 has the text 'late'"),
        ("name,hits\na,2\nb,3\nTotal,5\n", "line 4 .* the last row, 'Total'"),
        ("name,hits\n" + "a,2\n" * 200 + "Sum:,400\nMean,2\n\n", "line 202 .* the last row, 'Sum:'"),
        ("12,05\n3,25\n", "if the commas are decimal marks"),
        ("time,hits,\n" + "1,2,\n" * 200 + "1,2,3\n", "line 202 has a value in column 3, which has no name"),
        ('name,hits\na"b,2\nc,3\nd"e,4\n', "line 2 has a quotation mark"),
        ('name,hits\n"a\nb",2\nc\n', "line 4 has 1 fields"),
        ("\xb5s,hits\n1,2\n", "not UTF-8"),
        ("name,hits\n" + "a,2\n" * 200 + "\xb5,2\n", "line 202 is not UTF-8"),
        ("1," * 2**20, "a line of over"),
    ],
    ids=lambda value: value[-40:],
)
def test_parse_text_rejects_invalid_table_with_its_cause(text, cause):
    with pytest.raises(InputError, match=f"bad.csv: .*{cause}"):
        parse_text(text.encode("latin-1"), "bad.csv", ["time", "hits"])


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("labels", [["#1", "#123"], ["a", "#1", "b"], ["#7", "#ff00aa", "#jet"]])
def test_parse_text_reads_rows_that_start_with_hash(separator, has_header, labels):
    expected = pd.DataFrame({"label": labels * 70, "x": np.arange(70 * len(labels)) + 0.5})
    text = expected.to_csv(sep=separator, header=has_header, index=False)
    assert parse_text(text.encode(), "a.csv").rows() == list(expected.itertuples(index=False))


@pytest.mark.parametrize("terminator", ["\n", "\r\n"])
@pytest.mark.parametrize("separator", ",;\t")
def test_parse_text_keeps_line_breaks_in_quoted_cells(separator, terminator):
    expected = {"pt\n[GeV]": [1.5, 2.5] * 30, 'the "jet"\n\nnote': ["a\n# b", 'c, "d"\ne'] * 30, "eta": [1, 2] * 30}
    text = pd.DataFrame(expected).to_csv(sep=separator, index=False, lineterminator=terminator)
    assert parse_text(text.encode(), "a.csv").to_dict(as_series=False) == expected


def test_parse_text_keeps_last_row_whose_summary_label_is_a_category():
    table = parse_text(b"method,x\n" + b"max,1\n" * 200 + b"mean,2\nmax,1\nmean,3\n", "a.csv")
    assert table.tail(3).rows() == [("mean", 2), ("max", 1), ("mean", 3)]


def test_parse_text_resolves_ambiguous_commas_from_later_row():
    table = parse_text(b"x;n\n" + b"1,234;1\n" * 300 + b"0,5;1\n", "a.csv")
    assert table["x"].to_list() == [1.234] * 300 + [0.5]


@pytest.mark.parametrize("name", ["t.xlsx", "t.csv"])
def test_read_text_rejects_workbook(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(InputError, match=f"{name}: is a workbook"):
        read_text(tmp_path / name)


@pytest.mark.parametrize("terminator", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("preamble", [[], ["x,n"], ["Run 7, µ", "", '"x', 'y",n']])
def test_read_text_reads_file_larger_than_its_head(tmp_path, preamble, terminator):
    expected = [(index + 0.5, index) for index in range(10_000)]
    lines = [*preamble, *(f"{x},{n}" for x, n in expected)]
    path = tmp_path / "a.csv"
    path.write_bytes(terminator.join(lines).encode("utf-8-sig"))
    assert read_text(path).rows() == expected
    path.write_bytes(terminator.join([*lines, "1", "2,3"]).encode())
    with pytest.raises(InputError, match=f"line {len(lines) + 1} has 1 fields"):
        read_text(path)


@pytest.mark.parametrize(
    "data",
    [np.random.default_rng(0).bytes(5000), CLEAN.encode("utf-16"), CLEAN.encode("utf-16-le")],
    ids=["random", "utf-16", "utf-16-le"],
)
def test_parse_text_rejects_other_encodings(data):
    with pytest.raises(InputError, match="is not UTF-8 text"):
        parse_text(data, "a.csv")


def test_read_text_decompresses_gzip(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert read_text(tmp_path / "a.csv.gz").to_dict(as_series=False) == COLUMNS


@pytest.mark.parametrize("header", ["", "score\n"])
@pytest.mark.parametrize("first_value", ["NA", "#DIV/0!", "about 1.5", "Infinity"])
def test_read_scores_does_not_parse_invalid_first_value_as_header(tmp_path, header, first_value):
    (tmp_path / "a.csv").write_text(f"{header}{first_value}\n2.5\n3.5\n")
    with pytest.raises(InputError, match=r"(row|line) [12]\b"):
        read_scores(tmp_path / "a.csv")


def test_read_scores_distinguishes_zero_from_pandas_header(tmp_path):
    scores = [0, 12.5, 0, 3.25]
    for text in (
        "0\n12.5\n0\n3.25\n",
        pd.Series(scores).to_csv(),
        pd.Series(scores).to_csv(index=False),
        "Scores of run 591\n\n" + pd.Series(scores).to_csv(index=False),
        "Scores of run 591\nscore\n0\n12.5\n  \n0\n3.25",
    ):
        (tmp_path / "a.csv").write_text(text)
        assert read_scores(tmp_path / "a.csv").tolist() == scores


@given(st.integers(0, 2**32), st.sampled_from([",.", ";.", ";,", "\t,", " .", "|."]), st.booleans(), st.booleans())
def test_parse_text_round_trips_pandas_output(seed, dialect, write_index, has_missing_values):
    separator, decimal_mark = dialect
    rng = np.random.default_rng(seed)
    row_count = rng.integers(2, 250)
    columns = {
        "x": rng.normal(size=row_count).round(5),
        "n": rng.integers(-9, 9, row_count),
        "good": rng.random(row_count) < 0.5,
    }
    expected = pd.DataFrame(columns | {"sample": "zb"})[rng.permutation([*columns, "sample"])]
    expected.loc[has_missing_values & (rng.random(row_count) < 0.1), "x"] = np.nan
    text = expected.to_csv(sep=separator, decimal=decimal_mark, index=write_index and separator != " ", na_rep="NA")
    table = parse_text(text.encode(), "pandas.csv")
    assert table.columns == list(expected)
    np.testing.assert_array_equal(table[list(columns)].cast(float).to_numpy(), expected[list(columns)].astype(float))


def test_parse_text_keeps_rows_with_missing_values():
    assert parse_text(b"time,hits\n1,\nNA,2\n3,4\n5,", "a.csv").rows() == [(1, None), (None, 2), (3, 4), (5, None)]


def test_parse_text_widens_type_for_late_value():
    table = parse_text(b"time,good\n" + b"1,True\n" * 500 + b"2.5,false\n", "a.csv")
    assert table.tail(2).rows() == [(1.0, True), (2.5, False)]


def test_parse_text_rejects_points_that_may_group_thousands():
    with pytest.raises(InputError, match=r"a.csv: the point in '1.621' may be a decimal mark or a thousands separator"):
        parse_text(b"adc;hits\n168;2\n1.621;3\n394;1\n12.040;5\n2.007;4\n", "a.csv")


@pytest.mark.parametrize("first_row", ["168.000;2", "168;2.5", "0;2"])
def test_parse_text_accepts_three_decimals_with_semicolons(first_row):
    assert parse_text(f"adc;hits\n{first_row}\n1.621;3\n12.040;5\n2.007;4\n".encode(), "a.csv")["adc"][1] == 1.621
