import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.calo.image_files import draw_random_images
from tymbal.calo.teacher import load
from tymbal.core import stored

SHORT_TRAINING_OPTIONS = ("--epochs", 2, "--images-per-epoch", 600, "--json")


def test_teach_holds_out_one_sixth_without_validation_file(tymbal, tmp_path):
    images_path, model_path = tmp_path / "in.npy", tmp_path / "teacher.tymbal"
    np.save(images_path, draw_random_images(12))
    assert tymbal("teach", images_path, "-o", model_path, *SHORT_TRAINING_OPTIONS).json["images"] == 10
    record = tymbal("teach", images_path, "--validation", images_path, "-o", model_path, *SHORT_TRAINING_OPTIONS).json
    assert (record["images"], record["origin"]) == (12, "in.npy")
    assert load(model_path).meta["validation_error"] == min(record["validation_errors"])


def test_teach_on_real_collisions_separates_simulated_higgs_bosons(tymbal, data, tmp_path):
    background, signal = (np.load(data / f"calo/{name}.npy") for name in ("collisions_2018d", "gghbb_simulated"))
    np.save(tmp_path / "train.npy", background[:300])
    assert (
        tymbal("teach", tmp_path / "train.npy", "-o", tmp_path / "teacher.tymbal", *SHORT_TRAINING_OPTIONS).status == 0
    )
    scores = load(tmp_path / "teacher.tymbal")([*background[300:], *signal])
    assert roc_auc_score(np.arange(700) >= 200, scores) > 0.9


@pytest.mark.parametrize(
    ("image_count", "output", "options", "message"),
    [
        (1, "out.tymbal", (), "too few"),
        (0, "out.tymbal", (), "no events"),
        (9, "in.npy", (), "is also an input"),
        (9, "out.tymbal", ("--learning-rate", "nan"), "learning_rate"),
    ],
)
def test_teach_rejects_invalid_input_without_writing(tymbal, tmp_path, image_count, output, options, message):
    np.save(tmp_path / "in.npy", draw_random_images(image_count))
    outcome = tymbal("teach", tmp_path / "in.npy", "-o", tmp_path / output, *options)
    assert outcome.status == 2
    assert message in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["in.npy"]


@pytest.mark.parametrize("output", ["other.npy", "student.tymbal"])
def test_teach_keeps_output_of_another_kind(tymbal, tmp_path, output):
    for name in ("in.npy", "other.npy"):
        np.save(tmp_path / name, draw_random_images(9))
    stored.save(tmp_path / "student.tymbal", "circuit", 1, {}, {})
    original_bytes = (tmp_path / output).read_bytes()
    outcome = tymbal("teach", tmp_path / "in.npy", "-o", tmp_path / output, *SHORT_TRAINING_OPTIONS)
    assert outcome.status == 2
    assert "would be lost" in outcome.err
    assert (tmp_path / output).read_bytes() == original_bytes
