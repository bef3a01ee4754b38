"""The base class of the adapters."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.drift.settings import Reconstruction
from tymbal.monitor.batch import Channel, EventBatch
from tymbal.monitor.schema import Schema

type SourceData = object
"""A chunk of a source, of a type that its adapter accepts: a data frame, or a batch of a drift-tube pipeline."""
AdapterSettings = Reconstruction
"""The detector's settings that a calibration stores for its adapter. Only drift tubes have any."""


class Adapter(ABC):
    """Converts the consecutive chunks of one source to `EventBatch`. The defaults suit a source without channels."""

    is_stationary = False
    """Whether the source of the events is known to have no trend, so that none is extrapolated."""

    def __init__(self, schema: Schema, settings: AdapterSettings, has_channels: bool) -> None:
        """Create an adapter for `schema`. `has_channels` is True if the calibration has hit counts per channel."""
        self.schema = schema
        self.channel_shape: tuple[int, ...] = (0,)
        """The layout of one group's channels."""
        self.channels: list[list[Channel]] = [[] for _ in schema.groups]
        """For each group, the addresses of its channels, in the order of their indices."""
        self.masked_channels: Collection[Channel] = ()
        """The channels that `settings` or `mask_channels` mask."""
        self.state_arrays: dict[str, Array] = {}
        """The state that persists between chunks. The judge restores these arrays in place."""

    @abstractmethod
    def convert(self, data: SourceData, source: str) -> EventBatch:
        """Convert the next chunk `data`. An unusable chunk raises an `InputError` that names `source`."""

    def describe_channel(self, channel: Channel) -> str:
        """Format the address of `channel` within its group."""
        return f"channel {channel[1]}, {channel[2]}"

    def mask_channels(self, channels: Sequence[Channel]) -> None:
        """Replace the masked channels with `channels`. Raise `InputError` if a channel does not exist."""
        require(not channels, "masks need a calibration from raw runs. Calibrate on one.")

    def get_readout_address(self, channel: Channel) -> tuple[int, int] | None:
        """Return the board and the input number that read `channel`, or None if they are not known."""
        return None

    def find_unaffected_events(self, channels: Sequence[Channel], values: Array) -> Array:
        """Return a Boolean mask of the rows of `values`, one group's events, that do not depend on `channels`."""
        return np.ones(len(values), np.bool_)
