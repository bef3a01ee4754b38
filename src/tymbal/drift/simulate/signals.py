"""The signals of simulated chambers: muons, their ionisation and showers, noise, and the front end's dead time."""

from enum import IntEnum
from statistics import NormalDist

import numpy as np
from numpy.random import Generator

from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator
from tymbal.drift.geometry import build_cell_mask, compute_layer_z_mm, list_cells
from tymbal.drift.hits import NS_PER_TICK, TICKS_PER_SECOND, pack_cell
from tymbal.drift.response import Response
from tymbal.drift.settings import Geometry
from tymbal.drift.simulate.settings import ChamberSimulation, Faults

# A muon in one chamber. `n_hits` counts its recorded hits of kind MUON.
_CROSSING_DTYPE = np.dtype(
    [("muon", "i8"), ("t0_ticks", "i8"), ("x0_mm", "f8"), ("slope", "f8"), ("chamber", "i8"), ("n_hits", "i8")]
)
_SIGNAL_DTYPE = np.dtype([("ticks", "i8"), ("crossing", "i4"), ("cell", "u2"), ("side", "i1"), ("kind", "u1")])
# Timing errors follow Student's t, since real hits have heavy tails.
_TIMING_DEGREES_OF_FREEDOM = 4
_SHOWER_WIDTH_CELLS = 1.5


class HitKind(IntEnum):
    """The cause of a hit."""

    MUON = 0
    DELTA_RAY = 1
    AFTERPULSE = 2
    NOISE = 3


def _create_response(geometry: Geometry, faults: Faults) -> Response:
    """Create the cell response of the chambers of `geometry` under `faults`."""
    for chamber in faults.chambers or ():
        geometry.check_cell(chamber)
    chambers = np.arange(geometry.chambers)
    is_faulty = np.isin(chambers, chambers if faults.chambers is None else faults.chambers)
    levels = (faults.cathode, faults.threshold, faults.velocity)
    return Response(geometry, *(np.where(is_faulty, level, 1.0) for level in levels))


def _pack_signals(ticks: Array, cell: Array, crossing: Array | int, kind: HitKind, side: Array | int = 0) -> Array:
    """Return signal records with the fields `ticks`, `cell`, `crossing`, `kind` and `side`."""
    signals = np.empty(len(ticks), _SIGNAL_DTYPE)
    for name, values in zip(_SIGNAL_DTYPE.names or (), (ticks, crossing, cell, side, kind), strict=True):
        signals[name] = values
    return signals


def _round_to_ticks(time_ns: Array) -> Array:
    """Round `time_ns` to the nearest int64 tick counts."""
    return np.asarray(np.rint(time_ns / NS_PER_TICK), np.int64)


def draw_crossings(rng: Generator, duration_ticks: int, simulation: ChamberSimulation, geometry: Geometry) -> Array:
    """Draw from `rng` a record for each muon and each chamber that it crosses within `duration_ticks`.

    Muons have the rate of `simulation`, and the sea-level distribution, cos**2 of the zenith angle. The chambers of
    `geometry` are square, and stacked vertically.
    """
    muon_count = rng.poisson(simulation.muon_rate_hz * geometry.chambers * duration_ticks / TICKS_PER_SECOND)
    width_mm = (geometry.wires + 0.5) * geometry.cell_width_mm
    height_mm = -np.cumsum([0, *np.resize(simulation.chamber_gaps_mm, geometry.chambers - 1)])
    target_chamber = rng.integers(geometry.chambers, size=muon_count)
    zenith_tangent = np.sqrt((1 - rng.random(muon_count)) ** -0.5 - 1)
    azimuth = rng.uniform(0, 2 * np.pi, muon_count)
    slopes = zenith_tangent * np.array([np.cos(azimuth), np.sin(azimuth)])
    target_position = rng.uniform(0, width_mm, (2, muon_count, 1))
    position = target_position + slopes[:, :, None] * (height_mm - height_mm[target_chamber, None])
    is_inside = ((position >= 0) & (position <= width_mm)).all(axis=0)
    # The flux is sampled separately for each chamber, so a muon counts only for the first chamber that it crosses.
    is_inside &= (is_inside.argmax(axis=1) == target_chamber)[:, None]
    muon, chamber = np.nonzero(is_inside)
    crossings = np.zeros(len(muon), _CROSSING_DTYPE)
    crossings["muon"] = np.unique(muon, return_inverse=True)[1]
    crossings["chamber"] = chamber
    crossings["slope"] = slopes[0, muon]
    crossings["x0_mm"] = position[0, muon, chamber] - geometry.cell_width_mm / 2
    crossings["t0_ticks"] = np.sort(rng.integers(duration_ticks, size=muon_count))[muon]
    return crossings


def _draw_ionisation(
    rng: Generator, crossings: Array, simulation: ChamberSimulation, response: Response
) -> list[Array]:
    """Draw the signals of the muons in `crossings`, and of their delta rays."""
    geometry = response.geometry
    half_cell_mm = geometry.cell_width_mm / 2
    cell_count = 4 * len(crossings)
    crossing, layer = np.divmod(np.arange(cell_count), 4)
    chamber, slope, t0_ticks, x0_mm = (crossings[name][crossing] for name in ("chamber", "slope", "t0_ticks", "x0_mm"))
    # Positions and distances are in half cells.
    x = (x0_mm + slope * compute_layer_z_mm(geometry)[layer]) / half_cell_mm - np.array(geometry.stagger)[layer]
    wire = np.rint(x / 2)
    side, distance = np.where(x < 2 * wire, -1, 1), np.abs(x - 2 * wire)
    clipped_slope = np.minimum(np.abs(slope), 1.5)
    resolution_mm = np.hypot(simulation.resolution_mm, simulation.inclined_resolution_mm * clipped_slope)

    def draw_hits(is_selected: Array, wires: Array, distances: Array, kind: HitKind) -> Array:
        rows = np.flatnonzero(is_selected & (wires >= 0) & (wires < geometry.wires))
        time_ns = response.compute_drift_ns(chamber[rows], distances[rows])
        time_ns *= 1 - simulation.inclined_speed_up * clipped_slope[rows] ** 2
        error_mm = rng.standard_t(_TIMING_DEGREES_OF_FREEDOM, len(rows)) * resolution_mm[rows]
        time_ns += error_mm / geometry.drift_velocity_mm_per_ns
        time_ns = np.hypot(time_ns, simulation.near_wire_ns) + response.draw_time_walk_ns(chamber[rows], rng)
        cell = pack_cell(chamber[rows], layer[rows], wires[rows])
        true_side = side[rows] if kind == HitKind.MUON else 0
        return _pack_signals(t0_ticks[rows] + _round_to_ticks(time_ns), cell, crossing[rows], kind, true_side)

    def draw_mask(probability: Array | float) -> Array:
        return np.asarray(rng.random(cell_count) < probability)

    # An inclined muon spans a range of x in the layer, which may reach beyond the insensitive strip, or the next cell.
    half_span = np.abs(slope) * geometry.cell_height_mm / 2 / half_cell_mm * simulation.active_height
    next_distance = 2 - distance - half_span
    max_distance = 1 - simulation.wall_mm / half_cell_mm
    efficiency = (1 - simulation.inefficiency) * response.compute_collection_probability(chamber, distance)
    delta_ray = HitKind.DELTA_RAY
    return [
        draw_hits(draw_mask(efficiency) & (distance - half_span < max_distance), wire, distance, HitKind.MUON),
        draw_hits(draw_mask(efficiency) & (next_distance < max_distance), wire + side, next_distance, delta_ray),
        draw_hits(draw_mask(simulation.delta_ray), wire, distance * rng.random(cell_count), delta_ray),
        draw_hits(
            draw_mask(simulation.stray), wire + rng.choice([-1, 1], cell_count), rng.random(cell_count), delta_ray
        ),
    ]


def _draw_showers(rng: Generator, crossings: Array, simulation: ChamberSimulation, response: Response) -> Array:
    """Draw the signals of the particles that accompany some of `crossings`, in any layer near the track."""
    geometry = response.geometry
    shower_crossings = np.flatnonzero(rng.random(len(crossings)) < simulation.shower)
    crossing = np.repeat(shower_crossings, rng.geometric(1 / simulation.shower_hits, len(shower_crossings)))
    wire = np.rint(rng.normal(crossings["x0_mm"][crossing] / geometry.cell_width_mm, _SHOWER_WIDTH_CELLS))
    is_inside = (wire >= 0) & (wire < geometry.wires)
    muons = crossings[crossing[is_inside]]
    time_ns = np.hypot(response.compute_drift_ns(muons["chamber"], rng.random(len(muons))), simulation.near_wire_ns)
    cell = pack_cell(muons["chamber"], rng.integers(4, size=len(muons)), wire[is_inside])
    return _pack_signals(muons["t0_ticks"] + _round_to_ticks(time_ns), cell, crossing[is_inside], HitKind.DELTA_RAY)


def compute_noise_rates_hz(simulation: ChamberSimulation, geometry: Geometry, faults: Faults) -> Array:
    """Return the noise rate of each cell of `geometry` under `simulation` and `faults`, of shape (chambers, 4, wires).

    The rates are evenly spaced quantiles, not random draws, so every detector seed gives the same distribution.
    """
    cells = list_cells(geometry)
    quantiles = np.array([NormalDist().inv_cdf((rank + 0.5) / cells.size) for rank in range(cells.size)])
    weights = np.exp(simulation.noise_spread * quantiles)
    rates_hz = simulation.noise_hz * (simulation.noise_floor + (1 - simulation.noise_floor) * weights / weights.mean())
    rates_hz = create_generator(simulation.detector_seed, "noise").permutation(rates_hz).reshape(cells.shape)
    rates_hz *= _create_response(geometry, faults).noise_factor[:, None, None]
    for chamber, layer, wire, added_hz in faults.hot:
        geometry.check_cell(chamber, layer, wire)
        rates_hz[chamber, layer - 1, wire] += added_hz
    return rates_hz


def _draw_noise(
    rng: Generator, duration_ticks: int, rates_hz: Array, cells: Array, simulation: ChamberSimulation
) -> Array:
    """Draw the Poisson noise and the bursts of `cells`, whose total rates are `rates_hz`, within `duration_ticks`."""
    expected_counts = rates_hz * duration_ticks / TICKS_PER_SECOND
    poisson_cells = np.repeat(cells, rng.poisson(expected_counts * (1 - simulation.burst_share)))
    burst_cells = np.repeat(cells, rng.poisson(expected_counts * simulation.burst_share / simulation.burst_hits))
    burst_sizes = rng.geometric(1 / simulation.burst_hits, len(burst_cells))
    delay_ticks = _round_to_ticks(rng.exponential(simulation.burst_ms * 1e6, burst_sizes.sum()))
    burst_ticks = (
        np.repeat(rng.integers(duration_ticks, size=len(burst_cells)), burst_sizes) + delay_ticks
    ) % duration_ticks
    ticks = np.concatenate([rng.integers(duration_ticks, size=len(poisson_cells)), burst_ticks])
    return _pack_signals(ticks, np.concatenate([poisson_cells, np.repeat(burst_cells, burst_sizes)]), -1, HitKind.NOISE)


def _draw_secondary_signals(
    rng: Generator, signals: Array, simulation: ChamberSimulation, response: Response
) -> list[Array]:
    """Draw the afterpulses and the cross-talk of `signals`."""
    chamber = signals["cell"] >> 8
    primary_signals = signals[rng.random(len(signals)) < (simulation.afterpulse * response.afterpulse_factor)[chamber]]
    delay_ticks = _round_to_ticks(simulation.dead_time_ns + rng.gamma(2.4, 85, len(primary_signals)))
    cross_talk_sources = signals[rng.random(len(signals)) < response.cross_talk_probability[chamber]]
    # Adjacent channels of a board read the same wire number in other layers.
    cross_talk_cells = cross_talk_sources["cell"] ^ rng.integers(1, 4, len(cross_talk_sources)) << 6
    cross_talk_ticks = cross_talk_sources["ticks"] + rng.integers(1, 12, len(cross_talk_sources))
    return [
        _pack_signals(
            primary_signals["ticks"] + delay_ticks,
            primary_signals["cell"],
            primary_signals["crossing"],
            HitKind.AFTERPULSE,
        ),
        _pack_signals(cross_talk_ticks, cross_talk_cells, cross_talk_sources["crossing"], HitKind.NOISE),
    ]


def _apply_front_end(signals: Array, simulation: ChamberSimulation, geometry: Geometry, faults: Faults) -> Array:
    """Apply dead cells, layer delays and dead time to `signals`, and return the recorded ones in time order."""
    signals = signals[~build_cell_mask(geometry, faults.dead)[signals["cell"]]]
    for chamber, layer, delay_ns in faults.delayed:
        geometry.check_cell(chamber, layer)
        signals["ticks"][signals["cell"] >> 6 == chamber * 4 + layer - 1] += round(delay_ns / NS_PER_TICK)
    signals = signals.take(np.argsort(signals["ticks"] << 13 | signals["cell"]))
    cell_order = np.argsort(signals["cell"], kind="stable")
    is_in_dead_time = np.diff(signals["cell"][cell_order]) == 0
    is_in_dead_time &= np.diff(signals["ticks"][cell_order]) < simulation.dead_time_ns / NS_PER_TICK
    return np.delete(signals, cell_order[1:][is_in_dead_time])


def draw_signals(
    rng: Generator,
    duration_ticks: int,
    crossings: Array,
    simulation: ChamberSimulation,
    geometry: Geometry,
    faults: Faults,
) -> Array:
    """Draw from `rng` the signals that the chambers of `geometry` record in `duration_ticks`.

    `simulation` and `faults` define the conditions.
    Return records `ticks, crossing, cell, side, kind` in time order. `crossing` is an index into `crossings`, or -1.
    """
    response = _create_response(geometry, faults)
    rates_hz = compute_noise_rates_hz(simulation, geometry, faults)
    noise = _draw_noise(rng, duration_ticks, rates_hz.ravel(), list_cells(geometry).ravel(), simulation)
    showers = _draw_showers(rng, crossings, simulation, response)
    signals = np.concatenate([*_draw_ionisation(rng, crossings, simulation, response), showers, noise])
    signals = np.concatenate([signals, *_draw_secondary_signals(rng, signals, simulation, response)])
    return _apply_front_end(signals, simulation, geometry, faults)
