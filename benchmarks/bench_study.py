"""The workflow's own cost

What the study adds to Snakemake, which is timed on a workflow of one rule: so a ratio of 1 is the best possible. A dry
run is all that comes before the first job. Each variant has Snakemake parse the rules once more. The last row runs
three jobs that have almost nothing to do, beside three Python scripts that only import NumPy.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, measure_command

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "1", "--quiet", "all"]
STUDY = [*SNAKEMAKE, "--snakefile", Path(__file__).parents[1] / "Snakefile"]
BARE = """
rule bare:
    output: touch("{name}.txt")
    script: "bare.py"
"""


def measure_run_seconds(directory, *command):
    return min(measure_command(*command, "--directory", directory)[0] for _ in range(2))


def run():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "Snakefile").write_text(BARE)
        (directory / "bare.py").write_text("import numpy")
        for index in range(2000):
            np.save(directory / f"run{index}.npy", np.ones((100 if index == 0 else 1, 18, 14), np.uint16))
        snakemake_command = [*SNAKEMAKE, "--snakefile", directory / "Snakefile"]

        def measure_study(config, *arguments):
            (directory / "config.json").write_text(json.dumps(config))
            return measure_run_seconds(directory, *STUDY, "--configfile", directory / "config.json", *arguments)

        baseline_seconds = measure_run_seconds(directory, *snakemake_command, "--dry-run", "a.txt")
        variants = {f"v{epochs}": {"students": {"lgn": {"epochs": epochs}}} for epochs in range(1, 11)}
        for case, config in {
            "the default study": {"seed": 0},
            "`full`": {"preset": "full"},
            "2,000 input files": {"samples": {"zerobias": {"files": ["run*.npy"]}}},
            "10 variants": {"variants": variants},
        }.items():
            yield Row(
                f"Dry run, {case}", "s", measure_study(config, "--dry-run"), "Snakemake, one rule", baseline_seconds
            )

        samples = {sample: {"files": ["run0.npy"]} for sample in ("zerobias", "tt_hadronic")}
        config = {"samples": samples, "trigger": {"signals": ["tt_hadronic"]}}
        seconds = measure_study(config, "--forceall", "results/default/scores/total-et/zerobias.test.npy")
        baseline_seconds = measure_run_seconds(directory, *snakemake_command, "--forceall", "a.txt", "b.txt", "c.txt")
        yield Row("Three jobs on 100 images", "s", seconds, "Snakemake, empty scripts", baseline_seconds)
