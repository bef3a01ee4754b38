"""The distributions of the study's background and teacher scores, compared with those of real data."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tymbal.calo.distributions import CMS_2017, SCORE_PERCENTILES, Curve, compute_image_curves, compute_percentiles
from tymbal.calo.readers import draw_images
from tymbal.stats.rates import compute_working_points
from tymbal.study.config.names import TEACHER
from tymbal.study.scored import Scored

_MAX_IMAGE_COUNT = 200_000
_SCHEMA = {"source": pl.String, "quantity": pl.String} | dict.fromkeys(("x", "y", "y_low", "y_high"), pl.Float64)


def _build_curve_rows(source: str, curves: dict[str, Curve]) -> list[tuple[object, ...]]:
    return [
        (source, quantity, float(x), float(y), None, None)
        for quantity, curve in curves.items()
        for x, y in zip(*curve, strict=True)
    ]


def build_sample_tuning_table(scored_samples: Scored, real_files: Sequence[str | Path], seed: int) -> pl.DataFrame:
    """Tabulate the curve points of `scored_samples` (source `this study`), of CMS 2017 and of `real_files`.

    `scored_samples` has the background and one signal. `seed` sets the bootstrap of the efficiencies.
    """
    background, signal = (scored_samples.load_scores(TEACHER, sample) for sample in scored_samples.samples)
    curves = compute_image_curves(draw_images(scored_samples.image_files[0], _MAX_IMAGE_COUNT, 0))
    curves["background_score"] = compute_percentiles(background, SCORE_PERCENTILES)
    curves["signal_score"] = compute_percentiles(signal, SCORE_PERCENTILES)
    rows = _build_curve_rows("this study", curves)
    sources = [scored_samples.load_sources(sample) for sample in scored_samples.samples]
    rates_khz = list(CMS_2017["efficiency"][0])
    points = compute_working_points(
        background, signal, rates_khz, background_sources=sources[0], signal_sources=sources[1], seed=seed
    )
    rows += [
        ("this study", "efficiency", point.rate_khz, point.efficiency, point.efficiency_low, point.efficiency_high)
        for point in points
    ]
    rows += _build_curve_rows("CMS 2017", CMS_2017)
    for path in real_files:
        rows += _build_curve_rows(Path(path).name, compute_image_curves(draw_images(path, _MAX_IMAGE_COUNT, 0)))
    return pl.DataFrame(rows, _SCHEMA, orient="row")
