"""The training data of the two networks: simulated macro-cells, labelled with the simulator's truth."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator, derive_seed
from tymbal.drift.geometry import MACROCELL_STRIDE, compute_macrocell_x_mm
from tymbal.drift.hits import NS_PER_TICK, TICKS_PER_BX, pack_cell
from tymbal.drift.hybrid.equations import (
    EQUATION_COUNT,
    EQUATION_SIDES,
    MIRRORED_EQUATIONS,
    MISSING_LAYERS,
    NO_PATTERN,
    T0,
    WIRE_COLUMNS,
    build_mean_timer,
)
from tymbal.drift.hybrid.grouping import CELLS_PER_MACROCELL, MacrocellHits, get_mirror_mask, group_hits
from tymbal.drift.hybrid.networks import NETWORK_SHAPES, get_network_directory
from tymbal.drift.hybrid.steps import encode_disambiguation_inputs, encode_filter_inputs, select_layer_hits
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.reconstruct.patterns import LAYER_Z, NO_LAYER
from tymbal.drift.reconstruct.validation import MATCH_NS
from tymbal.drift.settings import Geometry
from tymbal.drift.simulate.run import SimulatedRun, simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation

type LabelledExamples = tuple[Array, Array, Array]
"""Inputs, binary labels, and a mask of the labels that enter the loss."""

# High enough that little time goes into simulating isolated noise, and low enough that muons rarely overlap.
_MUON_RATE_HZ = 2000.0
_VALIDATION_FRACTION = 0.1


def simulate_dense_run(
    crossing_count: int, seed: int, simulation: ChamberSimulation, geometry: Geometry
) -> SimulatedRun:
    """Simulate about `crossing_count` chamber crossings in `geometry`, under `simulation` at a high muon rate.

    The run is independent of the one that `simulate_run` gives for `seed`.
    """
    seconds = crossing_count / (_MUON_RATE_HZ * geometry.chambers)
    return simulate_run(seconds, derive_seed(seed, "hybrid"), replace(simulation, muon_rate_hz=_MUON_RATE_HZ), geometry)


def _look_up_truth(groups: MacrocellHits, run: SimulatedRun, geometry: Geometry) -> tuple[Array, Array]:
    """Return the true side of each cell's hit in `groups` (0 if not a muon's), and each group's crossing or -1."""
    group_index, layer, position = hit_cells = np.nonzero(groups.times >= 0)
    wire = MACROCELL_STRIDE * groups.macrocell[group_index] + (position ^ get_mirror_mask(geometry))
    ticks = groups.start_bx[group_index] * TICKS_PER_BX + groups.times[hit_cells]
    run_keys = run.hits.ticks << 16 | run.hits.cell
    sort_order = np.argsort(run_keys, kind="stable")
    hit_index = sort_order[
        np.searchsorted(run_keys[sort_order], ticks << 16 | pack_cell(groups.chamber[group_index], layer, wire))
    ]
    sides, cell_crossings = np.zeros(groups.times.shape, np.int8), np.full(groups.times.shape, -1, np.int32)
    sides[hit_cells] = run.side[hit_index]
    cell_crossings[hit_cells] = np.where(run.side[hit_index], run.crossing[hit_index], -1)
    crossing = cell_crossings.max(axis=(1, 2))
    return sides * (cell_crossings == crossing[:, None, None]) * (-1) ** geometry.stagger[0], crossing


def _find_crossed_cells(groups: MacrocellHits, true_crossings: Array, geometry: Geometry) -> Array:
    """Return, as (N, 4, 4), whether track `true_crossings[i]` crosses each cell of macro-cell i of `groups`."""
    x0_mm = true_crossings["x0_mm"] - compute_macrocell_x_mm(geometry, groups.macrocell)
    x_mm = (x0_mm[:, None] + true_crossings["slope"][:, None] * LAYER_Z * geometry.cell_height_mm) * (
        -1
    ) ** geometry.stagger[0]
    columns = 2 * x_mm / geometry.cell_width_mm + WIRE_COLUMNS.mean()
    return np.asarray(np.abs(columns[..., None] - WIRE_COLUMNS) <= 1)


def _find_equations(sides: Array) -> Array:
    """Return the equation of each row of `sides`, of shape (N, 4) and with values -1, 0 or 1, or -1 if it has none."""
    ternary_weights = 3 ** np.arange(4)
    equation_by_code = np.full(3**4, -1)
    equation_by_code[(EQUATION_SIDES + 1) @ ternary_weights] = np.arange(EQUATION_COUNT)
    return np.asarray(equation_by_code[(sides + 1) @ ternary_weights])


def build_labelled_examples(
    run: SimulatedRun, geometry: Geometry, rng: np.random.Generator
) -> dict[str, LabelledExamples]:
    """Build each network's examples from the macro-cells of `run` in `geometry`. `rng` draws the filter's errors.

    The filter's target is the muon's hit in each layer, or else a hit in the cell that the muon crossed. An equation is
    correct if it has all the muon's selected hits, on their true sides, and no other, and if its t0 is within 30 ns.
    """
    groups = group_hits(select_candidate_hits(run.hits, geometry)[0], geometry)
    timer = build_mean_timer(geometry)
    group_count, has_hit = len(groups.times), groups.times >= 0
    require(group_count >= 10, "the simulation gives under 10 macro-cells with three layers. Lower its inefficiency.")
    sides, crossing = _look_up_truth(groups, run, geometry)
    true_crossings = run.crossings[crossing]
    is_crossed = has_hit & _find_crossed_cells(groups, true_crossings, geometry) & (crossing >= 0)[:, None, None]
    filter_labels = np.where(sides.any(axis=2, keepdims=True), sides != 0, is_crossed).reshape(group_count, -1)

    times = groups.times.reshape(group_count, CELLS_PER_MACROCELL).T.astype(np.int32, order="C")
    filter_inputs, disambiguation_inputs = (
        np.zeros((size, group_count), np.int32) for size, _ in NETWORK_SHAPES.values()
    )
    selections, selected_times, patterns = (np.zeros((size, group_count), np.int32) for size in (4, 4, 3))
    encode_filter_inputs(times, timer.gain, filter_inputs)
    # The disambiguation network is trained on a noisy filter, which accepts some noise hits that are alone in a layer.
    noisy_logits = 3 * filter_labels + rng.integers(-1, 2, filter_labels.shape)
    select_layer_hits(times, np.ascontiguousarray(noisy_logits.T, np.int32), 0, selections, selected_times)
    encode_disambiguation_inputs(selections, selected_times, timer.gain, patterns, disambiguation_inputs)

    layers, positions = np.arange(4), selections.T & 3
    selected_sides = sides[np.arange(group_count)[:, None], layers, positions] * (selections.T > 0)
    equation = _find_equations(selected_sides)
    hit_positions = timer.wire_ticks[layers, positions] + selected_sides * selected_times.T
    t0_ticks = (timer.coefficients[equation, T0] * hit_positions).sum(axis=1) / 2 ** timer.shifts[T0]
    t0_ticks += groups.start_bx * TICKS_PER_BX
    is_correct = (equation >= 0) & (np.abs(t0_ticks - true_crossings["t0_ticks"]) * NS_PER_TICK <= MATCH_NS)
    pattern_index, is_mirrored, missing_layer = patterns
    target_equation = np.where(is_mirrored > 0, MIRRORED_EQUATIONS[equation], equation)
    labels = (target_equation[:, None] == np.arange(EQUATION_COUNT)) & is_correct[:, None]
    is_usable = (missing_layer[:, None] == NO_LAYER) | (missing_layer[:, None] == MISSING_LAYERS)
    has_pattern = pattern_index != NO_PATTERN
    return {
        "filter": (filter_inputs.T, filter_labels, has_hit.reshape(group_count, -1)),
        "disambiguation": (disambiguation_inputs.T[has_pattern], labels[has_pattern], is_usable[has_pattern]),
    }


def write_examples(
    paths: dict[str, Path],
    crossing_count: int,
    seed: int,
    simulation: ChamberSimulation,
    geometry: Geometry,
    include_packaged_weights: bool = False,
) -> None:
    """Write each network's training and validation arrays to its entry of `paths`, as `tymbal.qnn dense` reads them.

    `crossing_count`, `seed`, `simulation` and `geometry` are passed to `simulate_dense_run`. With
    `include_packaged_weights`, those weights are written too, and are then converted instead of a training.
    """
    run = simulate_dense_run(crossing_count, seed, simulation, geometry)
    for name, examples in build_labelled_examples(run, geometry, create_generator(seed, "hybrid")).items():
        shuffled_rows = create_generator(seed, "hybrid", name).permutation(len(examples[0]))
        validation_rows, training_rows = np.split(
            shuffled_rows, [int(np.ceil(_VALIDATION_FRACTION * len(shuffled_rows)))]
        )
        weights_path = get_network_directory(None, name) / "network.npz"
        arrays: dict[str, Any] = dict(np.load(weights_path)) if include_packaged_weights else {}
        for key, values in zip("xyw", examples, strict=True):
            arrays[key] = values[training_rows].astype(np.uint8)
            arrays[f"{key}_validation"] = values[validation_rows].astype(np.uint8)
        with write_file_atomically(paths[name]) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)
