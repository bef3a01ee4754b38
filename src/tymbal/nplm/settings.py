"""Settings of the two-sample test and of its tuning."""

from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Literal

from annotated_types import Ge, Interval, MaxLen, MinLen

from tymbal.core.errors import require
from tymbal.core.settings import Pattern, ValidatedSettings

MIN_EVENT_COUNT = 10
MAX_TOY_COUNT = 10_000_000
_DEFAULT_RIDGE = 0.3

Statistic = Literal["sum", "extended"]
Scaling = Literal["robust", "standard", "none"]
Solver = Literal["lowrank", "falkon"]
_CentreCount = Annotated[int, Interval(ge=1, le=10_000)]
_Penalty = Annotated[float, Ge(1e-12)]


def validate_test_arguments(toys: int = 1, expected: float | None = None) -> None:
    """Raise `InputError` if the number of `toys` or the `expected` yield is out of range."""
    require(
        isinstance(toys, Integral) and 1 <= toys <= MAX_TOY_COUNT,
        f"toys is {toys}. Use an integer from 1 to {MAX_TOY_COUNT:,}.",
    )
    require(expected is None or 0 < expected < 1e12, f"the expected yield is {expected}. Use a number from 0 to 1e12.")


@dataclass(frozen=True)
class Settings(ValidatedSettings):
    """The model and its fit.

    f(x) = sum_j alpha_j exp(-|x - c_j|^2 / (2 sigma^2)) minimises, over the N events of both samples,
    (1/N) [sum_D log(1 + e^-f) + w sum_R log(1 + e^f)] + (penalty / 2) alpha' K alpha.
    """

    sigma: Annotated[tuple[Annotated[float, Interval(ge=1e-6, le=1e12)], ...], MaxLen(100)] = ()
    """Kernel widths in scaled units, combined as one test. Empty: five widths from the reference's distances."""
    centres: _CentreCount = 1000
    """The number M of Nystrom centres, drawn uniformly from the events."""
    penalty: _Penalty | None = None
    """The regularisation lambda. Null: 0.3 / N, times the data's size over the reference's where that is above 1."""
    statistic: Statistic = "extended"
    """`extended`: t = 2 [sum_D f - w sum_R (e^f - 1)]. `sum`: t = 2 sum_D f, which suits only wide kernels."""
    converge: bool = True
    """False takes a single Newton step from f = 0, as the published results do."""
    tolerance: Annotated[float, Interval(ge=1e-4, le=0.1)] = 0.005
    """The relative error allowed on t. It sets the rank, the iterations and the merging of a large reference."""
    scaling: Scaling = "robust"
    """`robust`: median and 68 % deviation, with logarithmic far tails. `standard`: mean and sd. `none`: as given."""
    solver: Solver = "lowrank"
    """`falkon` runs each fit in the Falkon package, which the extra `falkon` installs."""
    device: Annotated[str, Pattern(r"^(cpu|torch|cuda(:\d+)?)$")] = "cpu"
    """`cpu` (NumPy), `cuda` or `cuda:N` (torch on a GPU), or `torch` (torch on the CPU)."""

    def compute_ridge(self, event_count: int, data_to_reference_ratio: float = 1.0) -> float:
        """Compute N lambda, the penalty on a loss that is summed over N = `event_count` events.

        The loss has the data's yield but the smaller sample's noise. So the default grows with
        `data_to_reference_ratio`, the ratio of the sample sizes, to keep f from fitting that noise.
        """
        return _DEFAULT_RIDGE * max(data_to_reference_ratio, 1) if self.penalty is None else self.penalty * event_count


DEFAULT_SETTINGS = Settings()


@dataclass(frozen=True)
class Tuning(ValidatedSettings):
    """The scans that choose M and lambda."""

    centres: Annotated[tuple[_CentreCount, ...], MinLen(1)] = (25, 50, 100, 200, 500, 1000, 2000)
    """The values of M to try."""
    penalties: Annotated[tuple[_Penalty, ...], MinLen(1)] = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11)
    """The values of lambda to try. The scan ends at the first that is unstable."""
    toys: Annotated[int, Interval(ge=5, le=MAX_TOY_COUNT)] = 60
    """Toys at each point."""


DEFAULT_SCANS = Tuning()
