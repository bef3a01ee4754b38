import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.drift.runs import compute_ideal_hits, decode_run, encode_word, pack_words, split_blocks
from tymbal.drift.decode.stub_words import encode_stubs
from tymbal.drift.hits import STUB_DTYPE, TICKS_PER_ORBIT
from tymbal.drift.pipeline import Pipeline, feed_blocks
from tymbal.drift.settings import Geometry, Reconstruction
from tymbal.drift.words import encode_hits

FIRMWARE = Reconstruction(method="firmware")
STUB_FIELDS = ["chamber", "t0_ticks", "slope", "x0_mm"]


def encode_legacy_stub(orbit, fpga=0, bx=1119, tdc=24, slope=0.25, x_mm=45.5):
    """Encode the t0, slope and x words of one stub in the legacy layout."""
    slope_bits, x_bits = struct.unpack("<2H", struct.pack("<2e", slope, x_mm))
    source_bits = fpga << 58 | orbit % 2**32 << 24
    return [source_bits | bx << 12 | tdc << 7 | 2, 4 << 61 | source_bits | slope_bits, 5 << 61 | source_bits | x_bits]


def encode_padding_hits(orbit, hit_count=4):
    """Encode `hit_count` hits of different channels in `orbit`."""
    return [encode_word(channel=channel, orbit=orbit % 2**32) for channel in range(hit_count)]


def test_decode_stubs_reads_real_legacy_words_as_their_text_dump():
    # The readout's dump of these words is: FPGA 1, orbit 3387315431, BX 1119, TDC 24, -0.573730 and 45.500000.
    words = [0x04C9E654E745FC02, 0x84C9E654E700B897, 0xA4C9E654E70051B0, *encode_padding_hits(3387200947)]
    (stub,) = decode_run(pack_words(*words), FIRMWARE)[0].stubs
    assert (stub["chamber"], stub["t0_ticks"]) == (2, (3387315431 * 3564 + 1119) * 30 + 23)
    assert (stub["slope"], stub["x0_mm"]) == pytest.approx((-0.573730, 441 + 45.5), abs=1e-6)


@given(
    orbit=st.one_of(st.integers(1, 50), st.integers(1, 2**32 - 2)),
    bx=st.integers(0, 3563),
    tdc=st.integers(1, 30),
    x0_mm=st.integers(0, 600),
    has_leading_hits=st.booleans(),
)
def test_decode_stubs_distinguishes_the_layouts_from_the_first_stub(orbit, bx, tdc, x0_mm, has_leading_hits):
    expected_stubs = np.zeros(1, STUB_DTYPE)
    expected_stubs[STUB_FIELDS] = (2, orbit * TICKS_PER_ORBIT + bx * 30 + tdc - 1, -0.25, x0_mm)
    hit_words = encode_padding_hits(orbit)
    for stub_words in (
        encode_stubs(expected_stubs, Geometry())[0].tolist(),
        encode_legacy_stub(orbit, 1, bx, tdc, -0.25, x0_mm - 441),
    ):
        words = hit_words + stub_words if has_leading_hits else stub_words + hit_words
        batch, counts = decode_run(pack_words(*words), FIRMWARE)
        assert batch.stubs[STUB_FIELDS].tolist() == expected_stubs[STUB_FIELDS].tolist()
        assert counts.corrupt_words == 0


def test_decode_stubs_preserves_the_legacy_layout_across_the_orbit_wrap():
    orbits = range(2**32 - 100, 2**32 + 100)
    words = (
        word for orbit in orbits for word in encode_padding_hits(orbit) + encode_legacy_stub(orbit, bx=3072, tdc=1)
    )
    stubs = decode_run(pack_words(*words), FIRMWARE)[0].stubs
    assert stubs["t0_ticks"].tolist() == [orbit * TICKS_PER_ORBIT + 3072 * 30 for orbit in orbits]


@pytest.mark.parametrize("block_bytes", [1001, 1 << 20])
def test_decode_stubs_reads_legacy_run_without_hits(block_bytes):
    orbits = range(1000, 1500)
    data = pack_words(*(word for orbit in orbits for word in encode_legacy_stub(orbit)))
    stubs = decode_run(data, FIRMWARE, block_bytes)[0].stubs
    assert (stubs["t0_ticks"] // TICKS_PER_ORBIT).tolist() == list(orbits)
    assert set(stubs["slope"]) == {0.25}


def test_decode_stubs_pairs_queued_legacy_words_in_order_and_drops_failed_fits():
    stubs = [
        encode_legacy_stub(9000, bx=10, slope=0.5),
        encode_legacy_stub(9000, bx=4095, tdc=31, slope=1),
        encode_legacy_stub(9000, bx=20, slope=float("nan")),
        encode_legacy_stub(9000, bx=30, slope=3),
    ]
    t0_words, value_words = [words[0] for words in stubs], [word for words in stubs for word in words[1:]]
    batch, counts = decode_run(pack_words(*encode_padding_hits(9000), *t0_words, *value_words), FIRMWARE)
    assert (batch.stubs["t0_ticks"] % TICKS_PER_ORBIT // 30).tolist() == [10, 30]
    assert batch.stubs["slope"].tolist() == [0.5, 3]
    assert counts.corrupt_words == 0


def test_late_legacy_stub_produces_its_event_in_a_stream_of_small_blocks():
    geometry = Geometry(legacy_stub_origin_mm=200)
    muon_hits = compute_ideal_hits([(9000 * TICKS_PER_ORBIT + 1119 * 30 + 23, 245.5, 0.25)], geometry)
    leading_noise_words, trailing_noise_words = (
        [encode_word(channel=orbit % 128, orbit=orbit) for orbit in range(start, start + 3000, 2)]
        for start in (9010, 12_010)
    )
    data = pack_words(
        *encode_hits(muon_hits, geometry).tolist(),
        *leading_noise_words,
        *encode_legacy_stub(9000),
        *trailing_noise_words,
    )
    batches = feed_blocks(split_blocks(data, 800), Pipeline(Reconstruction(geometry, method="firmware")))
    events = [row for batch in batches for row in batch.tables()[1].select("n_hits", "x0_mm").rows()]
    assert events == [(4, 245.5)]
