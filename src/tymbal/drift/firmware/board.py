"""The top level of the design: every word passes through, and each stub's three words fill the next idle cycles."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.back import rtlil
from amaranth.lib.fifo import SyncFIFO

from tymbal.core.errors import require
from tymbal.drift.firmware.collector import build_collector, count_collector_cycles
from tymbal.drift.firmware.fitter import NetworkInstance, StubSignals, build_fitter, count_fitter_cycles
from tymbal.drift.firmware.logic import create_wire, delay_flag, delay_value, look_up_row, multiply_by_constant
from tymbal.drift.geometry import check_macrocell_count, count_macrocells
from tymbal.drift.hits import BX_PER_ORBIT, TICKS_PER_BX
from tymbal.drift.hybrid.equations import T0, build_mean_timer
from tymbal.drift.hybrid.grouping import check_tiling
from tymbal.drift.hybrid.networks import NETWORK_SHAPES, get_network_directory, load_network
from tymbal.drift.settings import Geometry
from tymbal.drift.words import HEAD_SLOPE, HEAD_T0, HEAD_X
from tymbal.hardware.emit import emit_network_module
from tymbal.hardware.settings import FpgaTarget
from tymbal.hardware.yosys import convert_rtlil_to_verilog

TOP_MODULE = "tymbal_macrocell"
INPUT_WIDTHS = {"orbit": 32, "bx": 12, "in_valid": 1, "in_word": 64}
"""`orbit` and `bx` are the board's own time."""
OUTPUT_WIDTHS = {"out_valid": 1, "out_word": 64, "lost": 1}
"""`lost` marks a hit that arrived too late to be used, or a stub that found the queue full."""
QUEUE_DEPTH = 16
GOOD_BIT = 3
"""The t0 word's label is the layer that the stub omits (0 to 3, or 4 for none), and `good` in this bit."""


def _load_network_instance(networks: str | Path | None, name: str, target: FpgaTarget) -> NetworkInstance:
    """Read the network `name` of the directory `networks`, and emit it as Verilog for `target`."""
    logit_scale = load_network(networks, name).logit_scale
    path = get_network_directory(networks, name) / "alir.json.gz"
    verilog = emit_network_module(path, name, target)
    require(
        (len(verilog.input_formats), len(verilog.output_formats)) == NETWORK_SHAPES[name],
        f"{path}: is not the logic of a {name} network. Train it again.",
    )
    return NetworkInstance(name, verilog, logit_scale)


class ChamberFirmware:
    """One chamber's firmware. Its macro-cells share one pipeline, which accepts one in every cycle."""

    def __init__(self, geometry: Geometry, chamber: int, networks: str | Path | None, target: FpgaTarget) -> None:
        geometry.check_cell(chamber)
        check_tiling(geometry)
        check_macrocell_count(geometry)
        self.geometry = geometry
        self.chamber = chamber
        self.networks = networks
        self.fpga, slot = divmod(chamber, geometry.chambers_per_fpga)
        self.first_macrocell = slot * count_macrocells(geometry)
        self._filter, self._disambiguation = (_load_network_instance(networks, name, target) for name in NETWORK_SHAPES)
        self.stub_cycles = (
            count_collector_cycles(geometry) + count_fitter_cycles(self._filter, self._disambiguation) + 1
        )
        """The number of cycles from the first BX of a window to the one in which its stub enters the queue."""

    def _encode_stub_fields(self, module: Any, ports: Any, stub: StubSignals) -> Any:
        """Return the fields of the words of `stub`, one cycle later. Its t0 is relative to the time at `ports`."""
        t0_limit = int(build_mean_timer(self.geometry).limits[T0])
        biased_ticks = create_wire(module, stub.t0 + t0_limit, range(2 * t0_limit))
        bx_range = range(2 * t0_limit // TICKS_PER_BX)
        # A product with the reciprocal, rounded up, is an exact division for dividends below 2**12.
        reciprocal = -(-(1 << 17) // TICKS_PER_BX)
        biased_bx = create_wire(module, multiply_by_constant(module, biased_ticks, reciprocal)[17:], bx_range)
        (tdc_offset,) = look_up_row(
            module, biased_bx, {bx_count: (1 - bx_count * TICKS_PER_BX & 31,) for bx_count in bx_range}
        )
        bx = create_wire(module, ports.bx + biased_bx - (self.stub_cycles - 1 + t0_limit // TICKS_PER_BX))
        fields = (
            create_wire(module, stub.missing_layer | stub.is_good << GOOD_BIT, 5),
            create_wire(module, biased_ticks + tdc_offset, 5),
            create_wire(module, Mux(bx < 0, bx + BX_PER_ORBIT, bx), 12),
            create_wire(module, ports.orbit - (bx < 0), 32),
            create_wire(module, stub.macrocell + self.first_macrocell, 4),
        )
        return delay_value(module, Cat(*fields, stub.slope, stub.x))

    def _build_top_module(self, ports: Any) -> Any:
        """Build the collector, the fitter and the output queue between the signals of `ports`."""
        module = Module()
        macrocell, is_late = build_collector(module, ports, self.geometry, self.chamber)
        stub = build_fitter(module, macrocell, self._filter, self._disambiguation, build_mean_timer(self.geometry))
        fields = self._encode_stub_fields(module, ports, stub)
        module.submodules.queue = queue = SyncFIFO(width=len(fields), depth=QUEUE_DEPTH)
        module.d.comb += [queue.w_data.eq(fields), queue.w_en.eq(delay_flag(module, stub.is_valid))]

        time_bits, track_bits = queue.r_data[:22], queue.r_data[58:]
        source_bits = Cat(queue.r_data[22:58], Const(self.fpga, 3))
        words = [
            Cat(payload, Const(0, 22 - len(payload)), source_bits, Const(head, 3))
            for head, payload in ((HEAD_T0, time_bits), (HEAD_SLOPE, track_bits[:16]), (HEAD_X, track_bits[16:]))
        ]
        word_index = Signal(range(len(words)), name="turn")
        module.d.sync += [
            ports.out_valid.eq(ports.in_valid | queue.r_rdy),
            ports.lost.eq(is_late | queue.w_en & ~queue.w_rdy),
        ]
        with module.If(ports.in_valid):
            module.d.sync += ports.out_word.eq(ports.in_word)
        with module.Elif(queue.r_rdy):
            module.d.sync += ports.out_word.eq(Mux(word_index[1], words[2], Mux(word_index[0], words[1], words[0])))
            module.d.sync += word_index.eq(Mux(word_index[1], 0, word_index + 1))
            module.d.comb += queue.r_en.eq(word_index[1])
        with module.Else():
            module.d.sync += ports.out_word.eq(0)
        return module

    def emit_verilog(self) -> str:
        """Return the Verilog of the design and of its two networks."""
        signals = {name: Signal(width, name=name) for name, width in (INPUT_WIDTHS | OUTPUT_WIDTHS).items()}
        module = self._build_top_module(SimpleNamespace(**signals))
        netlist = rtlil.convert(module, name=TOP_MODULE, ports=list(signals.values()), emit_src=False)
        return "\n".join(
            [convert_rtlil_to_verilog(netlist), self._filter.verilog.text, self._disambiguation.verilog.text]
        )
