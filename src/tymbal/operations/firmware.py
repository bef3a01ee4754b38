"""Exports a model file, with files of test events, to a design directory, and measures its cost."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tymbal.circuit import Circuit, load
from tymbal.circuit.declarations import declare_input_formats, declare_output_format
from tymbal.core.arrays import Array
from tymbal.core.errors import prefix_input_errors, require
from tymbal.core.progress import log
from tymbal.hardware.design import ROUTING_DIRECTORY, VENDOR_DIRECTORY, HardwareDesign, load_design
from tymbal.hardware.emit.circuit import export_circuit, is_replaced_by_export
from tymbal.hardware.families import ECP5
from tymbal.hardware.settings import DEFAULT_OPTIONS, FirmwareOptions, FpgaTarget, VitisSettings
from tymbal.hardware.synthesis.cost import measure_yosys_cost
from tymbal.hardware.synthesis.nextpnr import route_design
from tymbal.hardware.synthesis.vendor import measure_vendor_cost, require_vendor_tools
from tymbal.hardware.verify.checks import verify_design
from tymbal.operations.inputs import read_input_blocks


@dataclass(frozen=True)
class ExportOptions:
    """The target, the test events, the name and the optional logic of an export."""

    target: FpgaTarget
    event_files: Sequence[Path]
    max_event_count: int
    """The number of leading events of each file that are added to the test vectors."""
    name: str | None = None
    """By default, the model's file name."""
    seed: int = 0
    firmware: FirmwareOptions = DEFAULT_OPTIONS
    input_formats: Sequence[str] = ()
    """Declarations for `declare_input_formats`. With none, the circuit keeps its ports."""
    output_format: str | None = None


def _read_leading_events(circuit: Circuit, path: Path, event_count: int) -> Iterator[Array]:
    """Yield the first `event_count` events of `path`, validated for `circuit`, in blocks of shape (N, input_count)."""
    for block in read_input_blocks(path, circuit.columns):
        events = block[:event_count]
        with prefix_input_errors(path):
            circuit.quantise(events)
        yield events.reshape(len(events), circuit.input_count)
        event_count -= len(block)
        if event_count <= 0:
            return


def export_model(model_path: Path, directory: Path, languages: Sequence[str], options: ExportOptions) -> HardwareDesign:
    """Export the circuit in `model_path` to `directory`, in each of `languages`, with `options`."""
    circuit = load(model_path)
    if options.input_formats:
        circuit = declare_input_formats(circuit, options.input_formats)
    if options.output_format is not None:
        circuit = declare_output_format(circuit, options.output_format)
    for path in (model_path, *options.event_files):
        require(
            not is_replaced_by_export(path, directory), f"{path}: the export would replace it. Use another directory."
        )
    blocks = [
        block for path in options.event_files for block in _read_leading_events(circuit, path, options.max_event_count)
    ]
    events = np.concatenate(blocks) if blocks else None
    return export_circuit(
        circuit,
        directory,
        languages,
        options.name or model_path.stem,
        options.target,
        events,
        options.seed,
        options.firmware,
    )


def _measure_design_cost(
    directory: Path, vitis: VitisSettings | None, prove: bool, route: bool, seed: int
) -> dict[str, Any]:
    """Verify the design in `directory`, and measure its cost. `measure_model_cost` describes the other parameters."""
    if not (vitis or route):
        return measure_yosys_cost(directory, prove, concurrent=True)
    checks = verify_design(directory, prove)
    if vitis:
        return measure_vendor_cost(directory, directory / VENDOR_DIRECTORY, vitis) | checks
    return route_design(directory, directory / ROUTING_DIRECTORY, seed) | checks


def measure_model_cost(
    model_path: Path,
    output_directory: Path | None,
    options: ExportOptions,
    vitis: VitisSettings | None,
    prove: bool,
    route: bool = False,
) -> dict[str, Any]:
    """Verify the design directory or circuit file `model_path`, and measure its cost.

    The tool is the vendor flow `vitis` if given, nextpnr with `route`, and Yosys otherwise. A circuit is first exported
    with `options` to `output_directory`, or to a temporary one if that is None. `prove` adds the equivalence proof to
    the simulation.
    """
    design = load_design(model_path) if model_path.is_dir() else None
    target = design.target if design else options.target
    has_hls = bool(design.hls_top if design else vitis and not options.firmware.is_stream)
    if vitis:
        require(
            not re.fullmatch(ECP5.part_pattern, target.part.lower()),
            f"{target.part}: Vitis builds only for AMD's parts. Use --tool nextpnr.",
        )
        require_vendor_tools(vitis, has_hls)
    if design:
        return _measure_design_cost(model_path, vitis, prove, route, options.seed)
    require(
        not route or target.family is ECP5,
        f"{target.part}: nextpnr routes only for the ECP5. Omit --part, or use a part such as {ECP5.example_part}.",
    )
    with tempfile.TemporaryDirectory(prefix="tymbal-") as temporary_directory:
        directory = output_directory or Path(temporary_directory) / model_path.name
        export_model(model_path, directory, ["verilog", "hls"] if has_hls else ["verilog"], options)
        if not options.event_files:
            log.info("with no --events, the vectors are corner cases and random events")
        cost = _measure_design_cost(directory, vitis, prove, route, options.seed)
    if route and not output_directory:
        cost |= {"bitstream": None, "note": f"{cost['note']} Give -o to keep the bitstream."}
    return cost
