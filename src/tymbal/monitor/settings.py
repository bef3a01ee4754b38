"""The settings of a calibration."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval

from tymbal.core.errors import require
from tymbal.core.settings import NonNegativeInt, ValidatedSettings

DEFAULT_FALSE_ALARM_HOURS = 24.0
"""The default mean time between false alarms, for data with times."""
DEFAULT_FALSE_ALARM_BATCHES = 10_000
"""The default mean number of batches between false alarms, for data without times."""
DEFAULT_FALSE_ALARM_LUMISECTIONS = 1000
"""The default mean number of lumisections, each with one histogram of each name, between false alarms."""

Tolerance = Annotated[float, Interval(ge=0, le=1000)]


@dataclass(frozen=True)
class CalibrationSettings(ValidatedSettings):
    """The batch size, the false-alarm rate, the changes that healthy groups may show, and the column roles."""

    batch_size: Annotated[int, Interval(ge=10, le=100_000)] | None = None
    """Events of one group in a batch. The default is 500, or less for a reference of under 2,000 events."""
    hours: Annotated[float, Interval(gt=0, le=1e6)] | None = None
    """Mean hours of data between false alarms, over all groups and tests. The default is 24 if there are times."""
    batches: Annotated[int, Interval(ge=10, le=10**12)] | None = None
    """Mean number of batches between false alarms. The default is 10,000 if there are no times."""
    confidence: Annotated[float, Interval(ge=0.5, lt=1)] = 0.99
    """Probability that a diagnosis lists the true fault, if that fault is known."""
    rate_tolerance: Tolerance = 0.15
    """A group's event rate may change by a factor of 1 + `rate_tolerance`."""
    noise_tolerance: Tolerance = 0.2
    """A group's hit rate may change by a factor of 1 + `noise_tolerance`."""
    channel_tolerance: Tolerance = 1.0
    """One channel's hit rate may change by a factor of 1 + `channel_tolerance`."""
    columns: tuple[str, ...] | None = None
    """The feature columns of a table. The default is every numeric column that is no group, time or identifier."""
    seed: NonNegativeInt = 0
    """Seed for the choice of the kernel's centres."""
    group_column: str | None = None
    """The column that divides a table's events into groups. The default is `chamber`, if the table has it."""
    time_column: str | None = None
    """The column of a table's times. By default it is inferred from the column names and values."""
    time_format: str | None = None
    """The unit or pattern of the time column; see `io.times`. By default it is inferred."""
    conditions: tuple[str, ...] = ()
    """Columns of a table, such as luminosity or temperature, given which the features and rates are tested."""
    tolerances: dict[str, Annotated[float, Interval(ge=0, lt=1e30)]] | None = None
    """For each named feature, the change of its mean that raises no alarm, in its own units."""

    def check_consistency(self) -> None:
        require(
            self.hours is None or self.batches is None,
            "the time between false alarms is given in hours and in batches. Give one of them.",
        )
