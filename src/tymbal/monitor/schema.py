"""The columns of a source that the monitor uses, and their roles."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from tymbal.core.errors import require
from tymbal.monitor.batch import Feature

MAX_GROUP_COUNT, MAX_FEATURE_COUNT = 256, 200
MAX_CATEGORY_COUNT = 2048


@dataclass(frozen=True)
class HistogramLayout:
    """The binning of one histogram name, and how a source's histograms are matched to it. See `HistogramSeries`."""

    shape: tuple[Annotated[int, Field(ge=1)], ...]
    limits: tuple[float, ...]
    columns: tuple[str, ...]
    has_name: bool
    is_numbered: bool
    """Whether the source's names end in serial numbers, as `h_0` and `h_1` do."""


@dataclass(frozen=True)
class Schema:
    """The features, and the columns that give the group and the time if there are any. Aliases are the stored keys."""

    features: Annotated[tuple[Feature, ...], Field(alias="feature_definitions")]
    groups: Annotated[tuple[int, ...] | tuple[str, ...], Field(alias="chambers")] = (0,)
    group_column: Annotated[str | None, Field(alias="chamber_column")] = None
    time_column: str | None = None
    origins: dict[str, float] = field(default_factory=dict)
    """The offsets that are subtracted from the features whose values are too far from 0 for single precision."""
    time_format: str | None = None
    """As `io.times.parse_times` takes it."""
    histograms: tuple[HistogramLayout, ...] = ()
    """The layout of each group, if the source holds histograms in place of events."""

    def __post_init__(self) -> None:
        for names, max_count in ((self.feature_names, MAX_FEATURE_COUNT), (self.groups, MAX_GROUP_COUNT)):
            is_valid = 1 <= len(set(names)) == len(names) <= max_count
            require(is_valid, f"{list(names)}: give 1 to {max_count} names, each once.")
        require(np.isfinite(list(self.origins.values())).all(), f"the origins {self.origins} are not all finite.")

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @property
    def condition_columns(self) -> list[int]:
        """The indices of the features that are running conditions."""
        return [column for column, feature in enumerate(self.features) if feature.statistic == "condition"]
