"""Encoding and decoding of firmware stubs, each of which is three words: t0, slope and x.

In the current layout, a board numbers the macro-cells through its chambers in turn, and x counts from the centre of the
macro-cell. In the legacy layout, a board has one macro-cell, in its first chamber.
"""

import numpy as np
from numpy.typing import NDArray

from tymbal.drift.decode.word_decoder import LEGACY_LAYOUT
from tymbal.drift.geometry import MACROCELL_STRIDE, check_macrocell_count, compute_macrocell_x_mm, count_macrocells
from tymbal.drift.hits import STUB_DTYPE, TICKS_PER_ORBIT, Stubs
from tymbal.drift.kernels import compile_inline_kernel, compile_kernel
from tymbal.drift.settings import Geometry
from tymbal.drift.words import (
    HEAD_SLOPE,
    HEAD_T0,
    HEAD_X,
    SLOPE_UNIT,
    UNSET,
    X_UNIT_MM,
    Words,
    compute_ticks,
    is_valid_time,
    pack_fields,
    split_ticks,
)

# The columns of a pending stub.
_T0, _SLOPE, _X = range(3)
# The missing slope or x of a stub whose t0 is unknown. The value that arrives is replaced by a half-float NaN.
_UNSET_WITHOUT_T0 = UNSET - 1
_HALF_FLOAT_NAN = 0x7E00
# A larger half float is not a track, and would overflow the integers of the event query.
_MAX_SLOPE = 100

type _Integers = NDArray[np.int64]


def pack_stub_words(
    fpga: _Integers | int,
    macrocell: _Integers,
    t0_ticks: _Integers,
    slope: _Integers,
    x: _Integers,
    label: _Integers | int = 0,
) -> Words:
    """Assemble stub words of the current layout, with shape (stubs, 3).

    `macrocell` is the index on the board `fpga`. `slope` and `x` are 16-bit integers, in SLOPE_UNIT and X_UNIT_MM.
    `label` fills the equation field of the word that holds `t0_ticks`.
    """
    orbit, bx, tdc = split_ticks(t0_ticks)
    source_bits = pack_fields((fpga, 58), (macrocell, 54), (orbit, 22))
    payloads = [
        pack_fields((HEAD_T0, 61), (bx, 10), (tdc, 5), (label, 0)),
        pack_fields((HEAD_SLOPE, 61), (slope & 0xFFFF, 0)),
        pack_fields((HEAD_X, 61), (x & 0xFFFF, 0)),
    ]
    return np.stack([source_bits | payload for payload in payloads], axis=1)


def _round_to_16_bits(values: NDArray[np.float64]) -> _Integers:
    """Round `values` to the nearest signed 16-bit integers, with saturation."""
    return np.asarray(np.clip(np.rint(values), -(1 << 15), (1 << 15) - 1), np.int64)


def encode_stubs(stubs: Stubs, geometry: Geometry) -> Words:
    """Encode `stubs` as words of shape (stubs, 3), each stub from the nearest macro-cell of `geometry`."""
    check_macrocell_count(geometry)
    macrocell_count = count_macrocells(geometry)
    offset_in_strides = (stubs["x0_mm"] - compute_macrocell_x_mm(geometry, 0)) / (
        MACROCELL_STRIDE * geometry.cell_width_mm
    )
    macrocell = np.clip(np.rint(offset_in_strides), 0, macrocell_count - 1).astype(np.int64)
    fpga, slot = np.divmod(stubs["chamber"], geometry.chambers_per_fpga)
    slope = _round_to_16_bits(stubs["slope"] / SLOPE_UNIT)
    x = _round_to_16_bits((stubs["x0_mm"] - compute_macrocell_x_mm(geometry, macrocell)) / X_UNIT_MM)
    return pack_stub_words(fpga, slot * macrocell_count + macrocell, stubs["t0_ticks"], slope, x)


def create_pending_stubs() -> _Integers:
    """Create the (t0, slope, x) of the stubs whose words have not all arrived: 16 rows for each of 8 boards."""
    return np.full((128, 3), UNSET, np.int64)


@compile_inline_kernel
def _find_legacy_row(pending_stubs: _Integers, fpga: int, orbit: int, column: int) -> int:
    """Return the row of `pending_stubs` that takes `column` from a legacy word of `fpga` and `orbit`, or -1.

    A board may send the t0 words of several stubs before their values, so its 16 rows are a first-in, first-out queue.
    """
    tail_row = 16 * fpga
    for row in range(16 * fpga, 16 * fpga + 16):
        if pending_stubs[row, _T0] // TICKS_PER_ORBIT == orbit:
            if column != _T0 and pending_stubs[row, column] <= UNSET:
                return row
            tail_row = row + 1
    return tail_row if column == _T0 and tail_row < 16 * fpga + 16 else -1


@compile_kernel
def _assemble_stubs(auxiliary_rows: _Integers, pending_stubs: _Integers) -> _Integers:
    """Add `auxiliary_rows` to `pending_stubs`. Return (row, t0, slope, x, layout) of each completed stub."""
    completed_stubs = np.empty((len(auxiliary_rows), 5), np.int64)
    completed_count = 0
    for index in range(len(auxiliary_rows)):
        word, orbit, layout = auxiliary_rows[index, 0], auxiliary_rows[index, 1], auxiliary_rows[index, 2]
        head = word >> 61 & 7
        if head not in (HEAD_T0, HEAD_SLOPE, HEAD_X):
            continue
        column = _T0 if head == HEAD_T0 else _SLOPE if head == HEAD_SLOPE else _X
        is_legacy = layout == LEGACY_LAYOUT
        row = _find_legacy_row(pending_stubs, word >> 58 & 7, orbit, column) if is_legacy else word >> 54 & 127
        if row < 0:
            continue
        stub = pending_stubs[row]
        if column == _T0:
            time_bits = word >> (7 if is_legacy else 5)
            has_t0 = is_valid_time(time_bits)
            stub[_T0] = compute_ticks(orbit, time_bits) if has_t0 else orbit * TICKS_PER_ORBIT
            stub[_SLOPE] = stub[_X] = UNSET if has_t0 else _UNSET_WITHOUT_T0
        elif stub[_T0] // TICKS_PER_ORBIT == orbit:
            stub[column] = _HALF_FLOAT_NAN if stub[column] == _UNSET_WITHOUT_T0 else np.int16(word & 0xFFFF)
            if min(stub[_SLOPE], stub[_X]) > UNSET:
                for field_index, value in enumerate((row, stub[_T0], stub[_SLOPE], stub[_X], layout)):
                    completed_stubs[completed_count, field_index] = value
                completed_count += 1
                stub[_T0] = UNSET
    return completed_stubs[:completed_count]


def decode_stubs(auxiliary_rows: _Integers, pending_stubs: _Integers, geometry: Geometry) -> Stubs:
    """Return the stubs in `geometry` that the `auxiliary_rows` of `decode_words` complete.

    `pending_stubs` stores incomplete stubs for the next call. A legacy stub is dropped if the board found no t0 or
    no finite track for it.
    """
    row, t0_ticks, slope, x, layout = _assemble_stubs(auxiliary_rows, pending_stubs).T
    is_legacy = layout == LEGACY_LAYOUT
    slot, macrocell = np.divmod(np.where(is_legacy, 0, row & 15), count_macrocells(geometry))
    stubs = np.zeros(len(row), STUB_DTYPE)
    stubs["chamber"] = (row >> 4) * geometry.chambers_per_fpga + slot
    stubs["t0_ticks"] = t0_ticks
    stubs["slope"] = slope * SLOPE_UNIT
    stubs["x0_mm"] = x * X_UNIT_MM + compute_macrocell_x_mm(geometry, macrocell)
    stubs["good"] = True
    is_valid = (slot < geometry.chambers_per_fpga) & (stubs["chamber"] < geometry.chambers)
    if is_legacy.any():
        half_floats = np.array([slope[is_legacy], x[is_legacy]]).astype(np.int16).view(np.float16)
        is_finite = np.isfinite(half_floats).all(axis=0)
        legacy_slope, legacy_x_mm = np.where(is_finite, half_floats, 0).astype(np.float32)
        stubs["slope"][is_legacy] = legacy_slope
        stubs["x0_mm"][is_legacy] = legacy_x_mm + geometry.legacy_stub_origin_mm
        is_valid[is_legacy] &= is_finite & (np.abs(legacy_slope) <= _MAX_SLOPE)
    return stubs.compress(is_valid)
