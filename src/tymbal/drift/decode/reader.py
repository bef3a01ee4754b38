"""The bytes of a run to words, in pieces of any size."""

from dataclasses import dataclass

import numpy as np

from tymbal.drift.decode.alignment import align_words
from tymbal.drift.decode.text import RunLayout, detect_layout, parse_words
from tymbal.drift.geometry import build_channel_map
from tymbal.drift.settings import Geometry
from tymbal.drift.words import CORRUPT_WORD, Words, is_wire_hit
from tymbal.io.lines import split_complete_lines
from tymbal.sources.base import HEAD_BYTES


@dataclass
class WordReader:
    """Detects the layout of the run `source` from its first bytes, and decodes it incrementally."""

    geometry: Geometry
    source: str
    layout: RunLayout | None = None
    remainder: bytes = b""
    """The bytes that are not yet decoded."""

    def feed(self, data: bytes, *, is_last: bool = False) -> Words:
        """Decode the words that `data` completes.

        `is_last` marks the end of the file. A truncated word or line stays in `remainder`, since the file may grow.
        """
        if self.layout is None:
            self.remainder += data
            if len(self.remainder) < (1 if is_last else HEAD_BYTES):
                return np.empty(0, np.uint64)
            self.layout = detect_layout(self.remainder[:HEAD_BYTES], self.source)
            data = self.remainder[self.layout.skip :]
            self.remainder = b""
        if self.layout.form == "binary":
            words, self.remainder = align_words(self.remainder, data, build_channel_map(self.geometry), is_last)
            return words
        text, self.remainder = split_complete_lines(self.remainder + data, self.source)
        words = parse_words(text, self.layout, self.geometry)
        if is_last and self.remainder:
            last_words = parse_words(self.remainder + b"\n", self.layout, self.geometry)
            if self.remainder.endswith(b"\r") or CORRUPT_WORD not in last_words:
                words = np.concatenate([words, last_words])
                self.remainder = b""
        return words

    def _count_wire_hits(self, data: bytes) -> int:
        """Count the wire hits among the whole words at the start of `data`."""
        words = np.frombuffer(data, "<i8", len(data) // 8)
        return int(is_wire_hit.py_func(words, build_channel_map(self.geometry)).sum())

    def completes_partial_word(self, head: bytes) -> bool:
        """Return whether the bytes `head` complete the word in `remainder`, so that concatenation gives more hits."""
        is_binary = self.layout is not None and self.layout.form == "binary"
        return is_binary and self._count_wire_hits(self.remainder + head) > self._count_wire_hits(head) + 1
