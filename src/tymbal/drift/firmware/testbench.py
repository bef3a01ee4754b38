"""The firmware's design directory, whose test vectors hold the result of the CPU's fixed-point path in every cycle."""

from collections import deque
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tymbal.core.errors import require
from tymbal.drift.decode.reader import WordReader
from tymbal.drift.decode.stub_words import pack_stub_words
from tymbal.drift.firmware.board import GOOD_BIT, INPUT_WIDTHS, OUTPUT_WIDTHS, QUEUE_DEPTH, TOP_MODULE, ChamberFirmware
from tymbal.drift.firmware.collector import MAX_LAG_BX
from tymbal.drift.geometry import build_cell_mask, build_channel_map
from tymbal.drift.hits import BX_PER_ORBIT, TICKS_PER_BX, Hits
from tymbal.drift.hybrid.equations import MISSING_LAYERS, SLOPE, T0, X
from tymbal.drift.hybrid.stubs import find_fixed_point_stubs
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.settings import Geometry
from tymbal.drift.words import HEAD_HIT, ORBIT_MODULUS, Words, is_valid_time
from tymbal.hardware.design import HardwareDesign, Port
from tymbal.hardware.emit import export_verilog
from tymbal.hardware.settings import FpgaTarget
from tymbal.sources.blocks import read_blocks


def select_board_words(words: Words, geometry: Geometry, chamber: int) -> Words:
    """Select from `words` the hit words of the board that reads `chamber` of `geometry`."""
    return np.asarray(words[words >> 58 == (HEAD_HIT << 3 | chamber // geometry.chambers_per_fpga)])


def read_board_words(path: str | Path, geometry: Geometry, chamber: int, word_count: int) -> Words:
    """Read from the run at `path` the first `word_count` hit words of the board that reads `chamber` of `geometry`."""
    reader, words = WordReader(geometry, str(path)), np.empty(0, np.uint64)
    for block in chain(read_blocks(path), [b""]):
        words = np.concatenate([words, select_board_words(reader.feed(block, is_last=not block), geometry, chamber)])
        if len(words) >= word_count:
            break
    require(len(words), f"{path}: has no hits of the board of chamber {chamber}. Select another run or chamber.")
    return words[:word_count]


def _schedule_words(words: Words, firmware: ChamberFirmware) -> tuple[NDArray[np.int64], Hits, NDArray[np.bool_]]:
    """Return the BX in which each of `words` arrives, the hits that `firmware` uses, and which words are too late.

    A run does not record arrival times. Each word arrives as early as it can: after the previous word, and not before
    its own BX.
    """
    geometry, signed_words = firmware.geometry, words.view(np.int64)
    cell = build_channel_map(geometry)[signed_words >> 49 & 4095]
    is_wire_hit = (signed_words >> 61 == HEAD_HIT) & (cell >= 0) & is_valid_time.py_func(signed_words)
    require(is_wire_hit.any(), "the firmware's test has no wire hits. Use more words, or another run.")
    is_chamber_hit = is_wire_hit & (cell >> 8 == firmware.chamber)
    is_chamber_hit[is_chamber_hit] = ~build_cell_mask(geometry, geometry.masked)[cell[is_chamber_hit]]
    orbits = np.unwrap(signed_words[is_wire_hit] >> 17 & ORBIT_MODULUS - 1, period=ORBIT_MODULUS)
    hit_bx = orbits * BX_PER_ORBIT + (signed_words[is_wire_hit] >> 5 & 4095)
    word_bx, word_index = np.full(len(words), hit_bx[0]), np.arange(len(words))
    word_bx[is_wire_hit] = hit_bx
    arrival_bx = np.maximum.accumulate(word_bx - word_index) + word_index
    is_late = is_chamber_hit & (arrival_bx - word_bx > MAX_LAG_BX)
    # Of two hits of a cell in one BX, the ring buffer keeps the one that arrives first.
    accepted_indices = np.flatnonzero(is_chamber_hit & ~is_late)
    accepted_indices = accepted_indices[
        np.unique(word_bx[accepted_indices] << 8 | cell[accepted_indices] & 255, return_index=True)[1]
    ]
    ticks = word_bx * TICKS_PER_BX + (signed_words & 31) - 1
    return arrival_bx, Hits(ticks[accepted_indices], cell[accepted_indices].astype(np.uint16)).sort_by_time(), is_late


def _compute_expected_stubs(hits: Hits, firmware: ChamberFirmware) -> dict[int, list[int]]:
    """Return the three words of each stub that the CPU finds in `hits`, by the BX in which it enters the queue."""
    candidates, _ = select_candidate_hits(hits, firmware.geometry)
    groups, fits = find_fixed_point_stubs(candidates, firmware.geometry, firmware.networks)
    start_bx, results = groups.start_bx[fits["group"]], fits["results"]
    words = pack_stub_words(
        firmware.fpga,
        macrocell=groups.macrocell[fits["group"]] + firmware.first_macrocell,
        t0_ticks=start_bx * TICKS_PER_BX + results[:, T0],
        slope=results[:, SLOPE],
        x=results[:, X],
        label=MISSING_LAYERS[fits["equation"]] | fits["good"] << GOOD_BIT,
    )
    return dict(zip((start_bx + firmware.stub_cycles).tolist(), words.tolist(), strict=True))


def compute_test_vectors(words: Words, firmware: ChamberFirmware) -> dict[str, list[int]]:
    """Return each input port's value in each cycle, and each output port's a cycle later, as `firmware` reads `words`.

    While the design is empty, the board's time advances directly to the next word.
    """
    arrival_bx, hits, is_late = _schedule_words(words, firmware)
    stubs_by_bx = _compute_expected_stubs(hits, firmware)
    hit_bx = set((hits.ticks // TICKS_PER_BX).tolist())
    rows: list[tuple[int, ...]] = []
    queue: deque[int] = deque()
    current_bx = idle_from_bx = index = 0
    while index < len(words) or current_bx < idle_from_bx or queue:
        if not rows or (current_bx >= idle_from_bx and not queue):
            current_bx = int(arrival_bx[index])
        in_valid = bool(index < len(words) and arrival_bx[index] == current_bx)
        in_word, is_lost = (int(words[index]), bool(is_late[index])) if in_valid else (0, False)
        if in_valid and not hit_bx.isdisjoint(range(current_bx - MAX_LAG_BX, current_bx + 1)):
            idle_from_bx = current_bx + firmware.stub_cycles + 1
        is_queue_full = len(queue) > 3 * (QUEUE_DEPTH - 1)
        out_valid = in_valid or bool(queue)
        out_word = queue.popleft() if queue and not in_valid else in_word
        if current_bx in stubs_by_bx:
            is_lost |= is_queue_full
            queue.extend(() if is_queue_full else stubs_by_bx[current_bx])
        orbit, bx = divmod(current_bx, BX_PER_ORBIT)
        rows.append((orbit % ORBIT_MODULUS, bx, int(in_valid), in_word, int(out_valid), out_word, int(is_lost)))
        current_bx += 1
        index += in_valid
    return dict(zip(INPUT_WIDTHS | OUTPUT_WIDTHS, map(list, zip(*rows, strict=True)), strict=True))


def export_firmware(
    words: Words,
    directory: str | Path,
    geometry: Geometry,
    chamber: int,
    networks: str | Path | None,
    target: FpgaTarget,
) -> HardwareDesign:
    """Write the firmware of `chamber` of `geometry` to the design `directory`, with its board's `words` as the test.

    `networks` is a study's directory of weights, or None for the packaged ones. They are pipelined for `target`.
    """
    firmware = ChamberFirmware(geometry, chamber, networks, target)
    vectors = compute_test_vectors(words, firmware)
    inputs, outputs = (
        {Port(name, width): vectors[name] for name, width in widths.items()} for widths in (INPUT_WIDTHS, OUTPUT_WIDTHS)
    )
    return export_verilog(firmware.emit_verilog(), directory, TOP_MODULE, inputs, outputs, 1, target)
