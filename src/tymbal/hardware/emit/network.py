"""Exports an alkaid program as a Verilog module, or as a design directory."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tymbal.circuit.formats import FixedPointFormat
from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require, require_file
from tymbal.hardware.design import HardwareDesign, Port, convert_to_identifier
from tymbal.hardware.emit.directory import README_FILE, write_design_directory
from tymbal.hardware.emit.printers import PipelinedModule, emit_verilog
from tymbal.hardware.emit.vectors import PortVectors, build_valid_vectors, pack_words
from tymbal.hardware.emitters import EMITTERS
from tymbal.hardware.netlist.network import lower_network
from tymbal.hardware.netlist.pipeline import split_into_stages
from tymbal.hardware.rendering import render_template
from tymbal.hardware.settings import DEFAULT_TARGET, FpgaTarget


@dataclass(frozen=True)
class NetworkModule:
    """A network as Verilog with the ports clk, rst, in_valid, x, out_valid and y. Values are packed from bit 0 up."""

    text: str
    top: str
    latency_cycles: int
    input_formats: list[FixedPointFormat]
    output_formats: list[FixedPointFormat]


def emit_network_module(program_path: str | Path, name: str, target: FpgaTarget = DEFAULT_TARGET) -> NetworkModule:
    """Convert the alkaid program at `program_path` to a Verilog module named after `name`, pipelined for `target`."""
    netlist, input_formats, output_formats = lower_network(program_path)
    stages = split_into_stages(netlist, target.levels_per_stage)
    ports = (Port("x", netlist.input_bits),), (Port("y", len(netlist.outputs)),)
    module = PipelinedModule(netlist, stages, convert_to_identifier(name), *ports)
    return NetworkModule(emit_verilog(module), module.top, len(stages), input_formats, output_formats)


def _read_hls4ml_top(project_directory: Path) -> str:
    """Read the name of the top function from the hls4ml project in `project_directory`."""
    path = require_file(project_directory / "project.tcl")
    if match := re.search(r'^set project_name "(\w+)"', path.read_text(), re.MULTILINE):
        return match[1]
    raise InputError(f"{path}: sets no project_name. Pass an hls4ml project directory.")


def _scale_to_codes(values: Array, formats: list[FixedPointFormat]) -> Array:
    """Scale `values`, of shape (N, len(formats)), to units of each format's lowest bit."""
    return np.asarray(values * np.exp2([value_format.fraction_bits for value_format in formats]))


def _is_representable(values: Array, formats: list[FixedPointFormat]) -> bool:
    """Return whether every entry of `values` is exactly representable in the format of its column."""
    codes = _scale_to_codes(values, formats)
    range_sizes = np.exp2([value_format.bits for value_format in formats])
    min_codes = -range_sizes / 2 * [value_format.signed for value_format in formats]
    return bool(((codes == np.floor(codes)) & (codes >= min_codes) & (codes < min_codes + range_sizes)).all())


def _pack_port(name: str, values: Array, formats: list[FixedPointFormat]) -> PortVectors:
    """Return the port `name` that holds `formats`, and its word for each row of `values`, which are rounded down."""
    widths = [value_format.bits for value_format in formats]
    codes = np.floor(_scale_to_codes(values, formats)).astype(np.int64)
    return {Port(name, max(sum(widths), 1)): pack_words(codes, widths)}


def export_network(
    program_path: str | Path,
    inputs: Array,
    outputs: Array,
    directory: str | Path,
    name: str,
    target: FpgaTarget = DEFAULT_TARGET,
    hls4ml_project: str | Path | None = None,
) -> HardwareDesign:
    """Write the alkaid program at `program_path` to `directory`, as Verilog named after `name` for `target`.

    `inputs` and `outputs` are the trained model's real values, with one row per test event. The directory
    `hls4ml_project`, if given, is copied to hls/.
    """
    module = emit_network_module(program_path, name, target)
    require(
        len(inputs) == len(outputs) > 0,
        f"{program_path}: needs as many rows of outputs as of inputs, and at least one.",
    )
    x, y = inputs.reshape(len(inputs), -1), outputs.reshape(len(outputs), -1)
    require(
        (x.shape[1], y.shape[1]) == (len(module.input_formats), len(module.output_formats))
        and _is_representable(y, module.output_formats),
        f"{program_path}: its inputs or outputs do not fit the test vectors. "
        "Retrace the model and regenerate the vectors.",
    )
    vectors = build_valid_vectors(_pack_port("x", x, module.input_formats), _pack_port("y", y, module.output_formats))
    design = HardwareDesign(
        top=module.top,
        sources=(f"verilog/{module.top}.v",),
        inputs=tuple(vectors[0]),
        outputs=tuple(vectors[1]),
        latency_cycles=module.latency_cycles,
        target=target,
        valid="out_valid",
        hls_top=_read_hls4ml_top(Path(hls4ml_project)) if hls4ml_project else None,
    )
    readme = render_template(
        README_FILE, design=design, circuit=None, module=module, languages=["verilog"], emitters=EMITTERS
    )
    files = {design.sources[0]: module.text, README_FILE: readme}
    with write_design_directory(directory, design, vectors, files) as staging:
        if hls4ml_project:
            shutil.copytree(hls4ml_project, staging / "hls")
    return design
