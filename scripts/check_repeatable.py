"""Check that the smoke study gives the same tables on two cores as on one, also when it is killed and run again."""

import os
import random
import shutil
import signal
import subprocess
import threading
from pathlib import Path

from studies import (
    build_smoke_command,
    compare_tables,
    create_parser,
    create_study_directory,
    run_command,
    run_reference_study,
)


def run_and_kill(command: list[str], directory: Path, job_count: int, delay_s: float, with_jobs: bool) -> None:
    """Send SIGKILL `delay_s` seconds after `job_count` jobs have finished: to Snakemake alone, or to its jobs too."""
    with (
        (directory / "output.txt").open("a") as output,
        subprocess.Popen(
            command, cwd=directory, stdout=output, stderr=subprocess.PIPE, text=True, process_group=0
        ) as process,
    ):
        timer = threading.Timer(delay_s, os.killpg if with_jobs else os.kill, (process.pid, signal.SIGKILL))
        for line in process.stderr:
            output.write(line)
            if line.startswith("Finished jobid") and (job_count := job_count - 1) == 0:
                timer.start()
        timer.cancel()
    if process.returncode not in (0, -signal.SIGKILL):
        raise SystemExit(f"The study exited with an error before SIGKILL. See {output.name}.")
    print(f"killed {'with its jobs' if with_jobs else 'alone'}" if process.returncode else "finished first", flush=True)


parser = create_parser(__doc__)
parser.add_argument("--kills", type=int, nargs="+", default=[0, 8], help="The kill count of each run.")
parser.add_argument("--seed", type=int, default=0, help="The seed of the kill times.")
arguments = parser.parse_args()
rng = random.Random(arguments.seed)
command = build_smoke_command(*arguments.targets, "--cores", "2")
for kill_count in arguments.kills:
    directory = create_study_directory(arguments.work_directory, f"killed-{kill_count}-times")
    shutil.rmtree(directory / "results", ignore_errors=True)
    for kill_index in range(kill_count):
        run_and_kill(
            command, directory, rng.randint(1, 100 // kill_count + 1), rng.uniform(0, 4), with_jobs=kill_index % 2 == 0
        )
    run_command(command, directory)
    compare_tables(
        directory, run_reference_study(arguments.work_directory, arguments.targets), is_complete=not arguments.targets
    )
