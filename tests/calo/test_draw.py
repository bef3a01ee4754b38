import numpy as np
import scipy.stats

from tymbal.calo.readers import BLOCK_SIZE, draw_images


def test_draw_images_samples_whole_file_without_replacement(tmp_path):
    event_count = 2 * BLOCK_SIZE + 5000
    images = np.zeros((event_count, 18, 14), np.uint16)
    images[:, 0, 0], images[:, 0, 1] = np.divmod(np.arange(event_count), 1000)
    np.save(tmp_path / "run.npy", images)
    indices = draw_images(tmp_path / "run.npy", 500, 0)[:, 0, :2] @ [1000, 1]
    assert len(set(indices)) == 500
    assert scipy.stats.kstest(indices / event_count, "uniform").pvalue > 0.01
    np.testing.assert_array_equal(draw_images(tmp_path / "run.npy", event_count + 1, 0), images)
