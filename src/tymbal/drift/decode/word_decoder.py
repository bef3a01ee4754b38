"""The kernel that classifies words, unwraps their orbits, and extracts the wire hits."""

import numpy as np
from numpy.typing import NDArray

from tymbal.drift.geometry import CHANNELS_PER_FPGA, NO_BOARD, SCINTILLATOR, ChannelMap
from tymbal.drift.kernels import compile_allocation_free_kernel, compile_inline_kernel, compile_kernel
from tymbal.drift.words import (
    HEAD_HIT,
    HEAD_SLOPE,
    HEAD_T0,
    HEAD_X,
    NEAR_ORBITS,
    ORBIT_MODULUS,
    UNSET,
    compute_ticks,
    is_valid_time,
)

# The entries of the decoder's state: the unwrapped orbit of the last hit, the latest time of any hit, and the layout
# of the last stub word. Each is UNSET at first.
LAST_ORBIT, LATEST_TICKS, STUB_LAYOUT = range(3)
CURRENT_LAYOUT, LEGACY_LAYOUT = range(2)

# A step across the end of the orbit counter is a wrap if it is shorter than this (6.6 hours).
_MAX_WRAP_ORBITS = 1 << 28
# A hit more orbits than this (12 s) from the previous one is accepted only if the next words continue from it.
_MAX_STEP_ORBITS = 1 << 17
_LOOKAHEAD_WORDS = 1024
# It is rejected if more hits of unknown boards come first: they indicate random bytes, some of which look like hits.
_MAX_UNKNOWN_BOARD_HITS = 32
_ACCEPTED, _REJECTED, _UNDECIDED = range(3)
# A stub of the current layout has the zero bits of the legacy one with a probability of 1/4 or less.
_MIN_LEGACY_WORD_COUNT = 24
_MIN_LAYOUT_MARGIN_ORBITS = 64

type _SignedWords = NDArray[np.int64]


def create_decoder_state() -> NDArray[np.int64]:
    """Create the `state` of `decode_words` for the start of a run."""
    return np.full(3, UNSET, np.int64)


@compile_inline_kernel
def _unwrap_orbit(orbit_bits: int, previous_orbit: int) -> int:
    """Return the orbit in the low 32 bits of `orbit_bits` on the unwrapped scale of `previous_orbit`."""
    orbit = orbit_bits & ORBIT_MODULUS - 1
    orbit_step = orbit - (previous_orbit & ORBIT_MODULUS - 1)
    if orbit_step < _MAX_WRAP_ORBITS - ORBIT_MODULUS:
        orbit_step += ORBIT_MODULUS
    elif orbit_step > ORBIT_MODULUS - _MAX_WRAP_ORBITS:
        orbit_step -= ORBIT_MODULUS
    return orbit if previous_orbit == UNSET else previous_orbit + orbit_step


@compile_inline_kernel
def _compute_orbit_distance(orbit_bits: int, reference_orbit: int) -> int:
    """Return the number of orbits between the low 32 bits of `orbit_bits` and the unwrapped `reference_orbit`."""
    return abs(_unwrap_orbit(orbit_bits, reference_orbit) - reference_orbit)  # type: ignore[no-any-return]


@compile_allocation_free_kernel
def _classify_jump(words: _SignedWords, index: int, channel_map: ChannelMap, old_orbit: int, new_orbit: int) -> int:
    """Accept the hit `words[index]` if the next hits are near `new_orbit`; reject it if they return to `old_orbit`."""
    unknown_board_hits = 0
    for word in words[index + 1 : index + 1 + _LOOKAHEAD_WORDS]:
        if word >> 61 != HEAD_HIT:
            continue
        cell = channel_map[word >> 49 & 4095]
        unknown_board_hits += cell == NO_BOARD
        if unknown_board_hits > _MAX_UNKNOWN_BOARD_HITS:
            return _REJECTED
        if cell >= 0 and _compute_orbit_distance(word >> 17, old_orbit) < NEAR_ORBITS:
            return _REJECTED
        if cell >= 0 and _compute_orbit_distance(word >> 17, new_orbit) < NEAR_ORBITS:
            return _ACCEPTED
    return _ACCEPTED if len(words) > index + _LOOKAHEAD_WORDS else _UNDECIDED


@compile_inline_kernel
def _has_legacy_padding(word: int) -> bool:
    """Return whether the stub `word` is 0 in all bits that the legacy layout does not use."""
    return word & (3 << 56 | (3 << 5 if word >> 61 == HEAD_T0 else 255 << 16)) == 0


@compile_inline_kernel
def _select_stub_layout(word: int, hit_orbit: int, previous_layout: int) -> int:
    """Return the layout in which the stub `word` has its orbit nearer to `hit_orbit`. No bit marks the layout.

    Around a few orbits, such as 0, both layouts give nearly the same orbit. There `previous_layout` decides.
    """
    margin_orbits = _compute_orbit_distance(word >> 22, hit_orbit) - _compute_orbit_distance(word >> 24, hit_orbit)
    is_ambiguous = abs(margin_orbits) < _MIN_LAYOUT_MARGIN_ORBITS and previous_layout != UNSET
    is_legacy = previous_layout == LEGACY_LAYOUT if is_ambiguous else margin_orbits > 0
    return LEGACY_LAYOUT if is_legacy and _has_legacy_padding(word) else CURRENT_LAYOUT


@compile_allocation_free_kernel
def _select_initial_stub_layout(words: _SignedWords, index: int, channel_map: ChannelMap, is_last: bool) -> int:
    """Return the layout of the stub `words[index]`, which precedes every hit, or UNSET if more words are needed."""
    legacy_word_count = 0
    for word in words[index : index + _LOOKAHEAD_WORDS]:
        head = word >> 61 & 7
        if head == HEAD_HIT and channel_map[word >> 49 & 4095] >= 0:
            return int(_select_stub_layout(words[index], word >> 17 & ORBIT_MODULUS - 1, np.int64(UNSET)))
        if head in (HEAD_T0, HEAD_SLOPE, HEAD_X) and word:
            if not _has_legacy_padding(word):
                return CURRENT_LAYOUT
            legacy_word_count += 1
    if len(words) < index + _LOOKAHEAD_WORDS and not is_last:
        return UNSET
    return LEGACY_LAYOUT if legacy_word_count >= _MIN_LEGACY_WORD_COUNT else CURRENT_LAYOUT


@compile_kernel
def decode_words(
    words: _SignedWords,
    channel_map: ChannelMap,
    state: NDArray[np.int64],
    max_lag_ticks: int,
    is_last: bool,
    hit_ticks: NDArray[np.int64],
    hit_cells: NDArray[np.uint16],
    auxiliary_rows: NDArray[np.int64],
) -> tuple[int, int, int, int, int]:
    """Decode `words` up to the first hit that is more than `max_lag_ticks` before the latest one, and update `state`.

    Unless `is_last`, also stop at a word that only further words can classify. Wire hits are written to `hit_ticks`
    and `hit_cells`. Stub and scintillator words are written to `auxiliary_rows`, as (word, unwrapped orbit,
    layout). Return the counts of words read, of wire hits, of auxiliary rows and of corrupt words, and the length in
    ticks of the step back at which decoding stopped, or 0.
    """
    last_orbit, latest_ticks, layout = state[LAST_ORBIT], state[LATEST_TICKS], state[STUB_LAYOUT]
    read_count = hit_count = auxiliary_count = corrupt_count = step_back_ticks = int(np.int64(0))
    for word in words:
        head = word >> 61 & 7
        if head == HEAD_HIT:
            cell = channel_map[word >> 49 & 4095]
            if cell >= 0 and is_valid_time(word):
                orbit = last_orbit & -ORBIT_MODULUS | word >> 17 & ORBIT_MODULUS - 1
                if abs(orbit - last_orbit) > _MAX_STEP_ORBITS or last_orbit == UNSET:
                    orbit = _unwrap_orbit(word >> 17, last_orbit)
                    decision = _ACCEPTED
                    if abs(orbit - last_orbit) > _MAX_STEP_ORBITS and last_orbit != UNSET:
                        decision = _classify_jump(words, read_count, channel_map, last_orbit, orbit)
                    if decision == _REJECTED:
                        corrupt_count += 1
                        read_count += 1
                        continue
                    if decision == _UNDECIDED and not is_last:
                        break
                ticks = compute_ticks(orbit, word)
                if ticks < latest_ticks - max_lag_ticks:
                    step_back_ticks = latest_ticks - ticks
                    break
                last_orbit = orbit
                latest_ticks = max(latest_ticks, ticks)
                hit_ticks[np.uint64(hit_count)] = ticks
                hit_cells[np.uint64(hit_count)] = cell
                hit_count += 1
            elif cell == SCINTILLATOR and is_valid_time(word):
                auxiliary_rows[auxiliary_count, 0] = word
                auxiliary_rows[auxiliary_count, 1] = _unwrap_orbit(word >> 17, last_orbit)
                auxiliary_count += 1
            elif cell >= 0 or cell == NO_BOARD:
                corrupt_count += 1
        elif head in (HEAD_T0, HEAD_SLOPE, HEAD_X):
            if last_orbit != UNSET:
                layout = _select_stub_layout(word, last_orbit, layout)
            elif layout == UNSET:
                layout = _select_initial_stub_layout(words, read_count, channel_map, is_last)
                if layout == UNSET:
                    break
            # The legacy layout has ORBIT, BX and TDC two bits higher, and sets BX and TDC to all ones if t0 is unknown.
            time_bits = word >> (7 if layout == LEGACY_LAYOUT else 5)
            is_t0_unknown = layout == LEGACY_LAYOUT and ~time_bits & 0x1FFFF == 0
            is_valid = head != HEAD_T0 or is_valid_time(time_bits) or is_t0_unknown
            if is_valid and channel_map[(word >> 58 & 7) * CHANNELS_PER_FPGA] != NO_BOARD:
                auxiliary_rows[auxiliary_count, 0] = word
                auxiliary_rows[auxiliary_count, 1] = _unwrap_orbit(time_bits >> 17, last_orbit)
                auxiliary_rows[auxiliary_count, 2] = layout
                auxiliary_count += 1
            else:
                corrupt_count += 1
        read_count += 1
    state[LAST_ORBIT], state[LATEST_TICKS], state[STUB_LAYOUT] = last_orbit, latest_ticks, layout
    return read_count, hit_count, auxiliary_count, corrupt_count, step_back_ticks
