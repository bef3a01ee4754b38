"""The bit fields of the readout's 64-bit words. Hit words are the same in the older and the newer firmware.

Every word has HEAD in bits 61-63 and FPGA in bits 58-60.

| HEAD          | Source                          | Payload                                  |
| 2, hit        | CHANNEL 49-57, ORBIT 17-48      | BX 5-16, TDC 0-4 (1 to 30)               |
| 0, stub t0    | macro-cell 54-57, ORBIT 22-53   | BX 10-21, TDC 5-9, equation 0-4          |
| 4, stub slope | the same                        | 0-15, two's complement, / 2**14          |
| 5, stub x     | the same                        | 0-15, two's complement, / 2**8 mm        |

Boards with one macro-cell send stubs in the legacy layout, in which the bits that are not listed are 0:

| 0, stub t0    | ORBIT 24-55                     | BX 12-23, TDC 7-11, equation 0-4         |
| 4, stub slope | the same                        | 0-15, IEEE half float                    |
| 5, stub x     | the same                        | 0-15, IEEE half float, mm                |
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tymbal.drift.geometry import ChannelMap, build_address_map, compute_address
from tymbal.drift.hits import BX_PER_ORBIT, TICKS_PER_BX, TICKS_PER_ORBIT, Hits
from tymbal.drift.kernels import compile_allocation_free_kernel, compile_inline_kernel
from tymbal.drift.settings import Geometry

type Words = NDArray[np.uint64]

HEAD_T0, HEAD_HIT, HEAD_SLOPE, HEAD_X = 0, 2, 4, 5
SLOPE_UNIT, X_UNIT_MM = 2.0**-14, 2.0**-8
TRIGGER_WORD = np.uint64(7 << 61)
"""The word that represents a text row of trigger bookkeeping."""
CORRUPT_WORD = np.uint64(HEAD_HIT << 61)
"""The word that represents unreadable input: a hit whose TDC is 0."""

ORBIT_MODULUS = 1 << 32
NEAR_ORBITS = 1 << 14
"""Two hits that are fewer orbits apart (1.5 s) confirm each other's time."""
UNSET = -(1 << 62)
"""The sentinel of an orbit, a time or a stub field that has not been read yet."""


def pack_fields(*fields: tuple[ArrayLike, int]) -> Words:
    """Assemble words from `fields`, each a pair of values and the index of their lowest bit."""
    shifted_fields = [np.asarray(values).astype(np.uint64) << np.uint64(lowest_bit) for values, lowest_bit in fields]
    return np.asarray(sum(shifted_fields[1:], shifted_fields[0]), np.uint64)


def split_ticks(ticks: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Split the times `ticks` into the fields ORBIT, BX and TDC."""
    total_bx, fine_ticks = np.divmod(ticks, TICKS_PER_BX)
    orbit, bx = np.divmod(total_bx, BX_PER_ORBIT)
    return orbit % ORBIT_MODULUS, bx, fine_ticks + 1


@compile_inline_kernel
def compute_ticks(orbit: int, time_bits: int) -> int:
    """Return the time in ticks of `orbit` and of `time_bits`, which has TDC in bits 0-4 and BX in bits 5-16."""
    return orbit * TICKS_PER_ORBIT + (time_bits >> 5 & 4095) * TICKS_PER_BX + (time_bits & 31) - 1


@compile_inline_kernel
def is_valid_time(time_bits: int) -> bool:
    """Return whether TDC, in bits 0-4 of `time_bits`, and BX, in bits 5-16, are in range."""
    return (time_bits & 31 >= 1) & (time_bits & 31 <= TICKS_PER_BX) & (time_bits >> 5 & 4095 < BX_PER_ORBIT)


@compile_allocation_free_kernel
def is_wire_hit(word: int, channel_map: ChannelMap) -> bool:
    """Return whether `word` is a hit with a valid time, on a channel that reads a wire in `channel_map`."""
    return (word >> 61 == HEAD_HIT) & is_valid_time(word) & (channel_map[word >> 49 & 4095] >= 0)  # type: ignore[no-any-return]


def _encode_hit_words(address: ArrayLike, ticks: NDArray[np.int64]) -> Words:
    """Encode a hit word on the channel `address` for each time in `ticks`."""
    orbit, bx, tdc = split_ticks(ticks)
    return pack_fields((HEAD_HIT, 61), (address, 49), (orbit, 17), (bx, 5), (tdc, 0))


def encode_hits(hits: Hits, geometry: Geometry) -> Words:
    """Encode `hits` as the readout's words. A cell that no channel of `geometry` reads gives `CORRUPT_WORD`."""
    addresses = build_address_map(geometry)[hits.cell]
    return np.where(addresses >= 0, _encode_hit_words(addresses, hits.ticks), CORRUPT_WORD)


def encode_scintillator_hits(ticks: NDArray[np.int64], geometry: Geometry) -> Words:
    """Encode a word on the scintillator channel of `geometry` for each time in `ticks`."""
    return _encode_hit_words(compute_address(*geometry.scintillator), ticks)
