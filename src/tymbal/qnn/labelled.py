"""The training data of a dense classifier: integer rows, each with several binary labels."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require, require_file, translate_read_errors
from tymbal.qnn.settings import DenseNetworkSettings


@dataclass(frozen=True)
class LabelledDataset:
    """Int16 `rows` (N, input_count), and float32 `labels` (N, output_count) with their `weights` in the loss."""

    rows: Array
    labels: Array
    weights: Array


@dataclass(frozen=True)
class IntegerLayer:
    """For `sum = x @ weights + bias`, hidden layers give `clip(sum >> shift, 0, high)`, the last `sum / 2**shift`.

    The field names are those of the arrays in `network.npz`.
    """

    weights: Array
    bias: Array
    shift: int
    high: int


@dataclass(frozen=True)
class DatasetSplits:
    """The content of the `.npz` file `path`. If it has `layers`, the network is already trained."""

    path: Path
    train: LabelledDataset
    validation: LabelledDataset
    layers: list[IntegerLayer]


def _validate_split(
    path: Path, arrays: dict[str, Array], suffix: str, settings: DenseNetworkSettings
) -> LabelledDataset:
    """Validate the `arrays` named x, y and w plus `suffix`, and return them as a dataset. Errors name `path`."""
    rows_name, labels_name, weights_name = (name + suffix for name in "xyw")
    require(
        rows_name in arrays and labels_name in arrays, f"{path}: lacks '{rows_name}' or '{labels_name}'. Save both."
    )
    rows, labels = arrays[rows_name], arrays[labels_name]
    weights = arrays.get(weights_name, np.ones(labels.shape))
    require(
        rows.ndim == labels.ndim == 2 and len(rows) == len(labels) > 0 and weights.shape == labels.shape,
        f"{path}: '{rows_name}', '{labels_name}' and '{weights_name}' have shapes {rows.shape}, {labels.shape} and "
        f"{weights.shape}. Save (N, inputs), (N, outputs) and (N, outputs).",
    )
    min_value, max_value = settings.input_range
    require(
        rows.dtype.kind in "iub" and min_value <= rows.min() and rows.max() <= max_value,
        f"{path}: '{rows_name}' is not all integers from {min_value} to {max_value}. "
        "Clip it, or change input_bits or input_signed.",
    )
    require(
        np.isin(labels, (0, 1)).all(), f"{path}: '{labels_name}' holds values other than 0 and 1. Save binary labels."
    )
    require(
        np.isfinite(weights).all() and weights.min() >= 0 and weights.any(),
        f"{path}: '{weights_name}' is negative, not finite, or all zero. Save non-negative weights.",
    )
    return LabelledDataset(
        rows.astype(np.int16), labels.astype(np.float32), (weights / weights.mean()).astype(np.float32)
    )


def read_dataset_splits(path: Path, settings: DenseNetworkSettings) -> DatasetSplits:
    """Read the `.npz` file `path`, whose rows must fit `settings`. The labels' weights are scaled to a mean of 1."""
    with translate_read_errors(path, "a NumPy archive"), np.load(require_file(path), allow_pickle=False) as archive:
        arrays = dict(archive)
        layers = [
            IntegerLayer(*(arrays[f"{field.name}_{index}"] for field in fields(IntegerLayer)))
            for index in range(arrays.get("layers", 0))
        ]
    train_split, validation_split = (_validate_split(path, arrays, suffix, settings) for suffix in ("", "_validation"))
    require(
        train_split.rows.shape[1] == validation_split.rows.shape[1]
        and train_split.labels.shape[1] == validation_split.labels.shape[1],
        f"{path}: the training and validation arrays differ in width. Save the same columns in both.",
    )
    return DatasetSplits(path, train_split, validation_split, layers)
