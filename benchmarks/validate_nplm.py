"""The statistical targets of the two-sample test: `python -m benchmarks.validate_nplm [TABLE[=TRIALS]]...`.

The exponential benchmark and its published toys are those of arXiv:2408.12296. `falkon` needs the extra `falkon`.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy import stats

from benchmarks.harness import DATA
from tymbal.core.seeds import create_generator
from tymbal.nplm import Settings, compare, fit, freeze
from tymbal.nplm.null import compute_test_result
from tymbal.nplm.samples import compute_effective_size
from tymbal.nplm.settings import MIN_EVENT_COUNT
from tymbal.nplm.study_settings import PAPER_SETTINGS
from tymbal.nplm.synthetic import generate_drift_events

SEED = 2408
LEVELS = (0.01, 0.05, 0.25, 0.5)
SOLVERS = ("lowrank", "falkon")
REFERENCE_SIZE = 200_000
EXPECTED_YIELD = 2000
SIGNALS = {
    "NS7_loc4_std0.01": (7, 4, 0.01),
    "NS18_loc4_std0.16": (18, 4, 0.16),
    "NS13_loc4_std0.64": (13, 4, 0.64),
    "NS10_loc6.4_std0.16": (10, 6.4, 0.16),
    "NS90_loc1.6_std0.16": (90, 1.6, 0.16),
}
PUBLISHED_SETTINGS = Settings(centres=1000, penalty=1e-6, converge=False, scaling="none")
# Toys share a reference and centres in groups. Errors come from resampling whole groups.
GROUP_COUNT = 20
NULL_TOYS = 200
SIGNAL_TOYS = 50
POWER_GROUP_COUNT = 10
POWER_NULL_TOYS = 1500
POWER_SIGNAL_TOYS = 100


def print_row(*cells):
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def draw_background(rng, count):
    return rng.exponential(size=count)


def generate_group_samples(group, toy_counts):
    """Generate the reference of `group`, and `toy_counts[0]` null toys followed by `toy_counts[1]` of each signal."""
    rng = create_generator(SEED, "group", group)
    shapes = [(0, 0, 1)] * toy_counts[0] + [shape for shape in SIGNALS.values() for _ in range(toy_counts[1])]
    toys = [
        np.append(draw_background(rng, rng.poisson(EXPECTED_YIELD)), rng.normal(mean, sd, rng.poisson(count)))[:, None]
        for count, mean, sd in shapes
    ]
    return draw_background(rng, REFERENCE_SIZE), toys


def compute_nplm_statistics(group, toy_counts, settings, expected):
    reference, toys = generate_group_samples(group, toy_counts)
    test = freeze(
        reference, EXPECTED_YIELD, pool=draw_background, toys=1, seed=group, expected=expected, settings=settings
    )
    return test.statistics(toys.__getitem__, len(toys))


def split_by_hypothesis(groups, toy_counts):
    """Split `groups`, of shape (group_count, toy_count, ...), into the null's statistics and each signal's."""
    parts = np.split(groups, toy_counts[0] + toy_counts[1] * np.arange(len(SIGNALS)), axis=1)
    return [part.reshape(-1, *groups.shape[2:]) for part in parts]


def compute_median_z(null, *signals):
    return np.array([stats.norm.isf((1 + (null > np.median(t, 0)).sum(0)) / (1 + len(null))) for t in signals])


def compute_bootstrap_error(function, *samples):
    """Compute the bootstrap error of `function`, resampling the first axis of each sample."""
    rng = create_generator(SEED, "bootstrap")
    return np.std([function(*(rng.choice(sample, len(sample)) for sample in samples)) for _ in range(200)], 0)


def read_published_toys():
    with np.load(DATA / "nplm" / "toys.npz") as file:
        return tuple(file["sigmas"][1:].tolist()), [file[key][:, 1:] for key in ("null", *SIGNALS)]


def print_means_table():
    """Print the null mean and median Z by width for the published settings, with published values in parentheses."""
    widths, peer_values = read_published_toys()
    settings = replace(PUBLISHED_SETTINGS, sigma=widths)
    toy_counts = NULL_TOYS, SIGNAL_TOYS
    groups = np.array(
        [compute_nplm_statistics(group, toy_counts, settings, EXPECTED_YIELD) for group in range(GROUP_COUNT)]
    )

    def summarise_toys(null, *signals):
        return np.vstack([null.mean(0), compute_median_z(null, *signals)])

    our_values, published = summarise_toys(*split_by_hypothesis(groups, toy_counts)), summarise_toys(*peer_values)
    errors = np.hypot(
        compute_bootstrap_error(lambda resampled: summarise_toys(*split_by_hypothesis(resampled, toy_counts)), groups),
        compute_bootstrap_error(summarise_toys, *peer_values),
    )
    print_header("Width", *widths)
    for name, *cells in zip(("Null mean", *SIGNALS), our_values, errors, published, strict=True):
        print_row(
            name,
            *(
                f"{value:.2f} ± {error:.2f} ({published_value:.2f})"
                for value, error, published_value in zip(*cells, strict=True)
            ),
        )
    pulls = (our_values - published) / errors.clip(0.01)
    print(f"\nLargest difference {np.abs(pulls).max():.1f} errors; root mean square {np.sqrt((pulls**2).mean()):.2f}.")


def format_uniformity(p_values, toys, levels):
    """Format the fraction of `p_values` at or below each of `levels`, and the chi-squared p-value of uniform ranks."""
    counts = np.bincount(np.round(p_values * (toys + 1)).astype(int) - 1, minlength=toys + 1)
    return *(f"{np.mean(p_values <= level):.3f}" for level in levels), f"{stats.chisquare(counts).pvalue:.2f}"


def print_uniformity_table(trial_count=2000, toys=99, data_size=100):
    """Print the distribution of p over `trial_count` runs of `compare` on independent exponential null samples."""
    print_header("Reference / data", *(f"p <= {level}" for level in LEVELS), "Uniformity (chi-squared p)")
    for ratio in (1, 4, 100):
        p_values = np.empty(trial_count)
        for trial in range(trial_count):
            rng = create_generator(SEED, "uniform", ratio, trial)
            events = draw_background(rng, data_size * (ratio + 1))
            p_values[trial] = compare(events[data_size:], events[:data_size], toys=toys, seed=trial).p_value
        print_row(ratio, *format_uniformity(p_values, toys, LEVELS))


def draw_weighted_reference(kind, rng, count):
    """Draw `count` events and weights of the given `kind`, which together represent exp(-x)."""
    values = rng.exponential(size=count)
    match kind:
        case "signed":
            return values, rng.choice([1.0, -1.0], count, p=[0.8, 0.2])
        case "heavy-tailed":
            return values, rng.pareto(1.8, count) + 1
        case "signed, by feature":
            negative_fractions = 0.35 * np.exp(-values)
            return values, np.where(rng.random(count) < negative_fractions, -1, 1) / (1 - 2 * negative_fractions)
        case "heavy-tailed, by feature":
            return 2 * values, np.exp(-values) * rng.lognormal(0, 1, count)
    raise ValueError(f"unknown kind of weights: {kind}")


def print_weights_table(trial_count=2000, toys=19, reference_size=500, data_size=100):
    """Print the distribution of p over `trial_count` null runs of `compare`, for each kind of reference weights."""
    print_header("Weights", "Trials", *(f"p <= {level}" for level in LEVELS[1:]), "Uniformity (chi-squared p)")
    for kind in ("signed", "heavy-tailed", "signed, by feature", "heavy-tailed, by feature"):
        p_values = []
        for trial in range(trial_count):
            rng = create_generator(SEED, "weights", kind, trial)
            reference, weights = draw_weighted_reference(kind, rng, reference_size)
            # `compare` refuses a smaller effective size.
            if compute_effective_size(weights) >= MIN_EVENT_COUNT:
                data = draw_background(rng, data_size)
                weights *= data_size / weights.sum()
                p_values.append(compare(reference, data, reference_weights=weights, toys=toys, seed=trial).p_value)
        print_row(kind, len(p_values), *format_uniformity(np.array(p_values), toys, LEVELS[1:]))


def compare_with_scale_nuisance(kind, rng, true_value, seed, toys, signal_count=0):
    """Test 300 events against 2,000 from exp(-x), whose log scale has a prior of 0.15 and is `true_value` sigma off.

    `kind` is how the variations are given: `columns`, `samples`, or `none`. `signal_count` events form a peak at 1.5.
    """
    reference = {"x": rng.exponential(size=2000)}
    data = {"x": np.append(rng.exponential(np.exp(0.15 * true_value), 300), rng.normal(1.5, 0.05, signal_count))}
    scales = np.exp([-0.15, 0.15])
    nuisances = {}
    if kind == "columns":
        reference["down"], reference["up"] = (np.exp(reference["x"] * (1 - 1 / scale)) / scale for scale in scales)
        nuisances["scale"] = "down", "up"
    elif kind == "samples":
        nuisances["scale"] = tuple({"x": rng.exponential(scale, 2000)} for scale in scales)
    return compare(
        reference, data, columns=["x"], nuisances=nuisances, toys=toys, seed=seed, settings=Settings(centres=100)
    )


def print_nuisance_table(trial_count=2000, toys=19):
    """Print the distribution of p and of the pull's residual, over `trial_count` null runs with nu from its prior."""
    print_header("Variations", "Trials", *(f"p <= {level}" for level in LEVELS[1:]), "Uniformity", "Pull residual sd")
    for kind in ("columns", "samples", "none"):
        p_values = []
        residuals = []
        for trial in range(trial_count):
            rng = create_generator(SEED, "nuisance", kind, trial)
            true_value = rng.normal()
            result = compare_with_scale_nuisance(kind, rng, true_value, trial, toys)
            p_values.append(result.p_value)
            residuals += [(pull.value - true_value) / pull.error for pull in result.pulls.values()]
        residual_sd = f"{np.std(residuals):.2f}" if residuals else ""
        print_row(kind, trial_count, *format_uniformity(np.array(p_values), toys, LEVELS[1:]), residual_sd)


def print_nuisance_power_table(trial_count=200, toys=499):
    """Print the median Z of a narrow peak over `trial_count` samples, each tested with and without the nuisance."""
    print_header("Variations", "Trials", "Median Z")
    for kind in ("none", "columns"):
        generators = (create_generator(SEED, "nuisance power", trial) for trial in range(trial_count))
        results = [compare_with_scale_nuisance(kind, rng, 0, trial, toys, 22) for trial, rng in enumerate(generators)]
        print_row(kind, trial_count, f"{np.median([result.z for result in results]):.2f}")


def compute_classical_statistics(group, toy_counts):
    """Compute a row per toy of `group`: Kolmogorov-Smirnov, chi-squared for 6 binnings, MMD for 6 widths."""
    reference, toys = generate_group_samples(group, toy_counts)
    reference.sort()
    # The MMD is computed on bins of 0.02, a fifth of its narrowest kernel.
    grid = np.arange(0, 14, 0.02)
    binnings = [np.quantile(reference, np.arange(count) / count) for count in (5, 20, 100)]
    binnings += [np.linspace(0, 7, count) for count in (8, 15, 50)]

    def compute_bin_fractions(values, edges):
        return np.bincount(np.searchsorted(edges[1:], values.ravel()), minlength=len(edges)) / len(values)

    def compute_bin_differences(edges):
        expected = compute_bin_fractions(reference, edges)
        return np.array([compute_bin_fractions(toy, edges) for toy in toys]) - expected, expected

    counts = np.array([len(toy) for toy in toys])
    columns = []
    cdf_differences = [
        np.searchsorted(reference, np.sort(toy[:, 0])) / REFERENCE_SIZE - np.arange(len(toy)) / len(toy) for toy in toys
    ]
    columns.append([max(delta.max(), 1 / len(delta) - delta.min()) * len(delta) ** 0.5 for delta in cdf_differences])
    for difference, expected in map(compute_bin_differences, binnings):
        columns.append(counts * (difference**2 / expected).sum(1))
    difference = compute_bin_differences(grid)[0]
    for width in (0.1, 0.3, 0.7, 1.4, 3.0, 9.0):
        kernel = np.exp(-(np.subtract.outer(grid, grid) ** 2) / (2 * width**2))
        columns.append(counts * (difference @ kernel * difference).sum(1))
    return np.column_stack(columns)


def print_power_table():
    """Print the median Z of the default test, without an expected yield, and of the published and classical tests."""
    groups = range(POWER_GROUP_COUNT)
    toy_counts = POWER_NULL_TOYS, POWER_SIGNAL_TOYS

    def compute_default_z(group):
        null, *signals = split_by_hypothesis(
            compute_nplm_statistics(group, toy_counts, Settings(), None)[None], toy_counts
        )
        return [[compute_test_result((), t, null).z for t in signal] for signal in signals]

    def compute_medians(resampled):
        return np.median(resampled, (0, 2))

    our_values = np.array([compute_default_z(group) for group in groups])
    best_published_z = compute_median_z(*read_published_toys()[1]).max(1)
    classical = compute_median_z(
        *split_by_hypothesis(
            np.array([compute_classical_statistics(group, toy_counts) for group in groups]), toy_counts
        )
    )
    print_header(
        "Signal", "Default", "Target", "Best published width", "Kolmogorov-Smirnov", "Best chi-squared", "Best MMD"
    )
    for name, z, error, published_z, classical_z in zip(
        SIGNALS,
        compute_medians(our_values),
        compute_bootstrap_error(compute_medians, our_values),
        best_published_z,
        classical,
        strict=True,
    ):
        row_values = (
            min(0.8 * published_z, published_z - 0.2),
            published_z,
            classical_z[0],
            classical_z[1:7].max(),
            classical_z[7:].max(),
        )
        print_row(name, f"{z:.2f} ± {error:.2f}", *(f"{value:.2f}" for value in row_values))


def print_cells_table(reference_size=200_000, data_size=100_000):
    """Print t on samples too large for their cells to be validated, and t of a fit to every event."""
    rng = create_generator(SEED, "cells")
    generators = {5: generate_drift_events, 30: lambda rng, count: rng.normal(size=(count, 30))}
    print_header("Features", "Width", "One feature stretched by", "t of `compare`", "t on every event", "Difference")
    for column_count, sigma, scale_change in ((5, 1, 0), (5, 1, 0.002), (5, 1, 0.1), (30, 6, 0.02)):
        samples = generators[column_count](rng, reference_size), generators[column_count](rng, data_size)
        samples[1][:, 0] *= 1 + scale_change
        merged = compare(*samples, toys=1, sigma=sigma).t
        exact = fit(*samples, sigma=sigma).t
        row_values = (
            f"{100 * scale_change:g} %",
            f"{merged:,.0f}",
            f"{exact:,.0f}",
            f"{100 * (merged / exact - 1):+.1f} %",
        )
        print_row(column_count, sigma, *row_values)


def print_falkon_table():
    """Print t of both solvers on the same events and centres: the observed fit, then toys."""
    rng = create_generator(SEED, "falkon")
    faulty = generate_drift_events(rng, 2000), generate_drift_events(rng, 500) * [1.1, 1, 1, 1, 1]
    samples_with_peak = (
        draw_background(rng, 20_000),
        np.append(draw_background(rng, EXPECTED_YIELD), rng.normal(6.4, 0.16, 10)),
    )
    cases = {
        "2,000 + 500 drift-like, the monitoring paper's settings": (faulty, PAPER_SETTINGS, 19),
        "The same, converged": (faulty, replace(PAPER_SETTINGS, converge=True), 2),
        **{
            f"20,000 + 2,010 exponential with a peak, width {sigma}": (
                samples_with_peak,
                replace(PUBLISHED_SETTINGS, sigma=(sigma,)),
                1,
            )
            for sigma in (0.1, 0.7, 9.0)
        },
    }
    print_header("Case", "Fits", "Observed t", "Falkon's", "Largest difference")
    for name, (samples, settings, toys) in cases.items():
        results = (compare(*samples, toys=toys, settings=replace(settings, solver=solver)) for solver in SOLVERS)
        our_values, peer_values = (np.append(result.observed, result.null) for result in results)
        print_row(
            name,
            len(our_values),
            f"{our_values[0]:.2f}",
            f"{peer_values[0]:.2f}",
            f"{100 * np.abs(our_values / peer_values - 1).max():.2f} %",
        )


TABLES = {
    "means": print_means_table,
    "uniform": print_uniformity_table,
    "weights": print_weights_table,
    "nuisance": print_nuisance_table,
    "nuisance_power": print_nuisance_power_table,
    "power": print_power_table,
    "cells": print_cells_table,
    "falkon": print_falkon_table,
}

if __name__ == "__main__":
    for argument in sys.argv[1:] or ("means", "uniform", "power"):
        name, *trial_count = argument.split("=")
        TABLES[name](*map(int, trial_count))
