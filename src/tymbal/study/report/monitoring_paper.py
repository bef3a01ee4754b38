"""The monitoring paper's claims, and their evaluation on the study's tables."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import polars as pl

from tymbal.nplm.null import fit_chi_squared
from tymbal.study.config.campaign import HEALTHY, PAPER_LEVELS
from tymbal.study.report.claims import (
    SIGNIFICANCE_THRESHOLD,
    Claim,
    Evidence,
    Outcome,
    Paper,
    classify_condition,
    classify_difference,
    report_missing,
)
from tymbal.study.report.results import StudyResults

_NETWORKS = ("hybrid-filter", "hybrid-disambiguation")
_MAX_LATENCY_NS = 50
_MIN_GB_PER_SECOND = 2
_MIN_HIT_COUNT = 1_000_000
_MIN_TOY_COUNT = 100
_MIN_FIT_P_VALUE = 0.05
_FAULTS = ("cathode", "threshold")
_BATCH_SIZE = 500
_MIN_DIAGNOSIS_ACCURACY = 0.9
_PEAK_EVENT_RANGE = (50_000, 100_000)
_MAX_EVENT_COUNT = 230_000


def _evaluate_network_latency(results: StudyResults) -> Iterator[Evidence]:
    for row in (
        results.read_table("drift_reconstruction").filter(pl.col("model").is_in(_NETWORKS)).iter_rows(named=True)
    ):
        cycles, interval, clock_ns = row["latency_cycles"], row["interval"], row["clock_ns"]
        tool = row["tool"].title()
        if None in (cycles, interval, clock_ns):
            yield report_missing(f"{tool} gives no latency, interval and clock for {row['model']}")
        else:
            yield (
                classify_condition(cycles * clock_ns <= _MAX_LATENCY_NS and interval == 1),
                f"{row['model']} takes {cycles:g} cycles of {clock_ns:g} ns, at interval {interval:g}, in {tool}.",
            )


def _evaluate_throughput(results: StudyResults) -> Iterator[Evidence]:
    table = results.read_table("drift_throughput")
    engine = results.config.drift.reconstruction.engine.upper()
    # The first input stage (tables of hits and stubs) is the one that the paper times.
    large_batches = table.filter(pl.col("hits") >= _MIN_HIT_COUNT, start=table["start"][0])
    if large_batches.is_empty():
        yield report_missing("this study timed no batch of a million hits")
        return
    fastest_row = large_batches.sort("gb_per_second").row(-1, named=True)
    meets_target = fastest_row["gb_per_second"] > _MIN_GB_PER_SECOND
    is_conclusive = meets_target or engine == "GPU"
    yield (
        classify_condition(meets_target) if is_conclusive else Outcome.CONTEXT,
        f"The maximum is {fastest_row['gb_per_second']:.2f} GB/s, "
        f"or {fastest_row['hits_per_second'] / 1e6:.0f} million hits a second, "
        f"at {fastest_row['hits']:,.0f} hits a batch, on the {engine}.",
    )
    if not is_conclusive:
        yield report_missing("this study ran on the CPU, and the claim is for a GPU")


def _evaluate_null_fit(toy_count: float, source: str, scale: float, dof: float, fit_p_value: float) -> Evidence:
    if toy_count < _MIN_TOY_COUNT:
        return report_missing(f"{toy_count:.0f} toys of {source} are too few to test a distribution")
    distribution = f"{scale:.2f} times a chi-squared distribution of {dof:.1f} degrees of freedom"
    return (
        classify_condition(fit_p_value >= _MIN_FIT_P_VALUE),
        f"{toy_count:,.0f} toys of {source} fit {distribution}, with p = {fit_p_value:.2g}.",
    )


def _evaluate_null_distribution(results: StudyResults) -> Iterator[Evidence]:
    null_bins = results.read_table("dqm_statistic").filter(fault=HEALTHY)
    yield _evaluate_null_fit(
        null_bins["batches"].to_numpy().sum(),
        "the campaign's events",
        *null_bins.select("chi2_scale", "chi2_dof", "chi2_goodness").row(0),
    )
    for toys in results.read_table("nplm_null").filter(pl.col("fit") > 0).partition_by("sigma"):
        fit = fit_chi_squared(toys["t"].to_numpy())
        yield _evaluate_null_fit(len(toys), "generated drift-like events", fit.scale, fit.dof, fit.goodness)


def _describe_fault_origin(results: StudyResults) -> Iterator[Evidence]:
    if not results.config.dqm.files.reference:
        yield (
            Outcome.CONTEXT,
            "The faults are simulated by our own models, which are not fitted to the paper's detector.",
        )


def _evaluate_fault_detection(results: StudyResults) -> Iterator[Evidence]:
    table = results.read_table("faults").filter(batch_size=_BATCH_SIZE)
    if table.is_empty():
        yield report_missing(f"this study has no batches of {_BATCH_SIZE} events")
        return
    for fault, level in product(_FAULTS, PAPER_LEVELS):
        rows = {row["method"]: row for row in table.filter(fault=fault, level=level).iter_rows(named=True)}
        if not rows:
            yield report_missing(f"this study has no {fault} fault at {level} %")
            continue
        paper_row, default_row = rows["paper"], rows["default"]
        yield (
            classify_condition(paper_row["power"] > 0.5),
            f"{fault.title()} at {level} %: median Z = {paper_row['median_z']:z.1f}, "
            f"and {100 * paper_row['power']:.0f} % "
            f"alarm ({100 * default_row['power']:.0f} % in tymbal's default test).",
        )
    yield from _describe_fault_origin(results)


def _estimate_median(bins: pl.DataFrame, event_count: float) -> tuple[float, float]:
    """Return the median t of the histogram `bins`, and its standard error.

    A median's variance is pi / 2 times the mean's. Batches drawn from one pool of `event_count` events are correlated,
    which adds a term.
    """
    centres = ((bins["t_low"] + bins["t_high"]) / 2).to_numpy()
    counts = bins["batches"].to_numpy()
    variance = counts @ (centres - counts @ centres / counts.sum()) ** 2 / counts.sum()
    return bins["median_t"][0], math.sqrt(variance * (math.pi / 2 / counts.sum() + bins["batch_size"][0] / event_count))


def _evaluate_median_growth(results: StudyResults) -> Iterator[Evidence]:
    table = results.read_table("dqm_statistic")
    campaign = results.config.dqm
    event_count = math.inf if campaign.files.reference else campaign.fault_events
    for fault, levels in product(_FAULTS, pairwise(PAPER_LEVELS)):
        histograms = [table.filter(fault=fault, level=level) for level in levels]
        if any(bins.is_empty() for bins in histograms):
            yield report_missing(f"this study lacks the {fault} fault at {levels[0]} or {levels[1]} %")
            continue
        (mild_median, mild_error), (severe_median, severe_error) = (
            _estimate_median(bins, event_count) for bins in histograms
        )
        yield (
            classify_difference(severe_median - mild_median, math.hypot(mild_error, severe_error)),
            f"{fault.title()} from {levels[0]} to {levels[1]} %: from {mild_median:.0f} ± {mild_error:.0f} to "
            f"{severe_median:.0f} ± {severe_error:.0f}, with {table['batch_size'][0]:,.0f} events.",
        )
    yield from _describe_fault_origin(results)


def _evaluate_diagnosis(results: StudyResults) -> Iterator[Evidence]:
    batch_size = results.config.dqm.shown_batch_size
    table = results.read_table("fault_diagnosis").filter(batch_size=batch_size)
    if table.is_empty():
        yield report_missing("no batch raised an alarm that had a diagnosis")
    cases = table.group_by("case", maintain_order=True).agg(pl.sum("alarms"), pl.col("right").dot("alarms"))
    for case, alarm_count, correct_count in cases.rows():
        yield (
            classify_condition(correct_count >= _MIN_DIAGNOSIS_ACCURACY * alarm_count),
            f"{case.capitalize()}: {correct_count:,.0f} of {alarm_count:,.0f} alarms are diagnosed correctly, with "
            f"{batch_size:,} events.",
        )


def _evaluate_throughput_peak(results: StudyResults) -> Iterator[Evidence]:
    table = results.read_table("dqm_scaling").filter(pl.col("events") <= _MAX_EVENT_COUNT)
    peak_range_rows = table.filter(pl.col("events").is_between(*_PEAK_EVENT_RANGE))
    if peak_range_rows.is_empty() or not (table["events"] > _PEAK_EVENT_RANGE[1]).any():
        yield report_missing(
            f"that needs a fit of {_PEAK_EVENT_RANGE[0]:,} to {_PEAK_EVENT_RANGE[1]:,} events, and a larger one "
            f"up to {_MAX_EVENT_COUNT:,}"
        )
        return
    fastest_row, peak_range_row = (
        rows.sort("events_per_second").row(-1, named=True) for rows in (table, peak_range_rows)
    )
    largest_fit_row = table.sort("events").row(-1, named=True)
    rates = " and ".join(
        f"{row['events_per_second']:,.0f} events a second at {row['events']:,.0f}"
        for row in (peak_range_row, largest_fit_row)
    )
    yield (
        classify_condition(fastest_row == peak_range_row),
        f"Tymbal's solver fits {rates}. It is fastest at {fastest_row['events']:,.0f}.",
    )


PAPER = Paper(
    "The monitoring paper",
    "G. Grosso, N. Lai, M. Migliorini, J. Pazzini, A. Triossi, M. Zanetti and A. Zucchetta, Triggerless data "
    "acquisition pipeline for Machine Learning based statistical anomaly detection, EPJ Web Conf. 295, 02033 (2024), "
    "arXiv:2311.02038",
    "https://arxiv.org/abs/2311.02038",
    (
        Claim(
            f"Each reconstruction network answers in {_MAX_LATENCY_NS} ns, two cycles, and takes an input every cycle.",
            "Section 3.1",
            "The pipelined designs do so. Yosys times their logic, and not their routing.",
            ("drift_reconstruction",),
            _evaluate_network_latency,
        ),
        Claim(
            f"On a GPU, batches of millions of hits become events at over {_MIN_GB_PER_SECOND} GB/s.",
            "Section 3.2, figure 2",
            "From tables of hits and stubs in memory, at 8 bytes a hit. The paper also times reading them.",
            ("drift_throughput",),
            _evaluate_throughput,
        ),
        Claim(
            "For healthy data, the test statistic t is close to chi-squared.",
            "Section 4.2",
            f"A chi-squared distribution of free scale passes Pearson's test at p = {_MIN_FIT_P_VALUE}. "
            "More toys make it stricter.",
            ("dqm_statistic", "nplm_null"),
            _evaluate_null_distribution,
        ),
        Claim(
            f"With {_BATCH_SIZE} events, t tells healthy batches from cathodes or thresholds at 75, 50 or 25 per cent.",
            "Section 4.3, figure 3",
            "With the paper's settings and features, over half of each fault's batches raise an alarm.",
            ("faults", "dqm_statistic"),
            _evaluate_fault_detection,
        ),
        Claim(
            "The worse the fault, the larger the median t.",
            "Section 4.3, figure 3",
            f"It grows from 75 to 50 %, and from 50 to 25 %. A step counts from {SIGNIFICANCE_THRESHOLD} errors "
            "of the two medians. "
            "For event files, those leave out that the batches share events.",
            ("dqm_statistic",),
            _evaluate_median_growth,
        ),
        Claim(
            "A deviation can be traced to a known fault, or singled out as a new one.",
            "Section 1; the paper gives no result for it",
            f"At least {100 * _MIN_DIAGNOSIS_ACCURACY:.0f} % of the default test's alarms get just the right "
            "diagnosis, in each case.",
            ("fault_diagnosis",),
            _evaluate_diagnosis,
        ),
        Claim(
            f"The test's throughput peaks at {_PEAK_EVENT_RANGE[0]:,} to {_PEAK_EVENT_RANGE[1]:,} events a fit, "
            "and falls beyond.",
            "Section 4.3, figure 4",
            f"Among fits of up to {_MAX_EVENT_COUNT:,} events, the fastest is in that range. The paper times "
            "Falkon on a "
            "GPU, and ties its figures to its machine.",
            ("dqm_scaling",),
            _evaluate_throughput_peak,
        ),
    ),
)
