"""`python -m benchmarks.validate_drift`: the tables of docs/drift.md, from the real runs and from simulation."""

import sys

from benchmarks.harness import DATA
from tymbal.drift.hits import compute_t0_ns
from tymbal.drift.pipeline import find_stubs, read_run
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.reconstruct.validation import (
    BEAM_GAP_NS,
    compute_beam_metrics,
    compute_cosmic_metrics,
    randomize_event_times,
)
from tymbal.drift.reference import Clusters, fit_reference_segments
from tymbal.drift.settings import Geometry, Reconstruction
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.study.experiments.drift_reconstruction import METHODS, match_methods

GEOMETRY = Geometry()
SEED, SECONDS = 2027, 300


def reconstruct_stubs(hits, method):
    """Find the stubs of the time-ordered `hits` by `method`."""
    return find_stubs(select_candidate_hits(hits, GEOMETRY)[0], Reconstruction(method=method))


def generate_cosmic_rows():
    """Yield the header and the rows of the table of run 591."""
    yield "Run 591", "Method", "Clusters", "With a stub", "Purity", "t0 width / reference's", "Worst pair", "`good`"
    all_hits = read_run(DATA / "drift" / "run591.dat").hits
    half = len(all_hits) // 2
    for name, hits in (("Whole", all_hits), ("First half", all_hits[:half]), ("Second half", all_hits[half:])):
        for method in METHODS:
            stubs = reconstruct_stubs(hits, method)
            metrics = compute_cosmic_metrics(stubs, hits, GEOMETRY)
            percentages = (f"{metrics[key]:.1%}" for key in ("with_stub", "purity"))
            widths = (f"{metrics[key]:.3f}" for key in ("width_ratio", "worst_width_ratio"))
            yield name, method, f"{metrics['clusters']:,}", *percentages, *widths, f"{stubs['good'].mean():.0%}"


def generate_beam_rows():
    """Yield the header and the rows of the table of the test-beam runs."""
    yield "Run", "Method", "Stubs", "Number", "Of the reference's", "t0 median (ns)", "t0 width (ns)", "Beyond 30 ns"
    for run in (260, 261):
        hits, true_ticks = randomize_event_times(read_run(DATA / "drift" / f"lemma_{run}.txt").hits, SEED)
        segment_t0_ns = fit_reference_segments(Clusters.from_hits(hits, BEAM_GAP_NS), GEOMETRY).t0_ns
        t0_by_selection = {("reference", "all"): segment_t0_ns}
        for method in METHODS:
            stubs = reconstruct_stubs(hits, method)
            masks = {"`good`": stubs["good"], "four hits": stubs["n_hits"] == 4, "three hits": stubs["n_hits"] == 3}
            t0_by_selection |= {(method, kind): compute_t0_ns(stubs[mask]) for kind, mask in masks.items()}
        for names, times in t0_by_selection.items():
            count, fraction, median, width, tail = compute_beam_metrics(times, true_ticks, len(segment_t0_ns)).values()
            yield run, *names, f"{count:,}", f"{fraction:.0%}", f"{median:.1f}", f"{width:.2f}", f"{tail:.2%}"


def generate_simulation_rows():
    """Yield the header and the rows of the table of simulated runs."""
    yield "Noise", "Method", "Efficiency", "Of exhaustive", "Fake", "Mistimed", "t0 (ns)", "x0 (mm)", "Angle (mrad)"
    for factor in (1, 10):
        simulation = ChamberSimulation(noise_hz=factor * ChamberSimulation.noise_hz)
        metrics_by_method = {
            name: match.compute_metrics()
            for name, match in match_methods(SECONDS, SEED, simulation, Reconstruction()).items()
        }
        for method, metrics in metrics_by_method.items():
            _, efficiency, fake, mistimed, t0, x0, theta = metrics.values()
            percentages = (
                f"{efficiency:.1%}",
                f"{efficiency / metrics_by_method['exhaustive']['efficiency']:.1%}",
                f"{fake:.2%}",
            )
            yield f"x{factor}", method, *percentages, f"{mistimed:.1%}", f"{t0:.1f}", f"{x0:.2f}", f"{theta:.0f}"


def print_table(rows):
    """Print the iterator `rows`, whose first item is the header, as a Markdown table."""
    header = next(rows)
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)).replace("%", " %") + " |")
    print()


if __name__ == "__main__":
    if DATA.is_dir():
        print_table(generate_cosmic_rows())
        print_table(generate_beam_rows())
    else:
        print("skipped the real runs: ../shared/data is absent", file=sys.stderr)
    print_table(generate_simulation_rows())
