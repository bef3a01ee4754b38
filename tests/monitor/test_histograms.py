"""Calibrating on histograms, judging them, and certifying lumisections."""

import json

import numpy as np
import polars as pl
import pytest
import uproot
from scipy import stats

from tymbal.core.errors import InputError
from tymbal.monitor.calibrate_histograms import accept_histograms, calibrate_histograms
from tymbal.monitor.calibration import Calibration, load
from tymbal.monitor.judge import Judge
from tymbal.monitor.service.loop import Monitor
from tymbal.monitor.service.options import ServiceOptions
from tymbal.monitor.service.view import build_plot_view
from tymbal.monitor.settings import CalibrationSettings
from tymbal.stats.histogram_null import compute_deviations, compute_poisson_tails

MAP_MEANS = np.outer(1 + 0.2 * np.cos(np.linspace(0, 6, 18)), np.linspace(100, 300, 14))


def compute_peak(mean=20.0, width=5.0, entries=20_000):
    return entries * np.diff(stats.norm.cdf(np.arange(41), np.reshape(mean, (-1, 1)), width))


def draw_counts(means, count, seed):
    return np.random.default_rng(seed).poisson(means, (count, *np.shape(means)[-2:])).squeeze()


def build_table(counts, run=1, first_lumi=1):
    keys = {"run": [run] * len(counts), "lumi": first_lumi + np.arange(len(counts))}
    return pl.DataFrame(keys | {f"bin_{index}": column for index, column in enumerate(counts.T)})


def list_alarm_rows(verdicts):
    return [row for row, verdict in enumerate(verdicts) if verdict.alarm]


def run_monitor(tymbal, *arguments):
    result = tymbal("monitor", *arguments, "--json")
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.fixture(scope="module")
def peak_calibration():
    return calibrate_histograms([build_table(draw_counts(compute_peak(), 200, 1))])


@pytest.fixture(scope="module")
def map_calibration():
    return calibrate_histograms([draw_counts(MAP_MEANS, 200, 2)])


@pytest.fixture
def peak_path(peak_calibration, tmp_path):
    peak_calibration.save(tmp_path / "peak.tymbal")
    return tmp_path / "peak.tymbal"


def test_compute_deviations_has_zero_mean_and_the_stated_variance():
    frequencies = np.array([2e-5, 5e-4, 3e-3, 0.02, 0.97648])
    counts = np.random.default_rng(0).multinomial(1000, frequencies, 200_000).astype(float)
    deviations, variances = compute_deviations(counts, frequencies)
    np.testing.assert_allclose(deviations.mean(axis=0) * np.sqrt(1000), 0, atol=0.01)
    np.testing.assert_allclose(deviations.var(axis=0)[:4] * 1000, variances[0, :4], rtol=0.06)


def test_compute_poisson_tails_matches_scipy():
    tails = compute_poisson_tails(np.array([0.0, 30.0]), np.array([12.0, 12.0]), np.ones(2))
    np.testing.assert_allclose(tails, [2 * stats.poisson.cdf(0, 12), 2 * stats.poisson.sf(29, 12)])


@pytest.mark.parametrize(("scale", "jitter"), [(0.002, 0), (0.05, 0), (1, 0), (50, 0.03)])
def test_judge_keeps_the_false_alarm_rate_on_sparse_and_overdispersed_maps(scale, jitter):
    generator = np.random.default_rng(3)
    gains = np.exp(generator.normal(0, jitter, (3100, 18, 14))) * generator.uniform(0.5, 1.5, (3100, 1, 1))
    maps = generator.poisson(scale * MAP_MEANS * gains)
    verdicts = Judge(calibrate_histograms([maps[:100]])).feed(maps[100:])
    assert len(list_alarm_rows(verdicts)) <= stats.poisson.isf(0.01, 3000 / 1000)


@pytest.mark.parametrize(
    ("kind", "factor", "bins"),
    [
        ("dead", 0, [[4, 7]]),
        ("dead", 0, [[phi, eta] for phi in range(5) for eta in range(14)]),
        ("hot", 2, [[17, 0]]),
        ("hot", 1000, [[3, 3], [9, 12]]),
        ("low", 0.4, [[8, 9], [8, 10]]),
    ],
)
def test_judge_detects_faulty_2d_histogram_and_reports_deviating_bins(map_calibration, kind, factor, bins):
    means = MAP_MEANS.copy()
    means[*np.transpose(bins)] *= factor
    maps = draw_counts(MAP_MEANS, 9, 4)
    maps[5] = draw_counts(means, 1, 5)
    verdicts = Judge(map_calibration).feed(maps)
    assert list_alarm_rows(verdicts) == [5]
    assert [verdict.events for verdict in verdicts] == maps.sum(axis=(1, 2)).tolist()
    assert verdicts[5].diagnosis == (kind,)
    judge = Judge(map_calibration)
    judge.feed(maps[:6])
    assert np.argwhere(judge.compute_histograms("histogram")["bins"]["deviating"]).tolist() == bins
    deviating_bins = verdicts[5].to_record()["bins"]
    assert sorted(bin_record["index"] for bin_record in deviating_bins) == bins
    assert all(
        bin_record["expected"] == pytest.approx(MAP_MEANS[*bin_record["index"]], rel=0.05)
        for bin_record in deviating_bins
    )


def test_judge_detects_dead_region_of_low_count_bins():
    maps = draw_counts(np.full((18, 14), 3.0), 220, 18)
    maps[210, 5:8, 2:5] = 0
    verdicts = Judge(calibrate_histograms([maps[:200]])).feed(maps[200:])
    assert list_alarm_rows(verdicts) == [10]
    assert verdicts[10].diagnosis == ("dead",)
    deviating_bins = sorted(bin_record["index"] for bin_record in verdicts[10].to_record()["bins"])
    assert deviating_bins == [[phi, eta] for phi in range(5, 8) for eta in range(2, 5)]


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("shifted", {"mean": 20.4}),
        ("shifted", {"mean": 12}),
        ("wider", {"width": 5.4}),
        ("wider", {"width": 8}),
        ("narrower", {"width": 4.5}),
    ],
)
def test_judge_diagnoses_peak_shift_and_width_change(peak_calibration, kind, change):
    verdicts = Judge(peak_calibration).feed(draw_counts(compute_peak(**change), 5, 6))
    assert [verdict.diagnosis for verdict in verdicts] == [(kind,)] * 5


@pytest.mark.parametrize("has_keys", [True, False])
def test_judge_accepts_a_continued_trend_and_still_finds_a_dead_bin(has_keys):
    counts = np.random.default_rng(7).poisson(compute_peak(18 + np.arange(400) / 400))
    counts[350, 30] = 0
    data = build_table(counts) if has_keys else counts
    verdicts = Judge(calibrate_histograms([data[:150]])).feed(data[150:])
    assert list_alarm_rows(verdicts) == [200]
    assert (verdicts[200].diagnosis, verdicts[200].features) == (("dead",), ("bin_30",))


def test_judge_handles_normalised_histograms():
    maps = draw_counts(MAP_MEANS, 300, 8) * 1.0
    maps[250, 2, 2] = 0
    maps /= maps.sum(axis=(1, 2), keepdims=True)
    assert list_alarm_rows(Judge(calibrate_histograms([maps[:200]])).feed(maps[200:])) == [50]


def test_judge_gives_the_same_verdicts_in_any_chunks_and_after_a_restore(peak_calibration):
    table = build_table(np.random.default_rng(9).poisson(compute_peak([20, 20, 22, 22, 20, 22])))
    expected = Judge(peak_calibration).feed(table)
    judge, restored_judge = Judge(peak_calibration), Judge(peak_calibration)
    verdicts = judge.feed(table[:1]) + judge.feed(table[1:3])
    restored_judge.restore(*judge.state())
    assert restored_judge.is_in_alarm("histogram")
    verdicts += restored_judge.feed(table[3:])
    assert [verdict.new for verdict in verdicts] == [False, False, True, False, False, True]
    assert [verdict.t for verdict in verdicts] == pytest.approx([verdict.t for verdict in expected], rel=1e-9)


def test_accept_histograms_suppresses_alarms_only_for_accepted_condition(peak_calibration):
    calibration = accept_histograms(peak_calibration, [draw_counts(compute_peak(24), 10, 10)])
    counts = np.random.default_rng(11).poisson(compute_peak([20, 24, 22, 24, 26]))
    counts[3, 25] = 0
    assert list_alarm_rows(Judge(peak_calibration).feed(counts)) == [1, 2, 3, 4]
    assert list_alarm_rows(Judge(calibration).feed(counts)) == [2, 3, 4]


def test_calibrate_histograms_warns_of_runs_that_differ():
    runs = [build_table(draw_counts(compute_peak(mean), 40, run), run) for run, mean in enumerate([20, 20, 20, 23])]
    (warning,) = calibrate_histograms(runs).warnings
    assert "with one left out of the reference, 25% of it alarms" in warning


def test_calibrate_histograms_selects_arrays_or_bins_by_columns():
    peaks = draw_counts(compute_peak(), 30, 17)
    arrays = pl.DataFrame([pl.Series(name, peaks) for name in ("charge", "size", "time_walk")])
    assert calibrate_histograms([arrays], CalibrationSettings(columns=("charge", "size"))).groups == ("charge", "size")
    calibration = calibrate_histograms(
        [build_table(peaks)], CalibrationSettings(columns=("bin_19", "bin_20", "bin_21"))
    )
    assert Judge(calibration).feed(build_table(peaks))[0].events == peaks[0, 19:22].sum()


def test_load_rejects_inconsistent_histogram_arrays(peak_calibration, tmp_path):
    arrays = peak_calibration.arrays | {"null.0.dispersions": np.ones(39)}
    Calibration.create(peak_calibration.header, arrays).save(tmp_path / "damaged.tymbal")
    with pytest.raises(InputError, match="damaged in dispersions"):
        load(tmp_path / "damaged.tymbal")


def test_monitor_never_certifies_bad_empty_or_unreadable_histograms(tymbal, peak_path, tmp_path):
    counts = draw_counts(compute_peak(), 12, 12).astype(float)
    counts[2, 20] = 0
    counts[4] = 0
    counts[5] = np.eye(40)[20]
    counts[8, 3] = np.nan
    # The last row repeats lumisection 3 of run 100, which was bad the first time.
    tables = [build_table(counts, 100), build_table(counts[9:], 99, 7), build_table(counts[:1], 100, 3)]
    pl.concat(tables).write_csv(tmp_path / "new.csv")
    records = run_monitor(tymbal, peak_path, tmp_path / "new.csv", "--certification", tmp_path / "good.json")
    diagnoses = {line["lumi"]: line["diagnosis"] for line in records if line["alarm"]}
    assert diagnoses == {3: ["dead"], 5: ["empty"], 6: ["empty"], 9: ["unreadable"]}
    assert json.loads((tmp_path / "good.json").read_text()) == {
        "99": [[7, 9]],
        "100": [[1, 2], [4, 4], [7, 8], [10, 12]],
    }
    output_lines = tymbal("monitor", peak_path, tmp_path / "new.csv").out.splitlines()
    assert "histogram, run 100, lumi 3" in output_lines[2]
    assert "ALARM: dead: 0 entries in 1 bin" in output_lines[2]


def test_monitor_continues_the_certification_after_a_restart(tymbal, peak_path, tmp_path):
    (tmp_path / "data").mkdir()
    options = "--state", tmp_path / "state", "--certification", tmp_path / "good.json"
    for first_lumi in (1, 4):
        table = build_table(draw_counts(compute_peak(), 3, first_lumi + 20), 5, first_lumi)
        table.write_parquet(tmp_path / "data" / f"{first_lumi}.parquet")
        assert tymbal("monitor", peak_path, tmp_path / "data", *options).status == 0
    assert json.loads((tmp_path / "good.json").read_text()) == {"5": [[1, 6]]}


def test_monitor_judges_several_root_histograms_in_input_order(tymbal, tmp_path):
    peaks, maps = draw_counts(compute_peak(), 16, 13) * 1.0, draw_counts(MAP_MEANS, 16, 14) * 1.0
    maps[13, 4, 7] = 0
    for name, rows in {"good": range(12), "new": range(12, 16)}.items():
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            for row in rows:
                directory = f"DQMData/Run 42/Pixel/By Lumi Section {row + 1}-{row + 1}"
                file[f"{directory}/charge"] = peaks[row], np.arange(41.0)
                if row != 14:
                    file[f"{directory}/map"] = maps[row], np.arange(19.0), np.arange(15.0)
    result = tymbal("calibrate", tmp_path / "good.root", "--histograms", "-o", tmp_path / "c.tymbal", "--json")
    assert result.json["shapes"] == {"Pixel/charge": [42], "Pixel/map": [20, 16]}
    records = run_monitor(
        tymbal, tmp_path / "c.tymbal", tmp_path / "new.root", "--certification", tmp_path / "good.json"
    )
    assert [line["lumi"] for line in records] == [13, 13, 14, 14, 15, 16, 16]
    alarms = [(line["chamber"], line["features"]) for line in records if line["alarm"]]
    assert alarms == [("Pixel/map", ["bin_5_8"])]
    assert json.loads((tmp_path / "good.json").read_text()) == {"42": [[13, 13], [16, 16]]}


def test_monitor_reads_numbered_root_objects_as_one_series(tymbal, tmp_path):
    peaks = draw_counts(compute_peak(), 13, 15) * 1.0
    for name, rows in {"good": range(10), "new": range(10, 13)}.items():
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file.update({f"charge_{row}": (peaks[row], np.arange(41.0)) for row in rows})
    assert tymbal("calibrate", tmp_path / "good.root", "--histograms", "-o", tmp_path / "c.tymbal").status == 0
    records = run_monitor(tymbal, tmp_path / "c.tymbal", tmp_path / "new.root")
    assert [(line["chamber"], line["events"]) for line in records] == [("charge", peak.sum()) for peak in peaks[10:]]


def test_monitor_rejects_mismatched_binning_unrelated_output_and_missing_keys(tymbal, map_calibration, tmp_path):
    calibration, source, output = tmp_path / "map.tymbal", tmp_path / "maps.npy", tmp_path / "good.json"
    map_calibration.save(calibration)
    np.save(source, draw_counts(MAP_MEANS.T, 3, 16))
    result = tymbal("monitor", calibration, source)
    assert result.status
    assert "shape (14, 18), where the reference has (18, 14)" in result.err
    np.save(source, draw_counts(MAP_MEANS, 3, 16))
    result = tymbal("monitor", calibration, source, "--certification", output)
    assert (bool(result.status), output.exists()) == (True, False)
    assert "3 histograms have no run and lumisection number" in result.err
    output.write_text('{"notes": "mine"}')
    assert "which would be lost" in tymbal("monitor", calibration, source, "--certification", output).err
    assert output.read_text() == '{"notes": "mine"}'


def test_monitor_flags_bad_cms_lumisections_without_reading_labels(tymbal, data, tmp_path):
    table = pl.read_csv(data / "dqm" / "cms_pixel_charge.csv")
    is_reference = (pl.col("y") == 1) & (pl.int_range(pl.len()) < pl.len() // 2).over("run", "y")
    table.filter(is_reference).write_csv(tmp_path / "good.csv")
    test_table = table.filter(~is_reference)
    test_table.with_columns(y=1, good=1, good_pixel=1).write_csv(tmp_path / "new.csv")
    assert tymbal("calibrate", tmp_path / "good.csv", "--histograms", "-o", tmp_path / "c.tymbal").status == 0
    records = pl.DataFrame(run_monitor(tymbal, tmp_path / "c.tymbal", tmp_path / "new.csv"), infer_schema_length=None)
    assert records["events"].to_list() == test_table["entries"].to_list()
    assert records["alarm"].filter(test_table["y"] == 0).mean() >= 0.95
    assert records["alarm"].filter(test_table["y"] == 1).mean() <= 0.01


def test_judge_accepts_recent_histograms_by_batch_number(peak_calibration):
    judge = Judge(peak_calibration)
    judge.feed(np.random.default_rng(19).poisson(compute_peak([20] * 3 + [24] * 10 + [16] * 2)))
    calibration = judge.accept_recent_data(first_batch=3, last_batch=12)
    assert calibration.header.event_counts == (210,)
    counts = np.random.default_rng(20).poisson(compute_peak([20, 24, 16]))
    assert list_alarm_rows(Judge(calibration).feed(counts)) == [2]
    with pytest.raises(InputError, match="no histograms to accept"):
        judge.accept_recent_data(first_batch=15)


def test_monitor_view_of_a_map_is_valid_json(map_calibration, tmp_path):
    map_calibration.save(tmp_path / "map.tymbal")
    maps = draw_counts(MAP_MEANS, 4, 21) * 1.0
    maps[1] = 0
    maps[2, 0, 0] = np.nan
    maps[3, 4, 7] = 0
    np.save(tmp_path / "maps.npy", maps)
    with Monitor(tmp_path / "map.tymbal", tmp_path / "maps.npy", ServiceOptions()) as monitor:
        monitor.run()
        view = build_plot_view(monitor.controller, ["histogram"])
    group = json.loads(json.dumps(view, allow_nan=False))["histogram"]
    assert np.argwhere(group["histograms"]["bins"]["deviating"]).tolist() == [[4, 7]]


def test_load_calibration_rejects_new_histogram_names_and_keeps_alarm_count(tmp_path):
    for names in (["charge"], ["size"], ["charge", "size"]):
        tables = [build_table(draw_counts(compute_peak(), 40, 1)).with_columns(hname=pl.lit(name)) for name in names]
        calibrate_histograms(tables).save(tmp_path / f"{'_'.join(names)}.tymbal")
    shifted_table = build_table(draw_counts(compute_peak(mean=24), 2, 2)).with_columns(hname=pl.lit("size"))
    shifted_table.write_csv(tmp_path / "new.csv")
    with Monitor(tmp_path / "charge_size.tymbal", tmp_path / "new.csv", ServiceOptions()) as monitor:
        monitor.run()
        monitor.load_calibration(tmp_path / "charge.tymbal")
        assert monitor.controller.alarms.alarm_count == 1
        with pytest.raises(InputError, match="adds the histograms size"):
            monitor.load_calibration(tmp_path / "size.tymbal")
