"""Measures a design's resources and timing in Yosys, after its RTL has passed the checks."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tymbal.core.errors import InputError
from tymbal.core.progress import log
from tymbal.hardware.design import HardwareDesign, load_design
from tymbal.hardware.families import ECP5, SERIES_7
from tymbal.hardware.synthesis.timing import compute_stage_timing
from tymbal.hardware.verify.checks import verify_design
from tymbal.hardware.yosys import FLATTEN_COMMANDS, parse_cell, start_yosys

_CELL_SIZES: dict[str, dict[str, float]] = {
    "lut": {
        r"LUT\d|INV|SRL.*|RAM(32|64)X1S": 1,
        r"RAM(32|64)X1D|RAM128X1S": 2,
        r"RAM(32|64)M|RAM128X1D|RAM256X1S": 4,
        r"RAM32M16|RAM64M8|RAM256X1D|RAM512X1S|RAM32X16DR8|RAM64X8SW": 8,
        "CCU2C": 2,
        "TRELLIS_DPR16X4": 6,
    },
    "ff": {r"[FL]D[A-Z]+(_1)?|TRELLIS_FF": 1},
    "carry": {"CARRY[48]|CCU2C": 1},
    "dsp": {"DSP48E[12]|MULT18X18D": 1},
    "bram": {"RAMB36E[12]": 1, "RAMB18E[12]|P?DPW?16KD": 0.5},
}
"""The amount of each resource that a cell uses, by pattern of its type. Block RAM is in 36 kbit tiles."""


def count_resources(cell_counts: dict[str, int]) -> dict[str, float]:
    """Count LUTs, flip-flops, carry cells, DSPs and block RAM, from `cell_counts` by cell type.

    LUTs include those used as inverters, memory or shift registers.
    """
    return {
        resource: sum(
            count * size
            for cell_type, count in cell_counts.items()
            for pattern, size in sizes.items()
            if re.fullmatch(pattern, cell_type)
        )
        for resource, sizes in _CELL_SIZES.items()
    }


def list_synthesis_commands(design: HardwareDesign) -> list[str]:
    """List the Yosys commands that map `design` for its part's family, and count its cells in cells.json."""
    family = design.target.family
    if family.synthesis_command is None:
        raise InputError(f"{design.target.part}: Yosys cannot map for {family.description}. Use --tool vitis.")
    # The RTL's hierarchy fixes a mapping to six-input LUTs, which would waste the ECP5's four-input ones.
    unpin_commands = FLATTEN_COMMANDS[:1] if family is ECP5 else ()
    return [
        *unpin_commands,
        f"{family.synthesis_command} -top {design.top}",
        f"tee -q -o cells.json stat -json -top {design.top}",
    ]


def read_mapped_cost(work_directory: Path, design: HardwareDesign) -> dict[str, Any]:
    """Read the resources of `design` from `work_directory`, where `list_synthesis_commands` ran. It has no timing."""
    statistics = json.loads((work_directory / "cells.json").read_text())
    return {
        "tool": "yosys",
        "version": statistics["creator"].split()[1],
        "family": design.target.family.name,
        **count_resources(statistics["design"]["num_cells_by_type"]),
        "bram_kbit": 36,
        "latency_cycles": design.latency_cycles,
        "interval": design.interval,
        "clock_ns": design.target.clock_ns,
        "meets_timing": None,
        "flow": design.target.family.synthesis_command,
    }


def _compute_logic_timing(netlist_text: str, design: HardwareDesign, has_untimed_cells: bool) -> dict[str, Any]:
    """Compute the levels and 7-series logic delays of each stage of `design`, from its BLIF `netlist_text`.

    Logic delays can show a timing violation, but cannot prove timing closure.
    """
    lines = netlist_text.split(f".model {design.top}\n")[1].split("\n.end")[0].splitlines()
    inputs, outputs = (line.split()[1:] for line in lines[:2])
    cells = (parse_cell(line) for line in lines if line.startswith(".subckt") and not line.startswith(".subckt BUFG"))
    # Stages are counted from the data inputs: these two reach the registers of every stage.
    data_inputs = set(inputs) - {design.reset, "m_axis_tready"}
    levels, delays_ns = compute_stage_timing(cells, data_inputs, outputs)
    is_series_7 = design.target.family is SERIES_7
    return {
        "meets_timing": False if is_series_7 and max(delays_ns) > design.target.clock_ns else None,
        "stage_levels": levels,
        "stage_delay_ns": delays_ns,
        "max_levels": design.target.levels_per_stage,
        "note": "Delays are of logic only: routing is not included, so timing is not verified."
        + ("" if is_series_7 else " They are those of the 7 series, the only ones that Yosys has.")
        + (" Paths through DSPs and block RAM are not timed." if has_untimed_cells else ""),
    }


def synthesise_design(
    directory: Path, design: HardwareDesign, concurrent_task: Callable[[], dict[str, Any]] = dict
) -> dict[str, Any]:
    """Synthesise `design` in `directory` without checking its RTL, and return its resources and timing.

    `concurrent_task` is called while Yosys runs, and its result is merged into the returned dictionary.
    """
    commands = (
        *list_synthesis_commands(design),
        # The hierarchy is flattened only after the cells are counted.
        *FLATTEN_COMMANDS,
        "opt_clean -purge",
        f"select {design.top}",
        "write_blif -noalias netlist.blif",
    )
    with start_yosys(directory, design, commands) as wait_for_yosys:
        task_result = concurrent_task()
        log.info("synthesising in Yosys")
        work_directory = wait_for_yosys()
        cost = read_mapped_cost(work_directory, design)
        netlist_text = (work_directory / "netlist.blif").read_text()
    if design.target.family is ECP5:
        return cost | {"note": "LUTs have four inputs. For timing, use --tool nextpnr."} | task_result
    return cost | _compute_logic_timing(netlist_text, design, bool(cost["dsp"] or cost["bram"])) | task_result


def measure_yosys_cost(directory: str | Path, prove: bool = True, concurrent: bool = False) -> dict[str, Any]:
    """Verify and synthesise the design in `directory`, and return the content of its cost file.

    `prove` adds the equivalence proof to the simulation. With `concurrent`, verification and synthesis run at the same
    time, which needs two cores and the memory of both. A failed check stops the synthesis.
    """
    directory = Path(directory)
    if concurrent:
        return synthesise_design(directory, load_design(directory), partial(verify_design, directory, prove))
    checks = verify_design(directory, prove)
    return synthesise_design(directory, load_design(directory)) | checks
