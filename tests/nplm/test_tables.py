import numpy as np
import pandas as pd
import polars as pl
import pytest

from tymbal.core.errors import InputError
from tymbal.nplm import Settings, compare
from tymbal.nplm.model import project_model
from tymbal.nplm.samples import create_sample


@pytest.fixture
def tables(rng):
    return [{"pt": rng.exponential(30, count), "eta": rng.normal(size=count)} for count in (400, 150)]


def test_compare_matches_columns_by_name_for_arrays_and_frames(tables):
    reference, data = tables
    expected = compare(*(np.column_stack(list(table.values())) for table in tables), toys=9).observed
    reordered_data = {"ETA": data["eta"], "pt": data["pt"]}
    for table_type in (dict, pd.DataFrame, pl.DataFrame, lambda table: pd.DataFrame(table).to_records(index=False)):
        assert np.array_equal(compare(table_type(reference), table_type(reordered_data), toys=9).observed, expected)
    labelled_frame = pd.DataFrame(reordered_data).assign(run="a")
    assert np.array_equal(compare(reference, labelled_frame, toys=9, columns=["pt", "eta"]).observed, expected)


def test_compare_is_invariant_to_units_offsets_and_constant_columns(tables):
    rescaled_tables = [
        {"pt": 1e-20 * table["pt"], "eta": 1e9 + table["eta"], "one": 0 * table["pt"] + 0.1} for table in tables
    ]
    assert compare(*rescaled_tables, toys=9).observed == pytest.approx(compare(*tables, toys=9).observed, rel=0.005)


@pytest.mark.parametrize(
    "draw_column",
    [
        lambda rng, count, shift: rng.random(count) < 0.1 + shift / 4,
        lambda rng, count, shift: rng.poisson(1 + shift, count),
        lambda rng, count, shift: rng.standard_cauchy(count) + shift,
        lambda rng, count, shift: np.where(rng.random(count) < 0.02, np.inf, rng.normal(shift, size=count)),
        lambda rng, count, shift: np.where(rng.random(count) < 0.1, -999, rng.normal(shift, size=count)),
        lambda rng, count, shift: np.where(rng.random(count) < shift / 10, np.nan, rng.normal(size=count)),
    ],
    ids=["boolean", "counts", "heavy tail", "infinities", "sentinel", "missing"],
)
def test_compare_handles_discrete_heavy_tailed_and_missing_columns(rng, draw_column):
    reference = draw_column(rng, 1000, 0)
    assert compare(reference, draw_column(rng, 400, 0), toys=99).p_value > 0.02
    assert compare(reference, draw_column(rng, 400, 0.7), toys=99).p_value == 0.01


def test_compare_distinguishes_equal_from_unequal_constants():
    baseline_result = compare(np.full(50, 3.3), np.full(20, 3.3), toys=19)
    assert baseline_result.p_value == 1
    assert np.isfinite(baseline_result.z)
    assert compare(np.full(50, 3.3), np.full(20, 3.4), toys=19).p_value == 0.05


def test_compare_treats_nulls_as_missing_and_keeps_all_rows(tables):
    reference, data = tables
    flags = [True, None, False] * 50
    complete_reference = {**reference, "flag": np.arange(400) % 2}
    for frame in (pl.DataFrame({**data, "flag": flags}), pd.DataFrame({**data, "flag": pd.array(flags, "boolean")})):
        result = compare(complete_reference, frame, toys=19)
        assert result.p_value == 0.05
        assert all(row % 3 == 1 for row in result.most_anomalous(20)[0])
        assert [projection.data.sum() for projection in result.compute_projections()] == [150] * 3
        assert result.compute_projections()[2].data[-1] == 50


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda data: {**data, "pt": ["high"] * 150}, "column 'pt' has the text 'high'"),
        (lambda data: pl.DataFrame({**data, "pt": ["1"] * 150}), "column 'pt' has type String"),
        (lambda data: pd.DataFrame({**data, "pt": ["high"] * 150}), "column 'pt' has the text 'high'"),
        (lambda data: pl.DataFrame({**data, "pt": [[1.0, 2.0]] * 150}), "column 'pt' has type List"),
        (lambda data: {"pt": data["pt"]}, "has no column 'eta'"),
        (lambda data: {**data, "phi": data["pt"]}, r"has columns \['phi'\] that the reference lacks"),
        (lambda data: pd.DataFrame(data).head(3), "has 3 rows"),
        (lambda data: np.zeros((50, 3)), "has 3 columns, and the reference has 2"),
        (lambda data: np.zeros((50, 3, 2)), "has shape"),
        (lambda data: [[1, 2], [3]] * 10, "Give a rectangular table"),
    ],
)
def test_compare_rejects_invalid_table(tables, corrupt_table, message):
    with pytest.raises(InputError, match=f"the data: .*{message}"):
        compare(tables[0], corrupt_table(tables[1]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"toys": 0}, "toys is 0"),
        ({"toys": 10**12}, "from 1 to 10,000,000"),
        ({"sigma": range(1, 10**4)}, "at most 100 items"),
        ({"toys": 1e3}, "Use an integer"),
        ({"reference_weights": np.eye(400)[0], "data_weights": np.eye(150)[0]}, "amount to 1 events"),
        ({"sigma": float("nan")}, "sigma.0 is nan"),
        ({"expected": -1}, "expected yield"),
        ({"expected": 1e6}, "more events than both samples hold"),
        ({"reference_weights": -np.ones(400)}, "its weights sum to -400"),
        ({"reference_weights": np.full(400, np.nan)}, "missing or infinite weights"),
        ({"data_weights": [1, 2]}, "150 rows and 2 weights"),
    ],
)
def test_compare_rejects_invalid_arguments(tables, arguments, message):
    with pytest.raises(InputError, match=message):
        compare(*tables, **arguments)


def test_standard_scaling_rejects_infinite_values(tables):
    tables[1]["pt"][0] = np.inf
    with pytest.raises(InputError, match="column 'pt' has infinite or huge values"):
        compare(*tables, settings=Settings(scaling="standard"))


def test_compare_rejects_unscaled_events_beyond_kernel_precision(tables):
    tables[1]["pt"][0] = 1e9
    with pytest.raises(InputError, match="widths of 1 apart"):
        compare(*tables, sigma=1, settings=Settings(scaling="none"))


@pytest.mark.parametrize("values", [[0.1], [0.1] * 9 + [0.3]], ids=["constant", "discrete"])
def test_compare_ignores_single_versus_double_precision(rng, values):
    reference, data = (np.column_stack([rng.normal(size=300), rng.choice(values, 300)]) for _ in range(2))
    baseline_result = compare(reference, data, toys=19)
    mixed_result = compare(reference.astype(np.float32), data, toys=19)
    assert mixed_result.observed == pytest.approx(baseline_result.observed, rel=0.005)
    projection = mixed_result.compute_projections()[1]
    assert np.array_equal(projection.data > 0, projection.reference > 0)


def test_compare_treats_masked_entries_as_missing(rng):
    reference, data = rng.normal(size=(2, 200))
    masked_result = compare({"pt": np.ma.masked_greater(reference, 1)}, {"pt": data}, toys=9, columns="pt")
    assert masked_result.t == compare(np.where(reference > 1, np.nan, reference), data, toys=9).t


def test_projection_error_matches_spread_of_weighted_samples(rng):
    model = compare(rng.normal(size=20), rng.normal(size=20), toys=1, sigma=1).model

    def draw_first_bin_ratio():
        samples = (
            create_sample(rng.integers(4, size=count), "", weights=rng.choice([0.01, 0.09], count))
            for count in (400, 800)
        )
        (projection,) = project_model(model, *samples, expected=None)
        return np.array([projection.data[0], projection.error[0]]) / projection.reference[0]

    ratios, errors = np.transpose([draw_first_bin_ratio() for _ in range(400)])
    # Each sample's size is fixed, so the count in a bin with a quarter of it is binomial.
    assert ratios.std() == pytest.approx(errors.mean() * 0.75**0.5, rel=0.1)
