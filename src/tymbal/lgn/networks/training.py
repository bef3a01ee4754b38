"""The training loop: seeded, resumable, and validated on the hardened circuit."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numba
import numpy as np
import torch
from torch import Tensor

from tymbal.circuit import Circuit
from tymbal.core import stored
from tymbal.core.arrays import Array
from tymbal.core.errors import TymbalError, translate_read_errors
from tymbal.core.progress import log, track_progress
from tymbal.core.seeds import create_generator
from tymbal.core.tail import compute_tail_weights
from tymbal.lgn.dataset import DistillationDataset
from tymbal.lgn.networks.adam import Adam
from tymbal.lgn.networks.kernel import TILE_SIZE
from tymbal.lgn.networks.wiring import draw_balanced
from tymbal.lgn.settings import Student

_CHECKPOINT_KIND, _CHECKPOINT_VERSION = "student checkpoint", 1
_TRAINING_REVISION = "0.1.0"
"""The release in which the arithmetic of training last changed. A checkpoint of another revision is not resumed."""
_MAX_PASSES_PER_EPOCH, _MIN_BATCHES_PER_PASS = 10, 16


class TrainableModel(Protocol):
    """A torch module that hardens to a circuit. Its `state_dict` holds all that training changes."""

    def compute_loss(self, inputs: Tensor, scores: Tensor, progress: float) -> Tensor: ...
    def build_circuit(self) -> Circuit: ...
    def parameters(self) -> Iterator[Tensor]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> Any: ...


@contextmanager
def use_single_torch_thread() -> Iterator[None]:
    """Run torch on one thread. More threads do not accelerate its small operations, and change the rounding."""
    previous_thread_count = torch.get_num_threads()
    # Numba starts its threads on first use, and resets the count in the OpenMP library that it shares with torch.
    numba.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


def run_training_step(
    model: TrainableModel, optimiser: Adam, inputs: Array, scores: Array, learning_rate: float, progress: float
) -> None:
    """Update `model` on a batch of raw counts `inputs` (N, ...) and `scores` (N,). `progress` runs from 0 to 1."""
    model.compute_loss(
        torch.from_numpy(inputs.astype(np.float32)), torch.from_numpy(scores.astype(np.float32)), progress
    ).backward()
    optimiser.update_parameters(learning_rate)


def _run_epoch(
    model: TrainableModel, optimiser: Adam, dataset: DistillationDataset, settings: Student, seed: int, epoch: int
) -> None:
    """Train `model` for one epoch. The batches depend only on `seed` and `epoch`, so a resumed run repeats them."""
    event_count = len(dataset.inputs)
    rng = create_generator(seed, "epoch", epoch)
    batch_size = min(settings.batch_size, TILE_SIZE * max(1, event_count // (_MIN_BATCHES_PER_PASS * TILE_SIZE)))
    step_count = -(-min(settings.epoch_events, _MAX_PASSES_PER_EPOCH * event_count) // batch_size)
    # The tail is weighted by oversampling: on average, an event occurs in the population as often as its weight.
    weights = compute_tail_weights(dataset.scores, settings.tail_weight)
    population = np.repeat(np.arange(event_count), (weights + rng.random(event_count)).astype(np.intp))
    batches = draw_balanced(rng, population, step_count * batch_size).reshape(step_count, -1)
    for step, batch in enumerate(track_progress(batches, "step")):
        progress = (epoch + step / step_count) / settings.epochs
        learning_rate = settings.learning_rate * ((1 + math.cos(math.pi * progress)) / 2 if settings.decay else 1)
        run_training_step(model, optimiser, dataset.inputs[batch], dataset.scores[batch], learning_rate, progress)


def _copy_state(model: TrainableModel, prefix: str) -> dict[str, Array]:
    """Copy the `state_dict` of `model` to arrays whose names start with `prefix`."""
    return {prefix + name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}


def _restore_state(model: TrainableModel, arrays: Mapping[str, Array], prefix: str) -> None:
    """Load the `arrays` whose names start with `prefix` into `model`."""
    model.load_state_dict({name: torch.from_numpy(arrays[prefix + name]) for name in model.state_dict()})


def _compute_identities(dataset: DistillationDataset, settings: Student, seed: int) -> list[str]:
    """Compute the digests that identify a checkpoint of this training. A new checkpoint stores the first.

    Release 0.1.0 hashed a float setting as it was given, such as `tail_weight=0` for `tail_weight=0.0`, so there is
    a digest for each representation.
    """
    parts = re.split(r"\.0(?=,)", repr((_TRAINING_REVISION, settings, seed, dataset.compute_fingerprint())))
    representations = itertools.product(*[(f"{part}.0", part) for part in parts[:-1]], parts[-1:])
    return [hashlib.sha256("".join(representation).encode()).hexdigest() for representation in representations]


def train_network(
    model: TrainableModel, dataset: DistillationDataset, settings: Student, seed: int, checkpoint: Path | None
) -> list[float]:
    """Train `model` on `dataset`, restore its best epoch, and return each epoch's validation mean absolute error.

    The file `checkpoint` is rewritten after each epoch, and removed at the end. If it exists at the start, from the
    same `settings`, `seed` and `dataset`, training resumes from it and gives the result of an uninterrupted run.
    """
    digests = _compute_identities(dataset, settings, seed)
    optimiser = Adam(model.parameters())
    errors: list[float] = []
    best_state: dict[str, Array] = {}
    if checkpoint and checkpoint.exists():
        stored.require_replaceable(checkpoint, _CHECKPOINT_KIND)
        checkpoint_data = stored.load(checkpoint, _CHECKPOINT_KIND, _CHECKPOINT_VERSION)
        if checkpoint_data.meta.get("identity") in digests:
            with translate_read_errors(checkpoint, "a checkpoint"):
                _restore_state(model, checkpoint_data.arrays, "last.")
                optimiser.moments[:], optimiser.step_count = (
                    checkpoint_data.arrays["moments"],
                    checkpoint_data.meta["steps"],
                )
                errors = checkpoint_data.meta["errors"]
            best_state = {name: array for name, array in checkpoint_data.arrays.items() if name.startswith("best.")}
            log.info("resuming after epoch %d", len(errors))
        else:
            log.info("%s is from other settings or data: starting from the first epoch", checkpoint)

    for epoch in range(len(errors), settings.epochs):
        _run_epoch(model, optimiser, dataset, settings, seed, epoch)
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise TymbalError(f"training diverged in epoch {epoch + 1}. Lower learning_rate.")
        error = dataset.compute_mae(model.build_circuit())
        if error < min(errors, default=math.inf):
            best_state = _copy_state(model, "best.")
        errors.append(error)
        if checkpoint:
            stored.save(
                checkpoint,
                _CHECKPOINT_KIND,
                _CHECKPOINT_VERSION,
                meta={"identity": digests[0], "steps": optimiser.step_count, "errors": errors},
                arrays={**_copy_state(model, "last."), **best_state, "moments": optimiser.moments},
            )
        log.info("epoch %d of %d: the circuit's validation error is %.4g", epoch + 1, settings.epochs, error)

    _restore_state(model, best_state, "best.")
    if checkpoint:
        checkpoint.unlink()
    return errors
