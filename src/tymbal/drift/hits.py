"""The containers of hits and stubs, their tables, and the units of the readout clock."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from tymbal.core.arrays import Array

# Ticks stay integers: at orbit 4e9 a float64 in ns resolves only 0.06 ns.
TICKS_PER_BX = 30
BX_PER_ORBIT = 3564
TICKS_PER_ORBIT = TICKS_PER_BX * BX_PER_ORBIT
NS_PER_TICK = 25 / TICKS_PER_BX
TICKS_PER_SECOND = 1_200_000_000

STUB_DTYPE = np.dtype(
    [
        ("t0_ticks", "i8"),
        ("t0_fraction", "f4"),
        ("t0_error_ns", "f4"),
        ("x0_mm", "f4"),
        ("slope", "f4"),
        ("probability", "f4"),
        ("chamber", "u1"),
        ("n_hits", "u1"),
        ("good", "?"),
    ],
    align=True,
)
"""A muon in one chamber: x = x0 + slope * z, with z upwards from the middle plane.

Its time is `t0_ticks + t0_fraction`. `probability` is the probability that this time is the correct one of the
competing solutions. `n_hits`, `t0_error_ns` and `probability` are 0 if they are unknown.
"""

type Stubs = Array


def pack_cell(chamber: ArrayLike, layer: ArrayLike, wire: ArrayLike) -> NDArray[np.uint16]:
    """Return the cell numbers `chamber << 8 | layer << 6 | wire`, with `layer` from 0 at the top."""
    chamber, layer, wire = (np.asarray(index).astype(np.uint16) for index in (chamber, layer, wire))
    return np.asarray(chamber << 8 | layer << 6 | wire, np.uint16)


@dataclass(frozen=True)
class Hits:
    """Wire hits, each as a time in ticks and a cell number (see `pack_cell`)."""

    ticks: NDArray[np.int64]
    cell: NDArray[np.uint16]

    @classmethod
    def empty(cls, hit_count: int = 0) -> Self:
        """Allocate `hit_count` uninitialised hits, as `numpy.empty` does."""
        return cls(np.empty(hit_count, np.int64), np.empty(hit_count, np.uint16))

    @classmethod
    def join(cls, hit_sets: list[Self]) -> Self:
        """Concatenate the hits of `hit_sets`, which may be an empty list."""
        hit_sets = hit_sets or [cls.empty()]
        return cls(np.concatenate([hits.ticks for hits in hit_sets]), np.concatenate([hits.cell for hits in hit_sets]))

    def __len__(self) -> int:
        return len(self.ticks)

    def __getitem__(self, index: slice | Array) -> Hits:
        return Hits(self.ticks[index], self.cell[index])

    def sort_by_time(self) -> Hits:
        """Return a copy in time order. Hits of the same tick keep their order."""
        return self[np.argsort(self.ticks, kind="stable")]

    @property
    def chamber(self) -> NDArray[np.uint8]:
        """The chamber of each hit, from 0."""
        return (self.cell >> 8).astype(np.uint8)

    @property
    def layer(self) -> NDArray[np.uint8]:
        """The layer of each hit: 0 to 3, top to bottom. Tables and settings count layers from 1."""
        return self.cell.astype(np.uint8) >> np.uint8(6)

    @property
    def wire(self) -> NDArray[np.uint8]:
        """The wire of each hit in its layer, from 0."""
        return self.cell.astype(np.uint8) & np.uint8(63)


def build_hit_table(hits: Hits) -> pl.DataFrame:
    """Convert `hits` to a table with the columns `chamber, layer, wire, ticks`, and layers 1 to 4."""
    # The columns are signed, so that a user's differences of wires or layers do not wrap around.
    indices = {"chamber": hits.chamber, "layer": hits.layer + 1, "wire": hits.wire}
    return pl.DataFrame({name: values.view(np.int8) for name, values in indices.items()} | {"ticks": hits.ticks})


def sort_stubs(stubs: Stubs) -> Stubs:
    """Return a copy of `stubs` in the order of `t0_ticks`. Stubs of the same tick keep their order."""
    return stubs.take(np.argsort(stubs["t0_ticks"], kind="stable"))


def compute_t0_ns(stubs: Stubs) -> NDArray[np.float64]:
    """Return the times of `stubs` in ns since orbit 0."""
    return np.asarray((stubs["t0_ticks"] + stubs["t0_fraction"]) * NS_PER_TICK)


def build_stub_table(stubs: Stubs) -> pl.DataFrame:
    """Convert `stubs` to a table, in which unknown values are null.

    The columns are `chamber, t0_ns, x0_mm, slope, n_hits, good, t0_ticks, t0_error_ns, probability`.
    """
    optional_columns = pl.col("n_hits", "t0_error_ns", "probability")
    return pl.DataFrame(
        {
            "chamber": stubs["chamber"].astype(np.int8),
            "t0_ns": compute_t0_ns(stubs),
            "x0_mm": stubs["x0_mm"].copy(),
            "slope": stubs["slope"].copy(),
            "n_hits": stubs["n_hits"].astype(np.int8),
            "good": stubs["good"].copy(),
            "t0_ticks": stubs["t0_ticks"].copy(),
            "t0_error_ns": stubs["t0_error_ns"].copy(),
            "probability": stubs["probability"].copy(),
        }
    ).with_columns(pl.when(optional_columns != 0).then(optional_columns))
