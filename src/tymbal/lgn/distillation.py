"""Distillation of a teacher's scores into a circuit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tymbal.circuit import Circuit, simplify
from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.lgn.dataset import DistillationDataset, Samples, prepare_dataset
from tymbal.lgn.settings import Student, StudentKind


def _choose_frame_columns(sample: object, columns: Sequence[str] | None) -> Sequence[str] | None:
    """Return the columns to read from the data frame `sample`, or None if it is an array.

    They are `columns`, unless those rename all of its columns. The default is its features.
    """
    # An unstructured array does not need the slow import of Polars.
    if isinstance(sample, np.ndarray) and sample.dtype.names is None:
        return None
    from tymbal.io.frames import convert_to_polars, is_table
    from tymbal.io.roles import drop_non_features

    if not is_table(sample):
        return None
    frame = convert_to_polars(sample, "inputs")
    if columns is None:
        return drop_non_features([frame], ["inputs"])[0].columns
    is_renaming = len(columns) == frame.width and set(map(str.casefold, columns)) != set(
        map(str.casefold, frame.columns)
    )
    return frame.columns if is_renaming else columns


def distill(
    inputs: Samples,
    scores: Samples,
    kind: StudentKind | None = None,
    *,
    seed: int = 0,
    validation: tuple[Samples, Samples] | None = None,
    settings: Student | None = None,
    columns: Sequence[str] | None = None,
    input_bits: int | None = None,
    checkpoint: str | Path | None = None,
) -> Circuit:
    """Learn a circuit that maps `inputs` (N, ...) to `scores` (N,), with the minimum mean absolute error.

    Both may be lists of arrays, one for each sample, and so may the pair `validation`; without it, `seed` selects a
    sixth of the events for validation. Integers from 0 to 2**input_bits - 1 are raw counts, by default of 10 bits or
    as many as they need. Other inputs are quantised, and the circuit stores the quantisation.

    Of a pandas or Polars frame, the inputs are `columns`, by default all but identifiers, indices and times. Later
    frames are matched to the first by name. `columns` may instead give a new name to every column of a frame or array.

    `kind` overrides `settings.kind`. The default, `compact`, uses at most 2,000 LUTs, or `Student(max_luts=N)`. An
    interrupted `lgn` or `clgn` resumes from the file `checkpoint`.
    """
    settings = settings or Student()
    first_sample = inputs[0] if isinstance(inputs, list | tuple) and inputs else inputs
    frame_columns = _choose_frame_columns(first_sample, columns)
    dataset = prepare_dataset(inputs, scores, validation, input_bits, seed, frame_columns)
    columns = frame_columns if columns is None else columns
    return train_circuit(dataset, replace(settings, kind=kind or settings.kind), seed, columns, checkpoint)


def train_circuit(
    dataset: DistillationDataset,
    settings: Student,
    seed: int,
    columns: Sequence[str] | None,
    checkpoint: str | Path | None,
) -> Circuit:
    """Train a student on `dataset`, and return its simplified circuit, whose inputs are named `columns`.

    A network writes its state to the file `checkpoint` after each epoch, and resumes from it.
    """
    require(
        columns is None or len(columns) == len(set(columns)) == dataset.input_count,
        f"there are {dataset.input_count} inputs. Give one column name for each, and none twice.",
    )
    if settings.kind == "compact":
        from tymbal.lgn.compact.selection import train_compact_circuit

        require(
            not settings.changed_network_fields,
            f"a compact student has no {' or '.join(settings.changed_network_fields)}. "
            "Size it with --max-luts (max_luts), or use the kind lgn or clgn.",
        )
        circuit = train_compact_circuit(dataset, settings, seed)
    else:
        from tymbal.lgn.network_student import LogicStudent
        from tymbal.lgn.networks.training import train_network, use_single_torch_thread

        with use_single_torch_thread():
            model = LogicStudent(settings, dataset, seed)
            train_network(model, dataset, settings, seed, Path(checkpoint) if checkpoint else None)
            circuit = simplify(model.build_circuit())
    log.info(
        "%d comparisons, %d gates, %d summed bits", circuit.comparison_count, circuit.gate_count, len(circuit.sum_nodes)
    )
    return replace(circuit, columns=None if columns is None else tuple(columns), quantisation=dataset.quantisation)
