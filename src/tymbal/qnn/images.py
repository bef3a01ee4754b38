"""Calorimeter images with the teacher's scores, as the study's files hold them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require, require_file, translate_read_errors
from tymbal.core.tail import compute_tail_weights

type FilePairs = Sequence[tuple[Path, Path]]
"""Pairs of an HDF5 file of images and a NumPy file of their scores."""

SHAPE = (18, 14)
REGION_COUNT = math.prod(SHAPE)
COUNT_BITS = 10
MAX_COUNT = 2**COUNT_BITS - 1
_IMAGES_DATASET = "CaloRegions"
_BLOCK_SIZE = 65536


@dataclass(frozen=True)
class ScoredImages:
    """Flat images `rows`, as uint16 of shape (N, 252), and their target `scores`, as float32 of shape (N,)."""

    rows: Array
    scores: Array

    def compute_weights(self, tail_weight: float) -> Array:
        """Compute loss weights of mean 1, which rise with the score by the factor 1 + `tail_weight`."""
        weights = compute_tail_weights(self.scores, tail_weight)
        return np.asarray(weights / weights.mean(), np.float32)

    def compute_mae(self, predictions: Array, tail_weight: float = 0) -> float:
        """Compute the mean absolute error of `predictions` (N, 1), weighted by `tail_weight`."""
        return float((np.abs(predictions[:, 0] - self.scores) * self.compute_weights(tail_weight)).mean())


def read_image_blocks(path: Path) -> Iterator[Array]:
    """Read the HDF5 file `path` in blocks of flat images, as uint16 of shape (N, 252)."""
    remedy = "Convert the file with `tymbal images`."
    with translate_read_errors(path, "HDF5"), h5py.File(require_file(path)) as file:
        require(_IMAGES_DATASET in file, f"{path}: has no '{_IMAGES_DATASET}'. {remedy}")
        images = file[_IMAGES_DATASET]
        require(images.shape[1:] == SHAPE, f"{path}: has shape {images.shape}; expected (N, 18, 14). {remedy}")
        for start in range(0, max(len(images), 1), _BLOCK_SIZE):
            block = images[start : start + _BLOCK_SIZE]
            require(
                block.dtype.kind in "iu" and block.min(initial=0) >= 0 and block.max(initial=0) <= MAX_COUNT,
                f"{path}: holds values that are not counts from 0 to {MAX_COUNT}. {remedy}",
            )
            yield block.reshape(-1, REGION_COUNT).astype(np.uint16)


def read_scored_images(file_pairs: FilePairs) -> ScoredImages:
    """Read and concatenate the events of all `file_pairs`."""
    rows, scores = [], []
    for images_path, scores_path in file_pairs:
        rows.append(np.concatenate(list(read_image_blocks(images_path))))
        with translate_read_errors(scores_path, "a NumPy array"):
            scores.append(np.load(require_file(scores_path), allow_pickle=False).astype(np.float32))
        require(
            scores[-1].shape == (len(rows[-1]),) and np.isfinite(scores[-1]).all(),
            f"{scores_path}: does not hold one finite score for each of the {len(rows[-1])} images of {images_path}. "
            "Score that file again.",
        )
    require(sum(map(len, rows)), "no events to train or validate on. Pass --train and --validation.")
    return ScoredImages(np.concatenate(rows), np.concatenate(scores))


def validate_student_shapes(path: Path, model: Any) -> None:
    """Raise `InputError`, naming `path`, unless the Keras `model` maps one image to one score."""
    input_sizes, output_sizes = (
        [math.prod(tensor.shape[1:]) for tensor in tensors] for tensors in (model.inputs, model.outputs)
    )
    require(
        input_sizes == [REGION_COUNT] and output_sizes == [1],
        f"{path}: takes {input_sizes} values and gives {output_sizes}. "
        f"A student takes {REGION_COUNT} raw counts and gives 1.",
    )
