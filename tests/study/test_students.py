"""The trigger's tables, on scores with known expected values."""

import json

import h5py
import numpy as np
import pytest

from tymbal.io.tables import write_table
from tymbal.plots.style import save_figure
from tymbal.plots.trigger import plot_resources, select_synthesized_models
from tymbal.study.experiments.performance import (
    build_performance_table,
    build_roc_curves,
    build_score_histograms,
    build_working_point_table,
    read_result_table,
)
from tymbal.study.experiments.students import build_student_table
from tymbal.study.scored import Scored

TEACHER_SCORES = {"background": np.arange(57_220) / 1000, "top": 57.1995 + (np.arange(1000) - 700) / 100}
SHIFTS = {"teacher": 0, "1e5": 1, "1e5.seed1": 3, "total-et": 0}


@pytest.fixture(scope="module")
def scored_samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    for training, shift in SHIFTS.items():
        (directory / training).mkdir()
        np.save(directory / training / "background.test.npy", TEACHER_SCORES["background"])
        np.save(directory / training / "top.test.npy", TEACHER_SCORES["top"] + shift)
    for sample in TEACHER_SCORES:
        with h5py.File(directory / f"{sample}.test.h5", "w") as file:
            file.attrs["origin"] = "run1.root" if sample == "background" else "simulated"
    scores = [directory / training / f"{sample}.test.npy" for training in SHIFTS for sample in TEACHER_SCORES]
    return Scored(scores, [directory / f"{sample}.test.h5" for sample in TEACHER_SCORES])


def round_trip_table(table, directory):
    path = directory / f"{table.width}_columns.csv"
    write_table(table, path)
    return read_result_table(path)


def test_student_table_averages_seeds_per_tool(scored_samples, tmp_path):
    lut_counts = {"1e5.yosys": 100, "1e5.seed1.yosys": 200, "1e5.vitis": 500, "1e5.seed1.vitis": 700}
    for name, lut_count in lut_counts.items():
        cost = {"tool": name.rpartition(".")[2], "lut": lut_count, "dsp": 2, "meets_timing": lut_count < 600}
        if "vitis" in name:
            cost |= {"tool": "vivado", "vivado": cost | {"tool": "vivado"}, "hls_estimate": {"lut": 38_000}}
        (tmp_path / f"{name}.json").write_text(json.dumps(cost))
    tables = (build_performance_table(scored_samples), build_working_point_table(scored_samples, [100], 2544, 0))
    costs = [tmp_path / f"{name}.json" for name in lut_counts]
    table = build_student_table(*(round_trip_table(result_table, tmp_path) for result_table in tables), costs)

    measured_rows = table.filter(source="measured")
    assert measured_rows.select("model", "tool", "lut", "meets_timing", "seeds", "background_events").rows() == [
        ("teacher", None, None, None, 1, 20),
        ("1e5", "yosys", 150, True, 2, 20),
        ("1e5", "vivado", 600, False, 2, 20),
        ("total-et", None, None, None, 1, 20),
    ]
    assert measured_rows["eff_10khz"].to_list() == pytest.approx([0.3, 0.5, 0.5, 0.3])
    assert measured_rows["mae"].to_list() == pytest.approx([0, 2, 2, None])
    assert measured_rows["emd_sd"][1] == pytest.approx(2**0.5)
    assert set(measured_rows["origin"]) == {"background: run1.root; top: simulated"}

    students = round_trip_table(table, tmp_path)
    assert select_synthesized_models(students)["resources"][:2].to_list() == [260, 710]
    figure = plot_resources(students)
    assert [axes.get_title().split(",")[0] for axes in figure.axes[:2]] == ["Yosys", "Vivado"]
    assert [axes.get_legend_handles_labels()[1] for axes in figure.axes[:2]] == [["1e5"], ["1e5 (misses its clock)"]]
    save_figure(figure, tmp_path / "figure.png")


def test_roc_curve_points_are_cuts_with_ten_background_events(scored_samples, tmp_path):
    points = round_trip_table(build_working_point_table(scored_samples, [1], 2544, 0), tmp_path)
    curves = build_roc_curves(Scored(scored_samples.score_files[:2], scored_samples.image_files), points, 2544)
    assert curves.filter("working_point")["efficiency"].to_list() == [None, 0.3]
    for row in curves.filter(working_point=False).iter_rows(named=True):
        assert row["background_events"] == (TEACHER_SCORES["background"] > row["threshold"]).sum() >= 10
        assert row["achieved_rate_khz"] == pytest.approx(row["background_events"] / 2)
        assert row["efficiency"] == (TEACHER_SCORES["top"] > row["threshold"]).mean()


def test_score_histogram_counts_every_event(scored_samples):
    histogram = build_score_histograms(scored_samples).filter(model="teacher", sample="background")
    assert (histogram["events"][0], histogram["events"].sum()) == (4000, 57_220)


@pytest.mark.parametrize("scores", [np.linspace(-900, 380, 640), np.linspace(0, 1, 640)])
def test_score_histogram_adapts_bins_to_teacher_range(scored_samples, tmp_path, scores):
    (tmp_path / "teacher").mkdir()
    np.save(tmp_path / "teacher/background.test.npy", scores)
    histogram = build_score_histograms(
        Scored([tmp_path / "teacher/background.test.npy"], scored_samples.image_files[:1])
    )
    assert histogram["events"].to_list() == [10] * 64
