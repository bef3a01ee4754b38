"""The real runs, against the counts and the reference fit that come with them."""

import numpy as np
import pytest

from tymbal.drift.hits import NS_PER_TICK, compute_t0_ns
from tymbal.drift.pipeline import Pipeline, concatenate_batches, feed_blocks, find_stubs, read_run
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.reconstruct.validation import (
    BEAM_GAP_NS,
    compute_beam_metrics,
    compute_cosmic_metrics,
    find_nearest,
    randomize_event_times,
)
from tymbal.drift.reference import Clusters, fit_reference_segments
from tymbal.drift.settings import Geometry, Reconstruction
from tymbal.drift.simulate.observables import RUN_591, compute_observables
from tymbal.sources.blocks import read_blocks

GEOMETRY = Geometry()
FIRMWARE = Reconstruction(method="firmware")


@pytest.fixture(scope="module")
def run591(data):
    """The real cosmic run 591, as one batch."""
    return read_run(data / "drift/run591.dat")


@pytest.mark.parametrize(
    ("name", "word_count", "hits_by_chamber", "truncated_bytes"),
    [
        ("run591.dat", 159_616, [24_253, 35_907, 60_564, 36_572], 0),
        ("run591.txt.gz", 159_616, [24_253, 35_907, 60_564, 36_572], 0),
        ("run637_start.txt.gz", 135_248, [73_561, 13_812, 33_423, 3_155], 15),
        ("newfw_excerpt.txt", 74, [1, 19, 8, 9], 0),
        ("lemma_260.txt", 44_728, [4_907, 3_187, 16_935, 19_699], 0),
        ("lemma_261.txt", 21_889, [891, 599, 9_385, 11_014], 0),
    ],
)
def test_pipeline_produces_published_counts_at_two_block_sizes(
    data, name, word_count, hits_by_chamber, truncated_bytes
):
    path, pipeline = data / "drift" / name, Pipeline()
    batches = list(feed_blocks(read_blocks(path, 100_003), pipeline))
    assert np.bincount(concatenate_batches(batches, Reconstruction()).hits.chamber).tolist() == hits_by_chamber
    counts = pipeline.counts
    assert (counts.words, counts.cut_short_bytes) == (word_count, truncated_bytes)
    assert counts.corrupt_words == counts.duplicate_hits == 0
    assert np.concatenate([batch.stubs for batch in batches]).tolist() == read_run(path).stubs.tolist()


def test_read_run_produces_the_same_stubs_for_words_and_text(data, run591):
    assert read_run(data / "drift/run591.txt.gz").stubs.tolist() == run591.stubs.tolist()


def test_read_run_decodes_firmware_stubs_from_text(data):
    stubs = read_run(data / "drift/newfw_excerpt.txt", FIRMWARE).stubs
    # The seventh stub's x word is past the end of the file.
    assert len(stubs) == 6
    assert stubs["slope"][0] == pytest.approx(-0.573730, abs=1e-4)


def test_legacy_stubs_agree_with_the_exhaustive_fit(data):
    path, pipeline = data / "drift/newfw_run.dat", Pipeline(FIRMWARE)
    batches = list(feed_blocks(read_blocks(path, 100_003), pipeline))
    assert pipeline.counts.corrupt_words == pipeline.counts.duplicate_hits == 0
    # The file has 3,893 t0 words, of which 118 indicate that the board found no t0.
    assert 3700 < pipeline.counts.firmware_stubs <= 3893 - 118
    assert sum(len(batch.tables()[1]) for batch in batches) > 0.8 * pipeline.counts.firmware_stubs
    board_stubs, fitted_stubs = concatenate_batches(batches, FIRMWARE).stubs, read_run(path).stubs
    for chamber in (0, 2):
        chamber_board_stubs, chamber_fitted_stubs = (
            stubs[stubs["chamber"] == chamber] for stubs in (board_stubs, fitted_stubs)
        )
        nearest_index, difference_ticks = find_nearest(
            chamber_board_stubs["t0_ticks"], chamber_fitted_stubs["t0_ticks"]
        )
        is_matched = np.abs(difference_ticks) * NS_PER_TICK < 50
        assert is_matched.mean() > 0.6
        for field, tolerance in (("x0_mm", 0.2), ("slope", 0.01)):
            assert (
                np.median(np.abs(chamber_board_stubs[field] - chamber_fitted_stubs[field][nearest_index])[is_matched])
                < tolerance
            )


def test_fit_reference_segments_matches_published_metrics(run591):
    segments = fit_reference_segments(Clusters.from_hits(run591.hits), GEOMETRY)
    assert segments.candidate_count == 5108
    assert np.bincount(segments.chamber).tolist() == [752, 1106, 1214, 1259]
    assert compute_observables(run591.hits, GEOMETRY, "run 591")[1] == pytest.approx(RUN_591, rel=0.01)


def test_exhaustive_fit_has_high_purity_for_cosmic_muons(run591):
    metrics = compute_cosmic_metrics(run591.stubs, run591.hits, GEOMETRY)
    assert metrics["clusters"] == 8791
    assert metrics["with_stub"] >= 0.8
    assert metrics["purity"] >= 0.9
    assert metrics["worst_width_ratio"] <= 1.05


@pytest.mark.parametrize(("run_number", "segment_count"), [(260, 3259), (261, 1920)])
def test_good_stubs_recover_the_randomized_beam_time(data, run_number, segment_count):
    hits, true_ticks = randomize_event_times(read_run(data / f"drift/lemma_{run_number}.txt").hits, 5)
    assert len(fit_reference_segments(Clusters.from_hits(hits, BEAM_GAP_NS), GEOMETRY).slope) == segment_count
    stubs = find_stubs(select_candidate_hits(hits, GEOMETRY)[0], Reconstruction())
    metrics = compute_beam_metrics(compute_t0_ns(stubs[stubs["good"]]), true_ticks, segment_count)
    assert metrics["per_segment"] >= 0.85
    assert metrics["t0_width_ns"] <= 4.3
    assert metrics["beyond_30_ns"] <= 0.01
