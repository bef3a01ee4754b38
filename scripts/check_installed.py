"""Check a wheel of HEAD in a clean environment: the study and each command run, and modify no installed file."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from studies import create_parser, run_command, run_reference_study

ROOT = Path(__file__).absolute().parents[1]
COMMANDS = """
images {results}/images/zerobias.validation.h5 -o images.npy
teach images.npy --epochs 1 -o teacher.tymbal
score teacher.tymbal images.npy -o scores.npy
distill images.npy scores.npy --kind compact --max-luts 100 -o student.tymbal
score student.tymbal {results}/images/tt_hadronic.test.h5 -o signal.npy
evaluate scores.npy signal.npy
rate student.tymbal images.npy --rate 1000
export student.tymbal --to vhdl -o vhdl
synth student.tymbal
resources top_csynth.rpt
drift-simulate --seconds 20 -o run.dat
drift run.dat -o events.csv
drift-display run.dat -o display.png
compare events.csv events.csv --columns t_1,theta --toys 20
calibrate events.csv --columns t_1,theta -o calibration.tymbal
monitor calibration.tymbal events.csv
"""


def read_package_files(package: Path) -> dict[Path, bytes]:
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package): path.read_bytes() for path in files}


def list_commands(executable: Path) -> set[str]:
    return set(
        re.findall(r"^  ([a-z][a-z-]*)  ", subprocess.check_output([executable, "--help"], text=True), re.MULTILINE)
    )


arguments = create_parser(__doc__).parse_args()
work_directory, uv = arguments.work_directory, [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
python, tymbal = work_directory / "venv/bin/python", work_directory / "venv/bin/tymbal"
if not python.exists():
    subprocess.run(["git", "clone", "--quiet", ROOT, work_directory / "clone"], check=True)
    subprocess.run([*uv, "build", "--wheel", "--out-dir", work_directory, work_directory / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "venv", work_directory / "venv"], check=True)
    subprocess.run(["bash", ROOT / "envs/install.sh", python, *work_directory.glob("*.whl")], check=True)
    url = f"git+{(work_directory / 'clone').as_uri()}"
    subprocess.run(
        [*uv, "pip", "install", "--python", python, "--no-deps", "--target", work_directory / "git", url], check=True
    )

os.environ["XDG_CACHE_HOME"] = str(work_directory / "cache")
# Nothing ever runs in the copy that was installed from the git URL.
(package,), original_files = (
    work_directory.glob("venv/lib/*/site-packages/tymbal"),
    read_package_files(work_directory / "git/tymbal"),
)
results, command_directory = (
    run_reference_study(work_directory, arguments.targets, python) / "results/smoke",
    work_directory / "commands",
)
shutil.rmtree(command_directory, ignore_errors=True)
command_directory.mkdir()
report_script = "from tests.hardware.synthesis.test_reports import SUMMARY; print(SUMMARY)"
(command_directory / "top_csynth.rpt").write_bytes(
    subprocess.check_output([sys.executable, "-c", report_script], cwd=ROOT)
)
command_lines = [shlex.split(line.format(results=shlex.quote(str(results)))) for line in COMMANDS.strip().splitlines()]
for tokens in command_lines:
    run_command([str(tymbal), *tokens], command_directory)

if untested_commands := list_commands(tymbal) - {"run", *(tokens[0] for tokens in command_lines)}:
    sys.exit(f"Add a line to COMMANDS for {', '.join(sorted(untested_commands))}.")
if changed_files := {path for path, _ in read_package_files(package).items() ^ original_files.items()}:
    sys.exit(f"{package} differs from a fresh install in {', '.join(sorted(map(str, changed_files)))}.")
if not any((work_directory / "cache").rglob("*.nbc")):
    sys.exit("No compiled kernel was cached.")
print(
    f"The study and {len(command_lines)} commands ran. The package's {len(original_files)} files match a git install."
)
