"""Recovery of word boundaries. Words have no delimiters, so after lost or added bytes the next hits show the offset."""

import numpy as np
from numpy.typing import NDArray

from tymbal.drift.geometry import ChannelMap
from tymbal.drift.kernels import compile_allocation_free_kernel
from tymbal.drift.words import CORRUPT_WORD, NEAR_ORBITS, ORBIT_MODULUS, Words, is_wire_hit

# A stream is aligned while each hit is followed, within this many bytes, by another that is near in time.
_SEARCH_BYTES = 64 * 8
# Misaligned words can look like hits on one channel, but not like this many changes of channel at one time.
_MIN_CHANNEL_CHANGES = 3

type _Buffer = NDArray[np.int64]


@compile_allocation_free_kernel
def _read_word(buffer: _Buffer, offset: int) -> int:
    """Read the word that starts at the byte `offset` of `buffer`."""
    index = np.uint64(offset >> 3)
    shift = np.uint64(8 * (offset & 7))
    high_bits = np.uint64(buffer[index + np.uint64(1)]) << np.uint64(1) << (np.uint64(63) - shift)
    return np.int64(np.uint64(buffer[index]) >> shift | high_bits)  # type: ignore[return-value]


@compile_allocation_free_kernel
def _are_nearby_hits(first_word: int, second_word: int, channel_map: ChannelMap) -> bool:
    """Return whether both words are wire hits, and are within NEAR_ORBITS of each other."""
    biased_distance = (first_word >> 17) - (second_word >> 17) + NEAR_ORBITS & ORBIT_MODULUS - 1
    return (
        biased_distance < 2 * NEAR_ORBITS
        and is_wire_hit(first_word, channel_map)
        and is_wire_hit(second_word, channel_map)
    )


@compile_allocation_free_kernel
def _find_confirming_hit(
    buffer: _Buffer, offset: int, end_offset: int, channel_map: ChannelMap, channel_changes: int
) -> int:
    """Return the byte offset of a later hit that confirms the hit at `offset`, or 0 if none precedes `end_offset`.

    The confirming hit is the first one that is near in time, after at least `channel_changes` changes of channel.
    """
    previous_word = _read_word(buffer, offset)
    if is_wire_hit(previous_word, channel_map):
        for next_offset in range(offset + 8, min(offset + _SEARCH_BYTES, end_offset - 7), 8):
            word = _read_word(buffer, next_offset)
            if _are_nearby_hits(word, previous_word, channel_map):
                channel_changes -= word >> 49 != previous_word >> 49
                if channel_changes <= 0:
                    return next_offset
                previous_word = word
    return 0


@compile_allocation_free_kernel
def _compact_words(buffer: _Buffer, end_offset: int, channel_map: ChannelMap, is_last: bool) -> tuple[int, int]:
    """Move the words before byte `end_offset` to the start of `buffer`. Return their count and the bytes consumed."""
    # A literal 0 has a distinct literal type, for which Numba would compile the callees again.
    word_count = offset = no_channel_changes = int(np.int64(0))
    while offset + 8 <= end_offset:
        next_offset = offset + _SEARCH_BYTES - 8
        if next_offset + 8 > end_offset or not _are_nearby_hits(
            _read_word(buffer, offset), _read_word(buffer, next_offset), channel_map
        ):
            next_offset = _find_confirming_hit(buffer, offset, end_offset, channel_map, no_channel_changes)
        if not next_offset:
            if offset + 2 * _SEARCH_BYTES > end_offset and not is_last:
                break
            next_offset = offset + min(_SEARCH_BYTES, end_offset - offset & ~7)
            for candidate_offset in range(offset + 8, next_offset):
                if _find_confirming_hit(
                    buffer, candidate_offset, end_offset, channel_map, np.int64(_MIN_CHANNEL_CHANGES)
                ):
                    next_offset = candidate_offset
                    break
        # The first word at a new alignment is dropped too, since its low bytes may belong to another word.
        is_misaligned = (next_offset - offset) % 8 != 0
        span_words = (next_offset - offset) // 8 + is_misaligned
        if is_misaligned or offset != 8 * word_count:
            for index in range(span_words):
                buffer[word_count + index] = (
                    np.int64(CORRUPT_WORD) if is_misaligned and index else _read_word(buffer, offset + 8 * index)
                )
        word_count += span_words
        offset = next_offset + 8 * is_misaligned
    return word_count, offset


def align_words(remainder: bytes, data: bytes, channel_map: ChannelMap, is_last: bool) -> tuple[Words, bytes]:
    """Return the words of `remainder + data`, with `CORRUPT_WORD` for misaligned ones, and the new remainder.

    The new remainder starts with the last hit under `channel_map`, against which the next bytes are checked. With
    `is_last`, it is at most a partial word.
    """
    end_offset = len(remainder) + len(data)
    buffer = np.empty(end_offset // 8 + 2, np.int64)
    buffer_bytes = buffer.view(np.uint8)
    np.concatenate([np.frombuffer(part, np.uint8) for part in (remainder, data)], out=buffer_bytes[:end_offset])
    word_count, consumed_bytes = _compact_words(buffer, end_offset, channel_map, is_last)
    return buffer[:word_count].view(np.uint64), buffer_bytes[consumed_bytes:end_offset].tobytes()
