from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tymbal.core.errors import InputError
from tymbal.core.settings import parse_settings
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.settings import ChamberSimulation, Faults
from tymbal.plots.dqm import plot_power, plot_test_statistic
from tymbal.study.config.campaign import PAPER_COLUMNS, DqmStudy
from tymbal.study.config.loading import load_study
from tymbal.study.experiments.dqm_classical import (
    create_chi_squared_test,
    create_kolmogorov_smirnov_test,
    create_test_with_missing_count,
)
from tymbal.study.experiments.dqm_events import build_campaign_events, simulate_run_events
from tymbal.study.experiments.dqm_tables import (
    build_diagnosis_table,
    build_faults_table,
    build_half_events_table,
    build_statistic_table,
)
from tymbal.study.experiments.dqm_trials import rank_among_toys, run_trials

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"
SMALL_CAMPAIGN = {
    "batch_sizes": [100, 200],
    "shown_batch_size": 200,
    "toys": 300,
    "batches": 20,
    "false_alarm_rate": 0.05,
}


def test_classical_tests_match_scipy():
    rng = np.random.default_rng(0)
    reference, batch = (
        np.column_stack([rng.normal(size=row_count), rng.poisson(4, row_count)]) for row_count in (900, 200)
    )
    reference[:90, 0] = batch[:40, 0] = np.nan
    filled_reference, filled_batch = np.nan_to_num(reference, nan=99), np.nan_to_num(batch, nan=99)
    ks_statistics = stats.ks_2samp(filled_reference, filled_batch, method="asymp").statistic
    assert create_kolmogorov_smirnov_test(reference)(batch) == pytest.approx(ks_statistics**2 * 900 * 200 / 1100)
    edges = [-99, *np.sort(reference[90:, 0])[[270, 540]], 98, 100]
    counts = [np.histogram(values[:, 0], edges)[0] for values in (filled_reference, filled_batch)]
    assert create_chi_squared_test(reference)(batch)[0] == pytest.approx(stats.chi2_contingency(counts).statistic)
    assert create_test_with_missing_count(create_kolmogorov_smirnov_test, reference)(batch)[2] == pytest.approx(
        0.1**2 * 900 * 200 / 1100
    )


def test_rank_among_toys_counts_then_extrapolates():
    toys = -np.log(np.arange(1, 1000) / 1000)
    columns = rank_among_toys(-np.log([0.5, 0.0505, 0.0495, 1e-9]), toys, 0.05)
    assert columns["alarm"].tolist() == [False, False, True, True]
    assert columns["extrapolated"].tolist() == [False, False, False, True]
    assert columns["z"] == pytest.approx(stats.norm.isf([0.5, 0.05, 0.05, 1e-9]), abs=0.01)


@pytest.fixture(scope="module")
def event_files(tmp_path_factory):
    """Tables in the authors' layout. A cathode fault scales the times, and a threshold fault only adds hits."""
    directory = tmp_path_factory.mktemp("events")
    rng = np.random.default_rng(0)

    def write_events(name, event_count, time_scale=1.0, mean_extra_hits=1.0, mean_angle=0.0):
        times = {f"t_{layer}": rng.uniform(0, 390 * time_scale, event_count) for layer in (1, 2, 3, 4)}
        table = pl.DataFrame(
            {
                **times,
                "theta": rng.normal(mean_angle, 20, event_count),
                "n_hits": 4 + rng.poisson(mean_extra_hits, event_count),
            }
        )
        table.write_csv(directory / f"{name}.csv")
        return str(directory / f"{name}.csv")

    faults = {
        "cathode": {
            75: write_events("c75", 2000, 1.15),
            60: write_events("c60", 1000, 1.25),
            50: write_events("c50", 2000, 1.4),
        },
        "threshold": {75: write_events("t75", 2000, mean_extra_hits=3)},
        "tilt": {20: write_events("tilt", 1000, mean_angle=20)},
    }
    return {"reference": write_events("good", 24_000), "faults": faults, "further_columns": ["n_hits"]}


@pytest.fixture(scope="module")
def campaign(event_files):
    study = parse_settings(DqmStudy, {**SMALL_CAMPAIGN, "files": event_files, "reference": 400, "references": 2})
    events = build_campaign_events(study, ChamberSimulation(), Reconstruction(), 0)
    return study, events, run_trials(events, study, 0)


def test_campaign_examples_are_disjoint_from_tested_events(campaign):
    events = campaign[1].filter(fault="cathode", level=75)
    assert events["example"].sum() == 1000
    assert events["features"].n_unique() == len(events) == 2000


def test_methods_hold_false_alarm_rate_and_use_only_their_inputs(campaign):
    study, _, trials = campaign
    table = build_faults_table(trials, study)
    assert table.columns[:8] == ["method", "fault", "level", "batch_size", "median_t", "median_z", "power", "diagnosed"]
    assert "good.csv" in table["origin"][0]
    # These files have no event with a missing layer, so that method has no row.
    assert "default:three-hits" not in table["method"]
    power = table.group_by("method", "fault").agg(pl.col("power").mean()).pivot("fault", index="method")
    assert power["healthy"].is_between(0.015, 0.1).all()
    assert (power["cathode"] > 0.9).all()
    assert set(power.filter(pl.col("threshold") > 0.5)["method"]) == {"default", "ks", "chi2"}
    half_events_row = build_half_events_table(table).filter(method="default", fault="threshold").row(0, named=True)
    paper_row = table.filter(method="paper", fault="threshold", batch_size=200)
    assert (half_events_row["batch_size"], half_events_row["power"], half_events_row["paper_median_z"]) == (
        100,
        1,
        paper_row["median_z"].item(),
    )


def test_diagnosis_table_contains_every_case(campaign):
    study, _, trials = campaign
    table = build_diagnosis_table(trials, study).filter(batch_size=200)
    assert set(table.select("case", "fault", "expected").iter_rows()) == {
        *(("taught", name, name) for name in ("cathode", "threshold")),
        *(("left out", name, "unknown") for name in ("cathode", "threshold")),
        ("other strength", "cathode", "cathode"),
        ("other fault", "tilt", "unknown"),
    }
    assert (table["right"] >= 0.9).all()
    assert table.select(pl.sum_horizontal("right", "with_others", "missed", "wrong")).to_numpy() == pytest.approx(1)


def test_campaign_figures_include_all_batches_and_origin(campaign):
    study, _, trials = campaign
    table = build_statistic_table(trials, study)
    totals = table.group_by("fault", "level", maintain_order=True).agg(pl.col("batches").sum()).rows()
    assert totals == [("healthy", 100, 300), ("cathode", 75, 20), ("cathode", 50, 20), ("threshold", 75, 20)]
    assert [axes.get_title() for axes in plot_test_statistic(table, study.origin).axes] == ["cathode", "threshold"]
    assert "good.csv" in plot_power(build_faults_table(trials, study), study.origin).get_suptitle()


def test_build_campaign_events_rejects_short_file_or_missing_column(event_files):
    for overrides, message in (
        ({"files": {**event_files, "further_columns": ["charge"]}}, r"good.csv: has no column 'charge'"),
        ({"files": event_files, "batch_sizes": [200, 600]}, "c75.csv: has 1,000 complete events"),
    ):
        with pytest.raises(InputError, match=message):
            build_campaign_events(
                parse_settings(DqmStudy, SMALL_CAMPAIGN | overrides), ChamberSimulation(), Reconstruction(), 0
            )


def test_build_campaign_events_simulates_configured_fault():
    faults = {"late": {30: {"delayed": [[chamber, 3, 30] for chamber in range(4)]}}}
    faults |= dict.fromkeys(DqmStudy().faults)
    overrides = {
        **SMALL_CAMPAIGN,
        "faults": faults,
        "taught": {"late": [30]},
        "reference_events": 6000,
        "fault_events": 400,
    }
    events = build_campaign_events(
        load_study(CONFIG_DIRECTORY, {"dqm": overrides}).dqm, ChamberSimulation(), Reconstruction(), 0
    )
    runs = events.unnest("features").drop_nulls(PAPER_COLUMNS).group_by("fault", "example", maintain_order=True)
    runs = runs.agg(pl.len(), pl.col("residual_3").mean())
    assert runs.drop("residual_3").rows() == [("healthy", False, 6000), ("late", False, 400), ("late", True, 400)]
    healthy_residual, fault_residual, example_residual = runs["residual_3"]
    assert abs(healthy_residual) < 0.1 < min(fault_residual, example_residual)
    assert fault_residual != example_residual


def test_simulate_run_events_rejects_fault_without_complete_events():
    dead_layer_fault = Faults(dead=tuple((chamber, 1, wire) for chamber in range(4) for wire in range(16)))
    with pytest.raises(InputError, match="dead-layer 1: produced 0 events"):
        simulate_run_events(100_000, dead_layer_fault, ChamberSimulation(), Reconstruction(), 0, "dead-layer 1")


def test_null_level_removes_condition():
    conditions = load_study(CONFIG_DIRECTORY, {"dqm": {"faults": {"cathode": {75: None}}}}).dqm.conditions
    assert set(DqmStudy().conditions) - set(conditions) == {("cathode", 75)}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"taught": {"cathod": [75]}}, "'cathod' is in `taught`"),
        ({"batch_sizes": [100]}, "shown_batch_size"),
        ({"false_alarm_rate": 1e-4}, "too few for a threshold"),
        ({"files": {"reference": "good.csv"}}, "both"),
        ({"fault_events": 500}, "fault_events"),
        ({"faults": {"healthy": {1: {}}}}, "is named 'healthy'"),
    ],
)
def test_dqm_study_rejects_invalid_settings(overrides, message):
    with pytest.raises(InputError, match=message):
        load_study(CONFIG_DIRECTORY, {"dqm": overrides})
