"""The library of simulated collisions: the true energy that each leaves in each region, before any detector response.

A deposit is the electromagnetic or the hadronic transverse energy of one tower. Towers are stored separately within
their region because thresholds act on towers, so the response can change without running the generator again.
"""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tymbal.calo import geometry
from tymbal.core.arrays import Array
from tymbal.core.atomic import write_file_atomically
from tymbal.core.errors import require, require_file, translate_read_errors

LAYER_COUNT = 2
"""Electromagnetic (0) and hadronic (1)."""
MIN_DEPOSIT_GEV = 0.3
_LEVELS_PER_OCTAVE = 6
LEVEL_COUNT = 16 * _LEVELS_PER_OCTAVE
"""The highest level is above the energy of both beams."""
_FIELD_TESLA, _BARREL_RADIUS_M, _ENDCAP_Z_M = 3.8, 1.29, 3.15
_GEV_PER_TESLA_METRE = 0.2998


@dataclass(frozen=True)
class Deposits:
    """The events of one process. The field names are those of the arrays in a library file."""

    towers: Array
    """The number of deposits of each event in each layer and region, as uint8 of shape (N, 2, 252)."""
    levels: Array
    """The energy of each deposit on a logarithmic scale, as uint8 in the order of `towers`."""
    cross_section_mb: Array
    """Each event's part of the cross-section of its process, as float32 of shape (N,)."""
    accepted: Array
    """Whether the event has a generated anti-kT (R = 0.4) jet of pT > 30 GeV in |eta| < 2.4, shape (N,)."""


def convert_levels_to_gev(levels: Array) -> Array:
    """Convert the logarithmic `levels` to the transverse energy at their centres, in GeV."""
    return np.asarray(MIN_DEPOSIT_GEV * np.exp2((levels + 0.5) / _LEVELS_PER_OCTAVE), np.float64)


def save_deposits(path: str | Path, deposits: Deposits) -> None:
    """Write `deposits` to the NumPy archive `path`, with deterministic bytes. LZMA compresses better than deflate."""
    with write_file_atomically(path) as staging_path, zipfile.ZipFile(staging_path, "w", zipfile.ZIP_LZMA) as archive:
        for name, array in vars(deposits).items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)


def load_deposits(path: str | Path) -> Deposits:
    """Read and validate the archive `path`, which `save_deposits` wrote."""
    with translate_read_errors(path, "a library of deposits"), np.load(require_file(path)) as archive:
        deposits = Deposits(**archive)
        # The overlay's kernel has no bounds checks.
        require(
            deposits.towers.dtype == deposits.levels.dtype == np.uint8
            and deposits.accepted.dtype == np.bool_
            and deposits.towers.shape[1:] == (LAYER_COUNT, geometry.REGION_COUNT)
            and deposits.levels.shape == (deposits.towers.sum(),)
            and deposits.levels.max() < LEVEL_COUNT
            and deposits.cross_section_mb.shape == deposits.accepted.shape == deposits.towers.shape[:1]
            and (np.isfinite(deposits.cross_section_mb) & (deposits.cross_section_mb >= 0)).all(),
            f"{path}: its arrays are inconsistent. Regenerate it with the target `deposits`.",
        )
    return deposits


def compute_impact_points(pt_gev: Array, eta: Array, phi: Array, charge: Array) -> tuple[Array, Array]:
    """Compute the (eta, phi) at which particles reach the calorimeter, along their helix in the solenoid's field.

    `eta` and `phi` (rad) are the directions at the vertex. A particle that needs more than one full turn is lost in
    the tracker, and gets infinite eta.
    """
    radius_m = pt_gev / (_GEV_PER_TESLA_METRE * _FIELD_TESLA)
    slope = np.sinh(eta)
    half_angle_sine = _BARREL_RADIUS_M / (2 * radius_m)
    with np.errstate(divide="ignore"):
        barrel_angle = np.where(half_angle_sine < 1, 2 * np.arcsin(np.minimum(half_angle_sine, 1)), np.inf)
        turn_angle = np.minimum(barrel_angle, _ENDCAP_Z_M / (radius_m * np.abs(slope)))
    is_lost = turn_angle >= 2 * np.pi
    turn_angle[is_lost] = np.pi
    charged_eta = np.where(is_lost, np.inf, np.arcsinh(slope * (turn_angle / 2) / np.sin(turn_angle / 2)))
    return np.where(charge == 0, eta, charged_eta), phi - np.sign(charge) * turn_angle / 2


def compute_deposits(pt_gev: Array, eta: Array, phi: Array, charge: Array, is_hadron: Array) -> tuple[Array, Array]:
    """Compute one event's `Deposits.towers`, of shape (2, 252), and its `Deposits.levels`.

    `pt_gev`, `eta`, `phi` (rad), `charge` and `is_hadron` have one element per showering particle.
    """
    impact_eta, impact_phi = compute_impact_points(pt_gev, eta, phi, charge)
    is_inside = np.abs(impact_eta) < geometry.TOWER_ETA_EDGES[-1]
    tower_eta = np.searchsorted(geometry.TOWER_ETA_EDGES, impact_eta[is_inside]) - 1
    tower_phi = np.floor(impact_phi[is_inside] / (2 * np.pi) * geometry.PHI_TOWER_COUNT).astype(np.int64)
    shape = (LAYER_COUNT, geometry.PHI_TOWER_COUNT, geometry.ETA_TOWER_COUNT)
    tower_indices = np.ravel_multi_index(
        (is_hadron[is_inside].astype(np.int64), tower_phi % geometry.PHI_TOWER_COUNT, tower_eta), shape
    )
    tower_gev = np.bincount(tower_indices, (pt_gev * np.cosh(eta) / np.cosh(impact_eta))[is_inside])

    hit_indices = np.flatnonzero(tower_gev >= MIN_DEPOSIT_GEV)
    layers, tower_phi, tower_eta = np.unravel_index(hit_indices, shape)
    cell_indices = layers * geometry.REGION_COUNT + geometry.get_region_index(tower_phi, tower_eta)
    levels = (_LEVELS_PER_OCTAVE * np.log2(tower_gev[hit_indices] / MIN_DEPOSIT_GEV)).astype(np.uint8)
    towers = np.bincount(cell_indices, minlength=LAYER_COUNT * geometry.REGION_COUNT).astype(np.uint8)
    return towers.reshape(LAYER_COUNT, geometry.REGION_COUNT), levels[np.lexsort((levels, cell_indices))]
