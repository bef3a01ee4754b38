import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.drift.runs import decode_run, encode_word, pack_words, split_blocks
from tymbal.core.errors import InputError
from tymbal.drift.decode import slicer
from tymbal.drift.pipeline import Pipeline, feed_blocks
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation


@pytest.fixture(scope="module")
def high_rate_run():
    """The bytes of a run at fifty times the muon rate, so that block boundaries fall inside muons."""
    return simulate_run(0.02, 3, ChamberSimulation(muon_rate_hz=4000), scintillator=True).words.tobytes()


@given(block_bytes=st.integers(101, 9000), method=st.sampled_from(["exhaustive", "hybrid"]))
def test_slicer_produces_the_same_stubs_at_any_block_size(high_rate_run, block_bytes, method):
    settings = Reconstruction(method=method, max_lag_ms=0.001)
    batches = feed_blocks(split_blocks(high_rate_run, block_bytes), Pipeline(settings))
    stubs = np.concatenate([batch.stubs for batch in batches])
    assert len(stubs) > 200
    assert stubs.tolist() == decode_run(high_rate_run, settings)[0].stubs.tolist()


def test_slicer_rejects_a_short_shuffled_run(cosmic_run):
    with pytest.raises(InputError, match="in time order"):
        decode_run(np.random.default_rng(0).permutation(cosmic_run.words[:1000]).tobytes())


@pytest.mark.parametrize("block_bytes", [5003, 1 << 20])
def test_slicer_increases_the_lag_for_boards_that_alternate_every_100_ms(cosmic_run, block_bytes):
    words = cosmic_run.words
    fpga, orbit = words >> 58 & 7, words >> 17 & 2**32 - 1
    batch, counts = decode_run(words[np.lexsort((fpga, orbit // 1100))].tobytes(), block_bytes=block_bytes)
    assert counts.time_jumps == 2
    assert 150 < counts.lag_ms < 200
    assert batch.stubs.tolist() == decode_run(words.tobytes())[0].stubs.tolist()


def test_slicer_preserves_all_stubs_of_a_restarted_run(cosmic_run):
    data, pipeline = cosmic_run.words[:2000].tobytes(), Pipeline()
    stub_count = sum(len(batch.stubs) for batch in feed_blocks([data] * 4, pipeline))
    assert stub_count == 4 * len(decode_run(data)[0].stubs)
    assert pipeline.counts.time_jumps == 3


def test_slicer_buffers_only_the_latest_hits(cosmic_run):
    batches = Pipeline().feed(cosmic_run.words.tobytes())
    assert sum(len(batch.hits) for batch in batches) > len(cosmic_run.hits) - 500


def test_slicer_splits_a_stream_without_gaps_at_the_buffer_limit(monkeypatch):
    monkeypatch.setattr(slicer, "_MAX_PENDING_COUNT", 1000)
    pipeline = Pipeline()
    batches = pipeline.feed(pack_words(*(encode_word(bx=bx) for bx in range(2000))))
    assert len(batches[0].hits) > 1990
    assert pipeline.counts.forced_cuts == 1
