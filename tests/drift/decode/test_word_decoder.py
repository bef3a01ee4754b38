import numpy as np
import pytest

from tests.drift.runs import decode_run, encode_word, pack_words
from tymbal.drift.hits import TICKS_PER_ORBIT, build_hit_table
from tymbal.drift.settings import Geometry, Reconstruction
from tymbal.drift.simulate.run import simulate_run


def test_decoder_extracts_cell_and_time_of_a_hit_word():
    batch, _ = decode_run(pack_words(encode_word(fpga=1, channel=64 + 4 * 9 + 1, orbit=4_000_000_000, bx=3563, tdc=30)))
    assert build_hit_table(batch.hits).rows() == [(3, 3, 9, (3564 * 4_000_000_000 + 3563) * 30 + 29)]


def test_decoder_does_not_decode_other_words_as_wire_hits():
    other_words = [encode_word(head=head) for head in (0, 1, 3, 4, 5, 6, 7)]
    other_words += [encode_word(channel=138), encode_word(fpga=1, channel=128)]
    batch, counts = decode_run(pack_words(encode_word(channel=127), *other_words))
    assert (len(batch.hits), counts.scintillator_hits, counts.words) == (1, 1, 10)


def test_decoder_counts_and_skips_words_with_invalid_fields():
    invalid_words = [encode_word(tdc=0), encode_word(tdc=31), encode_word(bx=3564), encode_word(fpga=5)]
    _, counts = decode_run(pack_words(*[encode_word()] * 5, *invalid_words))
    assert (counts.wire_hits, counts.corrupt_words) == (5, 4)


def test_decoder_unwraps_the_orbit_counter():
    run = simulate_run(0.5, 2, start_ticks=(2**32 - 2000) * TICKS_PER_ORBIT)
    batch, counts = decode_run(run.words.tobytes(), block_bytes=4096)
    batch_without_wrap, _ = decode_run(simulate_run(0.5, 2).words.tobytes())
    assert np.array_equal(batch.hits.ticks, run.hits.ticks)
    assert counts.time_jumps == 0
    assert np.array_equal(batch.stubs["slope"], batch_without_wrap.stubs["slope"])


@pytest.mark.parametrize("block_bytes", [8 * 701, 1 << 20])
@pytest.mark.parametrize("orbits", [[2**31], [2**32 - 2**20], [2**32 - 2**20, 2**31]])
def test_decoder_rejects_outlier_orbits_without_shifting_other_hits(cosmic_run, orbits, block_bytes):
    outliers = np.array([encode_word(orbit=orbit) for orbit in orbits], np.uint64)
    batch, counts = decode_run(np.insert(cosmic_run.words, 700, outliers).tobytes(), block_bytes=block_bytes)
    assert np.array_equal(batch.hits.ticks, cosmic_run.hits.ticks)
    assert (counts.corrupt_words, counts.time_jumps) == (len(orbits), 0)


def test_decoder_uses_the_configured_channel_map():
    geometry = Geometry(
        chambers=3, wires=8, chambers_per_fpga=3, layer_of_channel=(4, 3, 2, 1), recabled=((2, 7, 0, 1, 5),)
    )
    data = pack_words(encode_word(channel=70), encode_word(fpga=2, channel=7, bx=1))
    batch, _ = decode_run(data, Reconstruction(geometry))
    assert build_hit_table(batch.hits).select("chamber", "layer", "wire").rows() == [(2, 2, 1), (0, 1, 5)]
