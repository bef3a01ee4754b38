import numpy as np
import pytest

from tymbal.core.errors import InputError
from tymbal.qnn.images import ScoredImages
from tymbal.qnn.settings import BaselineSettings, HlsTarget
from tymbal.qnn.student import write_student


def test_loss_weights_rise_linearly_with_mean_1():
    images = ScoredImages(np.zeros((3, 252), np.uint16), np.array([10, 20, 50], np.float32))
    assert images.compute_weights(4) == pytest.approx(np.array([1, 2, 5]) * 3 / 8)
    predictions = np.array([[11], [18], [53]], np.float32)
    assert images.compute_mae(predictions) == pytest.approx(2)
    assert images.compute_mae(predictions, 4) == pytest.approx(np.average([1, 2, 3], weights=[1, 2, 5]))


@pytest.mark.parametrize("factor", [-1, 10])
def test_write_student_rejects_scores_outside_output_range(write_samples, tmp_path, factor):
    write_samples(tmp_path)
    np.save(tmp_path / "train.npy", factor * np.load(tmp_path / "train.npy"))
    file_pairs = [(tmp_path / "train.h5", tmp_path / "train.npy")]
    with pytest.raises(InputError, match=r"train\.npy: the scores range from"):
        write_student(file_pairs, file_pairs, BaselineSettings(), HlsTarget(), 0, tmp_path / "network")
