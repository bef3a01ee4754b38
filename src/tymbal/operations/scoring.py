"""Scorers: functions from a file of events to their scores, for a teacher, a circuit, a Python file or a cut."""

import runpy
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tymbal import circuit
from tymbal.calo.readers import read_images
from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require, require_file
from tymbal.core.progress import track_progress
from tymbal.core.stored import read_kind
from tymbal.io.arrays import map_npy
from tymbal.operations.inputs import read_input_blocks

type Scorer = Callable[[str | Path], Array]
_CUT_REDUCTIONS: dict[str, Callable[..., Array]] = {"total-et": np.sum, "highest-region": np.max}


def _concatenate_blocks(score_blocks: Iterable[Array]) -> Array:
    """Concatenate `score_blocks`, logging the progress."""
    return np.concatenate(list(track_progress(score_blocks, "blocks scored")))


def _score_images(model: Callable[[Array], Array], path: str | Path) -> Array:
    """Apply `model` to the calorimeter images in `path`, one block at a time."""
    return _concatenate_blocks(model(block.images) for block in read_images(path))


def _score_input_blocks(model: circuit.Circuit, path: str | Path, columns: Sequence[str] | None) -> Iterator[Array]:
    """Yield the scores of `model` for each block of events in `path`. `columns` are a table's input columns."""
    scored_count = 0
    for block in read_input_blocks(path, columns):
        try:
            yield model(block)
        except InputError as error:
            offset_note = f"counting from event {scored_count:,}, " if scored_count else ""
            raise InputError(f"{path}: {offset_note}{error}") from error
        scored_count += len(block)


def apply_input_mask(
    model: circuit.Circuit, input_mask: str | None, columns: Sequence[str] | None = None
) -> circuit.Circuit:
    """Return `model` with the inputs in `input_mask` read as 0, as the firmware's mask does. None masks no input.

    `input_mask` is a .npy file of the shape of one event, with 1 at each masked input, or a comma-separated list of
    input indices and of names in `columns` (default: `model.columns`).
    """
    if input_mask is None:
        return model
    if input_mask.lower().endswith(".npy"):
        mask: Array = map_npy(input_mask)
        try:
            return model.mask_inputs(mask)
        except InputError as error:
            raise InputError(f"{input_mask}: has shape {mask.shape} and type {mask.dtype}, but {error}") from error
    names = columns or model.columns
    indices = model.map_input_names(columns)
    mask = np.zeros(model.input_count, bool)
    for entry in filter(None, map(str.strip, input_mask.split(","))):
        require(
            entry in indices,
            f"--input-mask has {entry!r}, which is not an input. List indices from 0 to {model.input_count - 1}"
            f"{f' or names, such as {names[0]!r},' if names else ''} with commas between them, or name a .npy file.",
        )
        mask[indices[entry]] = True
    return model.mask_inputs(mask)


def count_model_outputs(model_path: str | Path) -> int:
    """Count the scores per event of the teacher or circuit in `model_path`."""
    return 1 if read_kind(model_path) == "teacher" else circuit.load(model_path).output_count


def load_scorer(model_path: str | Path, columns: Sequence[str] | None = None, input_mask: str | None = None) -> Scorer:
    """Load the teacher or circuit in `model_path` as a scorer. Its scores have shape (N,), or (N, K) for K outputs.

    `columns` names the table column of each circuit input, in order. It defaults to the columns stored in the
    circuit or, if it has none, to the table's features. `apply_input_mask` describes `input_mask`.
    """
    if read_kind(model_path) == "teacher":
        from tymbal.calo import teacher

        require(not columns, f"{model_path}: is a teacher, which takes images. Omit --columns.")
        require(input_mask is None, f"{model_path}: is a teacher, which has no input mask. Omit --input-mask.")
        return partial(_score_images, teacher.load(model_path))
    model = apply_input_mask(circuit.load(model_path), input_mask, columns)
    return lambda path: _concatenate_blocks(_score_input_blocks(model, path, columns or model.columns))


def load_python_scorer(source: str | Path) -> Scorer:
    """Load the function `score(images)` of the Python file `source` as a scorer. It may import its sibling modules."""
    sys.path.insert(0, str(require_file(source).parent))
    user_function = runpy.run_path(str(source)).get("score")
    if not callable(user_function):
        raise InputError(f"{source}: defines no function 'score'. Add score(images), which returns a number per image.")

    def compute_validated_scores(images: Array) -> Array:
        scores = np.asarray(user_function(images), np.float32)
        require(
            scores.shape in ((len(images),), (len(images), 1)),
            f"{source}: score gave shape {scores.shape} for {len(images):,} images. Return one number per image.",
        )
        require(np.isfinite(scores).all(), f"{source}: score gave NaN or infinity. Return a number for every image.")
        return scores.ravel()

    return partial(_score_images, compute_validated_scores)


def create_cut_scorer(name: str) -> Scorer:
    """Create the scorer of the cut `name`, `total-et` or `highest-region`. Its scores are in counts."""
    return partial(_score_images, lambda images: _CUT_REDUCTIONS[name](images, axis=(1, 2)).astype(np.float32))
