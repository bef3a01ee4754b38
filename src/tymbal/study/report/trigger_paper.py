"""The trigger paper's claims, and their evaluation on the study's tables."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from tymbal.plots.trigger import LUTS_PER_DSP
from tymbal.study.config.names import TEACHER
from tymbal.study.experiments.students import PUBLISHED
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
from tymbal.study.report.results import StudyResults, format_mean_and_sd

_SIGNALS = ("tt_hadronic", "tt_semileptonic")
_BASELINES = ("qkeras", "hgq-1e-5", "hgq-1e-4", "hgq-mixed")
_PUBLISHED_LGN = PUBLISHED.filter(model="published-lgn-lt2").row(0, named=True)
_MAX_PUBLISHED_DISTANCE = float(PUBLISHED["emd_background"].drop_nulls().to_numpy().max())
_METRIC_LABELS = {
    "auc": "AUC",
    "eff_3khz": "efficiency at 3 kHz",
    "eff_10khz": "efficiency at 10 kHz",
    "emd": "distance",
}
_COST_LABELS = {"resources": f"{LUTS_PER_DSP} DSP + LUT", "ff": "flip-flops", "latency_cycles": "cycles"}


def _list_students(results: StudyResults, kind: str) -> list[str]:
    """List the students of `kind` that the study trains, as opposed to loading them from a file."""
    return [name for name, student in results.config.students.items() if student.kind == kind and not student.file]


def _list_baselines(results: StudyResults) -> list[str]:
    """List the paper's baselines that the study has, or all of the study's baselines if it has none of them."""
    return [name for name in _BASELINES if name in results.config.baselines] or list(results.config.baselines)


def _list_qkeras_baseline(results: StudyResults) -> list[str]:
    """Return the name of the first QKeras baseline as a list, which is empty if there is none."""
    return [name for name, baseline in results.config.baselines.items() if baseline.library == "qkeras"][:1]


def _report_missing_inputs(**required_inputs: Sequence[str]) -> Iterator[Evidence]:
    """Report each of `required_inputs` that is empty, using its keyword as the description."""
    return (
        report_missing(f"this study has no {name.replace('_', ' ')}")
        for name, entries in required_inputs.items()
        if not entries
    )


def _report_missing_clgn_inputs(results: StudyResults) -> Iterator[Evidence]:
    """Report what `results` lack of a CLGN student, a QKeras baseline and the paper's signals."""
    yield from _report_missing_inputs(
        student_of_the_kind_clgn=_list_students(results, "clgn"), QKeras_baseline=_list_qkeras_baseline(results)
    )
    missing_signals = (name for name in _SIGNALS if name not in results.config.trigger.signals)
    yield from (report_missing(f"this study does not test on the paper's sample {name}") for name in missing_signals)


def _list_paired_differences(
    results: StudyResults,
    kind: str,
    baselines: Sequence[str],
    measures: Sequence[str],
    signals: Sequence[str] = _SIGNALS,
) -> Iterator[tuple[float | None, float, str]]:
    """Yield each selected paired difference, its combined event and seed error, and a sentence that reports it.

    An unknown difference is None, and its sentence gives the reason.
    """
    selection = {
        "student": _list_students(results, kind),
        "baseline": baselines,
        "measure": measures,
        "signal": signals,
    }
    rows = results.read_table("paired").filter(pl.col(name).is_in(list(values)) for name, values in selection.items())
    for row in rows.iter_rows(named=True):
        metric_label = _METRIC_LABELS[row["measure"]]
        if row["difference"] is None:
            yield None, 0, f"the {metric_label} is not known ({row['reason']})"
            continue
        digits = {"auc": 4, "emd": 2}.get(row["measure"], 3)
        seed_error_text = "" if row["seed_error"] is None else f" (events) ± {row['seed_error']:.{digits}f} (seeds)"
        yield (
            row["difference"],
            math.hypot(row["error"], row["seed_error"] or 0),
            f"{row['student']} minus {row['baseline']}, {metric_label} on {row['signal']}: "
            f"{row['difference']:+.{digits}f} ± {row['error']:.{digits}f}{seed_error_text}.",
        )


def _compare_with_qkeras(results: StudyResults, measures: Sequence[str], tie_agrees: bool) -> Iterator[Evidence]:
    yield from _report_missing_clgn_inputs(results)
    for difference, error, text in _list_paired_differences(results, "clgn", _list_qkeras_baseline(results), measures):
        if difference is None:
            yield report_missing(text)
        else:
            yield (
                classify_condition(difference >= -SIGNIFICANCE_THRESHOLD * error)
                if tie_agrees
                else classify_difference(difference, error),
                text,
            )


def _evaluate_background_distance(results: StudyResults) -> Iterator[Evidence]:
    students = _list_students(results, "lgn") + _list_students(results, "clgn")
    yield from _report_missing_inputs(student_of_the_kinds_lgn_or_clgn=students)
    background_rows = results.read_table("performance").filter(sample=results.config.trigger.background)
    for model in [*students, *_list_qkeras_baseline(results)]:
        mean, sd = background_rows.filter(model=model).select(pl.mean("emd"), sd=pl.std("emd")).row(0)
        outcome = classify_condition(mean <= _MAX_PUBLISHED_DISTANCE) if model in students else Outcome.CONTEXT
        yield outcome, f"{model} is at a distance of {format_mean_and_sd(mean, sd, '.2f')} from the teacher."


def _evaluate_signal_scores(results: StudyResults) -> Iterator[Evidence]:
    yield from _report_missing_clgn_inputs(results)
    bin_centre = (pl.col("score_low") + pl.col("score_high")) / 2
    means = (
        results.read_table("trigger_scores")
        .filter(pl.col("sample").is_in(_SIGNALS))
        .group_by("sample", "model", maintain_order=True)
        .agg(mean=bin_centre.dot("events") / pl.sum("events"))
    )
    for (sample,), rows in means.group_by("sample", maintain_order=True):
        mean_by_model = dict(rows.select("model", "mean").rows())
        other_models = [TEACHER, *_list_qkeras_baseline(results)]
        comparison = " and ".join(f"{mean_by_model[other_model]:.1f} for {other_model}" for other_model in other_models)
        for model in _list_students(results, "clgn"):
            is_lowest = all(mean_by_model[model] < mean_by_model[other_model] for other_model in other_models)
            yield (
                classify_condition(is_lowest),
                f"On {sample}, {model} has a mean score of {mean_by_model[model]:.1f}, against {comparison}.",
            )


def _evaluate_signal_distance(results: StudyResults) -> Iterator[Evidence]:
    signals = [name for name in _SIGNALS if name in results.config.trigger.signals][:1]
    yield from _report_missing_inputs(
        student_of_the_kind_lgn=_list_students(results, "lgn"),
        baseline=_list_baselines(results),
        top_pair_sample=signals,
    )
    for difference, error, text in _list_paired_differences(results, "lgn", _list_baselines(results), ["emd"], signals):
        yield report_missing(text) if difference is None else (classify_difference(difference, error), text)


def _read_costs(results: StudyResults, models: Sequence[str]) -> list[dict[str, Any]]:
    """Read one row for each of `models` and each tool that synthesized it in this study."""
    return (
        results.read_table("students")
        .filter(pl.col("model").is_in(list(models)), source="measured")
        .drop_nulls("tool")
        .with_columns(resources=LUTS_PER_DSP * pl.col("dsp") + pl.col("lut"), resources_sd="lut_sd")
        .rows(named=True)
    )


def _evaluate_dsp_count(results: StudyResults) -> Iterator[Evidence]:
    yield from _report_missing_inputs(student_of_the_kind_lgn=_list_students(results, "lgn"))
    for row in _read_costs(results, _list_students(results, "lgn") + _list_students(results, "clgn")):
        yield classify_condition(row["dsp"] == 0), f"{row['model']} has {row['dsp']:g} DSPs in {row['tool'].title()}."


def _compare_costs(results: StudyResults, cost_columns: Sequence[str]) -> Iterator[Evidence]:
    students = _list_students(results, "lgn")
    baselines = _list_baselines(results)
    yield from _report_missing_inputs(student_of_the_kind_lgn=students, baseline=baselines)
    baseline_rows = _read_costs(results, baselines)
    if unsynthesized_models := [name for name in baselines if name not in {row["model"] for row in baseline_rows}]:
        yield report_missing(f"this study did not synthesise {', '.join(unsynthesized_models)}")
    for student_row in _read_costs(results, [*students, *_list_students(results, "compact")[:1]]):
        for cost in cost_columns:
            comparable_rows = [
                row for row in baseline_rows if row["tool"] == student_row["tool"] and row[cost] is not None
            ]
            if not comparable_rows or student_row[cost] is None:
                continue
            min_cost_row = min(comparable_rows, key=lambda row: row[cost])
            error = math.hypot(
                *((row.get(f"{cost}_sd") or 0) / math.sqrt(row["seeds"]) for row in (student_row, min_cost_row))
            )
            format_spec = ",.0f" if cost != "latency_cycles" else ".3g"
            student_cost, min_cost = (
                format_mean_and_sd(row[cost], row.get(f"{cost}_sd"), format_spec) for row in (student_row, min_cost_row)
            )
            yield (
                classify_difference(min_cost_row[cost] - student_row[cost], error)
                if student_row["model"] in students
                else Outcome.CONTEXT,
                f"In {student_row['tool'].title()}, {_COST_LABELS[cost]}: {student_row['model']} has "
                f"{student_cost}, and is below "
                f"{sum(student_row[cost] < row[cost] for row in comparable_rows)} of the {len(comparable_rows)} "
                "baselines. "
                f"Their minimum is {min_cost}, in {min_cost_row['model']}.",
            )


def _evaluate_vendor_counts(results: StudyResults) -> Iterator[Evidence]:
    yield from _report_missing_inputs(student_of_the_kind_lgn=_list_students(results, "lgn"))
    if "vitis" not in results.config.hardware.tools:
        yield report_missing("Vitis did not run in this study, and Yosys's counts do not compare with its estimates")
    for row in _read_costs(results, _list_students(results, "lgn")):
        if row["tool"] == "vivado":
            yield (
                classify_condition(row["lut"] <= _PUBLISHED_LGN["lut"] and row["ff"] <= _PUBLISHED_LGN["ff"]),
                f"{row['model']} has {format_mean_and_sd(row['lut'], row['lut_sd'], ',.0f')} LUTs and {row['ff']:,.0f} "
                "flip-flops after Vivado's synthesis.",
            )


_SIGNIFICANCE_NOTE = f"A difference counts from {SIGNIFICANCE_THRESHOLD} errors, those of events and seeds together."
PAPER = Paper(
    "The trigger paper",
    "L. Gerlach, E. Kauffman, L. H. Våge and I. Ojalvo, Rapid Inference of Logic Gate Neural Networks for Anomaly "
    "Detection in High Energy Physics, arXiv:2511.01908",
    "https://arxiv.org/abs/2511.01908",
    (
        Claim(
            "The convolutional logic-gate network (CLGN) is at least as good as the quantised network.",
            "Abstract",
            f"Its AUC on each top-pair sample is not below QKeras's. {_SIGNIFICANCE_NOTE}",
            ("paired",),
            partial(_compare_with_qkeras, measures=["auc"], tie_agrees=True),
        ),
        Claim(
            "At low rates the CLGN keeps more top pairs than QKeras, in both test samples.",
            "Section 3, figure 1b",
            f"Its efficiencies at 3 and 10 kHz are above QKeras's. {_SIGNIFICANCE_NOTE}",
            ("paired", "trigger_roc"),
            partial(_compare_with_qkeras, measures=["eff_3khz", "eff_10khz"], tie_agrees=False),
        ),
        Claim(
            "Logic-gate students score the background much as the teacher does.",
            "Sections 3 and 4, figures 1a and 2",
            f"Their distance to it is at most {_MAX_PUBLISHED_DISTANCE:.1f}, that of the farthest published baseline.",
            ("performance",),
            _evaluate_background_distance,
        ),
        Claim(
            "The CLGN gives top pairs lower scores than the other models do.",
            "Section 3, figure 1a",
            "Its mean score is below the teacher's and QKeras's, in the first seed's histograms.",
            ("trigger_scores",),
            _evaluate_signal_scores,
        ),
        Claim(
            "On top pairs the dense network (LGN) follows the teacher less well than the baselines.",
            "Section 4, figure 2",
            f"Its distance to the teacher is above each baseline's. {_SIGNIFICANCE_NOTE}",
            ("paired", "trigger_resources"),
            _evaluate_signal_distance,
        ),
        Claim(
            "Logic-gate firmware needs no DSP.",
            "Section 4, table 1",
            "The tool counts none.",
            ("students",),
            _evaluate_dsp_count,
        ),
        Claim(
            "The LGN takes far fewer FPGA resources than QKeras and HGQ.",
            "Section 4, figure 2 and table 1",
            f"In one tool, it is below each of the paper's baselines in {_COST_LABELS['resources']}, and in "
            "flip-flops.",
            ("students", "trigger_resources"),
            partial(_compare_costs, cost_columns=["resources", "ff"]),
        ),
        Claim(
            "The LGN has the lowest latency: 3 cycles, against 8 to 17.",
            "Section 4, table 1",
            "In one tool and at one clock, it has fewer cycles than each of the paper's baselines.",
            ("students",),
            partial(_compare_costs, cost_columns=["latency_cycles"]),
        ),
        Claim(
            f"Vitis puts the LGN at {_PUBLISHED_LGN['lut']:,} LUTs and {_PUBLISHED_LGN['ff']:,} flip-flops.",
            "Table 1",
            "Vivado's count for ours after synthesis does not exceed that estimate. Ours also includes the input "
            "thresholds, which the paper's omits.",
            ("students", "published"),
            _evaluate_vendor_counts,
        ),
    ),
)
