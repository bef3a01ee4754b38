"""The vendor flow in three steps, so that the second can run in a container that has no Python.

`prepare_vendor_run` writes a run directory, its `run.sh` runs the tools, and `read_vendor_cost` reads the reports.
"""

import re
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tymbal.core.atomic import write_directory_atomically
from tymbal.core.errors import InputError, TymbalError, require
from tymbal.hardware.design import DESIGN_FILE, load_design
from tymbal.hardware.rendering import render_template
from tymbal.hardware.settings import VitisSettings
from tymbal.hardware.synthesis.reports import read_report

_RUN_SCRIPT = "run.sh"
_VIVADO_REPORTS = ("utilization.rpt", "timing.rpt")


def _get_hls_report_names(top: str) -> tuple[str, str]:
    """Return the paths, relative to the run directory, of the synthesis and co-simulation reports of `top`."""
    solution = f"hls/{top}_prj/solution1"
    return f"{solution}/syn/report/{top}_csynth.xml", f"{solution}/sim/report/{top}_cosim.rpt"


def prepare_vendor_run(design_directory: str | Path, run_directory: str | Path, settings: VitisSettings) -> None:
    """Write `run_directory`, with the sources from `design_directory` and the scripts for the steps in `settings`.

    A design with no HLS project goes directly to Vivado.
    """
    design_directory = Path(design_directory)
    design = load_design(design_directory)
    require(design.hls_top or design.sources, f"{design_directory}: holds no HLS and no Verilog. Export with --to hls.")
    templates = {"clock.xdc": "clock.xdc", "vivado.tcl": "vivado.tcl", _RUN_SCRIPT: "vitis.sh"}
    # Stale reports of an earlier run are removed, so that they are not read as results of this run.
    outputs = [
        "run.log",
        "finished",
        *_VIVADO_REPORTS,
        *(_get_hls_report_names(design.hls_top) if design.hls_top else ()),
    ]
    # A run of the first release has no manifest. Its design.json distinguishes it from a user's run.sh.
    legacy_files = None if (Path(run_directory) / DESIGN_FILE).exists() else ()
    with write_directory_atomically(run_directory, _RUN_SCRIPT, legacy_files, reserved_files=outputs) as staging:
        shutil.copytree(design_directory / "vectors", staging / "vectors")
        design.save(staging)
        if design.hls_top:
            # A project that hls/build.sh created holds the reports of another run.
            shutil.copytree(design_directory / "hls", staging / "hls", ignore=shutil.ignore_patterns("*_prj"))
            templates |= {"hls/build_opt.tcl": "build_opt.tcl", "virtual_clock.xdc": "virtual_clock.xdc"}
        else:
            (staging / "rtl").mkdir()
            for index, source in enumerate(design.sources):
                shutil.copyfile(design_directory / source, staging / "rtl" / f"source{index}.v")
        for name, template in templates.items():
            (staging / name).write_text(render_template(template, design=design, **asdict(settings)))


def _read_vivado_cost(run_directory: Path, settings: VitisSettings) -> dict[str, Any]:
    """Merge Vivado's utilisation and timing reports in `run_directory`."""
    utilisation, timing = (asdict(read_report(run_directory / name)) for name in _VIVADO_REPORTS)
    timing = {key: value for key, value in timing.items() if value is not None}
    return utilisation | timing | {"routed": settings.place_and_route}


def _read_hls_results(run_directory: Path, top: str, settings: VitisSettings) -> dict[str, Any]:
    """Read the cycle counts, the passed checks and the estimate of the HLS function `top` in `run_directory`."""
    synthesis_name, cosimulation_name = _get_hls_report_names(top)
    estimate = asdict(read_report(run_directory / synthesis_name))
    if settings.cosimulate:
        path = run_directory / cosimulation_name
        if not (path.is_file() and re.search(r"^ *\| *Verilog *\| *Pass *\|", path.read_text(), re.MULTILINE)):
            raise TymbalError(f"{path}: co-simulation did not pass. No cost is reported.")
    return {
        "latency_cycles": estimate["latency_cycles"],
        "interval": estimate["interval"],
        "checks": ["C simulation", *["co-simulation"] * settings.cosimulate],
        "hls_estimate": estimate,
    }


def read_vendor_cost(run_directory: str | Path, settings: VitisSettings) -> dict[str, Any]:
    """Read the cost from the finished run in `run_directory`, which was prepared with `settings`.

    Resources and timing are Vivado's, also for an HLS design: Vitis estimates 2 LUTs for each one-bit operator, which
    is many times the synthesised size of a logic circuit. That estimate is under the key `hls_estimate`.
    """
    run_directory = Path(run_directory)
    if not (run_directory / DESIGN_FILE).exists() or not (run_directory / "finished").exists():
        raise TymbalError(f"{run_directory}: the vendor's tools failed or were killed. See their log.")
    design = load_design(run_directory)
    try:
        if not design.hls_top:
            cycles = {"latency_cycles": design.latency_cycles, "interval": design.interval}
            return _read_vivado_cost(run_directory, settings) | cycles
        hls_results = _read_hls_results(run_directory, design.hls_top, settings)
        vivado_cost = _read_vivado_cost(run_directory, settings)
        return vivado_cost | hls_results | ({"vivado": vivado_cost} if settings.place_and_route else {})
    except InputError as error:
        raise TymbalError(f"the vendor's tools wrote no complete report. {error}") from error


def require_vendor_tools(settings: VitisSettings, has_hls: bool) -> None:
    """Raise `InputError` if a tool or image that `settings` need is missing. `has_hls` adds Vitis HLS to the tools."""
    if settings.image:
        require(
            Path(settings.image).exists() or re.match(r"[a-z][a-z-]*:", settings.image),
            f"{settings.image}: no such image. Pass an image file or docker://NAME.",
        )
        require(shutil.which("apptainer"), "apptainer is not on the PATH. Install it, or use a local Vitis.")
        return
    remedy = "Source its settings64.sh, name an image with --image, or use --tool yosys."
    require(not has_hls or any(map(shutil.which, ("vitis-run", "vitis_hls"))), f"Vitis is not on the PATH. {remedy}")
    require(shutil.which("vivado"), f"Vivado is not on the PATH. {remedy}")


def measure_vendor_cost(
    design_directory: str | Path, run_directory: str | Path, settings: VitisSettings
) -> dict[str, Any]:
    """Prepare and run the vendor flow for `design_directory` in `run_directory`, and return the parsed cost.

    The tools run in `settings.image` through Apptainer, or else from the PATH.
    """
    require_vendor_tools(settings, bool(load_design(design_directory).hls_top))
    run_directory = Path(run_directory).absolute()
    command = ["sh", _RUN_SCRIPT]
    if settings.image:
        image = str(Path(settings.image).absolute()) if Path(settings.image).exists() else settings.image
        command = ["apptainer", "exec", "--bind", ".:/tymbal", "--pwd", "/tymbal", image, *command]
    prepare_vendor_run(design_directory, run_directory, settings)
    with (run_directory / "run.log").open("w") as log:
        status = subprocess.call(command, cwd=run_directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    if status:
        log_tail = "\n".join((run_directory / "run.log").read_text(errors="replace").splitlines()[-10:])
        raise TymbalError(f"the vendor's tools failed or were killed (status {status}). Their log ends:\n{log_tail}")
    return read_vendor_cost(run_directory, settings)
