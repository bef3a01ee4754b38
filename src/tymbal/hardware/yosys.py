"""Runs Yosys from the pyosys wheel, and parses the cells of the netlists that it writes."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

from tymbal.core.errors import InputError, TymbalError, require, require_file
from tymbal.hardware.design import HardwareDesign

FLATTEN_COMMANDS = ("setattr -mod -unset keep_hierarchy", "flatten -noscopeinfo")
# Yosys exits its process on an error, so it runs in a subprocess.
_LAUNCH_SCRIPT = "from pyosys import libyosys; libyosys.run_pass('script run.ys')"
_END_MARKER = "tymbal-done"


@dataclass(frozen=True)
class NetlistCell:
    """A cell instance in a netlist that Yosys wrote."""

    type: str
    pins: dict[str, str]
    """The net on each pin."""


def locate_pyosys_file(name: str) -> Path:
    """Return the path of the file `name` in the pyosys package."""
    return Path(str(distribution("pyosys").locate_file(f"pyosys/{name}")))


def _wait_for_process(process: subprocess.Popen[bytes], work_directory: Path, source: object) -> Path:
    """Wait for the Yosys `process`, and return `work_directory` if it succeeded. Errors name `source`."""
    status = process.wait()
    if status < 0:
        raise TymbalError(f"{source}: Yosys was killed by signal {-status}. It may have run out of memory.")
    log = (work_directory / "run.log").read_text(errors="replace").strip()
    if status:
        cause = next((line for line in log.splitlines() if "ERROR" in line), log.rpartition("\n")[2])
        if re.search(r"source\d+\.v|simulation_harness", cause):
            raise InputError(
                f"{source}: its Verilog is damaged, or does not match design.json ({cause}). Export it again."
            )
        raise TymbalError(f"{source}: Yosys failed: {cause}")
    # Yosys ignores a failed write. The log is on the same disk as its other files, and is written last.
    if not log.endswith(_END_MARKER):
        raise TymbalError(
            f"{work_directory.parent}: Yosys's files are truncated. Free some space there, or set TMPDIR."
        )
    return work_directory


@contextmanager
def _start_script(files: Mapping[str, bytes], commands: Iterable[str], source: object) -> Iterator[Callable[[], Path]]:
    """Start Yosys on `commands` in a temporary directory that holds `files`, and yield a function that waits for it."""
    script = "\n".join([*commands, f"log {_END_MARKER}\n"])
    with tempfile.TemporaryDirectory(prefix="tymbal-") as temporary_directory:
        work_directory = Path(temporary_directory)
        for name, content in {**files, "run.ys": script.encode()}.items():
            (work_directory / name).write_bytes(content)
        # Yosys inserts the path of TMPDIR, unquoted, in the commands that it runs.
        environment = os.environ | {"TMPDIR": "."}
        with (
            (work_directory / "run.log").open("w") as log,
            subprocess.Popen(
                [sys.executable, "-c", _LAUNCH_SCRIPT], cwd=work_directory, env=environment, stdout=log, stderr=log
            ) as process,
        ):
            try:
                yield partial(_wait_for_process, process, work_directory, source)
            finally:
                process.kill()


def start_yosys(
    directory: Path, design: HardwareDesign, commands: Iterable[str]
) -> AbstractContextManager[Callable[[], Path]]:
    """Start `commands` on the Verilog of `design` in `directory`. Leaving the block stops Yosys and removes its files.

    The context value is a function that waits for Yosys, and returns the directory that the commands wrote to.
    """
    require(design.sources, f"{directory}: holds no Verilog. Export with --to verilog.")
    # Copies with fixed names keep the user's paths out of the script.
    files = {
        f"source{index}.v": require_file(directory / source).read_bytes() for index, source in enumerate(design.sources)
    }
    return _start_script(files, [*(f"read_verilog {name}" for name in files), *commands], directory)


def convert_rtlil_to_verilog(text: str) -> str:
    """Convert the RTLIL `text`, such as Amaranth writes, to Verilog. It may instantiate undefined modules."""
    commands = ("read_rtlil design.il", "proc -nomux -norom", "memory_collect", "write_verilog -noattr design.v")
    with _start_script({"design.il": text.encode()}, commands, "RTLIL") as wait_for_yosys:
        return (wait_for_yosys() / "design.v").read_text()


def parse_cell(line: str) -> NetlistCell:
    """Parse a `.subckt` `line` of a BLIF file."""
    _, cell_type, *pins = line.split()
    return NetlistCell(cell_type, dict(pin.split("=", 1) for pin in pins))
