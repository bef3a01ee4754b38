"""Builders and a reader of small runs, for the drift-tube tests."""

import numpy as np

from tymbal.drift.hits import NS_PER_TICK, Hits, pack_cell
from tymbal.drift.pipeline import Pipeline, concatenate_batches, feed_blocks
from tymbal.drift.settings import Reconstruction

TEXT_HEADER = "HEAD,FPGA,TDC_CHANNEL,ORBIT_CNT,BX_COUNTER,TDC_MEAS"
DEFAULT_SETTINGS = Reconstruction()


def encode_word(fpga=0, channel=0, orbit=5, bx=0, tdc=1, head=2):
    """Encode one word in the layout of a hit."""
    return head << 61 | fpga << 58 | channel << 49 | orbit << 17 | bx << 5 | tdc


def pack_words(*words):
    """Return `words` as the bytes of a binary run."""
    return np.array(words, "<u8").tobytes()


def format_text_run(words, is_legacy_format, separator=",", line_end="\n", header=TEXT_HEADER):
    """Format the hit `words` as the readout's older or newer text dump."""
    lines = [header.replace(",", separator)] if header else []
    for word in map(int, words):
        channel, tdc = (word >> 49 & 511) + is_legacy_format, (word & 31) - is_legacy_format
        fields = (2 - is_legacy_format, word >> 58 & 7, channel, word >> 17 & 0xFFFFFFFF, word >> 5 & 4095, tdc)
        lines.append(separator.join(map(str, fields)))
    return (line_end.join(lines) + line_end).encode()


def split_blocks(data, block_bytes):
    """Split `data` into consecutive blocks of `block_bytes`."""
    return [data[start : start + block_bytes] for start in range(0, len(data), block_bytes)]


def decode_run(data, settings=DEFAULT_SETTINGS, block_bytes=1 << 20):
    """Feed the run `data` in blocks of `block_bytes`. Return it as one batch, and its counts."""
    pipeline = Pipeline(settings)
    return concatenate_batches(feed_blocks(split_blocks(data, block_bytes), pipeline), settings), pipeline.counts


def compute_ideal_hits(tracks, geometry, chamber=0):
    """Return the time-ordered hits that a perfect `chamber` gives for `tracks` of (t0 in ticks, x0 in mm, slope)."""
    t0_ticks, x0_mm, slope = (np.array(column)[:, None] for column in zip(*tracks, strict=True))
    width_mm, layer = geometry.cell_width_mm, np.arange(4)
    x_mm = x0_mm + slope * (1.5 - layer) * geometry.cell_height_mm - np.array(geometry.stagger) * width_mm / 2
    wire = np.rint(x_mm / width_mm)
    drift_ticks = np.abs(x_mm - wire * width_mm) / geometry.drift_velocity_mm_per_ns / NS_PER_TICK
    ticks = t0_ticks + np.rint(drift_ticks).astype(np.int64)
    return Hits(ticks.ravel(), pack_cell(chamber, layer, wire).ravel()).sort_by_time()
