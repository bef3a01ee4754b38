"""Synthetic samples and helpers that the tests of the students share."""

import numpy as np

from tymbal.lgn import Student

SMALL_LGN = Student("lgn", layers=(256, 128), levels=4, epochs=4, epoch_events=4000)


def generate_sample(event_count, seed=0):
    """Generate 5 x 4 images of noise with rare large deposits, scored like the teacher by a log mean square."""
    rng = np.random.default_rng(seed)
    shape = (event_count, 5, 4)
    images = rng.poisson(1.5, shape) + (rng.random(shape) < 0.03) * rng.integers(10, 400, shape)
    return images, 20 * np.log1p(np.square(images).mean(axis=(1, 2)))


def serialize_circuit(circuit, directory):
    """Save `circuit` in `directory`, and return the bytes of the file."""
    circuit.save(directory / "model.tymbal")
    return (directory / "model.tymbal").read_bytes()
