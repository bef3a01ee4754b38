"""Validate the histogram monitor, beside AutoDQM's beta-binomial test and PCA.

    python benchmarks/validate_histograms.py [--cms cms_pixel_charge.csv] [--seeds 5] [--test-size 2000]

The CMS part needs the table of pixel cluster charge that docs/histograms.md names. The other part is simulated.
"""

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from scipy import special, stats

from tymbal.core.arrays import Array
from tymbal.monitor.calibrate_histograms import calibrate_histograms
from tymbal.monitor.judge import Judge

MAP_SHAPE = 18, 14
AUTODQM_TOLERANCE, AUTODQM_CUT = 0.01, 10
AUTODQM_MAX_REFERENCE_COUNT = 8


def compute_beta_binomial_scores(references: Array, counts: Array) -> tuple[Array, Array]:
    """Compute AutoDQM's chi-squared per bin and maximum pull for `counts`, against each run's summed `references`.

    This follows plugins/beta_binomial.py of AutoDQM at commit 051ce2f. It flags a histogram if either exceeds 10.
    """
    entries = counts.sum(axis=1, keepdims=True)
    likelihood_ratios = np.zeros_like(counts)
    for reference in references:
        # Scaling the reference down keeps its precision from exceeding the tolerance.
        scale = (1 + (reference * AUTODQM_TOLERANCE**2) ** 2) ** -0.5
        alpha = np.round(reference * scale) + 1
        beta = np.round(reference.sum() * scale) - alpha + 2
        compute_log_pmf = partial(stats.betabinom.logpmf, n=entries, a=alpha, b=beta)
        mean = entries * reference / reference.sum()
        peak = np.maximum(compute_log_pmf(np.floor(mean)), compute_log_pmf(np.ceil(mean)))
        likelihood_ratios += np.exp(compute_log_pmf(counts) - peak).clip(1e-300, 1) / len(references)
    bin_counts = np.count_nonzero(counts + references.sum(axis=0), axis=1)
    squared_pulls = special.ndtri(likelihood_ratios.clip(max=1) / 2) ** 2
    global_p = -np.expm1(bin_counts * np.log1p(-likelihood_ratios.min(axis=1).clip(max=1 - 1e-16)))
    return squared_pulls.sum(axis=1) / bin_counts, -special.ndtri(global_p / 2)


def compute_pca_scores(reference: Array, counts: Array, component_count: int) -> Array:
    """Compute the squared residual of the frequencies of `counts` outside the components, times the entries."""
    frequencies = reference / reference.sum(axis=1, keepdims=True)
    mean = frequencies.mean(axis=0)
    components = np.linalg.svd(frequencies - mean, full_matrices=False)[2][:component_count]
    offsets = counts / counts.sum(axis=1, keepdims=True) - mean
    return ((offsets - offsets @ components.T @ components) ** 2).sum(axis=1) * counts.sum(axis=1)


def measure_rate[T](function: Callable[[], T], count: int) -> tuple[T, float]:
    """Return the result of `function`, and `count` divided by its CPU time in seconds."""
    start = time.process_time()
    return function(), count / (time.process_time() - start)


def compare_methods(label: str, reference: pl.DataFrame, test: pl.DataFrame, is_bad: Array) -> list[tuple[str, ...]]:
    """Print each method's results on `test`, with the columns run, lumi and counts. Return our diagnoses."""
    judge = Judge(calibrate_histograms([reference]))
    verdicts, rate = measure_rate(lambda: judge.feed(test), len(test))
    reference_counts, counts = (frame["counts"].to_numpy().reshape(len(frame), -1) * 1.0 for frame in (reference, test))
    runs = reference["run"].to_numpy()
    run_sums = np.array([reference_counts[runs == run].sum(axis=0) for run in np.unique(runs)])
    run_sums = run_sums[-AUTODQM_MAX_REFERENCE_COUNT:]
    (chi_squared, max_pulls), autodqm_rate = measure_rate(
        lambda: compute_beta_binomial_scores(run_sums, counts), len(test)
    )
    results = [
        ("tymbal", np.array([verdict.z for verdict in verdicts]), np.array([v.alarm for v in verdicts]), rate),
        ("beta-binomial chi2", chi_squared, np.maximum(chi_squared, max_pulls) > AUTODQM_CUT, autodqm_rate),
        ("beta-binomial pull", max_pulls, np.maximum(chi_squared, max_pulls) > AUTODQM_CUT, autodqm_rate),
    ]
    for component_count in (3, 6, 10):
        scores, rate = measure_rate(partial(compute_pca_scores, reference_counts, counts, component_count), len(test))
        threshold = np.quantile(compute_pca_scores(reference_counts, reference_counts, component_count), 0.999)
        results.append((f"PCA, {component_count} components", scores, scores > threshold, rate))
    for method, scores, is_flagged, rate in results:
        power = np.mean(scores[is_bad] > np.quantile(scores[~is_bad], 0.99))
        print(
            f"{label:22} {method:20} own threshold: bad {is_flagged[is_bad].mean():6.1%}, "
            f"good {is_flagged[~is_bad].mean():7.2%}; at 1 % of good: bad {power:6.1%}; {rate:9,.0f} histograms/s"
        )
    return [verdict.diagnosis for verdict in verdicts]


def validate_cms(path: str) -> None:
    """Compare the methods on several splits of the CMS table `path`. Labels only select the reference and the test."""
    table = pl.read_csv(path).sort("run", "lumi")
    frame = table.select("run", "lumi", counts=pl.concat_arr(pl.col(r"^bin_\d+$")))
    is_good, runs, lumis = (table["y"] == 1).to_numpy(), table["run"].to_numpy(), table["lumi"].to_numpy()
    positions = table.select((pl.int_range(pl.len()) / pl.len()).over("run", "y")).to_series().to_numpy()
    splits = {
        "first half": positions < 1 / 2,
        "second half": positions >= 1 / 2,
        "first third": positions < 1 / 3,
        "middle half": abs(positions - 1 / 2) < 1 / 4,
        "first 60 %": positions < 0.6,
        "first 40 %": positions < 0.4,
        "last third": positions >= 2 / 3,
        "even lumisections": lumis % 2 == 0,
        "alternate blocks of 50": lumis // 50 % 2 == 0,
        "random 20 %": np.random.default_rng(1).random(len(table)) < 0.2,
    }
    splits |= {f"without run {run}": runs != run for run in np.unique(runs[is_good])}
    for label, is_selected in splits.items():
        is_reference = is_good & is_selected
        compare_methods(label, frame.filter(is_reference), frame.filter(~is_reference), ~is_good[~is_reference])


def simulate_occupancies(generator: np.random.Generator, run_count: int, entries: float) -> tuple[pl.DataFrame, Array]:
    """Return the keys and the expected counts of `run_count` runs of 100 occupancy maps of about `entries`.

    The luminosity falls in each run and changes the eta profile. Runs differ in a phi modulation, and by 1 % per bin.
    """
    phi, eta = np.meshgrid(np.linspace(0, 2 * np.pi, MAP_SHAPE[0]), np.linspace(-1, 1, MAP_SHAPE[1]), indexing="ij")
    means = []
    for _ in range(run_count):
        luminosity = generator.uniform(0.9, 1.4) * np.exp(-np.arange(100) / 200)[:, None, None]
        gains = np.exp(generator.normal(0, 0.04) * np.cos(phi) + generator.normal(0, 0.01, MAP_SHAPE))
        means.append(entries / phi.size * luminosity * gains * np.exp((0.5 + 0.4 * luminosity) * (eta**2 - 0.4)))
    keys = {"run": np.repeat(np.arange(run_count), 100), "lumi": np.tile(np.arange(1, 101), run_count)}
    return pl.DataFrame(keys), np.concatenate(means)


def validate_occupancies(seed: int, test_size: int, entries: float) -> None:
    """Compare the methods on new simulated runs of `test_size` maps, of which every tenth has a local fault."""
    generator = np.random.default_rng(seed)
    keys, means = simulate_occupancies(generator, 8, entries)
    reference = keys.with_columns(pl.Series("counts", generator.poisson(means)))
    keys, means = simulate_occupancies(generator, test_size // 100, entries)
    is_bad = np.arange(len(keys)) % 10 == 0
    kinds = {}
    for number, row in enumerate(np.flatnonzero(is_bad)):
        kinds[row], factor, size = [("dead", 0, 1), ("hot", 3, 1), ("low", 0.5, 3)][number % 3]
        phi, eta = (generator.integers(bin_count - size + 1) for bin_count in MAP_SHAPE)
        means[row, phi : phi + size, eta : eta + size] *= factor
    test = keys.with_columns(pl.Series("counts", generator.poisson(means)))
    diagnoses = compare_methods(f"maps {entries:,.0f}, seed {seed}", reference, test, is_bad)
    print(f"  correct diagnoses: {np.mean([kind in diagnoses[row] for row, kind in kinds.items()]):.1%}")


def main() -> None:
    """Run the validations that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cms", help="The CMS table of pixel cluster charge.")
    parser.add_argument("--seeds", type=int, default=5, help="The number of simulated references at each occupancy.")
    parser.add_argument("--test-size", type=int, default=2000, help="The number of simulated maps to test per seed.")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.cms:
        validate_cms(arguments.cms)
    for entries in (10_000, 200_000):
        for seed in range(100, 100 + arguments.seeds):
            validate_occupancies(seed, arguments.test_size, entries)


if __name__ == "__main__":
    main()
