"""Calorimeter images as a few summary features, and the test of held-out images against the training background."""

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator
from tymbal.nplm import compare
from tymbal.nplm.study_settings import ImageTest


def compute_image_features(images: Array) -> pl.DataFrame:
    """Compute five features of `images` (N, phi, eta), in counts.

    `mean_eta` is in regions from the centre, and is NaN for an empty image.
    """
    sums_by_phi = images.sum(2, dtype=np.float64)
    sums_by_eta = images.sum(1, dtype=np.float64)
    total_et = sums_by_phi.sum(1)
    phi = 2 * np.pi * np.arange(images.shape[1]) / images.shape[1]
    eta = np.arange(images.shape[2]) - (images.shape[2] - 1) / 2
    return pl.DataFrame(
        {
            "total_et": total_et,
            "highest_region": images.max((1, 2)),
            "occupied_regions": (images > 0).sum((1, 2)),
            "missing_et": np.abs(sums_by_phi @ np.exp(1j * phi)),
            "mean_eta": sums_by_eta @ eta / np.where(total_et > 0, total_et, np.nan),
        }
    )


def run_image_test(
    training_images: Array,
    held_out_images: Array,
    signal_images: Array,
    signal_name: str,
    settings: ImageTest,
    seed: int,
) -> pl.DataFrame:
    """Test `held_out_images` against `training_images`, then again with a fraction replaced by `signal_images`.

    Images have shape (N, phi, eta). Return a row per test, the second labelled with `signal_name`.
    """
    injected_count = min(len(signal_images), max(1, round(settings.signal_fraction * len(held_out_images))))
    background_images = create_generator(seed, "image test").permutation(held_out_images)[injected_count:]
    reference = compute_image_features(training_images)
    rows = []
    for name, images, signal_count in (
        ("held-out", held_out_images, 0),
        (
            f"held-out + {signal_name}",
            np.concatenate([background_images, signal_images[:injected_count]]),
            injected_count,
        ),
    ):
        data = compute_image_features(images)
        result = compare(reference, data, toys=settings.toys, seed=seed, columns=reference.columns)
        rows.append(
            {
                "sample": name,
                **result.get_summary(),
                "reference_events": len(training_images),
                "data_events": len(images),
                "signal_events": signal_count,
            }
        )
    return pl.DataFrame(rows, schema_overrides={"p_chi2": pl.Float64, "z_chi2": pl.Float64})
