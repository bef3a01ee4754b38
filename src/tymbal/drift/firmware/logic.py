"""Amaranth building blocks that the firmware's stages share."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

from amaranth import Cat, Mux, Shape, Signal, Value

type Entry = tuple[Any, Any, Any]
"""The signals (is_present, score, payload)."""


def create_wire(module: Any, value: Any, shape: Any = None) -> Any:
    """Assign `value` to a new signal of `shape` in `module`, so that its logic is built once, for all its readers."""
    signal = Signal(Value.cast(value).shape() if shape is None else shape)
    module.d.comb += signal.eq(value)
    return signal


def delay_value(module: Any, value: Any, cycles: int = 1, shape: Any = None) -> Any:
    """Pass `value` through `cycles` registers of `shape` in `module`.

    Data needs no reset, and without one a chain of registers maps to one shift-register LUT.
    """
    for _ in range(cycles):
        register = Signal(Value.cast(value).shape() if shape is None else shape, reset_less=True)
        module.d.sync += register.eq(value)
        value = register
    return value


def delay_flag(module: Any, flag: Any, cycles: int = 1) -> Any:
    """Pass the bit `flag` through `cycles` registers in `module`, which the reset clears."""
    chain = Signal(cycles)
    module.d.sync += chain.eq(Cat(flag, chain))
    return chain[-1]


def look_up_row(module: Any, address: Any, table: Mapping[int, Sequence[int]]) -> list[Any]:
    """Build in `module` a signal for each column of `table`, with the row at `address`, or zeros if there is none."""
    # A Switch becomes an `always @*` block, which a SystemVerilog simulator leaves unknown until its address changes.
    row_selects = [create_wire(module, address == key) for key in table]
    fields = []
    for column in zip(*table.values(), strict=True):
        shape = Shape.cast(range(min(0, *column), max(1, *column) + 1))
        bits = (Cat(compress(row_selects, (value >> bit & 1 for value in column))).any() for bit in range(shape.width))
        fields.append(create_wire(module, Cat(bits), shape))
    return fields


def reduce_tree(combine: Callable[[Any, Any], Any], items: Sequence[Any]) -> Any:
    """Reduce `items` in order with `combine`, as a balanced tree."""
    middle_index = len(items) // 2
    return (
        combine(reduce_tree(combine, items[:middle_index]), reduce_tree(combine, items[middle_index:]))
        if middle_index
        else items[0]
    )


def select_max_entry(module: Any, entries: Sequence[Entry]) -> Any:
    """Build in `module` the selection of the first of the present `entries` that has the highest score."""

    def select_max_of_pair(left_entry: Entry, right_entry: Entry) -> tuple[Any, ...]:
        selects_right = create_wire(module, right_entry[0] & (~left_entry[0] | (right_entry[1] > left_entry[1])))
        is_present = create_wire(module, left_entry[0] | right_entry[0])
        return is_present, *(
            create_wire(module, Mux(selects_right, right_entry[field_index], left_entry[field_index]))
            for field_index in (1, 2)
        )

    return reduce_tree(select_max_of_pair, entries)


def saturate_unsigned(value: Any, max_value: int) -> Any:
    """Return the minimum of the unsigned `value` and `max_value`, which is one less than a power of two."""
    width = max_value.bit_length()
    return (value | value[width:].any().replicate(width))[:width]


def multiply_by_constant(module: Any, value: Any, factor: int) -> Any:
    """Multiply the unsigned `value` by a positive `factor` in `module`, by shift-and-add. A multiplier needs a DSP."""
    # The digits of the non-adjacent form are the bits of 3 * factor minus those of factor, shifted right by one.
    digits = ((3 * factor >> bit + 1 & 1) - (factor >> bit + 1 & 1) for bit in range(factor.bit_length() + 1))
    terms = [(digit, value.shift_left(bit)) for bit, digit in enumerate(digits) if digit]
    _, partial_sum = terms.pop()
    for digit, term in terms:
        partial_sum = partial_sum + term if digit > 0 else partial_sum - term
    return create_wire(module, partial_sum, range(factor << len(value)))
