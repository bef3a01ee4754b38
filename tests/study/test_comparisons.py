"""The gain over the control cuts and the paired differences, on scores with known expected values."""

import h5py
import numpy as np
import pytest
from scipy.stats import wasserstein_distance
from sklearn.metrics import roc_auc_score

from tymbal.stats.menu import TriggerMenu
from tymbal.stats.rates import compute_working_points
from tymbal.stats.weighted import WeightedMetrics
from tymbal.study.gain import gain_table
from tymbal.study.paired import paired_table
from tymbal.study.scored import Scored


def write_scored_files(directory, scores, sources=None):
    """Write `scores`, which maps each training to its background and signal scores, and return their `Scored`."""
    files = []
    samples = ("background", "top")
    for training, pair in scores.items():
        (directory / training).mkdir()
        for sample, values in zip(samples, pair, strict=True):
            files.append(directory / training / f"{sample}.test.npy")
            np.save(files[-1], values)
    for sample in samples:
        with h5py.File(directory / f"{sample}.test.h5", "w") as file:
            file.attrs["origin"] = "simulated"
            if sample == "top" and sources is not None:
                file["source"] = sources
    return Scored(files, [directory / f"{sample}.test.h5" for sample in samples])


@pytest.mark.parametrize("allocation", [(1.0, 0.0), (0.5, 0.5), (0.25, 0.75)])
def test_trigger_menu_matches_brute_force_scan(allocation):
    rng = np.random.default_rng(0)
    background, signal = rng.normal(0, 9, (2, 1500)).round(), rng.normal(15, 9, (2, 200)).round()
    background[1] += background[0]
    weights = rng.poisson(1, 1500), rng.poisson(1, 200)
    sorted_scores = np.sort(background.repeat(weights[0], 1))[:, ::-1]
    expected = None
    for scale in range(200):
        cuts = np.array(
            [
                [row[int(rate_fraction * scale)] if rate_fraction else np.inf]
                for row, rate_fraction in zip(sorted_scores, allocation, strict=True)
            ]
        )
        passing_weights = (weights[0] @ (background > cuts).any(0), weights[1] @ (signal > cuts).any(0))
        expected = passing_weights if passing_weights[0] <= 0.03 * weights[0].sum() else expected
    assert TriggerMenu(list(background), list(signal), 0.03).sum_passing_weights(allocation, *weights) == expected


def test_gain_table_counts_only_signal_that_cuts_miss(tmp_path):
    rng = np.random.default_rng(0)
    event_classes = np.arange(2000) % 4
    passing_masks = {"total-et": event_classes == 0, "highest-region": event_classes == 1, "new": event_classes == 2}
    scores = {name: (rng.random(20_000), np.where(mask, 2.0, -1.0)) for name, mask in passing_masks.items()}
    table = gain_table(write_scored_files(tmp_path, scores | {"copy": scores["total-et"]}), [10, 286.1], 2544, 0)
    assert table["gain"].to_list() == [None, None, 0.25, 0]
    assert "28,610 background events in each half" in table["reason"][0]
    independent_row, duplicate_row = table[2:].to_dicts()
    assert (
        independent_row["efficiency_cuts"],
        independent_row["efficiency_with"],
        duplicate_row["share"],
        duplicate_row["error"],
    ) == (0.5, 0.75, 0, 0)
    assert independent_row["error"] == pytest.approx((0.25 * 0.75 / 2000) ** 0.5, rel=0.2)
    assert 194 <= independent_row["background_events_with"] <= 200 >= independent_row["background_events_cuts"] >= 194


def test_gain_table_measures_allocation_on_other_fold(tmp_path):
    rng = np.random.default_rng(0)
    first_event_passes = np.array([2.0, -1.0])
    signals = {"total-et": first_event_passes, "highest-region": np.full(2, -1.0), "model": first_event_passes[::-1]}
    scores = {name: (rng.random(400), signal) for name, signal in signals.items()}
    # The fold whose event passes `total-et` allocates no rate to the model, so the other fold's event fails.
    assert gain_table(write_scored_files(tmp_path, scores), [2861], 2544, 0)["gain"].to_list() == [0]


def test_weighted_metrics_match_repeated_events():
    rng = np.random.default_rng(0)
    background, signal, teacher = (
        rng.normal(mean, 9, size).round() for mean, size in ((0, 3000), (15, 300), (18, 300))
    )
    background_weights, signal_weights = rng.poisson(1, 3000), rng.poisson(1, 300)
    actual = WeightedMetrics(background, [signal], [teacher]).compute_metrics(
        [0.01], background_weights, [signal_weights]
    )[0]
    background, signal, teacher = (
        background.repeat(background_weights),
        signal.repeat(signal_weights),
        teacher.repeat(signal_weights),
    )
    expected_auc = roc_auc_score(
        np.repeat([0, 1], [len(background), len(signal)]), np.concatenate([background, signal])
    )
    efficiency = compute_working_points(background, signal, [286.1])[0].efficiency
    assert actual == pytest.approx(
        [expected_auc, efficiency, np.abs(signal - teacher).mean(), wasserstein_distance(signal, teacher)]
    )


def test_paired_table_pairs_by_source_and_averages_over_seeds(tmp_path):
    rng = np.random.default_rng(0)
    background, teacher, noise = rng.random(30_000), rng.random(4000), rng.exponential(1, 400).repeat(10)
    shifts = {"teacher": 0, "net": noise, "near": noise + 1, "near.seed1": noise + 3, "far": 2 * noise}
    scores = {name: (background, teacher + shift) for name, shift in shifts.items()}
    scored_samples = write_scored_files(tmp_path, scores, np.arange(400).repeat(10))
    table = paired_table(scored_samples, ["near", "far"], ["net"], 2544, 0)
    near_row, far_row = table.filter(measure="mae").select("difference", "error", "seed_error").rows()
    assert near_row == pytest.approx((2, 0, 1))
    assert far_row == (pytest.approx(noise.mean()), pytest.approx(noise.std() / 20, rel=0.2), None)
    assert table.filter(table["difference"].is_null())["measure"].to_list() == ["eff_3khz"] * 2
    assert "fewer than 10" in table["reason"][1]
    assert paired_table(scored_samples, ["far"], [], 2544, 0)["reason"].to_list() == ["the study has no baselines"]
