import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.calo.image_files import draw_random_images
from tests.calo.reference_teacher import run_reference_forward
from tymbal.calo.network import Autoencoder
from tymbal.calo.settings import TeacherSettings
from tymbal.calo.teacher import convert_errors_to_scores, load
from tymbal.calo.training import compute_sampling_probabilities, train_teacher
from tymbal.core import stored
from tymbal.core.errors import InputError

IMAGES, VALIDATION_IMAGES = draw_random_images(300), draw_random_images(200, seed=1)
SETTINGS = TeacherSettings(epochs=3, images_per_epoch=600, batch_size=16)


@pytest.fixture(scope="module")
def teacher():
    return train_teacher(IMAGES, VALIDATION_IMAGES, SETTINGS, 0)


def test_autoencoder_matches_reference_layers_in_values_and_gradients():
    torch.manual_seed(0)
    network, images = Autoencoder(), torch.tensor(IMAGES[:5], dtype=torch.float32)
    for name, parameter in network.named_parameters():
        if name.endswith("weight"):
            torch.nn.init.kaiming_normal_(parameter)
    outputs = network(images), run_reference_forward(network, images)
    assert 0.1 < (outputs[1] > 0).float().mean() < 0.95
    torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)
    gradients = [torch.autograd.grad((output - images).square().mean(), network.parameters()) for output in outputs]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_score_is_32_ln_error_in_16_bits():
    scores = convert_errors_to_scores(np.array([0, 0.5, 1, np.e, 2, 1e9]))
    np.testing.assert_array_equal(scores, [0, 0, 0, 32, 5678 / 256, 65535 / 256])


def test_teacher_scores_match_reference_network(teacher):
    images = torch.tensor(VALIDATION_IMAGES, dtype=torch.float32)
    errors = (run_reference_forward(teacher.network, images) - images).square().mean(dim=(1, 2)).detach().numpy()
    np.testing.assert_allclose(teacher(VALIDATION_IMAGES), 32 * np.log(errors).clip(0), atol=2**-8)
    assert errors.mean() == pytest.approx(min(teacher.meta["validation_errors"]), rel=1e-5)


def test_teacher_learns_background_and_scores_jets_higher(teacher):
    # Poisson counts of mean 1.5: an empty reconstruction has the error 3.75, and the mean has 1.5.
    assert teacher.meta["validation_error"] < 1.7
    jet_images = VALIDATION_IMAGES.copy()
    jet_images[:, 5, 5] = 80
    assert teacher(jet_images).min() > teacher(VALIDATION_IMAGES).max()


def test_train_teacher_is_deterministic_for_seed(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        train_teacher(IMAGES, VALIDATION_IMAGES[:5], TeacherSettings(1, 64), seed).save(tmp_path / name)
    first_weights, same_seed_weights, other_seed_weights = (
        load(tmp_path / name).network.conv1.weight for name in "abc"
    )
    assert torch.equal(first_weights, same_seed_weights)
    assert not torch.equal(first_weights, other_seed_weights)


def test_teacher_score_is_independent_of_batch_and_reload(teacher, tmp_path):
    teacher.save(tmp_path / "teacher.tymbal")
    reloaded_teacher = load(tmp_path / "teacher.tymbal")
    batch_scores = [reloaded_teacher(batch) for batch in np.split(IMAGES, [0, 1, 170])]
    np.testing.assert_array_equal(np.concatenate(batch_scores), teacher(IMAGES))


def test_sampling_probabilities_increase_with_energy_and_are_positive():
    images = np.zeros((3, 18, 14), np.uint16)
    images[1, 0, 0], images[2, 0, 0] = 10, 1023
    probabilities = compute_sampling_probabilities(images)
    assert 0 < probabilities[0] < probabilities[1] < probabilities[2]
    assert probabilities.sum() == pytest.approx(1)


def test_teacher_rejects_incomplete_file_and_transposed_images(teacher, tmp_path):
    stored.save(tmp_path / "empty.tymbal", "teacher", 1, {}, {})
    with pytest.raises(InputError, match="cannot be read as a teacher"):
        load(tmp_path / "empty.tymbal")
    with pytest.raises(InputError, match="Transpose"):
        teacher(IMAGES.transpose(0, 2, 1))


def test_load_rejects_non_finite_weights(teacher, tmp_path):
    weights = {name: tensor.numpy().copy() for name, tensor in teacher.network.state_dict().items()}
    weights["conv3.bias"][0] = np.nan
    stored.save(tmp_path / "a.tymbal", "teacher", 1, {}, weights)
    with pytest.raises(InputError, match="NaN or infinite"):
        load(tmp_path / "a.tymbal")


def test_load_reproduces_scores_of_format_1_teacher(tmp_path):
    """The expected scores are from the reference layers in float64. The dense weights are quantised for compression."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/teacher-1.zip") as archive:
        archive.extractall(tmp_path)
    scores = load(tmp_path / "teacher.tymbal")(np.load(tmp_path / "images.npy"))
    np.testing.assert_allclose(scores, np.load(tmp_path / "scores.npy"), atol=2**-8)
