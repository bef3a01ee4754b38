"""Every method's result on every batch of the campaign. Methods with the same inputs see the same batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from tymbal.core.arrays import Array
from tymbal.core.progress import track_progress
from tymbal.core.seeds import create_generator, derive_seed
from tymbal.monitor.adapters.drift_tubes import POSITION
from tymbal.nplm.diagnosis import UNKNOWN, KnownFaults, learn
from tymbal.study.config.campaign import HEALTHY, NOMINAL, TOYS, DqmStudy
from tymbal.study.experiments.dqm_methods import MethodInputs, calibrate_test, group_methods_by_inputs

_MIN_EXCEEDING_TOYS = 10

type Condition = tuple[str, int]
"""A fault name and a level."""


@dataclass(frozen=True)
class _EventSplits:
    """The events of one set of inputs. References, examples and tested events are disjoint."""

    references: list[Array]
    examples: list[tuple[str, Array]]
    test_events: dict[Condition, Array]


def _split_events(events: pl.DataFrame, inputs: MethodInputs, study: DqmStudy, seed: int) -> _EventSplits:
    tables = {}
    for key, rows in events.partition_by("fault", "level", "example", as_dict=True).items():
        features = rows["features"].struct.unnest().select(pl.selectors.by_name(inputs.columns))
        features = features.drop_nulls(study.files.columns) if inputs.complete_only else features
        tables[key] = features.to_numpy(order="c")
    full_reference, toy_events, healthy_events = np.array_split(tables[HEALTHY, NOMINAL, False], 3)
    references = [full_reference]
    if inputs.reference_size:
        rng = create_generator(seed, "references")
        references = [rng.choice(full_reference, inputs.reference_size, replace=False) for _ in range(study.references)]
    test_events = {(TOYS, NOMINAL): toy_events, (HEALTHY, NOMINAL): healthy_events}
    test_events |= {condition: tables[*condition, False] for condition in study.conditions}
    return _EventSplits(references, [(name, tables[name, level, True]) for name, level in study.examples], test_events)


@dataclass(frozen=True)
class _Batches(Sequence[Array]):
    """Batches of `events`, by `row_indices` (batch_count, batch_size). Batches may share events, but repeat none."""

    events: Array
    row_indices: Array

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, index: int) -> Array:  # type: ignore[override]
        return np.asarray(self.events.take(self.row_indices[index], axis=0))


type _BatchesByReference = list[dict[Condition, _Batches]]


def _draw_batches(splits: _EventSplits, batch_size: int, study: DqmStudy, seed: int) -> _BatchesByReference:
    """Draw the batches of each condition, and distribute them evenly over the references."""
    batches_by_reference: _BatchesByReference = [{} for _ in splits.references]
    for (name, level), events in splits.test_events.items():
        rng = create_generator(seed, "batches", name, str(level), batch_size)
        batch_count = {TOYS: study.toys, HEALTHY: study.toys // 2}.get(name, study.batches)
        row_indices = np.array([rng.choice(len(events), batch_size, replace=False) for _ in range(batch_count)])
        for batches, rows in zip(
            batches_by_reference, np.array_split(row_indices, len(splits.references)), strict=True
        ):
            batches[name, level] = _Batches(events, rows)
    return batches_by_reference


def rank_among_toys(scores: Array, toy_scores: Array, false_alarm_rate: float) -> dict[str, Array]:
    """Return the columns `alarm` (at `false_alarm_rate`), `z` and `extrapolated` for `scores` (batch_count,).

    Z comes from counting `toy_scores`, and is extrapolated from the score where fewer than 10 toys exceed it.
    """
    toy_count = len(toy_scores)
    exceeding_counts = toy_count - np.searchsorted(np.sort(toy_scores), scores)
    empirical_z = -special.ndtri((0.5 + np.maximum(exceeding_counts, _MIN_EXCEEDING_TOYS)) / (1 + toy_count))
    is_extrapolated = exceeding_counts < _MIN_EXCEEDING_TOYS
    return {
        "alarm": 1 + exceeding_counts <= false_alarm_rate * (1 + toy_count),
        "z": np.where(is_extrapolated, np.maximum(empirical_z, -special.ndtri_exp(-scores.clip(1e-9))), empirical_z),
        "extrapolated": is_extrapolated,
    }


def _run_test(
    test_name: str,
    inputs: MethodInputs,
    splits: _EventSplits,
    batches_by_reference: _BatchesByReference,
    study: DqmStudy,
    seed: int,
) -> pl.DataFrame:
    """Calibrate `test_name` on each reference, and return a row per batch with its t, score, Z and alarm."""
    tables = []
    for reference_index, (reference, batches_by_condition) in enumerate(
        zip(splits.references, batches_by_reference, strict=True)
    ):
        toys = batches_by_condition[TOYS, NOMINAL]
        score_batches, null_results = calibrate_test(
            test_name, inputs.columns, reference, toys, study, derive_seed(seed, reference_index)
        )
        for (name, level), batches in batches_by_condition.items():
            t, scores = null_results if name == TOYS else score_batches(batches)
            keys = {"fault": name, "level": level, "reference": reference_index, "batch": np.arange(len(t))}
            tables.append(pl.DataFrame({**keys, "t": t, "score": scores}))
    table = pl.concat(tables)
    toy_scores = table.filter(fault=TOYS)["score"].to_numpy()
    return table.with_columns(**rank_among_toys(table["score"].to_numpy(), toy_scores, study.false_alarm_rate))


class _Diagnoser:
    """The monitor's diagnosis against each reference, learned on first use."""

    def __init__(self, inputs: MethodInputs, splits: _EventSplits) -> None:
        self._splits = splits
        self._columns = [name for name in inputs.columns if name != POSITION]
        self._indices = [inputs.columns.index(name) for name in self._columns]
        self._known_faults: dict[tuple[int, str | None], KnownFaults] = {}

    def diagnose_batch(self, reference_index: int, batch: Array, excluded_fault: str | None = None) -> list[str]:
        """Return the fault names for `batch`, or `unknown`, without using the examples of `excluded_fault`."""
        key = reference_index, excluded_fault
        if key not in self._known_faults:
            examples = [
                (name, values[:, self._indices]) for name, values in self._splits.examples if name != excluded_fault
            ]
            reference = self._splits.references[reference_index][:, self._indices]
            self._known_faults[key] = learn(self._columns, reference, examples)
        known_faults = self._known_faults[key]
        return list(known_faults.diagnose(known_faults.summarise(batch[:, self._indices])).faults) or [UNKNOWN]


def _add_diagnoses(
    table: pl.DataFrame, batches_by_reference: _BatchesByReference, diagnoser: _Diagnoser, study: DqmStudy
) -> pl.DataFrame:
    """Add to `table` the `diagnosis` of each alarm on a fault.

    An alarm of the default method on a taught fault also gets `left_out`: its diagnosis without that fault's examples.
    """
    keys = ["fault", "level", "reference", "batch"]
    taught_faults = {name for name, _ in study.examples}
    alarms = (
        table.filter("alarm", ~pl.col("fault").is_in([TOYS, HEALTHY]))
        .group_by(keys, maintain_order=True)
        .agg((pl.col("method") == "default").any())
    )
    diagnoses = []
    for name, level, reference_index, batch_index, is_default_alarm in alarms.iter_rows():
        batch = batches_by_reference[reference_index][name, level][batch_index]
        needs_leave_out = is_default_alarm and name in taught_faults
        leave_out_diagnosis = diagnoser.diagnose_batch(reference_index, batch, name) if needs_leave_out else None
        diagnoses.append((diagnoser.diagnose_batch(reference_index, batch), leave_out_diagnosis))
    schema = dict.fromkeys(("diagnosis", "left_out"), pl.List(pl.String))
    alarms = alarms.select(keys).hstack(pl.DataFrame(diagnoses, schema, orient="row"))
    return table.join(alarms, keys, "left", maintain_order="left")


def _run_methods(
    events: pl.DataFrame, inputs: MethodInputs, test_by_method: dict[str, str], study: DqmStudy, seed: int
) -> Iterator[pl.DataFrame]:
    """Yield the trials of the methods that share `inputs`, as one table per batch size."""
    splits = _split_events(events, inputs, study, seed)
    diagnoser = _Diagnoser(inputs, splits)
    for batch_size in study.batch_sizes:
        batches = _draw_batches(splits, batch_size, study, seed)
        table = pl.concat(
            _run_test(test, inputs, splits, batches, study, seed).with_columns(method=pl.lit(method))
            for method, test in test_by_method.items()
        )
        yield _add_diagnoses(table, batches, diagnoser, study).with_columns(
            batch_size=batch_size, reference_events=len(splits.references[0]), features=len(inputs.columns)
        )


def run_trials(events: pl.DataFrame, study: DqmStudy, seed: int) -> pl.DataFrame:
    """Test batches of `events`, from `build_campaign_events`, and return a row per method and batch of `study`.

    The toys have the fault name `toys`.
    """
    features = events["features"].struct.unnest()
    has_missing = any(features[name].has_nulls() for name in study.files.columns)
    methods = track_progress(group_methods_by_inputs(study, features.columns, has_missing).items(), "sets of inputs")
    return pl.concat(table for inputs, tests in methods for table in _run_methods(events, inputs, tests, study, seed))
