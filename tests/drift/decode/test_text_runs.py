import pytest

from tests.drift.runs import TEXT_HEADER, decode_run, encode_word, format_text_run
from tymbal.drift.hits import TICKS_PER_ORBIT, build_hit_table


@pytest.mark.parametrize(
    "format_options",
    [
        {"is_legacy_format": True},
        {"is_legacy_format": False, "header": ""},
        {"is_legacy_format": True, "separator": ";", "line_end": "\r\n"},
        {"is_legacy_format": False, "separator": "\t"},
        {"is_legacy_format": False, "header": "", "line_end": ",\n"},
        {"is_legacy_format": True, "header": "# " + TEXT_HEADER, "separator": " "},
        {"is_legacy_format": True, "header": "\ufeffRun 7\n\n" + TEXT_HEADER.lower()},
    ],
)
def test_text_run_produces_the_same_hits_as_binary_run(cosmic_run, format_options):
    words = cosmic_run.words[:2000]
    binary_batch, _ = decode_run(words.tobytes())
    text_batch, _ = decode_run(format_text_run(words, **format_options), block_bytes=9001)
    assert build_hit_table(text_batch.hits).equals(build_hit_table(binary_batch.hits))


def test_beam_lines_produce_hits_in_the_orbit_of_their_event():
    batch, counts = decode_run(b"7 0\n9 2 2 1 1.655e+02 2.125e+02 436 3 2 8.0e+01 8.8e+01 75\n")
    t0_ticks = 9 * TICKS_PER_ORBIT + 3000
    assert build_hit_table(batch.hits).rows() == [(3, 2, 1, t0_ticks + 90), (2, 1, 4, t0_ticks + 523)]
    assert counts.corrupt_words == 0


@pytest.mark.parametrize("row_index", [0, 10])
@pytest.mark.parametrize("corrupt_row", ["2,0,1x,5,0,1", "#DIV/0!,0,1,5,0,1", "#N/A,0,1,5,0,1", "5,0,1", "300"])
def test_text_run_counts_a_corrupt_row_but_no_title_or_comment(corrupt_row, row_index):
    lines = (
        format_text_run([encode_word(bx=bx) for bx in range(20)], is_legacy_format=False, header="")
        .decode()
        .splitlines()
    )
    lines.insert(row_index, corrupt_row)
    _, counts = decode_run("\n".join(["Run,591", "# 2,0,1,5,0,1", *lines, "#2,0,1,5,0,1", ""]).encode())
    assert (counts.wire_hits, counts.corrupt_words) == (20, 1)


def test_text_run_counts_two_concatenated_rows_as_corrupt():
    valid_rows = format_text_run([encode_word()] * 5, is_legacy_format=True)
    _, counts = decode_run(valid_rows + b"1,0,88,51,0,12,5,0,0\n1,0,1,5,x,0\n")
    assert (counts.wire_hits, counts.corrupt_words) == (5, 2)
