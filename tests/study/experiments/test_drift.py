import json

import pytest

from tymbal.drift.settings import Geometry, Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.operations.drift_display import simulate_display_table
from tymbal.plots.drift import plot_reconstruction, plot_simulator_validation, plot_throughput
from tymbal.study.experiments.drift_reconstruction import append_cost_rows, compute_stub_metrics
from tymbal.study.experiments.drift_simulator import build_comparison_table
from tymbal.study.experiments.drift_throughput import measure_throughput


def test_stub_metrics_cover_both_methods_noise_levels_and_costs(tmp_path):
    path = tmp_path / "net.yosys.json"
    path.write_text(json.dumps({"tool": "yosys", "lut": 1234, "dsp": None}))
    table = append_cost_rows(compute_stub_metrics(2, 0, ChamberSimulation(), Reconstruction(), (1.0, 10.0)), [path])
    summary = table.filter(part="summary")
    assert summary.select("method", "noise_factor").rows() == [
        (method, factor) for factor in (1, 10) for method in ("exhaustive", "hybrid")
    ]
    assert summary["efficiency"].is_between(0.7, 0.9).all()
    cells = plot_reconstruction(table, "test").axes[2].tables[0]
    assert [cells[1, column].get_text().get_text() for column in range(3)] == ["net", "yosys", "1,234"]


def test_measure_throughput_builds_events_from_every_starting_point():
    table = measure_throughput([5000, 2000], 0, ChamberSimulation(), Reconstruction())
    assert table["hits"].to_list() == [2000] * 4 + [5000] * 4
    table_count, firmware_count, exhaustive_count, hybrid_count = table.filter(hits=5000)["events"]
    assert table_count == exhaustive_count > 150
    assert (firmware_count, hybrid_count) == pytest.approx((exhaustive_count, exhaustive_count), rel=0.1)
    assert len(plot_throughput(table, "test").axes[0].lines) == 4


def test_comparison_table_of_a_run_with_itself_has_unit_ratios(tmp_path):
    simulate_run(3, 4).words.tofile(tmp_path / "same.dat")
    table = build_comparison_table(3, 4, ChamberSimulation(), Geometry(), [tmp_path / "same.dat"])
    assert plot_simulator_validation(table, "test").axes[-1].lines[0].get_xdata() == pytest.approx(1)


def test_display_table_has_drift_circles_tangent_to_their_stubs():
    table = simulate_display_table(0, ChamberSimulation(), Reconstruction())
    pairs = table.filter(part="hit").join(table.filter(part="stub"), on="chamber", suffix="_stub")
    residual_mm = (pairs["x0_mm_stub"] + pairs["slope_stub"] * pairs["z_mm"] - pairs["x_mm"]).abs() - pairs["drift_mm"]
    assert len(pairs) >= 9
    assert residual_mm.abs().median() < 0.5
