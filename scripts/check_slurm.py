"""Check that the smoke study gives the same tables through a single-node Slurm as locally.

Run it as root, with Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The daemons have their own key and
config in a temporary directory, and their own network, in which there is nothing but loopback. Slurm ends any job that
takes more memory than its rule declares.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from studies import (
    build_smoke_command,
    compare_tables,
    create_parser,
    create_study_directory,
    run_command,
    run_reference_study,
)

CONFIG = """
ClusterName=tymbal
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={directory}/jobs.txt
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=2
JobAcctGatherParams=OverMemoryKill
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MinJobAge=3600
NodeName=localhost CPUs={cores} RealMemory=16000
PartitionName=all Nodes=localhost Default=YES
"""
# This Slurm has no accounting database, and its jobs start at once.
OPTIONS = "--slurm-status-command squeue --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2"


def start_slurm(directory: Path, core_count: int, stack: ExitStack, log: TextIO) -> None:
    """Start munged, slurmctld and slurmd with their files in `directory`. `stack` terminates them on exit."""
    subprocess.run(["hostname", "localhost"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # The C library resolves no name on a host whose only address is 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    subprocess.run(["mungekey", "--keyfile", directory / "munge.key"], check=True)
    (directory / "slurm.conf").write_text(CONFIG.format(directory=directory, cores=core_count))
    # Snakemake's plugin drops SLURM_CONF inside a job. Only this script's processes see the mount.
    subprocess.run(["mount", "--bind", directory, "/etc/slurm"], check=True)
    suffix_by_flag = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munged_command = [
        "munged",
        "--foreground",
        "--force",
        *(f"--{flag}={directory}/munge.{suffix}" for flag, suffix in suffix_by_flag.items()),
    ]
    for command in (munged_command, ["slurmctld", "-D"], ["slurmd", "-D"]):
        daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(daemon.terminate)
        time.sleep(2)
    stack.callback(subprocess.run, ["scancel", "--me"])
    subprocess.run(["srun", "--immediate=60", "true"], check=True)


def run_on_slurm(directory: Path, core_count: int, targets: list[str]) -> None:
    shutil.rmtree(directory / "results", ignore_errors=True)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        (directory / "daemons.txt").open("w") as log,
        ExitStack() as stack,
    ):
        start_slurm(Path(temporary_directory), core_count, stack, log)
        run_command(
            build_smoke_command(
                *targets, "--max-threads", str(core_count), "--profile", "profiles/slurm", *OPTIONS.split()
            ),
            directory,
        )
        state_counts = Counter(re.findall(r"JobState=(\w+)", Path(temporary_directory, "jobs.txt").read_text()))
    print(f"Slurm job states, including one probe job: {dict(state_counts)}")


parser = create_parser(__doc__)
parser.add_argument("--cores", type=int, default=2, help="The node's core count.")
parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
arguments = parser.parse_args()
directory = create_study_directory(arguments.work_directory, "slurm")
if arguments.inside:
    run_on_slurm(directory, arguments.cores, arguments.targets)
else:
    run_command(build_smoke_command("environments", "--cores", "1"), directory)
    subprocess.run(["unshare", "--net", "--uts", "--mount", sys.executable, *sys.argv, "--inside"], check=True)
    compare_tables(
        directory, run_reference_study(arguments.work_directory, arguments.targets), is_complete=not arguments.targets
    )
