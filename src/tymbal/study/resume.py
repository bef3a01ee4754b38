"""Recovery after a killed run. Snakemake alone asks for `--unlock`, and then for `--rerun-incomplete`.

Every run holds a shared `flock`, which the system releases when the run dies. A process that can acquire the lock
exclusively therefore knows that no other run is alive in its working directory.
"""

import fcntl
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from tymbal.core.atomic import remove_temporary_files

_JOB_VARIABLE = "TYMBAL_JOB_OF"


@cache
def _open_run_lock(directory: Path) -> int:
    """Open the lock file of the working directory `directory`. The descriptor stays open until the process ends."""
    (directory / ".snakemake").mkdir(parents=True, exist_ok=True)
    return os.open(directory / ".snakemake/tymbal.lock", os.O_RDWR | os.O_CREAT, 0o666)


def acquire_run_lock(directory: Path) -> bool:
    """Acquire the shared lock of the working directory `directory`, and return whether no other run holds it.

    On a file system without locks the result is false, and Snakemake's own checks apply.
    """
    is_only_run = False
    with suppress(OSError):
        descriptor = _open_run_lock(directory)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_only_run = True
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    return is_only_run


def remove_orphaned_jobs(results_directory: Path) -> None:
    """Kill the jobs that outlived a killed run in this directory, and remove their files in `results_directory`.

    Call this before the first job starts. It also marks this run's jobs, so that a later run can find them.
    """
    import psutil

    directory = Path.cwd()
    if acquire_run_lock(directory):
        process_and_ancestors = {psutil.Process(), *psutil.Process().parents()}
        for process in set(psutil.process_iter()) - process_and_ancestors:
            with suppress(psutil.Error):
                if process.environ().get(_JOB_VARIABLE) == str(directory):
                    process.kill()
        remove_temporary_files(results_directory, "**/*")
    os.environ[_JOB_VARIABLE] = str(directory)
