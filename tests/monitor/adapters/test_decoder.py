import json
from functools import partial

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars import testing

from tymbal.core.errors import InputError
from tymbal.drift.settings import Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.io.tables import read_table
from tymbal.monitor.adapters.decoder import StreamDecoder
from tymbal.monitor.batch import Feature
from tymbal.monitor.schema import Schema
from tymbal.sources.base import StreamStart

# The type of a column may differ between chunks.
assert_frame_equal = partial(testing.assert_frame_equal, check_dtypes=False)
SCHEMA = Schema((Feature("x"), Feature("y")), ("a", "b", "c"), "chamber")
RUN = simulate_run(0.5, 0)
RUN_BYTES = RUN.words.tobytes()
VALUES = np.random.default_rng(0).normal(size=300).round(4)
TABLE = pl.DataFrame({"chamber": ["a", "b", "c"] * 100, "x": VALUES, "y": [None, *VALUES[1:]], "n": range(300)})
CSV = TABLE.write_csv()
DIALECTS = {
    "plain": CSV,
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons": TABLE.write_csv(separator=";", decimal_comma=True),
    "quoted": TABLE.write_csv(quote_style="always"),
    "spaces": TABLE.write_csv(separator=" ", null_value="NA"),
    "title": "Run 7\n\n# a note\n" + CSV.replace("\nc,", "\n\n,,,\nc,"),
    "no last line end": CSV.rstrip(),
}


def decode_files(*file_contents, split_offsets=()):
    """Return the decoder after `file_contents`, and its output. It is saved and restored at each of `split_offsets`."""
    decoder = StreamDecoder(Reconstruction(), SCHEMA)
    decoded_chunks = []
    for content in file_contents:
        decoded_chunks += decoder.end_file() + decoder.feed(StreamStart("file", content[:4096]))
        for start, end in zip([0, *sorted(split_offsets)], [*sorted(split_offsets), None], strict=True):
            decoded_chunks += decoder.feed(content[start:end])
            meta, arrays = decoder.get_state()
            decoder = StreamDecoder(Reconstruction(), SCHEMA)
            decoder.restore_state(json.loads(json.dumps(meta)), arrays)
    return decoder, decoded_chunks + decoder.finish()


def concatenate_tables(tables):
    return pl.concat(tables, how="diagonal_relaxed")


def concatenate_ticks(batches):
    return np.concatenate([batch.hits.ticks for batch in batches])


def format_words_as_text(words):
    """Return the hit `words` as the bytes of the readout's CSV format."""
    bit_ranges = (58, 3), (49, 9), (17, 32), (5, 12), (0, 5)
    fields = [words >> np.uint64(lowest_bit) & np.uint64((1 << width) - 1) for lowest_bit, width in bit_ranges]
    rows = (f"2,{','.join(map(str, row))}\n" for row in np.transpose(fields).tolist())
    return ("HEAD,FPGA,TDC_CHANNEL,ORBIT_CNT,BX_COUNTER,TDC_MEAS\n" + "".join(rows)).encode()


def test_decoder_parses_empty_boolean_field_as_null():
    decoder, tables = decode_files(b"x,y\n" + b"1,true\n2,\n3,FALSE\n" * 10 + b"4,maybe\n")
    assert concatenate_tables(tables)["y"].to_list() == [1, None, 0] * 10
    assert decoder.corrupt_count == 1
    assert "line 32" in decoder.last_row_error


def test_decoder_accepts_run_that_starts_with_utf16_mark():
    first_word = int(RUN.words[0]) >> 17 << 17 | 2047 << 5 | 30
    content = first_word.to_bytes(8, "little") + RUN_BYTES[8:]
    assert content.startswith(b"\xfe\xff")
    assert len(concatenate_ticks(decode_files(content)[1])) == len(concatenate_ticks(decode_files(RUN_BYTES)[1]))


@given(st.sampled_from(list(DIALECTS)), st.lists(st.integers(0, 8000), max_size=4))
def test_decoder_reads_table_in_any_dialect_and_chunks(dialect, split_offsets):
    decoder, tables = decode_files(DIALECTS[dialect].encode(), split_offsets=split_offsets)
    assert_frame_equal(concatenate_tables(tables), TABLE)
    assert decoder.corrupt_count == 0


@pytest.mark.parametrize("dialect", DIALECTS)
def test_decoder_matches_read_table(tmp_path, dialect):
    content = DIALECTS[dialect].encode()
    (tmp_path / "events.csv").write_bytes(content)
    assert_frame_equal(concatenate_tables(decode_files(content)[1]), read_table(tmp_path / "events.csv"))


def test_decoder_counts_corrupt_lines_but_not_repeated_header():
    lines = CSV.encode().splitlines(keepends=True)
    inserted_lines = [b"a,1.0\n", b"a,1.0,2.0,3,4\n", b"a,oops,2.0,3\n", b"\xff\x00\x13\n", lines[0]]
    decoder, tables = decode_files(b"".join([*lines[:100], *inserted_lines, *lines[100:], b"a,0.5"]))
    assert_frame_equal(concatenate_tables(tables), TABLE)
    assert (decoder.corrupt_count, decoder.truncated_byte_count) == (4, 5)


def test_decoder_accepts_later_files_with_reordered_columns_or_no_header():
    texts = (
        TABLE[:100].write_csv(),
        TABLE[100:200].write_csv(include_header=False),
        "x,y\n",
        TABLE[200:, ::-1].write_csv(),
    )
    assert_frame_equal(concatenate_tables(decode_files(*map(str.encode, texts))[1]), TABLE)


@given(st.integers(5000, len(RUN_BYTES) - 5000))
def test_decoder_joins_run_split_at_any_byte(split_offset):
    decoder, batches = decode_files(RUN_BYTES[:split_offset], RUN_BYTES[split_offset:])
    assert (concatenate_ticks(batches) == RUN.hits.ticks).all()
    assert decoder.corrupt_count == 0


def test_decoder_realigns_next_file_after_partial_last_word():
    text_content = format_words_as_text(RUN.words[2000:])
    decoder, batches = decode_files(RUN_BYTES[:8000] + b"abc", RUN_BYTES[8000:16000], text_content)
    assert (concatenate_ticks(batches) == RUN.hits.ticks).all()
    assert decoder.corrupt_count == 1


def test_decoder_reads_appended_rows_with_header_of_processed_prefix():
    decoder = StreamDecoder(Reconstruction(), SCHEMA)
    processed_bytes = len(TABLE[:200].write_csv()) + 3
    tables = decoder.feed(StreamStart("file", b"", processed_bytes)) + decoder.feed(CSV.encode()) + decoder.finish()
    assert_frame_equal(concatenate_tables(tables), TABLE[200:])


@given(st.integers(700, 1500), st.integers(1, 7), st.lists(st.integers(0, 16_000), max_size=1))
def test_decoder_skips_only_partially_written_word(word_index, written_bytes, split_offsets):
    word_offset = 8 * word_index
    split_offsets = [offset for offset in split_offsets if not 0 < offset - word_offset < 4096]
    content = RUN_BYTES[: word_offset + written_bytes] + RUN_BYTES[word_offset + 8 :]
    decoder, batches = decode_files(content, split_offsets=split_offsets)
    assert len(np.setdiff1d(RUN.hits.ticks, concatenate_ticks(batches))) <= 2
    assert decoder.time_jump_count == 0
    assert 1 <= decoder.corrupt_count <= 2


def test_decoder_finds_no_hits_in_inserted_random_bytes():
    decoder, batches = decode_files(RUN_BYTES[:16_000] + np.random.default_rng(0).bytes(40_000) + RUN_BYTES[16_000:])
    assert (concatenate_ticks(batches) == RUN.hits.ticks).all()
    assert decoder.corrupt_count > 1000


def test_decoder_reads_run_after_table():
    word_with_quote_and_return = b'a"\rb\0\0\0\0'
    decoder, _ = decode_files(CSV.encode(), word_with_quote_and_return + RUN_BYTES)
    assert (decoder.row_count, decoder.hit_count) == (len(TABLE), len(RUN.hits))


def test_decoder_counts_huge_quoted_field_as_corrupt_row():
    decoder, _ = decode_files(CSV.encode() + b'"' + b"a" * 200_000 + b'"\n')
    assert (decoder.row_count, decoder.corrupt_count) == (len(TABLE), 1)


def test_decoder_reports_cause_if_most_rows_are_corrupt():
    decoder = StreamDecoder(Reconstruction(), SCHEMA)
    decoder.feed(StreamStart("file", b""))
    decoder.feed(b"x,y\n" + b"0.5,0.5\n" * 30 + b"(1.5),0.5\n" * 40)
    with pytest.raises(InputError, match=r"corrupt words or lines.*\(1\.5\)"):
        decoder.finish()


def test_decoder_rejects_random_bytes():
    with pytest.raises(InputError, match="corrupt words or lines"):
        decode_files(np.random.default_rng(0).bytes(200_000))


@pytest.mark.parametrize(
    ("content", "message"),
    [(CSV.encode("utf-16"), "is not UTF-8"), (b"x,y\n" + b'"1,234",5\n"987",6\n' * 20, "thousands separator")],
    ids=["utf-16", "thousands"],
)
def test_decoder_and_read_table_reject_same_invalid_content(tmp_path, content, message):
    (tmp_path / "events.csv").write_bytes(content)
    for read_content in (partial(read_table, tmp_path / "events.csv"), partial(decode_files, content)):
        with pytest.raises(InputError, match=message):
            read_content()


@given(st.lists(st.tuples(st.integers(0, 300), st.text('0123456789.,"#e -\n\rx', max_size=8)), max_size=4))
def test_decoder_preserves_valid_lines_around_corrupt_line(insertions):
    lines = CSV.splitlines()
    for row, text in insertions:
        lines.insert(30 + row, text)
    table = concatenate_tables(decode_files("\n".join([*lines, ""]).encode())[1])
    assert_frame_equal(table.filter(pl.col("chamber").is_in(["a", "b", "c"])), TABLE)
