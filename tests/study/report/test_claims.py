"""Each verdict depends on the result tables, in both directions."""

from functools import partial

import polars as pl
import pytest

from tests.study.report.synthetic_results import create_results, create_tables
from tymbal.study.paired import paired_table
from tymbal.study.report.claims import collect_evidence, compute_verdict
from tymbal.study.report.page import PAPERS
from tymbal.study.report.summary import summarize_study

CLAIMS = [claim for paper in PAPERS for claim in paper.claims]


@pytest.fixture
def evaluate_phrase(tmp_path):
    return partial(evaluate_claim, tmp_path)


def evaluate_claim(directory, phrase, tables=None, **config):
    """Return the verdict and the evidence text of the one claim whose statement contains `phrase`."""
    (claim,) = (claim for claim in CLAIMS if phrase in claim.statement)
    evidence = collect_evidence(claim, create_results(directory, tables or create_tables(), **config))
    return compute_verdict(evidence), " ".join(text for _, text in evidence).replace("\N{NO-BREAK SPACE}", " ")


def modify_table(name, row_filter=None, **values):
    tables = create_tables()
    is_selected = pl.all_horizontal(True, *(pl.col(key) == value for key, value in (row_filter or {}).items()))
    columns = {key: pl.when(is_selected).then(pl.lit(value)).otherwise(key) for key, value in values.items()}
    return tables | {name: tables[name].with_columns(**columns)}


def test_compute_verdict_accepts_all_testable_claims_on_agreeing_tables(tmp_path):
    results = create_results(tmp_path, create_tables())
    other_verdicts = {
        claim.statement[:5]: verdict
        for claim in CLAIMS
        if (verdict := compute_verdict(collect_evidence(claim, results))) != "Holds"
    }
    assert other_verdicts == {"Vitis": "Cannot be shown"}


@pytest.mark.parametrize(
    ("phrase", "name", "row_filter", "values", "expected", "text"),
    [
        # The errors are 0.03 and 0.04, so twice their sum in quadrature is 0.1.
        (
            "at least as good",
            "paired",
            {},
            {"difference": -0.099},
            "Holds",
            "-0.0990 ± 0.0300 (events) ± 0.0400 (seeds)",
        ),
        ("at least as good", "paired", {}, {"difference": -0.101}, "Does not hold", "clgn minus qkeras"),
        ("low rates", "paired", {}, {"difference": 0.099}, "Within errors", "+0.099"),
        ("low rates", "paired", {}, {"difference": 0.099, "seed_error": None}, "Holds", "+0.099 ± 0.030."),
        ("low rates", "paired", {"measure": "eff_3khz"}, {"difference": -0.2}, "Holds in part", "3 kHz"),
        (
            "low rates",
            "paired",
            {"measure": "eff_3khz"},
            {"difference": None, "reason": "4 pass"},
            "Holds where shown",
            "4 pass",
        ),
        ("less well", "paired", {"student": "lgn"}, {"difference": -0.2}, "Does not hold", "lgn minus hgq-mixed"),
        (
            "background",
            "performance",
            {"model": "lgn"},
            {"emd": 2.0},
            "Holds in part",
            "clgn is at a distance of 0.60 ± 0.10",
        ),
        (
            "lower scores",
            "trigger_scores",
            {"model": "qkeras", "score_low": 80},
            {"events": 0},
            "Does not hold",
            "52.0, against 62.0",
        ),
        ("no DSP", "students", {"source": "measured"}, {"dsp": 1}, "Does not hold", "lgn has 1 DSPs"),
        (
            "far fewer",
            "students",
            {"model": "hgq-mixed"},
            {"lut": 2000},
            "Holds in part",
            "3,000 ± 30, and is below 3 of the 4",
        ),
        ("far fewer", "students", {"model": "hgq-mixed"}, {"lut": 2000, "dsp": 20}, "Holds", "minimum is 3,100 ± 30"),
        ("far fewer", "students", {"model": "hgq-mixed"}, {"lut": 10, "tool": "vitis"}, "Holds", "3 of the 3"),
        (
            "far fewer",
            "students",
            {"model": "qkeras"},
            {"tool": None},
            "Holds where shown",
            "did not synthesise qkeras",
        ),
        ("latency", "students", {"model": "qkeras"}, {"latency_cycles": 3}, "Does not hold", "minimum is 3, in qkeras"),
        ("reconstruction", "drift_reconstruction", {}, {"latency_cycles": 3}, "Does not hold", "3 cycles of 25 ns"),
        ("GB/s", "drift_throughput", {}, {"gb_per_second": 1.5}, "Cannot be shown", "1.50 GB/s"),
        ("GB/s", "drift_throughput", {}, {"hits": 1e5}, "Cannot be shown", "no batch of a million"),
        ("chi-squared", "dqm_statistic", {}, {"chi2_goodness": 0.01}, "Holds in part", "200 toys"),
        ("chi-squared", "nplm_null", {}, {"t": 1.0}, "Holds in part", "998 toys"),
        ("tells healthy", "faults", {"method": "paper"}, {"power": 0.4}, "Does not hold", "40 % alarm (90 %"),
        ("tells healthy", "faults", {}, {"batch_size": 250}, "Cannot be shown", "no batches of 500"),
        # Each median's error is 10 sqrt(1.57 / 200 + 500 / 10,000) = 2.4.
        ("worse the fault", "dqm_statistic", {}, {"median_t": 100}, "Within errors", "from 100 ± 2 to 100 ± 2"),
        ("worse the fault", "dqm_statistic", {"level": 25}, {"median_t": 143}, "Holds in part", "from 150 ± 2 to 143"),
        ("traced", "fault_diagnosis", {"alarms": 10}, {"alarms": 60}, "Does not hold", "190 of 250"),
        ("peaks", "dqm_scaling", {"events": 2e5}, {"events_per_second": 4}, "Does not hold", "fastest at 200,000"),
        ("peaks", "dqm_scaling", {"events": 2e5}, {"events": 1e7}, "Cannot be shown", "a larger one"),
    ],
)
def test_compute_verdict_reflects_modified_table_values(
    evaluate_phrase, phrase, name, row_filter, values, expected, text
):
    verdict, evidence = evaluate_phrase(phrase, modify_table(name, row_filter, **values))
    assert (verdict, text in evidence) == (expected, True), evidence


@pytest.mark.parametrize(("lut_count", "expected"), [(19_977, "Holds"), (19_978, "Does not hold")])
def test_vendor_claim_compares_with_published_lut_count(evaluate_phrase, lut_count, expected):
    tables = modify_table("students", {"model": "lgn"}, lut=lut_count, tool="vivado")
    assert evaluate_phrase("Vitis", tables, hardware={"vitis": {"local": True}})[0] == expected


def test_throughput_claim_fails_on_slow_gpu(evaluate_phrase):
    tables = modify_table("drift_throughput", gb_per_second=1.5)
    assert evaluate_phrase("GB/s", tables, drift={"reconstruction": {"engine": "gpu"}})[0] == "Does not hold"


def test_collect_evidence_names_missing_sample(evaluate_phrase):
    tables = create_tables()
    tables["paired"] = tables["paired"].filter(signal="tt_hadronic")
    verdict, evidence = evaluate_phrase("low rates", tables, trigger={"signals": ["tt_hadronic"]})
    assert (verdict, "the paper's sample tt_semileptonic" in evidence) == ("Holds where shown", True)


@pytest.mark.parametrize("phrase", ["at least as good", "low rates", "less well", "far fewer", "latency"])
@pytest.mark.parametrize("section", ["baselines", "students"])
def test_comparison_claims_require_students_and_baselines(evaluate_phrase, phrase, section):
    verdict, evidence = evaluate_phrase(
        phrase, create_tables() | {"paired": paired_table(None, [], [], 2544, 0)}, **{section: None}
    )
    assert (verdict, "because this study has no" in evidence) == ("Cannot be shown", True)


def test_compute_verdict_is_inconclusive_for_smoke_study(tmp_path):
    results = create_results(tmp_path, create_tables(), preset="smoke")
    assert {compute_verdict(collect_evidence(claim, results)) for claim in CLAIMS} == {"Cannot be shown"}


def test_summarize_study_names_best_models_and_warns_of_mixed_origins(tmp_path):
    tables = modify_table("students", {"model": "hgq-1e-4"}, eff_10khz=0.5)
    config = {"samples": {"zerobias": {"files": ["run.root"]}}, "teacher": {"file": "mine.py"}}
    text = " ".join(summarize_study(create_results(tmp_path, tables, **config)))
    assert "not trained here: teacher (mine.py)." in text
    assert "0.500 ±\N{NO-BREAK SPACE}0.020 for the best baseline (hgq-1e-4, 9,000 LUTs in Yosys)" in text
    assert "tt_dileptonic, tt_semileptonic, tt_hadronic, higgs_bb are simulated, and the others come from files" in text
