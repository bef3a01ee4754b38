from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.drift.runs import decode_run
from tymbal.drift.decode.duplicates import find_duplicate_hits
from tymbal.drift.hits import Hits
from tymbal.drift.words import TRIGGER_WORD


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1, 300, 8191])), max_size=40))
def test_find_duplicate_hits_equals_a_multiset_difference(pairs):
    ticks, cells = np.array(pairs, np.int64).reshape(-1, 2).T
    duplicates = find_duplicate_hits(Hits(ticks, cells.astype(np.uint16)).sort_by_time())
    assert Counter(zip(duplicates.ticks, duplicates.cell, strict=True)) == Counter(pairs) - Counter(set(pairs))


@pytest.mark.parametrize("block_bytes", [1001, 1 << 20])
@pytest.mark.parametrize("transfer_words", [1, 20])
def test_pipeline_counts_the_wire_hits_of_repeated_transfers(cosmic_run, transfer_words, block_bytes):
    words = cosmic_run.words[:4000]
    batch, counts = decode_run(words.reshape(-1, transfer_words).repeat(2, axis=0).tobytes(), block_bytes=block_bytes)
    expected = decode_run(words.tobytes())[0].hits
    assert counts.duplicate_hits == len(expected) == counts.wire_hits // 2
    assert np.array_equal(find_duplicate_hits(batch.hits).ticks, expected.ticks)


def test_pipeline_does_not_count_other_repeated_words_as_duplicates(cosmic_run):
    is_scintillator = cosmic_run.words >> 49 & 511 == 128
    words = np.append(cosmic_run.words.repeat(1 + is_scintillator), [TRIGGER_WORD] * 3)
    _, counts = decode_run(words.tobytes())
    assert (counts.duplicate_hits, counts.scintillator_hits) == (0, 2 * is_scintillator.sum())
