"""One baseline from end to end: train or load it, convert it and verify it."""

import importlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.atomic import write_directory_atomically
from tymbal.core.errors import require, require_file
from tymbal.core.seeds import create_generator
from tymbal.qnn.images import MAX_COUNT, FilePairs, ScoredImages, read_scored_images
from tymbal.qnn.network import SUMMARY_FILE, QuantisedNetwork, draw_extreme_rows, write_network
from tymbal.qnn.settings import BaselineSettings, HlsTarget

_RANDOM_VECTOR_COUNT, _HIGH_SCORE_VECTOR_COUNT = 400, 200
_MAX_SCORE = 256


def _select_test_vectors(validation: ScoredImages, seed: int) -> Array:
    """Select extreme images, the highest-scoring images of `validation`, and a random sample of the others."""
    rng = create_generator(seed, "vectors")
    top_indices, remaining_indices = np.split(np.argsort(-validation.scores, kind="stable"), [_HIGH_SCORE_VECTOR_COUNT])
    indices = np.concatenate([top_indices, rng.permutation(remaining_indices)[:_RANDOM_VECTOR_COUNT]])
    return np.concatenate([draw_extreme_rows(rng, validation.rows, 0, MAX_COUNT), validation.rows[indices]])


def _read_training_images(file_pairs: FilePairs) -> ScoredImages:
    """Read `file_pairs`, and raise `InputError` if a score is outside the output range of a baseline."""
    train_images = read_scored_images(file_pairs)
    min_score, max_score = train_images.scores.min(), train_images.scores.max()
    require(
        min_score >= 0 and max_score <= _MAX_SCORE,
        f"{', '.join(str(path) for _, path in file_pairs)}: the scores range from {min_score:g} to {max_score:g}, "
        f"and a baseline gives 0 to {_MAX_SCORE}. Scale the teacher's scores to that range, or omit the baselines.",
    )
    return train_images


def write_student(
    train_files: FilePairs,
    validation_files: FilePairs,
    settings: BaselineSettings,
    target: HlsTarget,
    seed: int,
    output_directory: Path,
) -> None:
    """Train a baseline on `train_files`, or load `settings.file`, and write it to `output_directory` for `target`."""
    validation_images = read_scored_images(validation_files)
    source = require_file(settings.file) if settings.file else _read_training_images(train_files)

    # Only one of the two libraries is in this environment.
    library = importlib.import_module(f"tymbal.qnn.{settings.library}.student")
    with write_directory_atomically(output_directory, SUMMARY_FILE) as staging_directory:
        model = (
            library.load_student(source)
            if settings.file
            else library.train_student(source, validation_images, settings, seed)
        )
        model.save(staging_directory / library.MODEL_FILE)
        network: QuantisedNetwork = library.convert_model(model, settings.interval)
        network.metadata["validation_mae"] = validation_images.compute_mae(network.predict(validation_images.rows))
        write_network(
            network,
            _select_test_vectors(validation_images, seed),
            replace(target, interval=settings.interval),
            staging_directory,
        )
