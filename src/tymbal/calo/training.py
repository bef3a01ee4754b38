"""Training of the teacher: Adam on the mean squared error of the background."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch.optim.adam import adam

from tymbal.calo.geometry import Images
from tymbal.calo.network import Autoencoder
from tymbal.calo.settings import TeacherSettings
from tymbal.calo.teacher import Teacher, compute_reconstruction_errors, open_worker_pool
from tymbal.calo.validation import convert_to_images
from tymbal.core.arrays import Array
from tymbal.core.errors import TymbalError, require
from tymbal.core.progress import log, track_progress
from tymbal.core.seeds import create_generator, derive_seed

_MAX_PASSES_PER_EPOCH = 4
_WARM_UP_FRACTION, _DECAY_FRACTION = 0.02, 0.4


def compute_sampling_probabilities(images: Images) -> Array:
    """Compute the probability of drawing each of `images`, in proportion to its sum of squared counts plus a floor.

    The rare images with jets carry most of the gradient. This importance sampling, with inverse weights, keeps the
    loss the plain mean squared error and removes most of the variance of its gradient.
    """
    sums_of_squares = np.einsum("nij,nij->n", images, images, dtype=np.float64)
    weights: Array = sums_of_squares + 0.1 * sums_of_squares.mean() + 1
    return weights / float(weights.sum())


def _initialise_network(seed: int) -> Autoencoder:
    """Create a network with Xavier weights from `seed`, and zero biases. Torch's global random state is unchanged."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(derive_seed(seed, "teacher", "weights"))
        network = Autoencoder()
        for name, parameter in network.named_parameters():
            (torch.nn.init.xavier_uniform_ if name.endswith("weight") else torch.nn.init.zeros_)(parameter)
    return network


def _create_adam_step(parameters: list[Any]) -> Callable[[float], None]:
    """Create a function that updates `parameters` at a learning rate. `torch.optim.Adam` takes seconds to import."""
    means, mean_squares = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    step_counts = [torch.zeros(()) for _ in parameters]

    def update_parameters(learning_rate: float) -> None:
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            means,
            mean_squares,
            [],
            step_counts,
            fused=True,
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )

    return update_parameters


def train_teacher(images: Images, validation_images: Images, settings: TeacherSettings, seed: int) -> Teacher:
    """Train on `images` (N, 18, 14), and return the epoch with the minimum error on `validation_images`."""
    images = convert_to_images(images, "the training array")
    validation_images = convert_to_images(validation_images, "the validation array")
    require(
        len(images) and len(validation_images),
        "the teacher needs both training and validation images. Provide more events.",
    )
    validation_images = validation_images[:: math.ceil(len(validation_images) / settings.validation_images)]
    network = _initialise_network(seed)
    update_parameters = _create_adam_step(list(network.parameters()))
    step_count = math.ceil(min(settings.images_per_epoch, _MAX_PASSES_PER_EPOCH * len(images)) / settings.batch_size)
    probabilities = compute_sampling_probabilities(images)
    validation_errors: list[float] = []
    best_error, best_network = math.inf, None
    with open_worker_pool() as worker_pool:
        for epoch in range(settings.epochs):
            batch_indices = create_generator(seed, "teacher", epoch).choice(
                len(images), (step_count, settings.batch_size), p=probabilities
            )
            for step, image_indices in enumerate(track_progress(batch_indices, f"teacher, steps of epoch {epoch + 1}")):
                progress = (epoch * step_count + step + 0.5) / (settings.epochs * step_count)
                batch = torch.from_numpy(images[image_indices].astype(np.float32))
                weights = torch.from_numpy((1 / (len(images) * probabilities[image_indices])).astype(np.float32))
                network.zero_grad()
                ((network(batch) - batch).square().mean(dim=(1, 2)) * weights).mean().backward()
                update_parameters(
                    settings.learning_rate * min(progress / _WARM_UP_FRACTION, 1, (1 - progress) / _DECAY_FRACTION)
                )
            validation_errors.append(
                float(compute_reconstruction_errors(network, validation_images, worker_pool).mean(dtype=np.float64))
            )
            log.info(
                "teacher: epoch %d of %d, validation error %.4f", epoch + 1, settings.epochs, validation_errors[-1]
            )
            if validation_errors[-1] < best_error:
                best_error, best_network = validation_errors[-1], copy.deepcopy(network)
    if best_network is None:
        raise TymbalError("the teacher's training diverged. Lower learning_rate.")
    return Teacher(
        best_network,
        meta={
            "settings": asdict(settings),
            "seed": seed,
            "images": len(images),
            "validation_errors": validation_errors,
            "best_epoch": validation_errors.index(best_error) + 1,
            "validation_error": best_error,
        },
    )
