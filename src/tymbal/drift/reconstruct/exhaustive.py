"""The exhaustive fit: every combination of hits and sides is weighted, and a stub is kept if its t0 is probable."""

import numpy as np
from numpy.typing import NDArray

from tymbal.core.arrays import Array
from tymbal.drift.hits import NS_PER_TICK, STUB_DTYPE, Hits, Stubs
from tymbal.drift.reconstruct.clusters import compute_cluster_window_ticks, split_into_groups
from tymbal.drift.reconstruct.likelihood import (
    HIT_DTYPE,
    SIDE_FIT_SIZE,
    SOLUTION_DTYPE,
    LikelihoodModel,
    Records,
    append_solutions,
    build_likelihood_model,
    compile_fit_kernel,
    create_cell_grid,
    fit_sides,
)
from tymbal.drift.reconstruct.patterns import NO_LAYER
from tymbal.drift.settings import FitSettings, Geometry

# A group with more hits, combinations of hits or solutions than these is a shower, and gives no stub.
MAX_HIT_COUNT, MAX_COMBINATION_COUNT, MAX_SOLUTION_COUNT = 24, 512, 1024


@compile_fit_kernel
def _exceeds_column_distance(hits: Records, first_index: int, second_index: int, layer_distance: int) -> bool:
    """Return whether two of `hits`, `layer_distance` layers apart, are too far apart in x for one track."""
    return bool(abs(hits[first_index].column - hits[second_index].column) > layer_distance)


@compile_fit_kernel
def _enumerate_combinations(
    hits: Records, layer_hits: NDArray[np.uint32], layer_sizes: NDArray[np.int64], combinations: NDArray[np.uint32]
) -> int:
    """Fill `combinations` with each set of three or four adjacent `hits`, as four indices and the missing layer.

    `layer_hits` lists the `layer_sizes` hit indices of each layer. Return the count, or 0 if there are too many.
    """
    row_count = 0
    for missing_layer in range(4):
        top_layer, middle_layer, bottom_layer = (
            int(missing_layer == 0),
            1 + (missing_layer <= 1),
            2 + (missing_layer <= 2),
        )
        for top_rank in range(layer_sizes[top_layer]):
            for middle_rank in range(layer_sizes[middle_layer]):
                top_hit, middle_hit = layer_hits[top_layer, top_rank], layer_hits[middle_layer, middle_rank]
                if _exceeds_column_distance(hits, top_hit, middle_hit, middle_layer - top_layer):
                    continue
                for bottom_rank in range(layer_sizes[bottom_layer]):
                    bottom_hit = layer_hits[bottom_layer, bottom_rank]
                    if _exceeds_column_distance(hits, middle_hit, bottom_hit, bottom_layer - middle_layer):
                        continue
                    if row_count + MAX_HIT_COUNT >= len(combinations):
                        return 0
                    combinations[row_count, missing_layer], combinations[row_count, 4] = top_hit, missing_layer
                    combinations[row_count, top_layer], combinations[row_count, middle_layer] = top_hit, middle_hit
                    combinations[row_count, bottom_layer] = bottom_hit
                    row_count += 1
                    for fourth_rank in range(layer_sizes[3] if missing_layer == 3 else 0):
                        combinations[row_count, 0], combinations[row_count, 1] = top_hit, middle_hit
                        combinations[row_count, 2], combinations[row_count, 3] = bottom_hit, layer_hits[3, fourth_rank]
                        combinations[row_count, 4] = NO_LAYER
                        row_count += not _exceeds_column_distance(hits, bottom_hit, layer_hits[3, fourth_rank], 1)
    return row_count


@compile_fit_kernel
def _extract_best_solution(
    solutions: Records, solution_count: int, no_muon_weight: float, model: LikelihoodModel
) -> tuple[int, float, float, float]:
    """Find the solution with the highest weight among the first `solution_count` of `solutions`.

    Return its index or -1, the probability that its time is correct, and the mean and variance of the times that agree
    with it. It competes with `no_muon_weight` and with the solutions that share a cell with it. Their weights are set
    to 0, so that the remaining solutions are those of other muons.
    """
    best_index, max_weight = -1, 0.0
    for index in range(solution_count):
        weight = solutions[index].weight
        best_index = index if weight > max_weight else best_index
        max_weight = max(max_weight, weight)
    if best_index < 0:
        return best_index, 0.0, 0.0, 0.0
    best_tau, best_cell_bits = solutions[best_index].tau, solutions[best_index].cell_bits
    total_weight = no_muon_weight
    consistent_weight_sum = variance_sum = core_weight_sum = offset_sum = 0.0
    for index in range(solution_count):
        solution = solutions[index]
        weight = solution.weight * (solution.cell_bits & best_cell_bits != 0)
        offset = solution.tau - best_tau
        consistent_weight = weight * ((solution.tau_variance > 0) & (abs(offset) < model.agreement_time))
        # Only the closest solutions shift the time: the mean of two distinct peaks would be correct for neither.
        core_weight = consistent_weight * (abs(offset) < model.agreement_time / 2)
        total_weight += weight
        consistent_weight_sum += consistent_weight
        core_weight_sum += core_weight
        offset_sum += core_weight * offset
        variance_sum += consistent_weight * (solution.tau_variance + offset * offset)
        solution.weight -= weight
    return (
        best_index,
        consistent_weight_sum / total_weight,
        best_tau + offset_sum / core_weight_sum,
        variance_sum / consistent_weight_sum,
    )


@compile_fit_kernel
def _fit_groups(
    ticks: NDArray[np.int64],
    cells: NDArray[np.uint16],
    hit_indices: NDArray[np.uint32],
    group_starts: NDArray[np.uint32],
    cell_grid: Records,
    model: LikelihoodModel,
    workspace: tuple[Array, ...],
    stubs: Stubs,
) -> int:
    """Fit each group of `split_into_groups` under `model`. Write the results to `stubs`, and return their count."""
    hits, solutions, layer_hits, layer_sizes, combinations, side_masks, side_fits = workspace
    stub_count = 0
    for group_index in range(len(group_starts) - 1):
        start = group_starts[group_index]
        hit_count = np.int64(group_starts[group_index + 1] - start)
        if not 3 <= hit_count <= MAX_HIT_COUNT:
            continue
        origin_ticks, chamber = ticks[hit_indices[start]], cells[hit_indices[start]] >> 8
        chamber_grid = cell_grid[chamber]
        cell_count = layer_sizes[0] = layer_sizes[1] = layer_sizes[2] = layer_sizes[3] = 0
        for index in range(hit_count):
            layer, wire = cells[hit_indices[start + index]] >> 6 & 3, cells[hit_indices[start + index]] & 63
            hit, cell = hits[index], chamber_grid[layer, wire + 1]
            is_first_in_cell = cell.cell_bit == 0
            hit.column = 2 * wire + (layer + model.top_stagger & 1)
            hit.time = (ticks[hit_indices[start + index]] - origin_ticks) * model.time_per_tick
            hit.weight = 1.0 if is_first_in_cell else model.repeated
            cell.time = hit.time if is_first_in_cell else cell.time
            hit.cell_bit = cell.cell_bit = np.uint32(1 << index) if is_first_in_cell else cell.cell_bit
            layer_hits[layer, layer_sizes[layer]] = index
            layer_sizes[layer] += 1
            cell_count += is_first_in_cell

        crowding_factor = 1 + model.crowding * max(cell_count - 4, 0)
        stray_probability = np.float32(model.stray * crowding_factor)
        combination_count = _enumerate_combinations(hits, layer_hits, layer_sizes, combinations)
        # In a separate loop, with no branch on their results, the fits overlap in the processor's pipeline.
        for row in range(combination_count):
            side_masks[row] = fit_sides(combinations[row], hits, stray_probability, model, side_fits[row])
        solution_count = 0
        for row in range(combination_count):
            solution_count = append_solutions(
                combinations[row],
                side_masks[row],
                hits,
                chamber_grid,
                stray_probability,
                model,
                side_fits[row],
                solutions,
                solution_count,
            )
            if solution_count > MAX_SOLUTION_COUNT:
                solution_count = 0
                break

        for _ in range(cell_count // 3):
            best_index, probability, tau, variance = _extract_best_solution(
                solutions, solution_count, model.no_muon * crowding_factor**3, model
            )
            if best_index < 0:
                break
            solution, stub = solutions[best_index], stubs[stub_count]
            if solution.tau_variance > 0 and probability >= model.min_probability:
                time_ticks = tau / model.time_per_tick
                stub.t0_ticks, stub.t0_fraction = origin_ticks + round(time_ticks), time_ticks - round(time_ticks)
                stub.t0_error_ns = np.sqrt(variance) / model.time_per_tick * NS_PER_TICK
                stub.x0_mm, stub.slope = solution.x0 * model.half_cell_mm, solution.step * model.slope_per_step
                stub.chamber, stub.n_hits, stub.probability = chamber, solution.n_hits, probability
                stub.good = (probability >= model.good_probability) & (stub.t0_error_ns <= model.good_error_ns)
                stub_count += 1
        for index in range(start, start + hit_count):
            chamber_grid[cells[hit_indices[index]] >> 6 & 3, (cells[hit_indices[index]] & 63) + 1].cell_bit = 0
    return stub_count


def find_stubs(hits: Hits, geometry: Geometry, settings: FitSettings) -> Stubs:
    """Find the stubs of `hits`, which are sorted by chamber and then time, in `geometry` and under `settings`."""
    groups = split_into_groups(hits.ticks, hits.cell, geometry.stagger[0], compute_cluster_window_ticks(geometry))
    cell_grid, model = create_cell_grid(settings, geometry), build_likelihood_model(settings, geometry)
    stubs = np.zeros(len(hits) // 3 + 1, STUB_DTYPE)
    workspace = (
        np.empty(MAX_HIT_COUNT, HIT_DTYPE),
        np.empty(MAX_SOLUTION_COUNT + 16, SOLUTION_DTYPE),
        np.empty((4, MAX_HIT_COUNT), np.uint32),
        np.empty(4, np.int64),
        np.empty((MAX_COMBINATION_COUNT, 5), np.uint32),
        np.empty(MAX_COMBINATION_COUNT, np.int64),
        np.empty((MAX_COMBINATION_COUNT, SIDE_FIT_SIZE), np.float32),
    )
    return stubs[: _fit_groups(hits.ticks, hits.cell, *groups, cell_grid, model, workspace, stubs)]
