import gzip
import os
import threading

import numpy as np
import pytest

from tests.drift.runs import DEFAULT_SETTINGS, TEXT_HEADER, decode_run, encode_word, format_text_run, pack_words
from tymbal.core import stored
from tymbal.core.errors import InputError
from tymbal.drift.hits import TICKS_PER_ORBIT, build_hit_table
from tymbal.drift.pipeline import Pipeline, concatenate_batches, read_run
from tymbal.drift.settings import Reconstruction


@pytest.mark.parametrize(("run_format", "expected_bytes"), [("binary", 5), ("text", 7)])
def test_pipeline_reports_a_truncated_end_and_preserves_the_other_hits(run_format, expected_bytes):
    words = [encode_word(bx=bx) for bx in range(10)]
    data = pack_words(*words)[:-3] if run_format == "binary" else format_text_run(words, is_legacy_format=True)[:-5]
    batch, counts = decode_run(data)
    assert (len(batch.hits), counts.cut_short_bytes) == (9, expected_bytes)


def test_read_run_decompresses_a_gzip_pipe(cosmic_run, tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    threading.Thread(
        target=pipe_path.write_bytes, args=[gzip.compress(cosmic_run.words.tobytes())], daemon=True
    ).start()
    assert np.array_equal(read_run(pipe_path).hits.ticks, cosmic_run.hits.ticks)


def test_read_run_preserves_the_start_of_a_truncated_gzip_file(cosmic_run, tmp_path):
    compressed_bytes = gzip.compress(cosmic_run.words.tobytes())
    (tmp_path / "truncated").write_bytes(compressed_bytes[: len(compressed_bytes) // 2])
    assert 0.45 < len(read_run(tmp_path / "truncated").hits) / len(cosmic_run.hits) < 0.55


def test_restore_preserves_hits_after_long_gaps():
    orbits = [5] * 600 + [10**6, 10**7, 10**7, 10**8]
    data = pack_words(*(encode_word(orbit=orbit) for orbit in orbits))
    original_pipeline, restored_pipeline = Pipeline(), Pipeline()
    batches = original_pipeline.feed(data[: 8 * 602])
    restored_pipeline.restore(*original_pipeline.state())
    batches += restored_pipeline.feed(data[8 * 602 :]) + restored_pipeline.finish()
    assert (concatenate_batches(batches, DEFAULT_SETTINGS).hits.ticks // TICKS_PER_ORBIT).tolist() == orbits


@pytest.mark.parametrize("run_format", ["binary", "text"])
def test_restore_resumes_from_a_stored_state(cosmic_run, tmp_path, run_format):
    settings = Reconstruction(time="scintillator")
    data = (
        cosmic_run.words.tobytes()
        if run_format == "binary"
        else format_text_run(cosmic_run.words, is_legacy_format=False)
    )
    original_pipeline, restored_pipeline = Pipeline(settings), Pipeline(settings)
    batches = original_pipeline.feed(data[:50_003])
    stored.save(tmp_path / "state", "test", 1, *original_pipeline.state())
    state = stored.load(tmp_path / "state", "test", 1)
    restored_pipeline.restore(state.meta, state.arrays)
    batches += restored_pipeline.feed(data[restored_pipeline.counts.bytes :]) + restored_pipeline.finish()
    events = [row for batch in batches for row in batch.tables()[1].rows()]
    assert events == decode_run(data, settings)[0].tables()[1].rows()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.random.default_rng(0).bytes(80_000), "corrupt words"),
        (np.array([encode_word(bx=bx) for bx in range(999)], ">u8").tobytes(), "little-endian"),
        (bytes(8000), "corrupt words"),
        (b"some prose\nand more\n", "no row of numbers"),
        (b"1,2,3\n4,5,6\n", "3 fields"),
        (b"Run 7\n" + TEXT_HEADER.encode() + b'\n1,0,5,"46,758",7,8' * 9, "line 3, '1,0,5,\"46,758\",7,8'"),
        (b"1;0;5;46 758;7;8\n" * 9, "line 1, "),
        (b"HEAD,ORBIT_CNT\n1,2\n", "lacks FPGA"),
        (TEXT_HEADER.encode() + b"\n", "holds no hits"),
        (format_text_run([encode_word()] * 50, is_legacy_format=True).decode().encode("utf-16"), "UTF-8"),
    ],
    ids=["random", "big-endian", "zeros", "prose", "narrow", "commas", "spaces", "columns", "header", "utf-16"],
)
def test_feed_blocks_rejects_input_that_is_not_a_run(data, message):
    with pytest.raises(InputError, match=message):
        decode_run(data)


@pytest.mark.parametrize("run_format", ["binary", "older", "newer", "beam"])
def test_pipeline_recovers_most_hits_of_a_corrupt_run_at_any_block_size(cosmic_run, run_format):
    words, rng = cosmic_run.words[:1200], np.random.default_rng(0)
    beam_text = b"".join(b"%d 2 2 1 1.655e+02 2.125e+02 436 3 2 8.0e+01 8.8e+01 75\n" % event for event in range(200))
    valid_data = {"binary": words.tobytes(), "beam": beam_text}.get(run_format) or format_text_run(
        words, run_format == "older"
    )
    expected_hits = set(build_hit_table(decode_run(valid_data)[0].hits).rows())
    for _ in range(25):
        data = bytearray(valid_data)
        # The first line is not modified, because a run with a corrupt header is rejected.
        for offset, deleted_byte_count in zip(
            rng.integers(64, len(data), size=8), rng.integers(12, size=8), strict=True
        ):
            replacement = rng.choice([rng.bytes(8), b"", b"1e999", b"-", b"\n", b"9" * 30, b",", b" 1e18 "])
            data[offset : offset + deleted_byte_count] = replacement
        batch, counts = decode_run(bytes(data))
        small_block_batch, small_block_counts = decode_run(bytes(data), block_bytes=997)
        assert (batch.tables()[1].rows(), counts) == (small_block_batch.tables()[1].rows(), small_block_counts)
        assert len(expected_hits & set(build_hit_table(batch.hits).rows())) > 0.9 * len(expected_hits)
