"""The attribution of a circuit's sum weights to its inputs."""

import pytest

from tymbal.circuit import UNUSED, Circuit
from tymbal.plots.rates import plot_student_weights
from tymbal.plots.style import save_figure
from tymbal.study.weights import build_student_weight_table


def test_weight_table_propagates_weights_through_gates(tmp_path):
    wiring = [[0, 1, *[UNUSED] * 4], [4, 2, *[UNUSED] * 4]]
    model = Circuit((18, 14), 10, [0, 15, 15, 9], [3, 8, 64, 1], wiring, [8, 14], [5, 0], [8, 2], 0, [0, 1], 0)
    model.save(tmp_path / "two.tymbal")
    Circuit((18, 14), 10, [], [], [], [], [], [], 0, [0], 0).save(tmp_path / "constant.tymbal")
    table = build_student_weight_table([tmp_path / "two.tymbal", tmp_path / "constant.tymbal"])
    rows = table.select("phi", "eta", "threshold", "weight", "share").rows()
    assert rows[:3] == [(0, 0, 3, 4, 0.4), (1, 1, 8, 2, 0.2), (1, 1, 64, 4, 0.4)]
    assert table["reason"].to_list() == [None, None, None, "the circuit reads no input"]
    figure = plot_student_weights(table, (18, 14), "toy")
    image, spectrum = (axes.collections[0].get_array() for axes in figure.axes[:2])
    assert (image[1, 1], spectrum[6, 1], spectrum.sum()) == pytest.approx((60, 40, 100))
    assert figure.axes[1].get_ylabel() == "Threshold [counts]"
    save_figure(figure, tmp_path / "figure.png")


def test_weight_table_distinguishes_bits_from_thresholds(tmp_path):
    model = Circuit((18, 14), 10, [7] * 3, [32] * 3, [], [], [0, 1, 2], [1, 2, 4], 0, [0], 0, compare_bits=[6, 10, 8])
    model.save(tmp_path / "bits.tymbal")
    table = build_student_weight_table([tmp_path / "bits.tymbal"])
    assert table.select("reads", "weight").rows() == [("bit", 1), ("count", 2), ("lowest 8 bits", 4)]
    assert "bit" in plot_student_weights(table, (18, 14), "toy").axes[1].get_ylabel()


def test_weight_figure_reports_missing_students():
    assert (
        "no students"
        in plot_student_weights(build_student_weight_table([]), (18, 14), "toy").axes[0].texts[0].get_text()
    )
