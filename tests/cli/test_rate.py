"""`tymbal rate` and its table, compared with direct counts in NumPy."""

import h5py
import numpy as np
import pytest
from scipy.stats import binomtest

from tymbal.calo.block import ImageBlock
from tymbal.circuit import Circuit
from tymbal.plots.rates import plot_trigger_rates
from tymbal.plots.style import save_figure
from tymbal.stats.intervals import ONE_SIGMA
from tymbal.study.trigger_rate import build_student_rate_table, rate_table


def create_sum_circuit(shape):
    """Create a circuit of input `shape` whose code is the sum of (index + 1) over inputs of at least 5, minus 7."""
    inputs = np.arange(np.prod(shape))
    table = np.arange((inputs + 1).sum() + 1) - 7
    return Circuit(shape, 10, inputs, np.full_like(inputs, 5), [], [], inputs, inputs + 1, 0, table, 1)


def compute_expected_codes(images):
    rows = images.reshape(len(images), -1)
    return (rows >= 5) @ np.arange(1, rows.shape[1] + 1) - 7


def generate_counts(count, shape, seed):
    return np.random.default_rng(seed).poisson(3, (count, *shape)).astype(np.uint16)


def test_rate_table_fits_cut_on_one_sample_and_measures_on_another():
    calibration_images, images = generate_counts(3000, (3, 3), 0).clip(1) - 1, generate_counts(9000, (3, 3), 1)
    columns = {"pileup": np.arange(9000) % 60, "run": np.tile([320_040, 7, 7], 3000)}
    table = rate_table(
        create_sum_circuit((3, 3)), ImageBlock(calibration_images), ImageBlock(images, columns), [286.1], 1272
    )
    cut = table["cut"][0]
    assert (
        (compute_expected_codes(calibration_images) > cut).sum()
        <= 60
        < (compute_expected_codes(calibration_images) >= cut).sum()
    )
    assert np.array_equal(images, generate_counts(9000, (3, 3), 1))

    pass_mask = compute_expected_codes(images) > cut
    overall_row = table.row(0, named=True)
    interval = binomtest(int(pass_mask.sum()), 9000).proportion_ci(ONE_SIGMA)
    rates = [overall_row[f"achieved_rate{suffix}_khz"] / 14_305 for suffix in ("", "_low", "_high")]
    assert rates == pytest.approx([pass_mask.mean(), *interval])
    assert (overall_row["threshold"], overall_row["reason"]) == (cut / 2, None)
    for name, sizes in {"pileup": [1500, 1500, 1500, 1500, 1500, 1500], "run": [6000, 3000]}.items():
        rows = table.filter(condition=name)
        assert rows["events"].sum() == 9000
        assert rows["events"].to_list() == pytest.approx(sizes, abs=150)
        for first, last, count in rows.select("first", "last", "passed").rows():
            assert count == pass_mask[(first <= columns[name]) & (columns[name] <= last)].sum()
    for fault, level in {"hot": 1023, "dead": 0}.items():
        counts = [
            (compute_expected_codes(np.where(np.arange(9).reshape(3, 3) == index, level, images)) > cut).sum()
            for index in range(9)
        ]
        assert table.filter(condition=f"{fault}_worst").select("input", "passed").row(0) == (8, counts[8])
        assert table.filter(condition=f"{fault}_median")["passed"][0] == np.median(counts)


def test_rate_interval_ignores_duplicates_of_a_source():
    images = generate_counts(1000, (4,), 0)
    model = create_sum_circuit((4,))
    duplicated_block = ImageBlock(images.repeat(16, 0), {"source": np.arange(1000).repeat(16)})
    rows = [
        rate_table(model, ImageBlock(images), block, [5000], 2544) for block in (ImageBlock(images), duplicated_block)
    ]
    independent_width, duplicated_width = (
        (row["achieved_rate_high_khz"] - row["achieved_rate_low_khz"])[0] for row in rows
    )
    assert duplicated_width == pytest.approx(independent_width, rel=0.25)


def test_rate_command_reports_runs_and_missing_information(tymbal, tmp_path):
    images = generate_counts(400, (18, 14), 0)
    files = tmp_path / "model.tymbal", tmp_path / "background.h5"
    create_sum_circuit((18, 14)).save(files[0])
    with h5py.File(files[1], "w") as file:
        file["CaloRegions"], file["run"] = images, np.repeat([11, 12], 200)
    result = tymbal("rate", *files, "--rate", 2861, "--json").json
    assert (result["cut"], result["reason"]) == (np.sort(compute_expected_codes(images))[-41], None)
    assert [row["first"] for row in result["conditions"] if row["condition"] == "run"] == [11, 12]
    text = tymbal("rate", *files, "--rate", 10).out
    for expected_text in (
        f"above {compute_expected_codes(images).max()} ",
        "Do not rely",
        "28,610 background",
        "no column 'pileup'",
        "run 12:",
    ):
        assert expected_text in text


def test_rate_command_accepts_table_circuit_and_rejects_invalid_input(tymbal, tmp_path):
    model, valid_path, wrong_shape_path = (tmp_path / name for name in ("model.tymbal", "good.npy", "bad.npy"))
    create_sum_circuit((4,)).save(model)
    np.save(valid_path, generate_counts(50, (4,), 0))
    np.save(wrong_shape_path, generate_counts(50, (5,), 0))
    max_rate_result = tymbal("rate", model, valid_path, "--rate", 28_610, "--json").json
    assert (max_rate_result["cut"], max_rate_result["conditions"][0]["passed"]) == (-8, 50)
    for path, rate, cause in (
        (valid_path, 0, "out of range"),
        (valid_path, "nan", "out of range"),
        (wrong_shape_path, 10, "bad.npy"),
    ):
        result = tymbal("rate", model, path, "--rate", rate)
        assert (result.status, cause in result.err) == (2, True)


@pytest.mark.parametrize(
    ("student_count", "columns", "expected_notes"),
    [(1, ["run"], ["the events have no column 'pileup'"]), (0, [], ["the study has no students"])],
)
def test_rate_figure_explains_empty_panel(tmp_path, student_count, columns, expected_notes):
    create_sum_circuit((4,)).save(tmp_path / "lgn.tymbal")
    block = ImageBlock(generate_counts(30, (4,), 0), dict.fromkeys(columns, np.arange(30)))
    figure = plot_trigger_rates(
        build_student_rate_table([tmp_path / "lgn.tymbal"] * student_count, block, block, [10], 2544, 0), 10, "toy"
    )
    assert [text.get_text().splitlines()[1] for axes in figure.axes for text in axes.texts] == expected_notes
    save_figure(figure, tmp_path / "figure.png")
