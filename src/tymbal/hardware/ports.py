"""The ports of a circuit's firmware: those of its pipeline, and those of the AXI4-Stream wrapper around that."""

from tymbal.circuit import Circuit
from tymbal.hardware.design import Port
from tymbal.hardware.lower import compute_score_format, count_argmax_bits
from tymbal.hardware.settings import FirmwareOptions

type PortLists = tuple[tuple[Port, ...], tuple[Port, ...]]
"""The input ports and the output ports."""


def get_pipeline_name(top: str, options: FirmwareOptions) -> str:
    """Return the name of the module that holds the pipeline of the design `top` with `options`."""
    return f"{top}_pipeline" if options.is_stream else top


def list_data_ports(circuit: Circuit, options: FirmwareOptions) -> PortLists:
    """List the ports that carry the inputs and outputs of the netlist of `circuit` with `options`, in its bit order."""
    inputs = [Port("x", circuit.port_bits)]
    outputs = [Port("score", circuit.output_count * compute_score_format(circuit).bits)]
    if options.input_mask:
        inputs.append(Port("input_mask", circuit.input_count))
    if options.argmax:
        outputs.append(Port("argmax", count_argmax_bits(circuit)))
    return tuple(inputs), tuple(outputs)


def list_stream_ports(inputs: tuple[Port, ...], outputs: tuple[Port, ...]) -> PortLists:
    """List the AXI4-Stream ports for the data ports `inputs` and `outputs`. TDATA is padded to whole bytes."""
    input_data = Port("s_axis_tdata", 8 * -(-inputs[0].bits // 8))
    output_data = Port("m_axis_tdata", 8 * -(-sum(port.bits for port in outputs) // 8))
    return (
        (Port("s_axis_tvalid", 1), input_data, *inputs[1:], Port("m_axis_tready", 1)),
        (Port("m_axis_tvalid", 1), output_data, Port("s_axis_tready", 1)),
    )


def list_design_ports(circuit: Circuit, options: FirmwareOptions) -> PortLists:
    """List the ports of the top module of `circuit` with `options`, except the clock and the reset."""
    inputs, outputs = list_data_ports(circuit, options)
    if options.is_stream:
        return list_stream_ports(inputs, outputs)
    return (Port("in_valid", 1), *inputs), (Port("out_valid", 1), *outputs)
