"""Settings of the firmware's target device, and of the tools that measure its cost."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from tymbal.core.errors import InputError, require
from tymbal.core.settings import Pattern, ValidatedSettings
from tymbal.hardware.families import FpgaFamily, find_family

_MAX_UNITLESS_PERIOD_NS = 25
_MIN_UNITLESS_FREQUENCY_MHZ = 40
MAX_EVENT_COUNT = 100_000
"""The maximum number of events that one file adds to a design's test vectors."""


@dataclass(frozen=True)
class FpgaTarget(ValidatedSettings):
    """The FPGA and its clock."""

    clock_ns: Annotated[float, Interval(ge=1.25, le=1000)] = 6.25
    """Clock period, in ns."""
    part: Annotated[str, Pattern(r"^[A-Za-z0-9][A-Za-z0-9_-]*$")] = "xc7vx690tffg1927-2"
    """The FPGA part. Yosys maps for its family: 7 series, UltraScale, UltraScale+ or ECP5."""
    max_levels: Annotated[int, Interval(ge=1, le=1000)] | None = None
    """Maximum number of logic levels between two registers. By default, as many as fit the clock period."""

    @property
    def family(self) -> FpgaFamily:
        """The family of `part`. An unknown part raises `InputError` only here, so that stored designs still load."""
        return find_family(self.part)

    @property
    def clock_mhz(self) -> float:
        """The clock frequency, in MHz."""
        return 1000 / self.clock_ns

    @property
    def levels_per_stage(self) -> int:
        """The maximum number of logic levels in a pipeline stage."""
        family = self.family
        return self.max_levels or max(1, math.floor((self.clock_ns - family.register_delay_ns) / family.level_delay_ns))


DEFAULT_TARGET = FpgaTarget()


def parse_clock_period(text: str) -> float:
    """Return the period in ns of the clock `text`, such as `360MHz` or `6.25ns`.

    A unitless value is in ns if at most 25 (the LHC bunch spacing), and in MHz if at least 40 (the bunch frequency).
    """
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(ns|mhz|)", text.strip().lower())
    if not match or not (value := float(match[1])):
        raise InputError(f"--clock is {text!r}. Give a positive frequency or period, such as 360MHz or 6.25ns.")
    require(
        match[2] or not _MAX_UNITLESS_PERIOD_NS < value < _MIN_UNITLESS_FREQUENCY_MHZ,
        f"--clock {text} could be a frequency or a period. Write {value:g}MHz or {value:g}ns.",
    )
    is_frequency = match[2] == "mhz" if match[2] else value >= _MIN_UNITLESS_FREQUENCY_MHZ
    require(not is_frequency or 1 <= value <= 800, f"--clock is {value:g} MHz. Give 1 to 800 MHz.")
    return 1000 / value if is_frequency else value


@dataclass(frozen=True)
class FirmwareOptions(ValidatedSettings):
    """Optional logic in a circuit's firmware. All of it is inside the cost."""

    argmax: bool = False
    """Also output the index of the highest score."""
    input_mask: bool = False
    """Take a run-time mask with one bit per input. A masked input is read as 0."""
    interface: Literal["valid", "axi-stream"] = "valid"
    """The RTL's ports: valid flags, or AXI4-Stream with back-pressure."""

    @property
    def is_stream(self) -> bool:
        """Whether the RTL has AXI4-Stream ports."""
        return self.interface == "axi-stream"


DEFAULT_OPTIONS = FirmwareOptions()


@dataclass(frozen=True)
class VitisSettings(ValidatedSettings):
    """The vendor flow. It runs only if `image` or `local` is set."""

    image: str | None = None
    """A container image with Vitis and Vivado on its PATH, for `--sdm apptainer`."""
    local: bool = False
    """Vitis and Vivado are on this machine's PATH."""
    cosimulate: bool = True
    """Run the test bench on the RTL that HLS generates."""
    place_and_route: bool = False
    """Also place and route in Vivado."""

    def check_consistency(self) -> None:
        """Raise `InputError` if both `image` and `local` are set."""
        require(not (self.image and self.local), "vitis has both an image and local: true. Set only one of the two.")

    @property
    def is_configured(self) -> bool:
        """Whether the vendor flow runs."""
        return bool(self.image) or self.local


@dataclass(frozen=True)
class HardwareSettings(ValidatedSettings):
    """The study's firmware."""

    target: FpgaTarget = DEFAULT_TARGET
    """The FPGA and its clock."""
    events: Annotated[int, Interval(ge=1, le=MAX_EVENT_COUNT)] = 500
    """Number of background test events, and of signal test events, in each circuit's test vectors."""
    prove: bool = True
    """Prove each circuit's RTL equivalent, in addition to simulating it."""
    vitis: VitisSettings = VitisSettings()
    """The vendor flow."""

    def check_consistency(self) -> None:
        """Raise `InputError` unless Yosys can map for the part, and the baselines' HLS can be built for it."""
        require(
            (self.target.family.synthesis_command or "").startswith("synth_xilinx"),
            f"target.part is {self.target.part!r}. The study needs a 7-series, UltraScale or UltraScale+ part.",
        )

    @property
    def tools(self) -> tuple[str, ...]:
        """The names of the flows that write a cost file for each design."""
        return ("yosys", "vitis") if self.vitis.is_configured else ("yosys",)
