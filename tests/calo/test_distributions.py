import numpy as np
import polars as pl

from tests.calo.image_files import draw_random_images, write_hdf5
from tymbal.plots.sample import plot_sample_tuning
from tymbal.study.experiments.sample_tuning import build_sample_tuning_table
from tymbal.study.scored import Scored


def test_cms_2017_constants_match_published_scores(data, tmp_path):
    published_scores = np.load(data / "published/scores.npz")
    (tmp_path / "teacher").mkdir()
    samples = ("ZeroBias", "TTtoHadronic")
    for sample in samples:
        np.save(tmp_path / f"teacher/{sample}.npy", published_scores[f"teacher_{sample}"])
    image_paths = [write_hdf5(tmp_path / f"{sample}.h5", et=draw_random_images(50)) for sample in samples]
    scored_samples = Scored([tmp_path / f"teacher/{sample}.npy" for sample in samples], image_paths)
    table = build_sample_tuning_table(scored_samples, [data / "calo/collisions_2018d.npy"], 0)
    for quantity, tolerance in (("background_score", 0.06), ("signal_score", 0.06), ("efficiency", 0.0006)):
        actual, expected = table.filter(quantity=quantity).partition_by("source")
        np.testing.assert_allclose(actual["y"], expected["y"], atol=tolerance)
    assert table.filter(source="collisions_2018d.npy", quantity="total", x=50)["y"].item() == 573.5
    assert table.filter(pl.col("quantity") == "eta")["source"].n_unique() == 2
    assert all(panel.lines for panel in plot_sample_tuning(table, "top pairs", "published").axes)
