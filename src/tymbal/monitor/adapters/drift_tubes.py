"""The adapter of drift tubes: reconstructed batches of raw runs, and the event tables of `tymbal drift`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import override

import numpy as np
import polars as pl

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.drift.decode.duplicates import find_duplicate_hits
from tymbal.drift.geometry import CHANNELS_PER_FPGA, build_address_map, build_cell_mask, compute_layer_z_mm
from tymbal.drift.hits import NS_PER_TICK, Hits, pack_cell
from tymbal.drift.pipeline import Batch
from tymbal.drift.reconstruct.activity import NOISY_CELLS, add_noisy_cell_counts, create_activity_state
from tymbal.drift.reconstruct.events import LAYERS
from tymbal.drift.settings import Reconstruction
from tymbal.monitor.adapters.base import SourceData
from tymbal.monitor.adapters.tables import TableAdapter
from tymbal.monitor.batch import Channel, ChannelHits, EventBatch, Feature
from tymbal.monitor.schema import Schema

POSITION = "x0_mm"
_TRACK_FEATURES = (*(f"t_{layer}" for layer in LAYERS), "theta")
_RESIDUALS = tuple(f"residual_{layer}" for layer in LAYERS)
RAW_FEATURES = (*_TRACK_FEATURES, *_RESIDUALS, POSITION, NOISY_CELLS)
QUALITY_COLUMNS = ("n_hits", "good")
"""Columns of an event table that describe the fit, and are no features by default."""
EVENT_COLUMNS = frozenset((*RAW_FEATURES, *QUALITY_COLUMNS, "chamber", "t0_ticks"))

# A muon's hits are later than t0 - `_LEAD_TICKS`, and the hits of preceding slices are earlier.
_LEAD_TICKS = round(200 / NS_PER_TICK)
_MASK_RADIUS_CELLS = 1.25


def is_drift_event_table(column_names: Collection[str]) -> bool:
    """Return whether a table with `column_names` holds drift-tube events."""
    return set(_TRACK_FEATURES) <= set(column_names)


def declare_features(names: Sequence[str]) -> tuple[Feature, ...]:
    """Return the `Feature` definition of each drift-tube event column in `names`."""
    # Residuals, position and noise are tested separately, and would reduce the power of the joint test.
    separate_names = {*_RESIDUALS, POSITION, NOISY_CELLS} if is_drift_event_table(names) else set()
    return tuple(
        Feature(
            name,
            statistic="level" if name == NOISY_CELLS else "rank",
            in_joint_test=name not in separate_names,
            # The position of a fault's example in its chamber is unrelated to the type of fault.
            in_diagnosis=name != POSITION or _RESIDUALS[0] not in names,
            # Counting noisy cells needs the hits, which an event table lacks.
            is_optional=name == NOISY_CELLS,
            test_name="residuals" if name in _RESIDUALS else "features",
        )
        for name in names
    )


def create_raw_schema(settings: Reconstruction) -> Schema:
    """Create the schema of the events that `settings` reconstruct from a raw run."""
    return Schema(declare_features(RAW_FEATURES), tuple(range(settings.geometry.chambers)), "chamber", "t0_ticks")


def have_same_geometry(first: Reconstruction, second: Reconstruction) -> bool:
    """Return whether the settings `first` and `second` have the same numbers of chambers and wires."""
    return (first.geometry.chambers, first.geometry.wires) == (second.geometry.chambers, second.geometry.wires)


def build_event_table(batch: Batch, settings: Reconstruction, activity: Array) -> pl.DataFrame:
    """Reconstruct the events of `batch` under `settings`, with the column `noisy_cells`.

    `activity`, from `create_activity_state`, is updated in place.
    """
    hits = batch.hits
    if settings.geometry.masked:
        hits = hits[~build_cell_mask(settings.geometry, settings.geometry.masked)[hits.cell]]
    return add_noisy_cell_counts(Batch(batch.slice, settings).tables()[1], hits, settings, activity)


class DriftTubeAdapter(TableAdapter):
    """A group is a chamber, and a channel is (chamber, layer from 1, wire)."""

    is_stationary = True

    def __init__(self, schema: Schema, settings: Reconstruction, has_channels: bool) -> None:
        super().__init__(schema, settings, has_channels)
        self._settings = self._masked_settings = settings
        self._has_channels = has_channels
        self._activity = self.state_arrays["activity"] = create_activity_state(settings)
        if has_channels:
            if schema != create_raw_schema(settings):
                raise ValueError("its columns are not those of a raw run")
            self.channel_shape = len(LAYERS), settings.geometry.wires
            self.channels = [
                [(chamber, layer, wire) for layer in LAYERS for wire in range(settings.geometry.wires)]
                for chamber in range(settings.geometry.chambers)
            ]
            self.masked_channels = settings.geometry.masked

    @override
    def convert(self, data: SourceData, source: str) -> EventBatch:
        """Reconstruct the events of the raw batch `data`, or convert the event table `data`. Errors name `source`."""
        if not isinstance(data, Batch):
            return super().convert(data, source)
        # The compiled reconstruction does not check that a hit's cell exists.
        require(
            have_same_geometry(data.settings, self._settings),
            f"{source}: was decoded for other numbers of chambers or wires than the calibration's. Use its settings.",
        )
        batch = super().convert(build_event_table(data, self._masked_settings, self._activity), f"{source}, a raw run")
        return replace(batch, hits=self._convert_hits(data.hits)) if self._has_channels else batch

    @override
    def describe_channel(self, channel: Channel) -> str:
        address = self.get_readout_address(channel)
        suffix = f" (board {address[0]}, channel {address[1]})" if address else ""
        return f"layer {channel[1]}, wire {channel[2]}{suffix}"

    @override
    def mask_channels(self, channels: Sequence[Channel]) -> None:
        """Exclude `channels` from the reconstruction, in addition to the cells that the settings mask."""
        if not self._has_channels:
            super().mask_channels(channels)
        geometry = replace(self._settings.geometry, masked=(*self._settings.geometry.masked, *channels))
        self._masked_settings = replace(self._settings, geometry=geometry)
        self.masked_channels = geometry.masked

    @override
    def get_readout_address(self, channel: Channel) -> tuple[int, int] | None:
        chamber, layer, wire = channel
        address = int(build_address_map(self._settings.geometry)[pack_cell(chamber, layer - 1, wire)])
        return divmod(address, CHANNELS_PER_FPGA) if address >= 0 else None

    @override
    def find_unaffected_events(self, channels: Sequence[Channel], values: Array) -> Array:
        """Return a Boolean mask of the tracks in `values` that are over `_MASK_RADIUS_CELLS` from all `channels`."""
        geometry = self._settings.geometry
        is_unaffected = np.ones(len(values), np.bool_)
        x0_mm = values[:, RAW_FEATURES.index(POSITION)]
        slope = np.tan(values[:, RAW_FEATURES.index("theta")])
        for _, layer, wire in channels:
            x_cells = (x0_mm + slope * compute_layer_z_mm(geometry)[layer - 1]) / geometry.cell_width_mm
            is_unaffected &= np.abs(x_cells - wire - geometry.stagger[layer - 1] / 2) > _MASK_RADIUS_CELLS
        return is_unaffected

    def _convert_hits(self, hits: Hits) -> ChannelHits:
        # A cell number is `chamber << 8 | layer << 6 | wire`.
        channel_indices = (hits.cell >> 6) * self._settings.geometry.wires + (hits.cell & 63)
        duplicates = find_duplicate_hits(hits)
        return ChannelHits(hits.ticks, channel_indices, duplicates.ticks, duplicates.chamber, _LEAD_TICKS)
