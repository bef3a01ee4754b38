import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks import drift_pandas
from tests.drift.runs import DEFAULT_SETTINGS, decode_run
from tests.limits import limit_memory
from tymbal.core.errors import InputError, TymbalError
from tymbal.drift import event_tables
from tymbal.drift.decode.stub_words import encode_stubs
from tymbal.drift.event_tables import build_events
from tymbal.drift.hits import NS_PER_TICK, build_hit_table, build_stub_table
from tymbal.drift.reconstruct.events import build_event_query, run_query
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation, Faults
from tymbal.drift.words import encode_hits

TIME_COLUMNS = ["t_1", "t_2", "t_3", "t_4"]


def decode_batch(words, settings=DEFAULT_SETTINGS):
    """Decode `words` into one batch."""
    return decode_run(words.tobytes(), settings)[0]


@pytest.fixture(scope="module")
def high_rate_batch():
    """A run in which muons and noise overlap, and some muons have two hits in a layer."""
    simulation = ChamberSimulation(muon_rate_hz=100_000, noise_hz=10_000, stray=0.2)
    return decode_batch(simulate_run(0.002, 4, simulation).words)


@pytest.fixture(scope="module")
def hits(high_rate_batch):
    """The table of hits of `high_rate_batch`."""
    return build_hit_table(high_rate_batch.hits)


@pytest.fixture(scope="module")
def stubs(high_rate_batch):
    """The table of stubs of `high_rate_batch`."""
    return build_stub_table(high_rate_batch.stubs)


def test_build_events_equals_a_direct_loop(hits, stubs):
    chamber, layer, wire, ticks = hits.to_numpy().T
    expected = []
    for stub in stubs.iter_rows(named=True):
        drift_ns = (ticks - stub["t0_ticks"]) * NS_PER_TICK
        distance_mm = stub["x0_mm"] + stub["slope"] * (2.5 - layer) * 13 - (42 * wire + 21 * (layer % 2 == 0))
        residual_mm = drift_ns * 21 / 390 - np.abs(distance_mm)
        is_in_road = (chamber == stub["chamber"]) & (drift_ns >= -50) & (drift_ns <= 500) & (np.abs(residual_mm) <= 3)
        best_rows = [
            min(
                np.flatnonzero(is_in_road & (layer == layer_number)),
                key=lambda row: abs(residual_mm[row]),
                default=None,
            )
            for layer_number in (1, 2, 3, 4)
        ]
        if best_rows.count(None) <= 1:
            values = [np.nan if row is None else column[row] for column in (drift_ns, residual_mm) for row in best_rows]
            expected.append([*values, np.arctan(stub["slope"])])
    events = build_events(hits, stubs, DEFAULT_SETTINGS)
    assert 0 < (events["n_hits"] == 3).sum() == sum(events.select(TIME_COLUMNS).null_count().row(0))
    np.testing.assert_allclose(events.select(*TIME_COLUMNS, "^residual.*$", "theta").to_numpy(), expected, atol=0.01)


def test_build_events_is_independent_of_blocks_order_and_types(high_rate_batch, hits, stubs, monkeypatch):
    expected = build_events(hits, stubs, DEFAULT_SETTINGS)
    assert_frame_equal(high_rate_batch.tables()[1], expected, check_exact=True)
    monkeypatch.setattr(event_tables, "_BLOCK_STUB_COUNT", 97)
    for tables in (
        (hits, stubs),
        (hits.sample(fraction=1, shuffle=True, seed=0), stubs.sort("chamber", maintain_order=True)),
        (hits.cast(pl.UInt64), stubs.cast({"t0_ticks": pl.UInt64})),
    ):
        assert_frame_equal(build_events(*tables, DEFAULT_SETTINGS), expected, check_exact=True)


def test_build_events_accepts_pandas_frames(hits, stubs):
    pandas_hits = drift_pandas.convert_to_pandas(hits).astype("Int64").set_index("ticks")
    events = build_events(pandas_hits, drift_pandas.convert_to_pandas(stubs), DEFAULT_SETTINGS)
    assert_frame_equal(events, build_events(hits, stubs, DEFAULT_SETTINGS), check_exact=True)


def test_build_events_equals_the_pandas_implementation(hits, stubs):
    expected = build_events(hits, stubs, DEFAULT_SETTINGS)
    arguments = drift_pandas.convert_to_pandas(hits), drift_pandas.convert_to_pandas(stubs), DEFAULT_SETTINGS
    for events in (drift_pandas.build_events(*arguments), drift_pandas.build_events_in_blocks(*arguments, 97)):
        assert_frame_equal(drift_pandas.convert_from_pandas(events), expected, check_exact=True)


@pytest.mark.parametrize("hit_count", [0, 1, 2, 3, 1000])
def test_build_events_drops_only_isolated_hits(cosmic_run, monkeypatch, hit_count):
    batch = decode_batch(cosmic_run.words)
    stubs = build_stub_table(batch.stubs)[:60]
    hits = build_hit_table(batch.hits).filter(pl.col("ticks") > stubs["t0_ticks"][0] - 60)[:hit_count]
    expected = build_event_query(hits, stubs, DEFAULT_SETTINGS).collect()
    monkeypatch.setattr(event_tables, "_BLOCK_STUB_COUNT", 20)
    assert_frame_equal(build_events(hits, stubs, DEFAULT_SETTINGS), expected, check_exact=True)
    assert len(expected) > hit_count // 50 - 1


@pytest.mark.parametrize(
    ("hit_expression", "stub_expression", "message"),
    [
        (pl.col("layer") - 1, pl.all(), "layer has values outside 1 to 4"),
        (pl.col("wire").cast(pl.Int64) + 256, pl.all(), "wire is missing or invalid"),
        (pl.all(), pl.col("slope").shift(), "slope is missing"),
        (pl.all(), pl.col("x0_mm").shift(fill_value=np.nan), "x0_mm has values outside"),
    ],
)
def test_build_events_rejects_invalid_values(hits, stubs, hit_expression, stub_expression, message):
    with pytest.raises(InputError, match=message):
        build_events(hits.with_columns(hit_expression), stubs.with_columns(stub_expression), DEFAULT_SETTINGS)


def test_build_events_rejects_a_missing_column(hits, stubs):
    with pytest.raises(InputError, match="no column"):
        build_events(hits, stubs.drop("t0_ticks"), DEFAULT_SETTINGS)


def test_event_query_rejects_a_repeated_muon_before_pairing_stubs_and_hits(cosmic_run):
    batch, geometry = decode_batch(cosmic_run.words), DEFAULT_SETTINGS.geometry
    stub = batch.stubs[:1]
    muon_hits = batch.hits[np.abs(batch.hits.ticks - stub["t0_ticks"]) < 600]
    words = np.append(encode_hits(muon_hits, geometry), encode_stubs(stub, geometry))
    repeated_batch = decode_batch(np.tile(words, 20_000), Reconstruction(method="firmware"))
    with limit_memory(500), pytest.raises(InputError, match="over 256 stubs"):
        repeated_batch.tables()


def test_build_events_preserves_the_schema_of_an_empty_result(hits, stubs):
    expected_schema = build_events(hits, stubs, DEFAULT_SETTINGS).schema
    for tables in ((hits[:0], stubs), (hits, stubs[:0]), (hits[:1], stubs[:1])):
        events = build_events(*tables, DEFAULT_SETTINGS)
        assert (events.schema, len(events)) == (expected_schema, 0)


def test_events_timed_by_the_scintillator_have_the_true_t0(cosmic_run):
    _, stub_timed_events = decode_batch(cosmic_run.words).tables()
    _, events = decode_batch(cosmic_run.words, Reconstruction(time="scintillator")).tables()
    assert len(events) > 0.95 * len(stub_timed_events)
    assert np.isin(events["t0_ticks"], cosmic_run.crossings["t0_ticks"]).all()
    hit_ticks = (pl.col("t0_ticks") + (pl.col("t_2") / NS_PER_TICK).round().cast(pl.Int64)).drop_nulls()
    assert np.isin(events.select(hit_ticks), cosmic_run.hits.ticks).all()


def test_firmware_stubs_produce_the_same_events_as_fitted_stubs(cosmic_run):
    fitted_batch = decode_batch(cosmic_run.words)
    stubs = fitted_batch.stubs[np.abs(fitted_batch.stubs["slope"]) < 2]
    words = np.concatenate([cosmic_run.words, encode_stubs(stubs, DEFAULT_SETTINGS.geometry).ravel()])
    firmware_batch = decode_batch(words, Reconstruction(method="firmware"))
    assert len(firmware_batch.hits) == len(fitted_batch.hits)
    assert firmware_batch.stubs["x0_mm"] == pytest.approx(stubs["x0_mm"], abs=0.003)
    expected = build_events(build_hit_table(fitted_batch.hits), build_stub_table(stubs), DEFAULT_SETTINGS)
    columns = [*TIME_COLUMNS, "theta"]
    assert_frame_equal(firmware_batch.tables()[1].select(columns), expected.select(columns), abs_tol=1e-4)


def test_event_residual_is_positive_in_a_delayed_layer():
    run = simulate_run(10, 5, faults=Faults(delayed=((2, 2, 20.0),)))
    events = decode_batch(run.words).tables()[1].filter(n_hits=4)
    assert events.filter(chamber=2)["residual_2"].median() > 0.1
    assert abs(events.filter(chamber=1)["residual_2"].median()) < 0.05


def test_gpu_query_produces_the_same_events_without_the_null_type(hits, stubs):
    query = build_event_query(hits, stubs, Reconstruction(engine="gpu"))
    assert_frame_equal(query.collect(), build_events(hits, stubs, DEFAULT_SETTINGS), check_exact=True)
    # cudf-polars traverses the plan in this way, and rejects a node with a column of type Null.
    plan, column_types = query._ldf.visit(), []
    while inputs := plan.get_inputs():
        column_types += plan.get_schema().values()
        plan.set_node(inputs[0])
    assert pl.List(pl.Int8) in column_types
    assert pl.Null not in column_types


@pytest.mark.parametrize(
    ("error", "message"),
    [(ModuleNotFoundError("cudf_polars"), "needs cudf-polars"), (RuntimeError("no driver"), r"failed \(no driver\)")],
)
def test_run_query_requests_the_gpu_engine_and_never_falls_back(hits, stubs, monkeypatch, error, message):
    engines = []

    def record_engine_and_raise(query, engine):
        engines.append(engine)
        raise error

    query = build_event_query(hits, stubs, DEFAULT_SETTINGS)
    monkeypatch.setattr(pl.LazyFrame, "collect", record_engine_and_raise)
    with pytest.raises(TymbalError, match=message):
        run_query(query, Reconstruction(engine="gpu"))
    assert [(type(engine), engine.config["raise_on_fail"]) for engine in engines] == [(pl.GPUEngine, True)]
