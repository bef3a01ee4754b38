import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.drift.runs import decode_run, encode_word, pack_words
from tymbal.drift.hits import TICKS_PER_ORBIT, build_hit_table
from tymbal.drift.simulate.run import simulate_run

# At a wrong byte offset, these orbits put the top byte of a hit on each word.
AMBIGUOUS_ORBITS = [0x40 << 7, 0x44 << 15, 0x40 << 23]


@given(
    edits=st.lists(st.tuples(st.integers(0, 7), st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=4),
    orbit=st.sampled_from([0, *AMBIGUOUS_ORBITS, 2**32 - 1000]),
    block_bytes=st.integers(500, 30_000),
)
def test_align_words_drops_only_words_adjacent_to_deleted_and_inserted_bytes(edits, orbit, block_bytes):
    run = simulate_run(0.4, 2, start_ticks=(orbit + 1) * TICKS_PER_ORBIT)
    rng = np.random.default_rng(block_bytes)
    data = bytearray(run.words.tobytes())
    for index, (byte_offset, deleted_byte_count, inserted_byte_count) in enumerate(edits, 1):
        start = 3200 * index + byte_offset
        data[start : start + deleted_byte_count] = rng.bytes(
            inserted_byte_count + (inserted_byte_count == deleted_byte_count)
        )
    batch, counts = decode_run(bytes(data), block_bytes=block_bytes)
    one_block_batch, one_block_counts = decode_run(bytes(data))
    assert build_hit_table(batch.hits).rows() == build_hit_table(one_block_batch.hits).rows()
    assert counts == one_block_counts
    decoded_hits, expected_hits = set(build_hit_table(batch.hits).rows()), set(build_hit_table(run.hits).rows())
    assert len(expected_hits - decoded_hits) <= sum(deleted_byte_count // 8 + 3 for _, deleted_byte_count, _ in edits)
    # An aligned word of which only the low bytes are replaced is indistinguishable from a hit.
    assert len(decoded_hits - expected_hits) <= sum(
        (deleted_byte_count - inserted_byte_count) % 8 == 0 for _, deleted_byte_count, inserted_byte_count in edits
    )
    assert counts.cut_short_bytes == 0


@pytest.mark.parametrize("orbit", AMBIGUOUS_ORBITS)
def test_align_words_preserves_the_alignment_through_words_without_wire_hits(orbit):
    marker_words = [
        encode_word(channel=138, orbit=orbit + index // 90, bx=index % 90 * 39, tdc=1 + index % 30)
        for index in range(3000)
    ]
    _, counts = decode_run(pack_words(encode_word(orbit=orbit), *marker_words, encode_word(orbit=orbit + 40)))
    assert (counts.words, counts.wire_hits, counts.corrupt_words, counts.cut_short_bytes) == (3002, 2, 0, 0)
