"""The positions of wires and macro-cells, and the map between readout channels and cells."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tymbal.core.errors import require
from tymbal.drift.hits import Hits, pack_cell
from tymbal.drift.settings import Cell, Geometry

CHANNELS_PER_FPGA = 512
# The entries of a channel map for a channel that reads no wire.
OTHER_CHANNEL, SCINTILLATOR, NO_BOARD = -1, -2, -3
# A macro-cell is four wires wide, and one starts at every second wire.
MACROCELL_WIRES, MACROCELL_STRIDE = 4, 2

type ChannelMap = NDArray[np.int16]


def compute_layer_z_mm(geometry: Geometry) -> NDArray[np.float64]:
    """Return the height of each of the four layers of `geometry` above the chamber's middle plane."""
    return (1.5 - np.arange(4.0)) * geometry.cell_height_mm


def compute_wire_x_mm(geometry: Geometry, hits: Hits) -> NDArray[np.float64]:
    """Return the x position, in its chamber of `geometry`, of the wire of each of `hits`."""
    return np.asarray((hits.wire + np.array(geometry.stagger)[hits.layer] / 2) * geometry.cell_width_mm)


def count_macrocells(geometry: Geometry) -> int:
    """Return the number of macro-cells in one chamber of `geometry`."""
    return (geometry.wires - MACROCELL_WIRES) // MACROCELL_STRIDE + 1


def check_macrocell_count(geometry: Geometry) -> None:
    """Raise `InputError` if a board of `geometry` has more macro-cells than a stub word can address."""
    require(
        count_macrocells(geometry) * geometry.chambers_per_fpga <= 16,
        "a stub word can address 16 macro-cells per board. Use fewer wires, or fewer chambers_per_fpga.",
    )


def compute_macrocell_x_mm(geometry: Geometry, macrocell: ArrayLike) -> NDArray[np.float64]:
    """Return the x position of the centre of each `macrocell`, which is an index within a chamber of `geometry`."""
    return np.asarray((np.asarray(macrocell) * MACROCELL_STRIDE + MACROCELL_WIRES / 2 - 0.25) * geometry.cell_width_mm)


def list_cells(geometry: Geometry) -> NDArray[np.uint16]:
    """Return the cell numbers of `geometry`, with shape (chambers, 4, wires)."""
    return pack_cell(*np.indices((geometry.chambers, 4, geometry.wires)))


def build_cell_mask(geometry: Geometry, cells: tuple[Cell, ...]) -> NDArray[np.bool_]:
    """Return, for each cell number of `geometry`, whether it is in `cells`, which are (chamber, layer from 1, wire)."""
    mask = np.zeros(geometry.chambers << 8, np.bool_)
    for chamber, layer, wire in cells:
        geometry.check_cell(chamber, layer, wire)
        mask[pack_cell(chamber, layer - 1, wire)] = True
    return mask


def compute_address(fpga: int, channel: int) -> int:
    """Return the address of `channel` on the board `fpga`, which is bits 49 to 60 of its hit words."""
    return fpga * CHANNELS_PER_FPGA + channel


@cache
def build_channel_map(geometry: Geometry) -> ChannelMap:
    """Return the cell number that each address reads in `geometry`, or OTHER_CHANNEL, SCINTILLATOR or NO_BOARD."""
    fpgas, channels = np.divmod(np.arange(8 * CHANNELS_PER_FPGA), CHANNELS_PER_FPGA)
    slots, chamber_channels = np.divmod(channels, 4 * geometry.wires)
    chambers = fpgas * geometry.chambers_per_fpga + slots
    layers = np.array(geometry.layer_of_channel)[chamber_channels % 4] - 1
    cells = pack_cell(chambers, layers, chamber_channels // 4).astype(np.int16)
    cells[(slots >= geometry.chambers_per_fpga) | (chambers >= geometry.chambers)] = OTHER_CHANNEL
    cells[fpgas * geometry.chambers_per_fpga >= geometry.chambers] = NO_BOARD
    scintillator_address = compute_address(*geometry.scintillator)
    if cells[scintillator_address] < 0:
        cells[scintillator_address] = SCINTILLATOR
    for fpga, channel, chamber, layer, wire in geometry.recabled:
        cells[compute_address(fpga, channel)] = pack_cell(chamber, layer - 1, wire)
    return cells


@cache
def build_address_map(geometry: Geometry) -> NDArray[np.int64]:
    """Return the address that reads each cell number of `geometry`, or -1."""
    cells = build_channel_map(geometry)
    addresses = np.full(geometry.chambers << 8, -1, np.int64)
    addresses[cells[cells >= 0]] = np.flatnonzero(cells >= 0)
    for fpga, channel, *_ in geometry.recabled:
        addresses[cells[compute_address(fpga, channel)]] = compute_address(fpga, channel)
    return addresses
