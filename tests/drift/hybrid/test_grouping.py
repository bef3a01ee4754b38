import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.drift.runs import compute_ideal_hits
from tymbal.core.errors import InputError
from tymbal.drift.hits import Hits, pack_cell
from tymbal.drift.hybrid.grouping import group_hits
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.settings import Geometry

LEGNARO = Geometry()


def list_group_contents(groups):
    """List each of `groups` as (chamber, macro-cell, {(layer, wire): ticks})."""
    contents = []
    for start_bx, chamber, macrocell, times in zip(*groups, strict=True):
        hits = {
            (layer, 2 * macrocell + position): start_bx * 30 + times[layer, position]
            for layer, position in np.argwhere(times >= 0)
        }
        contents.append((chamber, macrocell, hits))
    return contents


def compute_reference_groups(hits, chamber):
    """Apply the rule in the docstring of `grouping` to the `hits` of `chamber`, in every BX."""
    buffered_hits, emitted_groups = {}, []
    for bx in range(hits.ticks.min() // 30, hits.ticks.max() // 30 + 18):
        for index in np.flatnonzero((hits.ticks // 30 == bx) & (hits.chamber == chamber)):
            buffered_hits.setdefault((hits.layer[index], hits.wire[index]), hits.ticks[index])
        contents = [
            {(layer, wire): ticks for (layer, wire), ticks in buffered_hits.items() if 0 <= wire - 2.0 * macrocell < 4}
            for macrocell in range(7)
        ]
        ready_macrocells = [
            macrocell
            for macrocell, cells in enumerate(contents)
            if len({layer for layer, _ in cells}) >= 3 and bx - min(cells.values()) // 30 >= 16
        ]
        if ready_macrocells:
            selected_macrocell = max(ready_macrocells, key=lambda macrocell: len(contents[macrocell]))
            emitted_groups.append((chamber, selected_macrocell, contents[selected_macrocell]))
            buffered_hits = {
                cell: ticks for cell, ticks in buffered_hits.items() if cell not in contents[selected_macrocell]
            }
        buffered_hits = {cell: ticks for cell, ticks in buffered_hits.items() if bx - ticks // 30 < 17}
    return emitted_groups


@given(st.integers(0, 10**6), st.sampled_from([300, 2000, 8000]), st.integers(4, 16))
def test_group_hits_follows_the_documented_rule_at_high_occupancy(seed, duration_ticks, wire_count):
    rng = np.random.default_rng(seed)
    cells = pack_cell(*(rng.integers(limit, size=120) for limit in (2, 4, wire_count)))
    hits = Hits(np.sort(rng.integers(duration_ticks, size=120)) + 4 * 10**14, cells)
    groups = group_hits(select_candidate_hits(hits, LEGNARO)[0], LEGNARO)
    assert list_group_contents(groups) == compute_reference_groups(hits, 0) + compute_reference_groups(hits, 1)


@pytest.mark.parametrize("stagger", [(0, 1, 0, 1), (1, 0, 1, 0)])
def test_group_hits_assigns_every_track_to_exactly_one_macrocell(stagger):
    geometry, rng = Geometry(stagger=stagger), np.random.default_rng(0)
    tracks = [(3001 * index, rng.uniform(32, 619), rng.uniform(-1.6, 1.6)) for index in range(5000)]
    groups = group_hits(compute_ideal_hits(tracks, geometry), geometry)
    assert len(groups.times) == len(tracks)
    assert ((groups.times >= 0).sum(axis=2) == 1).all()
    assert set(groups.macrocell) == set(range(7))


def test_group_hits_preserves_all_hits_of_two_simultaneous_muons():
    groups = group_hits(compute_ideal_hits([(900, 50.0, 0.1), (900, 50.0 + 10 * 42, 0.1)], LEGNARO), LEGNARO)
    assert (groups.times >= 0).sum(axis=(1, 2)).tolist() == [4, 4]


def test_group_hits_does_not_split_a_muon_after_earlier_noise():
    muon_hits = compute_ideal_hits([(1000, 89.0, 0.0)], LEGNARO)
    noise_hits = Hits(np.array([560]), pack_cell([0], [0], [1]))
    ((_, _, ticks_by_cell),) = list_group_contents(group_hits(Hits.join([noise_hits, muon_hits]), LEGNARO))
    assert sorted(ticks_by_cell.values()) == muon_hits.ticks.tolist()


def test_group_hits_rejects_an_odd_number_of_wires():
    with pytest.raises(InputError, match="cannot tile 15 wires"):
        group_hits(Hits.empty(), Geometry(wires=15))
