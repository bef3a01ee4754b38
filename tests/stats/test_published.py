"""The metrics of the trigger paper's published scores, compared with their tabulated reference values."""

import numpy as np
import pandas as pd
import pytest

from tymbal.stats.distances import compute_emd
from tymbal.stats.rates import compute_working_points
from tymbal.stats.roc import compute_auc
from tymbal.study.experiments.students import PUBLISHED

MODELS = ["teacher", "student_qkeras", "student_1Em4", "student_1Em5", "student_1Em6", "student_mixed"]
SAMPLES = ["TTtoHadronic", "TTtoSemiLeptonic", "ZeroBias"]


@pytest.fixture(scope="module")
def published_scores(data):
    return dict(np.load(data / "published/scores.npz"))


def read_reference_rows(data, model):
    lines = (data / "published/README.md").read_text().splitlines()
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines if line.startswith(f"| {model} |")]


@pytest.mark.parametrize("model", MODELS)
def test_metrics_match_reference_values(data, published_scores, model):
    values, counts = read_reference_rows(data, model)
    hadronic_scores, semileptonic_scores, background = (published_scores[f"{model}_{sample}"] for sample in SAMPLES)
    points = compute_working_points(background, hadronic_scores, [1, 3, 10, 100])
    assert [
        *(f"{compute_auc(background, signal):.6f}" for signal in (hadronic_scores, semileptonic_scores)),
        *(f"{point.efficiency:.6f}" for point in points),
        *(
            f"{compute_emd(published_scores[f'{model}_{sample}'], published_scores[f'teacher_{sample}']):.4f}"
            for sample in SAMPLES
        ),
    ] == values
    assert [f"{point.background_events} / {point.signal_events}" for point in points] == counts[:4]


def test_emd_and_auc_match_authors_table(data, published_scores):
    table = pd.read_csv(data / "published/results_df.csv").set_index(["student_label", "process"])
    for model in MODELS[1:]:
        for sample in SAMPLES[:2]:
            row, signal = table.loc[model.removeprefix("student_"), sample], published_scores[f"{model}_{sample}"]
            assert compute_emd(signal, published_scores[f"teacher_{sample}"]) == pytest.approx(
                row.wasserstein_distance, abs=0.0051
            )
            assert compute_auc(published_scores[f"{model}_ZeroBias"], signal) == pytest.approx(row.roc_auc, abs=0.0051)


def test_published_student_rows_match_reference_values(data):
    models = ["teacher", "student_qkeras", "student_1Em5", "student_1Em4", "student_mixed"]
    for model, row in zip(models, PUBLISHED.select("auc", "eff_10khz", "emd", "emd_background").rows(), strict=False):
        values = read_reference_rows(data, model)[0]
        assert row == pytest.approx([float(values[index]) for index in (0, 4, 6, 8)], rel=5e-4)
