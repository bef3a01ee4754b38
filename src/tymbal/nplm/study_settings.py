"""Settings of the study's two-sample experiments.

Their nested defaults load pydantic, so they are separate from `settings`, which `tymbal --help` imports.
"""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval, MinLen

from tymbal.core.errors import require
from tymbal.core.settings import OpenFraction, ValidatedSettings
from tymbal.nplm.settings import DEFAULT_SCANS, MAX_TOY_COUNT, MIN_EVENT_COUNT, Settings, Tuning

PAPER_SETTINGS = Settings((4.5,), centres=2000, penalty=1e-7, statistic="sum", converge=False, scaling="standard")
"""The test of the monitoring paper, arXiv:2303.05413."""

_SCALING_SCANS = Tuning(centres=(100, 300, 1000, 2000), penalties=(1e-6, 1e-7, 1e-8), toys=8)
_MAX_EVENT_COUNT = 100_000_000
_EventCount = Annotated[int, Interval(ge=MIN_EVENT_COUNT, le=_MAX_EVENT_COUNT)]
_TotalEventCount = Annotated[int, Interval(ge=100, le=_MAX_EVENT_COUNT)]
_ToyCount = Annotated[int, Interval(ge=1, le=MAX_TOY_COUNT)]


@dataclass(frozen=True)
class ImageTest(ValidatedSettings):
    """Held-out images against the training background."""

    reference: _EventCount = 2000
    """The maximum number of training images."""
    data: _EventCount = 500
    """The maximum number of held-out images. Simulated splits share no library event, which a large test detects."""
    signal_fraction: OpenFraction = 0.1
    """The fraction of the control's images that come from the trigger's first signal."""
    toys: _ToyCount = 1000
    """Toys for each p-value."""


@dataclass(frozen=True)
class NullStudy(ValidatedSettings):
    """The null distribution at the monitoring paper's sample sizes."""

    reference: _EventCount = 2000
    """Events in the reference."""
    data: _EventCount = 500
    """Events in the data."""
    toys: _ToyCount = 4000
    """The total number of toys."""
    jobs: Annotated[int, Interval(ge=1, le=1000)] = 2
    """Jobs that share the toys. The result is the same for any number."""
    falkon_toys: Annotated[int, Interval(ge=1, le=10_000)] = 20
    """The number of toys that `falkon_check` fits again."""
    test: Settings = PAPER_SETTINGS
    """The test. The default is the paper's."""


@dataclass(frozen=True)
class ScalingStudy(ValidatedSettings):
    """Fit time against the number of events."""

    events: Annotated[tuple[_TotalEventCount, ...], MinLen(1)] = (2000, 5000, 15_000, 50_000, 230_000, 10**6, 10**7)
    """Events in both samples together, four fifths of them reference."""
    repeats: Annotated[int, Interval(ge=1, le=1000)] = 5
    """Timed fits at each size up to `tuned_up_to`. A larger size is timed twice at most."""
    tuned_up_to: _TotalEventCount = 230_000
    """Each size up to this one is tuned. A larger one keeps the last tuned settings."""
    tuning: Tuning = _SCALING_SCANS
    """The scans at each size."""

    def check_consistency(self) -> None:
        """Require that `tuned_up_to` covers at least one size in `events`."""
        require(
            self.tuned_up_to >= min(self.events),
            f"tuned_up_to is {self.tuned_up_to}. Use at least {min(self.events)}, the smallest size in events.",
        )


@dataclass(frozen=True)
class NplmStudy(ValidatedSettings):
    """The study's two-sample tests."""

    image_test: ImageTest = ImageTest()
    """The target `image_test`."""
    calibration: NullStudy = NullStudy()
    """The targets `nplm_null` and `falkon_check`."""
    tuning: Tuning = DEFAULT_SCANS
    """The target `nplm_tuning`, at the sizes of `calibration`."""
    scaling: ScalingStudy = ScalingStudy()
    """The target `dqm_scaling`."""
