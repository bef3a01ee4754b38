"""Hit words to macro-cells: sorted by time, held in their cells, and emitted by the rule of `hybrid.grouping`."""

from operator import add, or_
from typing import Any, NamedTuple

import numpy as np
from amaranth import Cat, Const, Mux, Signal
from amaranth.lib.memory import Memory

from tymbal.drift.firmware.logic import (
    create_wire,
    delay_flag,
    delay_value,
    look_up_row,
    multiply_by_constant,
    reduce_tree,
    select_max_entry,
)
from tymbal.drift.geometry import MACROCELL_STRIDE, MACROCELL_WIRES, build_channel_map, count_macrocells
from tymbal.drift.hits import BX_PER_ORBIT, TICKS_PER_BX
from tymbal.drift.hybrid.grouping import compute_window_bx, get_mirror_mask
from tymbal.drift.settings import Geometry
from tymbal.drift.words import HEAD_HIT

# The depth of the ring buffer: a hit reaches its cell this many BX after its own.
_RING_BX = 32
MAX_LAG_BX = _RING_BX - 2
"""The maximum number of BX by which a hit word may arrive after its own."""


class MacrocellSignals(NamedTuple):
    """The signals of the macro-cell that is emitted in one cycle. The lists are by layer and then position."""

    is_valid: Any
    macrocell: Any
    has_four_hits: Any
    hit_flags: list[Any]
    ticks: list[Any]
    """Since the window's start; 0 without a hit."""


def count_collector_cycles(geometry: Geometry) -> int:
    """Return the number of cycles from the first BX of a window to its `MacrocellSignals`, for `geometry`."""
    return _RING_BX + compute_window_bx(geometry) + 1


def _build_word_decoder(module: Any, ports: Any, geometry: Geometry, chamber: int) -> tuple[Any, Any, Any, Any]:
    """Decode the input word of `ports`, for the unmasked cells of `chamber`.

    Return whether it is a hit to use, whether it is a hit that is too late, its cell `layer * wires + wire`, and its
    lag in BX.
    """
    cells = build_channel_map(geometry)
    cell_table = {
        int(address): (1, int(cells[address] >> 6 & 3) * geometry.wires + int(cells[address] & 63))
        for address in np.flatnonzero(cells >> 8 == chamber)
        if (chamber, (cells[address] >> 6 & 3) + 1, cells[address] & 63) not in geometry.masked
    }
    word = ports.in_word
    is_known_channel, cell = look_up_row(module, word[49:61], cell_table or {0: (0, 0)})
    tdc, bx, orbit = word[:5], word[5:17], word[17:49]
    has_valid_time = (tdc >= 1) & (tdc <= TICKS_PER_BX) & (bx < BX_PER_ORBIT)
    is_hit = create_wire(module, ports.in_valid & (word[61:] == HEAD_HIT) & is_known_channel & has_valid_time)
    lag_orbits = create_wire(module, ports.orbit - orbit, 32)
    lag_bx = create_wire(module, ports.bx + Mux(lag_orbits[0], BX_PER_ORBIT, 0) - bx)
    is_in_time = create_wire(module, (lag_orbits[1:] == 0) & (lag_bx >= 0) & (lag_bx <= MAX_LAG_BX))
    return create_wire(module, is_hit & is_in_time), is_hit & ~is_in_time, cell, lag_bx


def _build_ring_buffer(
    module: Any, is_hit: Any, cell: Any, lag_bx: Any, tdc: Any, cell_count: int
) -> tuple[Any, list[Any]]:
    """Sort hits by time in a ring with a slot for each BX.

    Return the mask of the cells that were hit _RING_BX - 1 cycles ago, and the fine time of each of `cell_count` cells.
    """
    # Amaranth names a signal or a port after its variable. These names are part of the generated Verilog.
    now, used = Signal(range(_RING_BX)), Signal(_RING_BX)
    slot, oldest_slot = create_wire(module, now - lag_bx, len(now)), create_wire(module, now + 1, len(now))
    # A memory has one write port, so a slot is emptied by its bit in `used`, and not by a write.
    module.submodules.masks = masks = Memory(shape=cell_count, depth=_RING_BX, init=[])
    write, before, leaving = masks.write_port(), masks.read_port(domain="comb"), masks.read_port(domain="comb")
    stored_mask = create_wire(module, Mux(used.bit_select(slot, 1), before.data, 0))
    new_mask = create_wire(module, is_hit << cell, cell_count)
    module.d.comb += [write.addr.eq(slot), before.addr.eq(slot), leaving.addr.eq(oldest_slot)]
    module.d.comb += [write.en.eq(is_hit), write.data.eq(stored_mask | new_mask)]
    module.d.sync += [now.eq(oldest_slot), used.eq(used & ~(1 << oldest_slot) | is_hit << slot)]
    new_fine_time = create_wire(module, tdc - 1, len(tdc))
    fine_times = []
    for index in range(cell_count):
        module.submodules[f"fine{index}"] = memory = Memory(shape=len(tdc), depth=_RING_BX, init=[])
        write, read = memory.write_port(), memory.read_port(domain="comb")
        is_first_hit = new_mask[index] & ~stored_mask[index]
        module.d.comb += [write.addr.eq(slot), write.data.eq(new_fine_time), write.en.eq(is_first_hit)]
        module.d.comb += read.addr.eq(oldest_slot)
        fine_times.append(read.data)
    return create_wire(module, Mux(used.bit_select(oldest_slot, 1), leaving.data, 0)), fine_times


def build_collector(module: Any, ports: Any, geometry: Geometry, chamber: int) -> tuple[MacrocellSignals, Any]:
    """Build in `module` the grouping of the word stream at `ports`, for `chamber` of `geometry`.

    Return the emitted macro-cell, and a flag for a hit that arrived too late.
    """
    cell_count, window_bx = 4 * geometry.wires, compute_window_bx(geometry)
    is_hit, is_late, cell, lag_bx = _build_word_decoder(module, ports, geometry, chamber)
    new_hits, new_fine_times = _build_ring_buffer(module, is_hit, cell, lag_bx, ports.in_word[:5], cell_count)
    is_held = Signal(cell_count, name="held")
    # The number of BX that a hit remains in its cell is also its BX in the window.
    remaining_bx = [Signal(range(window_bx), reset_less=True) for _ in range(cell_count)]
    fine_times = [Signal.like(fine_time, reset_less=True) for fine_time in new_fine_times]
    is_due = [create_wire(module, is_held[index] & (remaining_bx[index][1:] == 0)) for index in range(cell_count)]
    cells_by_macrocell = [
        [
            layer * geometry.wires + MACROCELL_STRIDE * macrocell + (position ^ get_mirror_mask(geometry))
            for layer in range(4)
            for position in range(MACROCELL_WIRES)
        ]
        for macrocell in range(count_macrocells(geometry))
    ]
    entries = []
    for macrocell, cells in enumerate(cells_by_macrocell):
        hit_mask = Cat(is_held[index] for index in cells)
        layer_count = sum(hit_mask.word_select(layer, MACROCELL_WIRES).any() for layer in range(4))
        is_ready = create_wire(module, Cat(is_due[index] for index in cells).any() & (layer_count >= 3))
        entries.append((is_ready, create_wire(module, reduce_tree(add, list(hit_mask))), Const(macrocell, 4)))
    is_valid, hit_count, selected_macrocell = select_max_entry(module, entries)
    emit_flags = [
        create_wire(module, is_valid & (selected_macrocell == macrocell)) for macrocell in range(len(entries))
    ]

    for index in range(cell_count):
        is_emitted = Cat(
            flag for flag, cells in zip(emit_flags, cells_by_macrocell, strict=True) if index in cells
        ).any()
        is_retained = create_wire(module, is_held[index] & ~is_emitted & (remaining_bx[index] != 0))
        module.d.sync += [
            is_held[index].eq(is_retained | new_hits[index]),
            remaining_bx[index].eq(Mux(is_retained, remaining_bx[index] - 1, window_bx - 1)),
            fine_times[index].eq(Mux(is_retained, fine_times[index], new_fine_times[index])),
        ]

    hit_flags, ticks = [], []
    for source_cells in zip(*cells_by_macrocell, strict=True):
        states = [
            Mux(flag, Cat(is_held[index], fine_times[index], remaining_bx[index]), 0)
            for flag, index in zip(emit_flags, source_cells, strict=True)
        ]
        state = delay_value(module, reduce_tree(or_, states))
        hit_ticks = Mux(state[0], multiply_by_constant(module, state[6:], TICKS_PER_BX) + state[1:6], 0)
        hit_flags.append(delay_value(module, state[0]))
        ticks.append(delay_value(module, hit_ticks, shape=range(window_bx * TICKS_PER_BX)))
    header = (
        delay_flag(module, is_valid, 2),
        delay_value(module, selected_macrocell, 2),
        delay_value(module, hit_count == 4, 2),
    )
    return MacrocellSignals(*header, hit_flags, ticks), is_late
