# The config, and the names that every stage uses.
import argparse
import os
import re
import shlex
import sys
from pathlib import Path

import tymbal
from tymbal.calo.settings import LIBRARY_PROCESSES
from tymbal.core.errors import InputError, require
from tymbal.core.settings import serialize_settings
from tymbal.drift.hybrid.settings import INPUT_BITS
from tymbal.io.config_file import read_config
from tymbal.io.splits import SPLITS
from tymbal.study.code_digest import compute_code_digest
from tymbal.study.config.loading import load_studies
from tymbal.study.config.names import CONTROLS, SEED_PATTERN, TEACHER, parse_training_name
from tymbal.study.datasets.manifest import load_manifest
from tymbal.study.job import list_failures
from tymbal.study.resume import acquire_run_lock, remove_orphaned_jobs
from tymbal.study.reuse import ResultResolver, list_rule_names


def check_command_line():
    """Refuse a repeated flag, of which Snakemake keeps only the last, and a key that a config file sets twice."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--profile", "--workflow-profile", action="append", default=[])
    parser.add_argument("--configfile", "--configfiles", action="append", nargs="*", default=[])
    parser.add_argument("--config", "-C", action="append", nargs="*", default=[])
    flags = parser.parse_known_args()[0]
    require(len(flags.configfile) < 2, "--configfile is given twice. Name all files after one.")
    require(len(flags.config) < 2, "--config is given twice. Write all settings after one.")
    for file in workflow.configfiles:
        read_config(file)
    # --config and --configfile together replace both of a profile's keys. Its preset still applies.
    for name in (Path(profile).name for profile in flags.profile):
        if (ROOT / "profiles" / name / "preset.yaml").exists():
            config.setdefault("preset", name)
    # Jobs on a cluster read the Snakefile again, with this environment and no profile.
    if workflow.is_main_process:
        os.environ.update(TYMBAL_PRESET=str(config.get("preset", "default")))
    config.setdefault("preset", os.environ.get("TYMBAL_PRESET", "default"))


def exit_with_error(message):
    """Print `message` as an input error, and exit with status 2."""
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def create_symlink(name, target):
    """Make the path `name` a symbolic link to `target`, and return it."""
    path = Path(name)
    if path.resolve() != Path(target).resolve():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)
    return path


def match_names(names):
    """Build the wildcard pattern that matches exactly `names`."""
    return "|".join(map(re.escape, names)) or "(?!)"


def match_trainings(models):
    """Build the wildcard pattern that matches the names `models`, each also as `NAME.seedN`."""
    return f"(?:{match_names(models)}){SEED_PATTERN}"


IS_MODULE = ROOT.resolve() != Path(workflow.basedir).resolve()
# variants.smk loads the Snakefile again for each variant, and passes its name and settings under this key.
VARIANT, CONFIG = config.pop("_variant", (None, None))
VARIANT_CONFIGS = {}
MANIFEST_FILE = ROOT / "resources/downloads.yaml"
try:
    if not VARIANT:
        if not IS_MODULE:
            check_command_line()
        CONFIG, VARIANT_CONFIGS = load_studies(ROOT / "config", config)
    MANIFEST = load_manifest(MANIFEST_FILE, CONFIG.downloads)
    SAMPLES = {name: MANIFEST.resolve_sample(sample, CONFIG.downloads) for name, sample in CONFIG.samples.items()}
except InputError as error:
    exit_with_error(error)

RESULTS = CONFIG.results_directory
TRIGGER = CONFIG.trigger
MAIN_ENV = str(ROOT / "envs/main.yaml")
# The long chains of jobs start first, and the short jobs fill the remaining cores.
TEACHER_PRIORITY = 2
STUDENT_PRIORITY = 1
HYBRID_NETWORKS = [f"hybrid-{name}" for name in INPUT_BITS]
UNSPLIT_SAMPLES = [name for name, sample in SAMPLES.items() if sample.files and name not in TRIGGER.training_samples]

# Each wildcard name has one meaning, so that exactly one rule produces each file.
WILDCARD_PATTERNS = {
    "simulated_sample": match_names(name for name, sample in SAMPLES.items() if sample.is_simulated),
    "file_sample": match_names(name for name, sample in SAMPLES.items() if sample.paths and name not in UNSPLIT_SAMPLES),
    "unsplit_sample": match_names(UNSPLIT_SAMPLES),
    "split": match_names(SPLITS),
    "process": match_names(LIBRARY_PROCESSES),
    "student": match_trainings(CONFIG.students),
    "trained_student": match_trainings(name for name, student in CONFIG.students.items() if not student.file),
    "user_student": match_names(name for name, student in CONFIG.students.items() if student.file),
    "baseline": match_trainings(CONFIG.baselines),
    "network": match_trainings([*CONFIG.baselines, *HYBRID_NETWORKS]),
    "scorer": match_trainings([TEACHER, *CONFIG.students, *CONTROLS]),
    "shard": r"\d+",
    "shard_count": r"\d+",
}
RESOLVER = ResultResolver(RESULTS, WILDCARD_PATTERNS)


wildcard_constraints:
    **WILDCARD_PATTERNS,


# Other environments import tymbal from a directory that holds nothing else, so they never see this one's packages.
PACKAGE = Path(tymbal.__file__).parent
LIBRARY = create_symlink(".snakemake/library/tymbal", PACKAGE).parent
# Snakemake runs a copy of each conda file's post-deploy script, which finds the pins and the package by these.
os.environ.update(TYMBAL_ENVS=str(ROOT / "envs"), TYMBAL_LIBRARY=str(LIBRARY.absolute()))

# Snakemake starts a script with the path of its Python unquoted. A link gives that a path without spaces.
if re.search(r"[^\w/.@%+=:,-]", sys.executable):
    sys.executable = str(create_symlink(".snakemake/python", sys.prefix) / Path(sys.executable).relative_to(sys.prefix))

# Snakemake gives each job its share of the cores in OMP_NUM_THREADS, which Numba and Polars do not read.
shell.prefix(
    'set -euo pipefail; export NUMBA_NUM_THREADS="$OMP_NUM_THREADS" POLARS_MAX_THREADS="$OMP_NUM_THREADS"; '
)

if workflow.is_main_process:
    acquire_run_lock(Path.cwd())


onstart:
    remove_orphaned_jobs(RESULTS)


onerror:
    print(*(line for file in log for line in list_failures(file)), sep="\n", file=sys.stderr)


def reuse(item):
    """Wrap the input `item`, so that a variant reads the baseline's file wherever its own would be the same."""
    return (lambda wildcards: RESOLVER.resolve_input(item, wildcards.items())) if VARIANT else item


def track_script(name):
    """Return the param that reruns a job when the code or libraries that the script `name` imports change."""
    return lambda wildcards: compute_code_digest(ROOT / f"workflow/scripts/{name}.py")


def track_modules(pattern):
    """Return the same param for the modules of the tymbal package that match the glob `pattern`."""
    return lambda wildcards: compute_code_digest(*sorted(PACKAGE.glob(pattern)))


def get_figure_paths(name):
    """Return the paths of the figure `name` by suffix: its two formats, and its numbers."""
    return {suffix: RESULTS / f"figures/{name}.{suffix}" for suffix in ("pdf", "png", "csv")}


def list_test_scores(models):
    """List the score files of `models` for the background and the signals."""
    return [RESULTS / f"scores/{model}/{sample}.test.npy" for model in models for sample in TRIGGER.test_samples]


def list_model_files(model):
    """List the file that defines `model`, then the files that it reads. A plain cut has none."""
    if model == TEACHER and CONFIG.teacher.file:
        return [CONFIG.teacher.file, *CONFIG.teacher.reads]
    return [] if model in CONTROLS else [RESULTS / f"models/{model}.tymbal"]


def build_python_command(python):
    """Build the shell command that runs `python`, of another environment, with tymbal importable."""
    return f"PYTHONPATH={shlex.quote(str(LIBRARY))} {shlex.quote(python)}"
