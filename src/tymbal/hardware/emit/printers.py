"""Prints a netlist as Verilog, VHDL or HLS C++. The text around the gates is in templates/."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tymbal.circuit import MAX_FAN_IN
from tymbal.circuit.formats import FixedPointFormat, fit_common_format
from tymbal.hardware.design import Port
from tymbal.hardware.emit.expressions import LanguageSyntax, StageFormatter, format_expression
from tymbal.hardware.netlist.graph import BlockShape, CounterShape, Netlist
from tymbal.hardware.netlist.pipeline import PipelineStage, split_into_stages
from tymbal.hardware.ports import get_pipeline_name, list_stream_ports
from tymbal.hardware.rendering import render_template
from tymbal.hardware.settings import DEFAULT_OPTIONS, FirmwareOptions

_VHDL_SYNTAX = LanguageSyntax("not ", "and", "or", "xor", "pick({}, {}, {})", "  {net} <= {value};")
_CPP_SYNTAX = LanguageSyntax("!", "&", "|", "^", "({} ? {} : {})", "    const bool {net} = {value};")
_UNLIMITED_LEVELS = 2**30


@dataclass(frozen=True)
class PipelinedModule:
    """The input of a netlist printer. Its ports are clk, rst, in_valid, `inputs`, out_valid and `outputs`."""

    netlist: Netlist
    stages: list[PipelineStage]
    top: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    """The ports that hold the netlist's inputs and outputs, from bit 0 upwards."""
    options: FirmwareOptions = DEFAULT_OPTIONS
    header_lines: tuple[str, ...] = ()
    """Comments for the top of the source, in printable ASCII."""
    value_formats: tuple[FixedPointFormat, ...] = ()
    output_count: int = 1
    """The format of each value in the first input, and the number of values in the first output, for HLS's arrays."""


def _create_block_fields(shape: BlockShape) -> tuple[str, list[str], list[str]]:
    """Create the format fields of a block's name, inputs and output pins.

    The fields index a row of `PipelineStage.blocks` for `shape`, followed by the first pin's node, which names the
    instance for the proof.
    """
    fields = [f"{{{column}}}" for column in range(shape.input_count + shape.output_count)]
    kind = "counter" if isinstance(shape, CounterShape) else "adder"
    return f"{kind}_{{{len(fields)}}}", fields[: shape.input_count], fields[shape.input_count :]


def _render_module(template: str, syntax: LanguageSyntax, module: PipelinedModule, **variables: Any) -> str:
    """Render `template` with `variables` and with the blocks, stages and ports of `module`, in `syntax`."""
    shapes = sorted({shape for stage in module.stages for shape in stage.blocks}, key=lambda shape: shape.name)
    counter_inputs = [f"a{pin}" for pin in range(MAX_FAN_IN)]
    counters = {
        shape: [
            format_expression(syntax, shape.input_count, table).format(*counter_inputs) for table in shape.truth_tables
        ]
        for shape in shapes
        if isinstance(shape, CounterShape)
    }
    output_bits = [(port.name, bit) for port in module.outputs for bit in range(port.bits)]
    return render_template(
        template,
        module=module,
        top=module.top,
        options=module.options,
        pipeline=get_pipeline_name(module.top, module.options),
        stream_ports=list_stream_ports(module.inputs, module.outputs) if module.options.is_stream else None,
        counters=counters,
        chains=[shape for shape in shapes if shape not in counters],
        output_bits=list(zip(output_bits, module.netlist.outputs.tolist(), strict=True)),
        stages=module.stages,
        register_indices={node: index for index, node in enumerate(module.stages[-1].outputs.tolist())},
        **variables,
    )


def emit_verilog(module: PipelinedModule) -> str:
    """Return the Verilog-2001 text of `module` and its submodules."""
    boundary = f"  wire {{net}}; {module.top}_keep lut_{{node}}(.a({{value}}), .y({{net}}));"
    syntax = LanguageSyntax("~", "&", "|", "^", "({} ? {} : {})", "  wire {net} = {value};", boundary, "1'b")
    bodies = []
    for stage in module.stages:
        formatter = StageFormatter(syntax, module.netlist, stage)
        wires = [formatter.format_inputs("  wire {} = stage_in[{}];")]
        if len(formatter.read_input_indices) < len(stage.inputs):
            wires.append(f"  wire [{len(stage.inputs) - 1}:0] partly_unused_inputs = stage_in;")
        instances = []
        for shape, rows in stage.blocks.items():
            name, *buses = _create_block_fields(shape)
            inputs, pins = (", ".join(reversed(bus)) for bus in buses)
            wires.append(formatter.format_nets(f"  wire {pins};", rows))
            instance = f"  {module.top}_{shape.name} {name}(" + ".a({{" + inputs + "}}), .y({{" + pins + "}}));"
            instances.append(formatter.format_nets(instance, rows, rows[:, shape.input_count]))
        outputs = formatter.format_outputs("  assign stage_out[{1}] = {0};")
        bodies.append([*wires, formatter.format_gates(), *instances, outputs])
    return _render_module(
        "design.v",
        syntax,
        module,
        bodies=bodies,
        has_boundaries=any(stage.is_boundary.any() for stage in module.stages),
    )


def emit_vhdl(module: PipelinedModule) -> str:
    """Return the VHDL-93 text of `module`, with the same structure as its Verilog."""
    declarations, bodies = [], []
    for stage in module.stages:
        formatter = StageFormatter(_VHDL_SYNTAX, module.netlist, stage)
        signals = [
            formatter.format_inputs("  alias {} : std_logic is stage_in({});"),
            formatter.format_nets("  signal {} : std_logic;", stage.gates),
        ]
        instances = []
        for shape, rows in stage.blocks.items():
            name, inputs, pins = _create_block_fields(shape)
            port_map = ", ".join(
                f"{bus}({bit}) => {node}"
                for bus, nodes in (("a", inputs), ("y", pins))
                for bit, node in enumerate(nodes)
            )
            signals.append(formatter.format_nets(f"  signal {', '.join(pins)} : std_logic;", rows))
            instance = f"  {name} : entity work.{module.top}_{shape.name} port map ({port_map});"
            instances.append(formatter.format_nets(instance, rows, rows[:, shape.input_count]))
        attributes = formatter.format_nets('  attribute keep of {} : signal is "true";', stage.gates[stage.is_boundary])
        declarations.append([*signals, attributes])
        bodies.append([formatter.format_gates(), *instances, formatter.format_outputs("  stage_out({1}) <= {0};")])
    return _render_module("design.vhd", _VHDL_SYNTAX, module, declarations=declarations, bodies=bodies)


def emit_hls(module: PipelinedModule) -> str:
    """Return `module` as one C++ function for Vitis HLS. It has a single stage, because HLS places the registers."""
    [stage] = split_into_stages(module.netlist, _UNLIMITED_LEVELS)
    formatter = StageFormatter(_CPP_SYNTAX, module.netlist, stage)
    nodes = [stage.gates]
    lines = formatter.format_gates().splitlines()
    for shape, rows in stage.blocks.items():
        name, inputs, pins = _create_block_fields(shape)
        word = " | ".join(f"Word({node}) << {bit}" for bit, node in enumerate(inputs))
        values = ", ".join(f"{pin} = {name} >> {bit} & 1" for bit, pin in enumerate(pins))
        statement = f"    const Word {name} = {shape.name}({word}); const bool {values};"
        lines += formatter.format_nets(statement, rows, rows[:, shape.input_count]).splitlines()
        nodes.append(rows[:, shape.input_count].astype(np.intp))

    data_bits = module.inputs[0].bits
    data_indices, mask_indices = np.split(
        formatter.read_input_indices, [formatter.read_input_indices.searchsorted(data_bits)]
    )
    score_nodes, argmax_nodes = np.split(module.netlist.outputs, [module.outputs[0].bits])
    score_indices = np.divmod(np.arange(len(score_nodes)), len(score_nodes) // module.output_count)
    starts = np.cumsum([0, *(value_format.bits for value_format in module.value_formats)])
    value_indices = starts.searchsorted(data_indices, "right") - 1
    sections = [
        formatter.format_nets(
            "    const bool {} = value{}[{}];",
            stage.inputs[data_indices],
            value_indices,
            data_indices - starts[value_indices],
        ),
        formatter.format_nets(
            "    const bool {} = input_mask[{}];", stage.inputs[mask_indices], mask_indices - data_bits
        ),
        *(lines[index] for index in np.argsort(np.concatenate(nodes)).tolist()),
        formatter.format_nets("    codes[{1}][{2}] = {0};", score_nodes, *score_indices),
        formatter.format_nets("    index[{1}] = {0};", argmax_nodes, np.arange(len(argmax_nodes))),
    ]
    body = "\n".join(filter(None, sections))
    return _render_module(
        "hls.cpp",
        _CPP_SYNTAX,
        replace(module, stages=[stage]),
        body=body,
        read_values=np.unique(value_indices).tolist(),
        common_format=fit_common_format(module.value_formats),
    )
