# The raw files that the samples need, and the command of the download jobs.
import hashlib
import json
import shlex
import shutil
import sys

from tymbal.study.datasets.manifest import RECIPE_DIGEST_PATH, describe_pending_downloads

CMSSW_RECIPE = [str(ROOT / "resources/cmssw" / name) for name in ("towers.sh", "towers_cfg.py")]
CMSSW_TEXTS = [CONFIG.downloads.cmssw_image, *(Path(file).read_text() for file in CMSSW_RECIPE)]
CMSSW_DIGEST = hashlib.sha256("".join(CMSSW_TEXTS).encode()).hexdigest()
RAW_FILE_COUNTS = MANIFEST.count_raw_files(
    (sample, study.downloads) for study in (CONFIG, *VARIANT_CONFIGS.values()) for sample in study.samples.values()
)
try:
    if workflow.is_main_process and (NOTICE := describe_pending_downloads(RAW_FILE_COUNTS, CMSSW_DIGEST)):
        print(f"{NOTICE}. downloads.raw_files limits each record.", file=sys.stderr)
except InputError as error:
    exit_with_error(error)

DERIVED_NAMES = [Path(path).name for source in MANIFEST.derived.values() for path in source.files.values()]
# Snakemake looks for Apptainer even in a dry run, which should work on any machine.
HAS_APPTAINER = shutil.which("apptainer") or shutil.which("singularity")
CMSSW_IMAGE = None if not HAS_APPTAINER and workflow.output_settings.dryrun else CONFIG.downloads.cmssw_image
workflow.register_resource("raw_files", CONFIG.downloads.at_once)


# Snakemake reruns no job for a param whose function takes `output`. So a mirror or a new path fetches nothing again.
def build_fetch_command(wildcards, output):
    """Build the shell command of `tymbal.study.datasets.fetch`, up to the name of its step."""
    settings = json.dumps(serialize_settings(CONFIG.downloads))
    return shlex.join([sys.executable, "-P", "-m", "tymbal.study.datasets.fetch", str(MANIFEST_FILE), settings])


def get_raw_file_count(wildcards, output):
    """Return the number of raw files that the samples need of `wildcards.record`."""
    return RAW_FILE_COUNTS.get(MANIFEST.get_record(wildcards.record), 0)


def get_event_type(wildcards):
    """Return `simulation` or `data`, for the events of `wildcards.record`."""
    return "simulation" if MANIFEST.get_record(wildcards.record).simulation else "data"
