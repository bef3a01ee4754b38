"""The two-sample test on a GPU, against NumPy on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tymbal.nplm import Settings, cells, compare, fit, freeze, load, rows
from tymbal.nplm.study_settings import PAPER_SETTINGS
from tymbal.nplm.synthetic import generate_drift_events

DEVICES = ("cpu", "cuda")


def generate_samples(reference_size, data_size, scale_factor=1.02):
    rng = np.random.default_rng(reference_size)
    return generate_drift_events(rng, reference_size), generate_drift_events(rng, data_size) * [
        scale_factor,
        1,
        1,
        1,
        1,
    ]


def assert_devices_agree(*tables, settings=None, **options):
    torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    on_cpu, on_gpu = (
        compare(*tables, settings=replace(settings or Settings(), device=device), **options) for device in DEVICES
    )
    assert 0 < torch.cuda.max_memory_allocated() - initial_bytes < 4e9
    assert on_gpu.observed == pytest.approx(on_cpu.observed, rel=2e-3)
    assert on_gpu.null == pytest.approx(on_cpu.null, rel=2e-3, abs=2e-3)
    assert abs(on_gpu.exceeding_count - on_cpu.exceeding_count) <= 1


@pytest.mark.parametrize("converge", [False, True])
@pytest.mark.parametrize("sizes", [(10, 10), (2000, 500), (200_000, 2000)])
def test_fit_matches_cpu(sizes, converge):
    tables = generate_samples(*sizes)
    on_cpu, on_gpu = (
        fit(*tables, settings=replace(PAPER_SETTINGS, converge=converge, device=device)) for device in DEVICES
    )
    assert on_gpu.t == pytest.approx(on_cpu.t, rel=1e-3)
    assert on_gpu.model(tables[1]) == pytest.approx(on_cpu.model(tables[1]), abs=0.02)


def test_fit_of_ten_million_events_matches_cpu():
    tables = generate_samples(8_000_000, 2_000_000, 1)
    on_cpu, on_gpu = (
        fit(*tables, settings=replace(PAPER_SETTINGS, converge=True, device=device)).t for device in DEVICES
    )
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3)


@pytest.mark.parametrize("sizes", [(10, 10), (2000, 500), (30_000, 500), (20_000, 10_000), (1_000_000, 200_000)])
def test_default_compare_matches_cpu(sizes):
    assert_devices_agree(*generate_samples(*sizes), toys=40)


@pytest.mark.parametrize("is_validated", [True, False])
def test_streamed_features_with_weights_runs_and_yield_match_cpu(monkeypatch, is_validated):
    monkeypatch.setattr(rows, "MAX_STORED_BYTES", 0)
    monkeypatch.setattr(cells, "MAX_VALIDATED_ENTRIES", 2**28 * is_validated)
    rng = np.random.default_rng(0)
    *runs, data = ({"x": rng.normal(size=4000), "w": rng.uniform(1, 2, 4000)} for _ in range(4))
    assert_devices_agree(runs, data, toys=20, expected=6000, reference_weights="w", data_weights="w")


def test_compare_matches_cpu_when_tf32_is_allowed(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert_devices_agree(*generate_samples(20_000, 10_000), toys=20, settings=PAPER_SETTINGS)


@pytest.mark.parametrize("reference_size", [2000, 300_000])
def test_frozen_test_loads_on_either_device(tmp_path, reference_size):
    reference, batch = generate_samples(reference_size, 500)
    on_cpu, on_gpu = (
        freeze(reference, 500, pool=generate_drift_events, toys=30, settings=Settings(device=device))
        for device in DEVICES
    )
    assert on_gpu.null == pytest.approx(on_cpu.null, rel=2e-3)
    on_gpu.save(tmp_path / "test.tymbal")
    for device in DEVICES:
        loaded_test = load(tmp_path / "test.tymbal", device)
        assert loaded_test.judge(batch).observed == pytest.approx(on_cpu.judge(batch).observed, rel=2e-3)


def test_compare_command_matches_cpu_and_rejects_missing_gpu(tymbal, tmp_path):
    paths = tmp_path / "good.npy", tmp_path / "new.npy"
    for path, events in zip(paths, generate_samples(2000, 500, 1.1), strict=True):
        np.save(path, events)
    options = "--toys", 99, "--json", "--anomalies", tmp_path / "worst.csv", "--device"
    on_cpu, on_gpu = (tymbal("compare", *paths, *options, device).json for device in ("cpu", "cuda:0"))
    assert on_gpu["t_by_width"] == pytest.approx(on_cpu["t_by_width"], rel=2e-3)
    assert on_gpu["p_value"] == on_cpu["p_value"] == 0.01
    missing_gpu_result = tymbal("compare", *paths, "--device", f"cuda:{torch.cuda.device_count()}")
    assert missing_gpu_result.status == 2
    assert "no such GPU" in missing_gpu_result.err
