"""Running the smoke study, or a part of it, in a directory."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SMOKE_COMMAND = [Path(sys.executable).with_name("tymbal"), "run", "--cores", "2", "--profile", "profiles/smoke"]


def run_study(directory, *arguments, status=0, command=SMOKE_COMMAND):
    process = subprocess.run([*command, *arguments], cwd=directory, capture_output=True, text=True)
    assert process.returncode == status, process.stderr[-3000:]
    return process.stdout + process.stderr


def parse_jobs(output):
    """Parse the jobs in Snakemake's `output`, identified by their logs. A variant's are `VARIANT:LOG`."""
    matches = re.findall(r"^ +log: .*?(?:variants/([\w-]+)/)?logs/(.+)\.log$", output, re.MULTILINE)
    return {f"{variant}:{log}" if variant else log for variant, log in matches}


def list_planned_jobs(directory, *arguments):
    return parse_jobs(run_study(directory, "--dry-run", *arguments))
