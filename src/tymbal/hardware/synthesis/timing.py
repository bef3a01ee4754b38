"""Static timing of a synthesised netlist: the logic levels and the delay of each pipeline stage.

A LUT is one level, and so is a carry chain of any length. Delays are from Yosys's cell library, without routing.
"""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from functools import cache
from graphlib import TopologicalSorter

from tymbal.hardware.yosys import NetlistCell, locate_pyosys_file

_CLOCK_TO_OUTPUT_PS = 303
_MEMORY_READ_PS = 642
_COMBINATIONAL_CELL = re.compile(r"LUT\d|INV|CARRY4")
_MEMORY_LUT_CELL = re.compile(r"SRL|RAM\d")
_OUTPUT_PIN = re.compile(r"(O|Q|Q31|[SD]PO|DO[A-Z]*|P|[ABP]COUT)(\[\d+\])?")
_ADDRESS_PIN = re.compile(r"(A|ADDR[A-H]|DPRA)(\d|\[\d+\])")
_CLOCK_PIN = re.compile(r"C|W?CLK.*")


@cache
def _read_timing_arcs(cell_type: str) -> list[tuple[str, str, int]]:
    """Read the (input pin, output pin, delay in ps) entries in the `specify` block of `cell_type`."""
    library = locate_pyosys_file("share/xilinx/cells_sim.v").read_text()
    body = library.split(f"module {cell_type}(", 1)[1].split("endmodule", 1)[0]
    arcs = re.findall(r"\((\S+) *=> *(\S+)\) *= *(\d+);", body)
    return [(input_pin, output_pin, int(delay_ps)) for input_pin, output_pin, delay_ps in arcs]


def _compute_register_depths(sources: Iterable[str], fanout: dict[str, list[tuple[str, int]]]) -> dict[str, int]:
    """Compute the minimum number of registers between `sources` and each net that they reach.

    `fanout` lists, per net, the nets that it drives and the number of registers (0 or 1) in between.
    """
    depths: dict[str, int] = {}
    queue = deque((net, 0) for net in sources)
    while queue:
        net, depth = queue.popleft()
        if net not in depths:
            depths[net] = depth
            for driven_net, register_count in fanout.get(net, ()):
                (queue.append if register_count else queue.appendleft)((driven_net, depth + register_count))
    return depths


def compute_stage_timing(
    cells: Iterable[NetlistCell], inputs: Collection[str], outputs: Collection[str]
) -> tuple[list[int], list[float]]:
    """Compute the maximum number of levels and the maximum delay in ns of each stage of the netlist `cells`.

    `inputs` and `outputs` are the nets of its ports. A path's stage is the number of registers before it. A DSP or a
    block RAM is treated as a register.
    """
    fanin: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    fanout: dict[str, list[tuple[str, int]]] = defaultdict(list)
    endpoints: list[str] = []
    for cell in cells:
        nets = cell.pins
        if _COMBINATIONAL_CELL.fullmatch(cell.type):
            arcs = [arc for arc in _read_timing_arcs(cell.type) if arc[0] in nets and arc[1] in nets]
        else:
            output_pins = [pin for pin in nets if _OUTPUT_PIN.fullmatch(pin)]
            data_pins = [pin for pin in nets if pin not in output_pins and not _CLOCK_PIN.fullmatch(pin)]
            address_pins = filter(_ADDRESS_PIN.fullmatch, data_pins) if _MEMORY_LUT_CELL.match(cell.type) else ()
            arcs = [(pin, output_pin, _MEMORY_READ_PS) for pin in address_pins for output_pin in output_pins]
            for pin in data_pins:
                endpoints.append(nets[pin])
                fanout[nets[pin]] += [(nets[output_pin], 1) for output_pin in output_pins]
        for pin, output_pin, delay_ps in arcs:
            if not nets[pin].startswith(("$true", "$false", "$undef")):
                fanin[nets[output_pin]].append((nets[pin], int(pin != "CI"), delay_ps))
                fanout[nets[pin]].append((nets[output_pin], 0))

    arrival_levels: dict[str, int] = {}
    arrival_ps: dict[str, int] = {}
    for net in TopologicalSorter({net: [arc[0] for arc in arcs] for net, arcs in fanin.items()}).static_order():
        drivers = fanin.get(net, ())
        arrival_levels[net] = max((arrival_levels[source] + levels for source, levels, _ in drivers), default=0)
        arrival_ps[net] = max((arrival_ps[source] + delay for source, _, delay in drivers), default=_CLOCK_TO_OUTPUT_PS)

    depths = _compute_register_depths(inputs, fanout)
    endpoints += [net for net in outputs if net in fanin]
    stage_count = 1 + max((depths.get(net, 0) for net in endpoints), default=0)
    stage_levels, stage_delays_ns = [0] * stage_count, [0.0] * stage_count
    for net in endpoints:
        stage = depths.get(net, 0)
        stage_levels[stage] = max(stage_levels[stage], arrival_levels.get(net, 0))
        stage_delays_ns[stage] = max(stage_delays_ns[stage], arrival_ps.get(net, _CLOCK_TO_OUTPUT_PS) / 1000)
    return stage_levels, stage_delays_ns
