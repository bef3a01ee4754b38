"""`tymbal compare`."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import uproot

from tymbal.nplm import compare


@pytest.fixture
def table_paths(tmp_path):
    """Write a reference table, and a data table with 20 anomalous events. Return both paths."""
    rng = np.random.default_rng(3)
    reference = pl.DataFrame({"pt": rng.exponential(size=600), "$eta^": rng.normal(size=600)})
    data = pl.DataFrame({"$eta^": rng.normal(size=200), "pt": np.append(rng.exponential(size=180), [9.0] * 20)})
    reference.write_parquet(tmp_path / "good.parquet")
    data.write_csv(tmp_path / "new.csv")
    return tmp_path / "good.parquet", tmp_path / "new.csv"


def test_compare_matches_library_result(tymbal, table_paths):
    result = tymbal(
        "compare", *table_paths, "--toys", 49, "--sigma", "1,3", "--columns", "PT", "--seed", 4, "--json"
    ).json
    tables = pl.read_parquet(table_paths[0]), pl.read_csv(table_paths[1])
    expected = compare(*tables, toys=49, sigma=(1, 3), columns=["pt"], seed=4)
    assert (result["t"], result["p_value"], result["z"]) == (expected.t, 0.02, expected.z)
    assert result["p_chi2"] is None


def test_compare_plots_and_lists_anomalous_events(tymbal, table_paths, tmp_path):
    plot_path = tmp_path / "test.png"
    anomalies_path = tmp_path / "anomalies.csv"
    outcome = tymbal(
        "compare", *table_paths, "--toys", 199, "--plot", plot_path, "--anomalies", anomalies_path, "--top", 10
    )
    assert "upper limit" in outcome.out
    assert plot_path.read_bytes().startswith(b"\x89PNG")
    events = pl.read_csv(anomalies_path)
    assert events["pt"].to_list() == [9.0] * 10
    assert events["row"].min() >= 180


def test_compare_accepts_weights_runs_and_unnamed_array(tymbal, table_paths, tmp_path):
    reference = pl.read_parquet(table_paths[0])
    reference.with_columns(w=2.0).write_csv(tmp_path / "weighted.csv")
    np.save(tmp_path / "unnamed.npy", reference.to_numpy())
    unweighted_result = tymbal("compare", *table_paths, "--toys", 9, "--json").json
    weighted_outcome = tymbal(
        "compare", tmp_path / "weighted.csv", table_paths[1], "--reference-weights", "w", "--toys", 9, "--json"
    )
    assert weighted_outcome.json["t"] == unweighted_result["t"]
    two_run_outcome = tymbal("compare", *table_paths, "--run", tmp_path / "unnamed.npy", "--toys", 9, "--json")
    assert two_run_outcome.json["reference_events"] == 1200


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("pt,$eta^\n" + "1,x\n" * 20, [], "new.csv: column '$eta^' has the text 'x'"),
        ("pt,phi\n" + "1,2\n" * 20, [], "new.csv: has no column '$eta^'"),
        ("pt,$eta^\n1,2\n", [], "new.csv: has 1 rows"),
        (None, ["--sigma", "wide"], "--sigma is 'wide'"),
        (None, ["--plot", "figure.doc"], "a figure is written as"),
        (None, ["--select", "pt >"], "--select is 'pt >'"),
        (None, ["--select", "phi > 0"], "has no column 'phi'"),
        (None, ["--select", "pt + 1"], "not true or false"),
        (None, ["--select", "pt LIKE 'a%'"], "--select fails"),
        (None, ["--select", "pt < 0"], "keeps none of its 600 rows"),
        (None, ["--columns", "pt[0]"], "column 'pt' holds no lists"),
        (None, ["--histograms", "--reference-weights", "pt", "--data-weights", "pt"], "fractional counts"),
        (None, ["--nuisance", "scale=up"], "Give NAME=DOWN,UP"),
        (None, ["--nuisance", "scale=down.csv,up.csv"], "down.csv"),
        (None, ["--solver", "falkon"], "Falkon package"),
    ],
)
def test_compare_rejects_bad_input_with_cause(tymbal, table_paths, monkeypatch, text, options, message):
    monkeypatch.setitem(sys.modules, "falkon", None)
    if text:
        table_paths[1].write_text(text)
    outcome = tymbal("compare", *table_paths, *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_compare_excludes_drift_time_stamp_unless_named(tymbal, table_paths):
    reference = pl.read_parquet(table_paths[0])
    reference.with_columns(t0_ticks=pl.int_range(600)).write_parquet(table_paths[0])
    reference.with_columns(t0_ticks=pl.int_range(600) + 10**9).write_csv(table_paths[1])
    options = "--toys", 9, "--sigma", 2, "--json"
    assert tymbal("compare", *table_paths, *options).json["p_value"] == 1
    assert tymbal("compare", *table_paths, *options, "--columns", "t0_ticks").json["p_value"] == 0.1


def test_compare_rejects_output_that_is_an_input(tymbal, table_paths):
    original_bytes = table_paths[1].read_bytes()
    assert tymbal("compare", *table_paths, "--anomalies", table_paths[1]).status == 2
    assert table_paths[1].read_bytes() == original_bytes


def test_nplm_compare_imports_neither_torch_nor_polars():
    code = "import sys, tymbal.nplm as n; n.compare(range(20), range(20)); print({'torch', 'polars'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_compare_excludes_identifiers_times_and_text(tymbal, table_paths, tmp_path):
    options = "--toys", 9, "--json"
    expected = tymbal("compare", *table_paths, *options).json
    paths = tmp_path / "run1.csv", tmp_path / "run2.parquet"
    reference = pl.read_parquet(table_paths[0])
    data = pl.read_csv(table_paths[1])
    event = pl.int_range(pl.len())
    reference.with_columns(run=1, event=event, timestamp=event + 1_700_000_000, sample=pl.lit("zb")).write_csv(paths[0])
    data.with_columns(run=2, event=event + 600, sample=pl.lit("new")).write_parquet(paths[1])
    outcome = tymbal("compare", *paths, *options)
    assert outcome.json == expected
    assert "run (identifier), event (identifier), timestamp (time), sample (not numeric). --columns" in outcome.err


def test_compare_excludes_named_pandas_index(tymbal, table_paths):
    metadata = {"pandas": json.dumps({"index_columns": ["key"]})}
    pl.read_parquet(table_paths[0]).with_columns(key=pl.col("pt") * 2).write_parquet(table_paths[0], metadata=metadata)
    outcome = tymbal("compare", *table_paths, "--toys", 9, "--json")
    assert outcome.json["columns"] == ["pt", "$eta^"]
    assert "key (identifier)" in outcome.err


def test_compare_excludes_index_written_by_pandas(tymbal, data):
    paths = [data.parent / f"cases/tables/named_index_{name}.parquet" for name in ("reference", "data")]
    result = tymbal("compare", *paths, "--toys", 49, "--json").json
    assert result["columns"] == ["pt", "eta"]
    assert result["p_value"] > 0.3


def test_compare_replaces_only_anomaly_tables(tymbal, table_paths, tmp_path):
    output = tmp_path / "anomalies.csv"
    arguments = "compare", *table_paths, "--toys", 9, "--anomalies", output
    output.write_text("pt,eta\n1,2\n")
    assert "would be lost" in tymbal(*arguments).err
    assert output.read_text() == "pt,eta\n1,2\n"
    output.unlink()
    assert tymbal(*arguments).status == 0
    assert tymbal(*arguments, "--columns", "pt").status == 0
    assert pl.read_csv(output).columns == ["row", "log_ratio", "pt"]


def test_compare_uses_signed_weights_and_jagged_branches_of_nanoaod(tymbal, data, tmp_path):
    path = data.parent / "cases/tables/nanoaod.root"
    events = uproot.open(path)["Events"].arrays(["genWeight", "Jet_pt"])
    jets = events["Jet_pt"].to_list()
    table = pl.DataFrame({"Jet_pt": jets}).filter(events["genWeight"].to_numpy() > 0)
    table.write_parquet(tmp_path / "new.parquet")
    options = "--reference-weights", "genWeight", "--columns", "Jet_pt[0],len(Jet_pt)", "--toys", 19, "--sigma", 2
    result = tymbal("compare", path, tmp_path / "new.parquet", *options, "--json").json
    assert result["reference_events"] == 200
    assert result["reference_effective_size"] == pytest.approx((200 - 2 * 26) ** 2 / 200)
    assert result["p_value"] > 0.5


def test_compare_select_equals_filtered_tables(tymbal, table_paths, tmp_path):
    tables = pl.read_parquet(table_paths[0]), pl.read_csv(table_paths[1])
    anomalies_path = tmp_path / "anomalies.csv"
    options = "--select", 'PT > 0.5 AND abs("$eta^") < 2', "--columns", "pt", "--anomalies", anomalies_path, "--top", 5
    result = tymbal("compare", *table_paths, *options, "--toys", 9, "--json").json
    filtered_tables = [table.filter(pl.col("pt") > 0.5, pl.col("$eta^").abs() < 2) for table in tables]
    assert result["t"] == compare(*filtered_tables, columns=["pt"], toys=9).t
    assert tables[1]["pt"].gather(pl.read_csv(anomalies_path)["row"]).to_list() == [9.0] * 5


def test_compare_select_drops_missing_values(tymbal, table_paths):
    pl.DataFrame({"pt": [1.0, np.nan, None] * 20}).write_parquet(table_paths[0])
    options = "--select", "pt > 0", "--columns", "pt", "--toys", 1, "--sigma", 1, "--json"
    assert tymbal("compare", *table_paths, *options).json["reference_events"] == 20


def test_compare_tests_named_categorical_column(tymbal, tmp_path):
    paths = tmp_path / "good.parquet", tmp_path / "new.csv"
    reference = pl.DataFrame({"flavour": ["e", "mu", "mu", None] * 100}, {"flavour": pl.Categorical})
    data = pl.DataFrame({"flavour": ["e", "mu", "mu", "tau"] * 25, "pt": 1.5})
    reference.write_parquet(paths[0])
    data.write_csv(paths[1])
    result = tymbal("compare", *paths, "--columns", "flavour", "--toys", 19, "--json").json
    assert result["columns"] == ["flavour=e", "flavour=mu", "flavour=tau"]
    assert result["p_value"] == 0.05
    assert result["t"] == compare(reference, data, columns=["flavour"], toys=19).t
    assert compare(reference, reference.reverse().head(100), columns="flavour", toys=19).p_value == 1


def test_compare_tests_histograms_as_weighted_rows(tymbal, tmp_path):
    rng = np.random.default_rng(0)
    paths = tmp_path / "good.csv", tmp_path / "new.csv"
    for path, shift in zip(paths, (0, 0.3), strict=True):
        counts = np.histogram(rng.normal(shift, size=100_000), 50, (-4, 4))[0]
        pl.DataFrame({"bin": range(50), "count": counts}).write_csv(path)
    options = "--reference-weights", "count", "--data-weights", "count", "--toys", 49
    assert "add --histograms" in tymbal("compare", *paths, *options, "--columns", "bin").err
    result = tymbal("compare", *paths, *options, "--histograms", "--plot", tmp_path / "test.png", "--json").json
    assert result["p_value"] == 0.02
    assert result["data_effective_size"] == counts.sum()


def test_compare_tests_root_histograms(tymbal, tmp_path):
    rng = np.random.default_rng(0)
    for name, shift, bin_count in (("good", 0, 8), ("same", 0, 8), ("shifted", 0.1, 8), ("rebinned", 0, 4)):
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file["map"] = np.histogram2d(*rng.normal(shift, size=(2, 9000)), bin_count, [(-3, 3)] * 2)

    def compare_with_reference(name):
        paths = tmp_path / "good.root", tmp_path / f"{name}.root"
        return tymbal("compare", *paths, "--histograms", "--toys", 49, "--json")

    assert compare_with_reference("same").json["p_value"] > 0.05
    assert compare_with_reference("shifted").json["p_value"] == 0.02
    assert "its binning differs" in compare_with_reference("rebinned").err


def test_compare_profiles_nuisances_from_columns_and_files(tymbal, tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 2000))
    reference = pl.DataFrame({"x": x, "y": y, "x_down": np.exp(-0.3 * x - 0.045), "x_up": np.exp(0.3 * x - 0.045)})
    reference.write_parquet(tmp_path / "good.parquet")
    pl.DataFrame({"x": rng.normal(0.3, size=500), "y": rng.normal(-0.3, size=500)}).write_csv(tmp_path / "new.csv")
    for name, shift in (("down", -0.3), ("up", 0.3)):
        pl.DataFrame({"x": x, "y": y + shift}).write_csv(tmp_path / f"{name}.csv")
    arguments = (
        *("compare", tmp_path / "good.parquet", tmp_path / "new.csv", "--toys", 49, "--sigma", 2, "--centres", 50),
        *("--nuisance", "a=x_down,x_up", "--nuisance", f"b={tmp_path / 'down.csv'},{tmp_path / 'up.csv'}"),
        *("--expected", 400, "--expected-uncertainty", 0.25),
    )
    result = tymbal(*arguments, "--json").json
    assert result["columns"] == ["x", "y"]
    assert result["p_value"] > 0.05
    pulls = {name: pull["value"] for name, pull in result["pulls"].items()}
    assert pulls == pytest.approx({"a": 1, "b": -1, "yield": 1}, abs=0.5)
    assert "Pull of b: -" in tymbal(*arguments).out
