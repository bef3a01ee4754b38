"""Pairs of input and score files, read as the samples that a student learns from."""

from collections.abc import Sequence
from pathlib import Path

from tymbal.core.arrays import Array
from tymbal.core.errors import prefix_input_errors, require
from tymbal.io.paths import split_object_path
from tymbal.io.scores import SCORE_COLUMN, read_scores
from tymbal.lgn.dataset import validate_sample
from tymbal.operations.inputs import read_inputs


def _is_same_object(first_path: str | Path, second_path: str | Path) -> bool:
    """Return whether the object paths `first_path` and `second_path` name one object of one file."""
    first_file, first_name = split_object_path(first_path)
    second_file, second_name = split_object_path(second_path)
    return first_file.samefile(second_file) and first_name.strip("/") == second_name.strip("/")


def read_labelled_samples(
    input_paths: Sequence[str | Path], score_paths: Sequence[str | Path], columns: Sequence[str] | None = None
) -> tuple[list[Array], list[Array], Sequence[str] | None]:
    """Read one sample from each pair of `input_paths` and `score_paths`.

    Return the inputs, each of shape (N, ...), the scores, each of shape (N,), and the column names of a table.
    `columns` defaults to the features of the first table, to which later tables are matched by name.
    """
    sample_inputs: list[Array] = []
    sample_scores: list[Array] = []
    for input_path, score_path in zip(input_paths, score_paths, strict=True):
        inputs, names = read_inputs(input_path, columns)
        require(names or sample_inputs or not columns, f"{input_path}: has no named columns. Omit --columns.")
        scores = read_scores(score_path)
        if columns is None and _is_same_object(input_path, score_path):
            # With the target among its inputs, a student would learn only to copy it.
            features = {name: index for index, name in enumerate(names or ()) if name.lower() != SCORE_COLUMN}
            require(features, f"{input_path}: is given as both inputs and scores. Pass a separate input file first.")
            inputs = inputs[:, list(features.values())]
            names = list(features)
        with prefix_input_errors(f"{input_path} with {score_path}"):
            inputs, scores = validate_sample(inputs, scores, sample_inputs[0].shape[1:] if sample_inputs else None)
        if not sample_inputs:
            columns = names
        sample_inputs.append(inputs)
        sample_scores.append(scores)
    return sample_inputs, sample_scores, columns
