"""The same fit in Falkon (github.com/FalkonML/falkon), the solver of the published results."""

import contextlib
import importlib.util
import io

import numpy as np

from tymbal.core.device import Device
from tymbal.core.errors import require
from tymbal.nplm.basis import NystromMap
from tymbal.nplm.model import LogRatioModel
from tymbal.nplm.pooled import Labelling, PooledSamples

_NEWTON_STEP_COUNT = 12
# Falkon squares its tolerance.
_PUBLISHED_CG_TOLERANCE = 1e-7**0.5


def fit_with_falkon(samples: PooledSamples, sigma: float, labelling: Labelling) -> tuple[float, LogRatioModel]:
    """Fit `labelling` of `samples` at the width `sigma`, on all of their centres. Return t and the model."""
    require(
        importlib.util.find_spec("falkon"),
        "the solver 'falkon' needs the Falkon package, which is not installed. "
        """Run pip install ".[falkon]" in tymbal's source directory, or use the solver 'lowrank'.""",
    )
    require(
        not samples.is_weighted and not samples.runs,
        "Falkon does not support event weights, nuisances, histograms or several reference runs. "
        "Use the solver 'lowrank'.",
    )
    import falkon
    import torch

    settings = samples.settings
    reference_scale = samples.compute_reference_scale(labelling)
    points = torch.from_numpy(samples.points)
    labels = torch.zeros(samples.event_count, 1, dtype=torch.float64)
    data_rows = samples.get_data_rows(labelling)
    labels[data_rows] = 1
    options = falkon.FalkonOptions(
        cg_tolerance=_PUBLISHED_CG_TOLERANCE, keops_active="no", use_cpu=not Device(settings.device).is_gpu
    )
    kernel = falkon.kernels.GaussianKernel(sigma, opt=options)
    # Falkon takes one Newton step for each penalty in its list.
    step_count = _NEWTON_STEP_COUNT if settings.converge else 1
    centre_rows = samples.centre_rows
    estimator = falkon.LogisticFalkon(
        kernel=kernel,
        penalty_list=[samples.ridge / samples.event_count] * step_count,
        iter_list=[1_000_000] * step_count,
        loss=falkon.gsc_losses.WeightedCrossEntropyLoss(kernel, neg_weight=reference_scale, opt=options),
        M=len(centre_rows),
        center_selection=falkon.center_selection.FixedSelector(points[centre_rows], labels[centre_rows]),
        options=options,
    )
    with contextlib.redirect_stdout(io.StringIO()):
        estimator.fit(points, labels)
    t = 2 * float(estimator.predict(points[data_rows]).sum())
    if settings.statistic == "extended":
        t -= 2 * reference_scale * float(torch.expm1(estimator.predict(points[labels[:, 0] == 0])).sum())
    # With alpha (M, 1) as its whitening, the map has f as its only feature.
    pivots = samples.points[centre_rows] / sigma
    nystrom_map = NystromMap(sigma, np.zeros(pivots.shape[1]), pivots, np.asarray(estimator.alpha_))
    return t, LogRatioModel(samples.scaler, nystrom_map, np.ones(1))
