import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from tymbal.core.errors import TymbalError
from tymbal.io.tables import write_table
from tymbal.nplm.null import compute_test_result
from tymbal.nplm.settings import Settings, Tuning
from tymbal.nplm.study_settings import ImageTest, NullStudy, ScalingStudy
from tymbal.nplm.toys import run_pseudo_experiments
from tymbal.operations.compare import build_null_table
from tymbal.study.experiments.image_test import compute_image_features, run_image_test
from tymbal.study.experiments.nplm_null import create_null_samples, cross_check_with_falkon
from tymbal.study.experiments.nplm_scaling import build_scaling_table

SMALL_STUDY = NullStudy(400, 100, toys=4, test=Settings((3.0,), centres=200, penalty=1e-5, scaling="standard"))


def test_compute_image_features_matches_known_values():
    images = np.zeros((3, 18, 14), np.uint16)
    images[0, 0, 13] = images[1, 0, 0] = images[1, 9, 0] = 1000
    assert compute_image_features(images).to_numpy() == pytest.approx(
        np.array([[1000, 1000, 1, 1000, 6.5], [2000, 1000, 2, 0, -6.5], [0, 0, 0, 0, np.nan]]), abs=1e-9, nan_ok=True
    )


def test_image_test_accepts_held_out_images_and_rejects_control(rng):
    training, held_out, signal = (rng.poisson(1, (count, 18, 14)) for count in (150, 100, 100))
    signal[:, 3, 5] += 60
    table = run_image_test(training, held_out, signal, "spike", ImageTest(toys=199), seed=0)
    assert table["p_value"][0] > 0.05
    assert table["p_value"][1] <= 0.02
    assert table.select("data_events", "signal_events").rows() == [(100, 0), (100, 10)]


def test_scaling_table_keeps_last_tuning_beyond_limit():
    study = ScalingStudy((1500, 300, 600), 3, 600, Tuning((50, 100), (1e-4,), toys=5))
    table = build_scaling_table(study, seed=0)
    assert table.select("events", "tuned", "repeats").rows() == [(300, True, 3), (600, True, 3), (1500, False, 2)]
    assert table["sigma"][0] != table["sigma"][1] == table["sigma"][2]


def write_toys(study, path, factor=1):
    t = factor * run_pseudo_experiments(create_null_samples(study, 0), study.toys).t
    write_table(build_null_table(compute_test_result(study.test.sigma, t[0], t[1:])), path)
    return path


class FakeLogisticFalkon:
    """`LogisticFalkon` as its documentation defines it: one exact Newton step for each entry of `penalty_list`."""

    def __init__(self, kernel, penalty_list, iter_list, loss, M, center_selection, options):
        self.kernel = kernel
        self.penalties = penalty_list
        self.reference_weight = loss
        self.centres = center_selection

    def fit(self, points, labels):
        import torch

        features = self.kernel(points, self.centres)
        centre_kernel = self.kernel(self.centres, self.centres)
        weights = (labels + self.reference_weight * (1 - labels)) / len(points)
        self.alpha_ = torch.zeros(len(centre_kernel), 1, dtype=torch.float64)
        for penalty in self.penalties:
            probabilities = torch.sigmoid(features @ self.alpha_)
            hessian = features.T @ (weights * probabilities * (1 - probabilities) * features) + penalty * centre_kernel
            gradient = features.T @ (weights * (probabilities - labels)) + penalty * centre_kernel @ self.alpha_
            self.alpha_ -= torch.linalg.solve(hessian + 1e-15 * torch.eye(len(centre_kernel)), gradient)

    def predict(self, points):
        return self.kernel(points, self.centres) @ self.alpha_


@pytest.fixture
def fake_falkon(monkeypatch):
    import torch

    def create_gaussian_kernel(sigma, opt):
        return lambda left, right: torch.exp(-(torch.cdist(left, right) ** 2) / (2 * sigma**2))

    module = SimpleNamespace(
        __spec__=ModuleSpec("falkon", None),
        FalkonOptions=dict,
        LogisticFalkon=FakeLogisticFalkon,
        kernels=SimpleNamespace(GaussianKernel=create_gaussian_kernel),
        gsc_losses=SimpleNamespace(WeightedCrossEntropyLoss=lambda kernel, neg_weight, opt: neg_weight),
        center_selection=SimpleNamespace(FixedSelector=lambda points, labels: points),
    )
    monkeypatch.setitem(sys.modules, "falkon", module)


@pytest.mark.usefixtures("fake_falkon")
def test_cross_check_accepts_equal_toys_and_rejects_scaled_ones(tmp_path):
    cross_check_with_falkon(SMALL_STUDY, 0, write_toys(SMALL_STUDY, tmp_path / "toys.csv"), tmp_path / "check.csv")
    table = pl.read_csv(tmp_path / "check.csv")
    assert table["t"].to_list() == pytest.approx(table["t_falkon"].to_list(), rel=0.005)
    assert len(table) == 5
    with pytest.raises(TymbalError, match="differs from Falkon's"):
        cross_check_with_falkon(
            SMALL_STUDY, 0, write_toys(SMALL_STUDY, tmp_path / "off.csv", 1.02), tmp_path / "other.csv"
        )


@pytest.mark.parametrize("converge", [False, True])
def test_toys_match_installed_falkon(tmp_path, converge):
    pytest.importorskip("falkon", reason='Falkon is not installed: pip install ".[falkon]"')
    study = replace(SMALL_STUDY, test=replace(SMALL_STUDY.test, converge=converge))
    cross_check_with_falkon(study, 0, write_toys(study, tmp_path / "toys.csv"), tmp_path / "check.csv")
    assert pl.read_csv(tmp_path / "check.csv")["relative_difference"].abs().max() < 0.005


def test_cross_check_without_falkon_reports_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "falkon", None)
    with pytest.raises(TymbalError, match=r'pip install "\.\[falkon\]"'):
        cross_check_with_falkon(SMALL_STUDY, 0, write_toys(SMALL_STUDY, tmp_path / "toys.csv"), tmp_path / "check.csv")
    assert not (tmp_path / "check.csv").exists()
