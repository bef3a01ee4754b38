"""The report's summary: the caveats on its data, and the main trigger results."""

from collections.abc import Iterator

import polars as pl

from tymbal.study.config.names import CONTROLS, TEACHER
from tymbal.study.report.results import StudyResults, format_mean_and_sd


def _describe_sample_origin(results: StudyResults) -> str:
    samples = results.config.samples
    simulated_names = [name for name, sample in samples.items() if sample.is_simulated]
    if len(simulated_names) == len(samples):
        return (
            "All calorimeter images are simulated. The embedded sample is easier than CMS's task: it compares models "
            "with one another, and its efficiencies do not apply to data."
        )
    if simulated_names:
        return (
            f"The samples {', '.join(simulated_names)} are simulated, and the others come from files. A model can "
            "distinguish the two for reasons other than physics."
        )
    return (
        "The calorimeter images come from files, which each figure and table names. If the signal is simulated and "
        "the background is recorded, a model can distinguish them for reasons other than physics."
    )


def _describe_supplied_models(results: StudyResults) -> Iterator[str]:
    config = results.config
    files = {TEACHER: config.teacher.file} | {name: student.file for name, student in config.students.items()}
    files |= {name: baseline.file for name, baseline in config.baselines.items()}
    if user_models := [f"{name} ({file})" for name, file in files.items() if file]:
        yield f"Given as files, and not trained here: {', '.join(user_models)}."


def _describe_efficiencies(results: StudyResults) -> Iterator[str]:
    table = results.read_table("students").filter(source="measured")
    ranked_rows = table.drop_nulls("eff_10khz").sort("eff_10khz", descending=True, maintain_order=True)
    if ranked_rows.is_empty():
        yield f"No efficiency at 10 kHz is available: {table['reason'][0]}."
        return
    groups = {
        "the teacher": [TEACHER],
        "the best logic-gate student": list(results.config.students),
        "the best baseline": list(results.config.baselines),
        "the best plain cut": list(CONTROLS),
    }
    phrases = []
    for label, models in groups.items():
        for row in ranked_rows.filter(pl.col("model").is_in(models)).head(1).iter_rows(named=True):
            cost = f", {row['lut']:,.0f} LUTs in {row['tool'].title()}" if row["lut"] is not None else ""
            name = "" if row["model"] == TEACHER else f" ({row['model']}{cost})"
            phrases.append(f"{format_mean_and_sd(row['eff_10khz'], row['eff_10khz_sd'], '.3f')} for {label}{name}")
    yield f"At 10 kHz the efficiency on {table['signal'][0]} is {'; '.join(phrases)}. Each is selected on test data."


def _describe_training_counts(results: StudyResults) -> str:
    models_by_count = (
        results.read_table("performance")
        .group_by("model", maintain_order=True)
        .agg(pl.n_unique("seed"))
        .filter(pl.col("seed") > 1)
        .group_by("seed", maintain_order=True)
        .agg("model")
        .rows()
    )
    if not models_by_count:
        return "Each model was trained once, so no error includes the variance between trainings."
    counts = "; ".join(f"{count} times: {', '.join(models)}" for count, models in models_by_count)
    return f"Tables give the mean and the spread over seeds. Trained {counts}. The others, once."


def summarize_study(results: StudyResults) -> list[str]:
    """Return the paragraphs of the summary of `results`."""
    return [
        _describe_sample_origin(results),
        *_describe_supplied_models(results),
        *_describe_efficiencies(results),
        _describe_training_counts(results),
        f"Monitoring: {results.config.dqm.origin}.",
    ]
