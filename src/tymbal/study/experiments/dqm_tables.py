"""The campaign's tables, from its trials."""

import numpy as np
import polars as pl

from tymbal.nplm.diagnosis import UNKNOWN
from tymbal.nplm.null import fit_chi_squared
from tymbal.study.config.campaign import HEALTHY, NOMINAL, PAPER_LEVELS, TOYS, DqmStudy

_CASE_COLUMNS = ["fault", "level", "batch_size"]
_BIN_COUNT = 45


def _build_expected_diagnosis(study: DqmStudy) -> pl.Expr:
    """Build the expression of the correct diagnosis: the fault's name if it is in `study.taught`, or else unknown."""
    is_taught = pl.col("fault").is_in(pl.Series([name for name, _ in study.examples], dtype=pl.String).implode())
    return pl.when(is_taught).then("fault").otherwise(pl.lit(UNKNOWN))


def build_faults_table(trials: pl.DataFrame, study: DqmStudy) -> pl.DataFrame:
    """Aggregate the `trials` of `study` by method, fault, level and batch size.

    `power` is the fraction of batches that alarm, and `diagnosed` that of alarms with only the correct diagnosis.
    """
    is_correct = pl.col("diagnosis").list.join(", ") == _build_expected_diagnosis(study)
    return (
        trials.filter(pl.col("fault") != TOYS)
        .group_by("method", *_CASE_COLUMNS, maintain_order=True)
        .agg(
            median_t=pl.col("t").median(),
            median_z=pl.col("z").median(),
            power=pl.col("alarm").mean(),
            diagnosed=is_correct.filter("alarm").mean(),
            alarms=pl.col("alarm").sum(),
            batches=pl.len(),
            z_extrapolated=pl.col("extrapolated").mean() >= 0.5,
            reference_events=pl.col("reference_events").first(),
            features=pl.col("features").first(),
        )
        .sort(pl.col("method").str.contains(":"), "method", "fault", -pl.col("level"), "batch_size")
        .with_columns(false_alarm_rate=study.false_alarm_rate, origin=pl.lit(study.origin))
    )


def build_half_events_table(fault_table: pl.DataFrame) -> pl.DataFrame:
    """Join each method's rows of the table `fault_table` to those of the paper's settings at twice the batch size."""
    paper_rows = fault_table.filter(pl.col("fault") != HEALTHY, method="paper").select(
        "fault", "level", paper_batch_size="batch_size", paper_power="power", paper_median_z="median_z"
    )
    return (
        fault_table.filter(pl.col("method") != "paper")
        .select("method", *_CASE_COLUMNS, "power", "median_z", "origin", paper_batch_size=2 * pl.col("batch_size"))
        .join(paper_rows, ["fault", "level", "paper_batch_size"], maintain_order="left")
        .select(pl.exclude("origin"), "origin")
    )


def build_diagnosis_table(trials: pl.DataFrame, study: DqmStudy) -> pl.DataFrame:
    """Tabulate the diagnoses of the default method's alarms in `trials`, by `case`.

    The case is `taught` at the level of an example in `study`, `other strength` at any other level of a taught fault,
    `left out` for a taught fault without its examples, and `other fault` for one that has none.
    """
    alarms = trials.filter("alarm", pl.col("diagnosis").is_not_null(), method="default")
    is_example = pl.any_horizontal(
        False, *((pl.col("fault") == name) & (pl.col("level") == level) for name, level in study.examples)
    )
    expected_diagnosis = _build_expected_diagnosis(study)
    case = pl.when(expected_diagnosis == UNKNOWN).then(pl.lit("other fault")).when(is_example).then(pl.lit("taught"))
    cases = [
        alarms.with_columns(case=case.otherwise(pl.lit("other strength")), expected=expected_diagnosis),
        alarms.drop_nulls("left_out").with_columns(
            diagnosis="left_out", case=pl.lit("left out"), expected=pl.lit(UNKNOWN)
        ),
    ]
    label = pl.col("diagnosis").list.join(", ")
    contains_expected = pl.col("diagnosis").list.contains(pl.col("expected"))
    return (
        pl.concat(cases)
        .group_by("case", *_CASE_COLUMNS, "expected")
        .agg(
            alarms=pl.len(),
            right=(label == pl.col("expected")).mean(),
            with_others=(contains_expected & (label != pl.col("expected"))).mean(),
            missed=(~contains_expected & (label == UNKNOWN)).mean(),
            wrong=(~contains_expected & (label != UNKNOWN)).mean(),
        )
        .sort("case", "fault", -pl.col("level"), "batch_size")
        .with_columns(origin=pl.lit(study.origin))
    )


def build_statistic_table(trials: pl.DataFrame, study: DqmStudy) -> pl.DataFrame:
    """Histogram the paper's t in `trials`, for the toys (as `healthy`), the taught faults and the paper's faults."""
    shown_conditions = [
        (name, level)
        for name, level in study.conditions
        if (name, level) in study.examples or (name in ("cathode", "threshold") and level in PAPER_LEVELS)
    ]
    rows = trials.filter(method="paper", batch_size=study.shown_batch_size)
    conditions = [(TOYS, NOMINAL), *(shown_conditions or study.conditions)]
    samples = [rows.filter(fault=name, level=level) for name, level in conditions]
    edges = np.histogram_bin_edges(pl.concat(samples)["t"], _BIN_COUNT)
    bins = pl.DataFrame({"t_low": edges[:-1], "t_high": edges[1:]})
    table = pl.concat(
        bins.select(
            pl.lit(sample["fault"][0]).replace(TOYS, HEALTHY).alias("fault"),
            pl.lit(sample["level"][0]).alias("level"),
            pl.all(),
            batches=np.histogram(sample["t"], edges)[0],
            median_t=sample["t"].median(),
            median_z=sample["z"].median(),
        )
        for sample in samples
    )
    null_fit = fit_chi_squared(samples[0]["t"].to_numpy())
    return table.with_columns(batch_size=study.shown_batch_size, **null_fit.get_summary(), origin=pl.lit(study.origin))
