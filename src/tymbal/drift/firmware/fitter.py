"""A macro-cell to its stub, at interval 1: both networks and the mean-timer, as in `hybrid.steps` on the CPU."""

from operator import add
from typing import Any, NamedTuple

import numpy as np
from amaranth import Cat, ClockSignal, Const, Instance, Mux, ResetSignal, Signal, signed

from tymbal.drift.firmware.collector import MacrocellSignals
from tymbal.drift.firmware.logic import (
    create_wire,
    delay_flag,
    delay_value,
    look_up_row,
    multiply_by_constant,
    reduce_tree,
    saturate_unsigned,
    select_max_entry,
)
from tymbal.drift.hybrid import equations, steps
from tymbal.drift.hybrid.equations import MISSING_LAYERS, PATTERN_TABLE, MeanTimer
from tymbal.drift.reconstruct.patterns import NO_LAYER
from tymbal.hardware.emit import NetworkModule

_MEAN_TIMER_CYCLES = 2


class NetworkInstance(NamedTuple):
    """A network's Verilog, and the integer that represents a logit of 1 on the CPU."""

    name: str
    verilog: NetworkModule
    logit_scale: int


class StubSignals(NamedTuple):
    """The signals of the stub that leaves the fitter in one cycle."""

    is_valid: Any
    macrocell: Any
    t0: Any
    x: Any
    slope: Any
    missing_layer: Any
    is_good: Any


def count_fitter_cycles(hit_filter: NetworkInstance, disambiguation: NetworkInstance) -> int:
    """Return the number of cycles from `MacrocellSignals` to `StubSignals`.

    There is one register after `hit_filter`, and one on each side of `disambiguation`.
    """
    return hit_filter.verilog.latency_cycles + disambiguation.verilog.latency_cycles + 3 + _MEAN_TIMER_CYCLES


def _instantiate_network(module: Any, network: NetworkInstance, inputs: list[Any]) -> list[Any]:
    """Connect `network` to `inputs` in `module`, and return its logits in the CPU's units.

    The formats differ between values, since alkaid drops the bits of an input or output that never change.
    """
    verilog, fraction_bits = network.verilog, network.logit_scale.bit_length() - 1
    typed_inputs = zip(inputs, verilog.input_formats, strict=True)
    packed_inputs = Cat(create_wire(module, value, number_format.bits) for value, number_format in typed_inputs)
    packed_outputs = Signal(max(sum(number_format.bits for number_format in verilog.output_formats), 1), name="y")
    ports = {"i_clk": ClockSignal(), "i_rst": ResetSignal(), "i_in_valid": Const(1), "o_out_valid": Signal()}
    module.submodules[network.name] = Instance(verilog.top, i_x=packed_inputs, o_y=packed_outputs, **ports)
    logits, offset = [], 0
    for number_format in verilog.output_formats:
        bits = packed_outputs[offset : offset + number_format.bits]
        value = bits.as_signed() if number_format.signed else bits
        logits.append(create_wire(module, value.shift_left(fraction_bits - number_format.fraction_bits)))
        offset += number_format.bits
    return logits


def _build_hit_filter(
    module: Any, macrocell: MacrocellSignals, network: NetworkInstance, gain: int
) -> tuple[list[Any], list[Any]]:
    """Return each layer's selection among the hits of `macrocell`, and its time, one cycle after `network`."""
    coarse_times = [
        saturate_unsigned(multiply_by_constant(module, ticks, gain)[steps.COARSE_SHIFT :], steps.MAX_COARSE_TIME)
        for ticks in macrocell.ticks
    ]
    input_flags = [Mux(flag, steps.COARSE_FLAG, 0) for flag in macrocell.hit_flags]
    logits = _instantiate_network(module, network, input_flags + coarse_times)
    hit_flags = [delay_value(module, flag, network.verilog.latency_cycles) for flag in macrocell.hit_flags]
    times = [delay_value(module, ticks, network.verilog.latency_cycles) for ticks in macrocell.ticks]
    selections, selected_times = [], []
    for layer in range(4):
        entries = [
            (hit_flags[cell], logits[cell], Cat(Const(equations.SELECTED_BIT | cell % 4, 3), times[cell]))
            for cell in range(4 * layer, 4 * layer + 4)
        ]
        has_hit, logit, payload = select_max_entry(module, entries)
        is_selected = has_hit & (logit >= int(steps.MIN_HIT_LOGIT * network.logit_scale))
        payload = delay_value(module, Mux(is_selected, payload, 0))
        selections.append(payload[:3])
        selected_times.append(payload[3:])
    return selections, selected_times


def _build_disambiguation(
    module: Any, selections: list[Any], selected_times: list[Any], network: NetworkInstance, gain: int
) -> tuple[Any, Any, Any]:
    """Return whether there is a stub, whether its logit is that of a good one, and its equation.

    The latency is two cycles more than that of `network`.
    """
    addresses = np.flatnonzero(PATTERN_TABLE[:, 0] != equations.NO_PATTERN)
    table = {int(address): (1, *PATTERN_TABLE[address].tolist()) for address in addresses}
    has_pattern, pattern_index, is_mirrored, missing_layer = look_up_row(module, Cat(selections), table)
    hits = [(selection[2], time) for selection, time in zip(selections, selected_times, strict=True)]
    earliest_time = ~select_max_entry(module, [(is_selected, ~time, Const(0)) for is_selected, time in hits])[1]
    fine_times = []
    for is_selected, time in hits:
        scaled_time = multiply_by_constant(module, (time - earliest_time)[: len(time)], gain)
        fine_times.append(Mux(is_selected, saturate_unsigned(scaled_time[steps.FINE_SHIFT :], steps.MAX_FINE_TIME), 0))
    pattern_flags = [
        Mux(delay_value(module, pattern_index == index), steps.FINE_FLAG, 0) for index in range(equations.PATTERN_COUNT)
    ]
    logits = _instantiate_network(module, network, [delay_value(module, time) for time in fine_times] + pattern_flags)
    has_pattern, is_mirrored, missing_layer = (
        delay_value(module, signal, 1 + network.verilog.latency_cycles)
        for signal in (has_pattern, is_mirrored, missing_layer)
    )
    entries = [
        (
            create_wire(module, (missing_layer == NO_LAYER) | (missing_layer == int(MISSING_LAYERS[equation]))),
            logit,
            Mux(is_mirrored, int(equations.MIRRORED_EQUATIONS[equation]), equation),
        )
        for equation, logit in enumerate(logits)
    ]
    _, logit, equation = select_max_entry(module, entries)
    has_stub = has_pattern & (logit >= int(steps.MIN_STUB_LOGIT * network.logit_scale))
    is_confident = has_pattern & (logit >= int(steps.MIN_GOOD_LOGIT * network.logit_scale))
    return delay_value(module, has_stub), delay_value(module, is_confident), delay_value(module, equation)


def _build_mean_timer_logic(
    module: Any, equation: Any, selections: list[Any], selected_times: list[Any], timer: MeanTimer
) -> list[Any]:
    """Return the four results of `equation` of `timer` for the selected hits, two cycles later."""
    sides = look_up_row(module, equation, dict(enumerate((equations.EQUATION_SIDES > 0).astype(int).tolist())))
    positions = []
    for layer, (selection, time, side) in enumerate(zip(selections, selected_times, sides, strict=True)):
        (wire_ticks,) = look_up_row(module, selection[:2], dict(enumerate(timer.wire_ticks[layer, :, None].tolist())))
        # A layer that the equation omits has no coefficient, so its side does not matter.
        positions.append(delay_value(module, wire_ticks + Mux(side, time, -time)))
    results = []
    for result_index, shift in enumerate(timer.shifts.tolist()):
        factors = look_up_row(module, equation, dict(enumerate(timer.coefficients[:, result_index].tolist())))
        products = [delay_value(module, factor) * position for factor, position in zip(factors, positions, strict=True)]
        results.append(delay_value(module, (reduce_tree(add, products) + (1 << shift - 1)).shift_right(shift)))
    return results


def _is_within_limit(value: Any, limit: int) -> Any:
    """Return the signal of whether the magnitude of `value` is below `limit`."""
    return (value > -limit) & (value < limit)


def build_fitter(
    module: Any,
    macrocell: MacrocellSignals,
    hit_filter: NetworkInstance,
    disambiguation: NetworkInstance,
    timer: MeanTimer,
) -> StubSignals:
    """Apply `hit_filter`, `disambiguation` and `timer` to `macrocell` in `module`, in `count_fitter_cycles`."""
    selections, times = _build_hit_filter(module, macrocell, hit_filter, timer.gain)
    has_stub, is_confident, equation = _build_disambiguation(module, selections, times, disambiguation, timer.gain)
    selections, times = (
        [delay_value(module, signal, disambiguation.verilog.latency_cycles + 2) for signal in signals]
        for signals in (selections, times)
    )
    results = _build_mean_timer_logic(module, equation, selections, times, timer)
    (missing_layer,) = look_up_row(module, equation, dict(enumerate(MISSING_LAYERS[:, None].tolist())))
    has_stub, is_confident, missing_layer = (
        delay_value(module, signal, _MEAN_TIMER_CYCLES) for signal in (has_stub, is_confident, missing_layer)
    )
    latency_cycles = count_fitter_cycles(hit_filter, disambiguation)
    is_within_limits = Cat(map(_is_within_limit, results, timer.limits.tolist(), strict=True)).all()
    is_valid = delay_flag(module, macrocell.is_valid, latency_cycles) & has_stub & is_within_limits
    uses_all_four_hits = delay_value(module, macrocell.has_four_hits, latency_cycles) & (missing_layer == NO_LAYER)
    is_good = (
        is_confident & uses_all_four_hits & _is_within_limit(results[equations.RESIDUAL], timer.good_residual_limit)
    )
    t0, x, slope = (create_wire(module, result, signed(16)) for result in results[: equations.RESIDUAL])
    return StubSignals(
        is_valid, delay_value(module, macrocell.macrocell, latency_cycles), t0, x, slope, missing_layer, is_good
    )
