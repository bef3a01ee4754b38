"""Settings of the fault campaign."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from annotated_types import Ge, Interval, MinLen

from tymbal.core.errors import require
from tymbal.core.settings import PositiveInt, ValidatedSettings
from tymbal.drift.simulate.settings import Faults
from tymbal.nplm.settings import Settings
from tymbal.nplm.study_settings import PAPER_SETTINGS

HEALTHY = "healthy"
"""The fault name of the healthy batches that measure the false-alarm rate."""
TOYS = "toys"
"""The fault name of the healthy batches that set the thresholds."""
NOMINAL = 100
"""The level of both kinds of healthy batch."""
PAPER_COLUMNS = ("t_1", "t_2", "t_3", "t_4", "theta")
PAPER_LEVELS = (75, 50, 25)

_LEVELS = (95, 90, 85, 75, 62, 50, 37, 25)
_CHAMBERS = (0, 1, 2, 3)


def _create_default_faults() -> dict[str, dict[int, Faults | None] | None]:
    return {
        "cathode": {level: Faults(cathode=level / 100) for level in _LEVELS},
        "threshold": {level: Faults(threshold=level / 100) for level in _LEVELS},
        "velocity": {95: Faults(velocity=0.95)},
        "delayed-layer": {20: Faults(delayed=tuple((chamber, 2, 20) for chamber in _CHAMBERS))},
        "dead-channels": {4: Faults(dead=tuple((chamber, 2, wire) for chamber in _CHAMBERS for wire in (4, 5, 6, 7)))},
    }


@dataclass(frozen=True)
class EventFiles(ValidatedSettings):
    """Event tables that replace the simulation."""

    reference: str | None = None
    """Healthy events. Once this is set, nothing is simulated."""
    faults: dict[str, dict[int, str]] = field(default_factory=dict)
    """A table for each fault and level, as `NAME: {LEVEL: FILE}`."""
    columns: Annotated[tuple[str, ...], MinLen(1)] = PAPER_COLUMNS
    """The columns that every method gets."""
    further_columns: tuple[str, ...] = ()
    """More columns, for all methods but those with the paper's inputs."""
    origin: str | None = None
    """The provenance that figures and tables show. By default, the reference's name."""

    def check_consistency(self) -> None:
        """Require `reference` and `faults` together, and distinct column names."""
        require(
            bool(self.reference) == any(self.faults.values()),
            "event files need both `reference` and `faults`. Set both, or neither.",
        )
        names = [name.casefold() for name in (*self.columns, *self.further_columns)]
        require(
            len(set(names)) == len(names), "`columns` and `further_columns` contain a duplicate. List each column once."
        )


@dataclass(frozen=True)
class DqmStudy(ValidatedSettings):
    """The targets `dqm_statistic` and `faults`."""

    reference_events: Annotated[int, Interval(ge=0, le=10**7)] = 300_000
    """Healthy events with four hits to simulate. A third each gives references, toys and the healthy batches."""
    fault_events: Annotated[int, Interval(ge=0, le=10**6)] = 10_000
    """Events with four hits to simulate for each fault and level, and again for each example."""
    faults: dict[str, dict[int, Faults | None] | None] = field(default_factory=_create_default_faults)
    """What to simulate, as `NAME: {LEVEL: {the simulator's faults}}`. A level is a label. Null omits one."""
    taught: dict[str, tuple[int, ...]] = field(
        default_factory=lambda: dict.fromkeys(("cathode", "threshold"), PAPER_LEVELS)
    )
    """The levels of each fault of which the diagnosis gets examples. Any other fault is diagnosed as unknown."""
    files: EventFiles = EventFiles()
    """Real events, in place of the simulation."""
    batch_sizes: Annotated[tuple[Annotated[int, Ge(10)], ...], MinLen(1)] = (250, 500, 1000)
    """Events in a batch."""
    shown_batch_size: int = 500
    """The batch size that `dqm_statistic` shows."""
    false_alarm_rate: Annotated[float, Interval(gt=0, le=0.5)] = 0.01
    """The fraction of healthy batches at which every method alarms."""
    toys: Annotated[int, Interval(ge=1, le=10**5)] = 2000
    """Healthy batches that set each method's threshold. Half as many others measure its false-alarm rate."""
    batches: Annotated[int, Interval(ge=1, le=10**4)] = 150
    """Batches of each fault, level and size."""
    reference: Annotated[int, Ge(100)] = 2000
    """Events in the paper's reference."""
    references: PositiveInt = 5
    """How many such references share the toys and batches, so that no result depends on a single one."""
    paper: Settings = PAPER_SETTINGS
    """The paper's test."""

    def check_consistency(self) -> None:
        """Require distinct batch sizes, enough toys and events for them, and valid fault names."""
        require(len(set(self.batch_sizes)) == len(self.batch_sizes), "batch_sizes contains a duplicate.")
        require(
            self.shown_batch_size in self.batch_sizes,
            f"shown_batch_size is {self.shown_batch_size}. Use one of the batch_sizes, {list(self.batch_sizes)}.",
        )
        require(self.references <= self.batches, f"references is {self.references}. Use 1 to `batches`.")
        min_toys = max(round(5 / self.false_alarm_rate), 20 * self.references)
        require(self.toys >= min_toys, f"toys is {self.toys}, too few for a threshold. Use at least {min_toys}.")
        require(len(self.paper.sigma) == 1, "paper.sigma needs exactly one width.")
        require(self.conditions, "there is no fault. Add one to `faults`.")
        for name, _ in self.conditions:
            require(
                re.fullmatch(r"\w[\w-]*", name) and name.casefold() not in (HEALTHY, TOYS, "unknown"),
                f"a fault is named '{name}'. Use letters, digits, '_' and '-', and not healthy, toys or unknown.",
            )
        for name in self.taught:
            require(
                name in self.faults or name in self.files.faults,
                f"'{name}' is in `taught`, but is not a fault. Add it to `faults`, or correct its name.",
            )
        if not self.files.reference:
            self.validate_event_count(self.reference_events, "reference_events", is_healthy=True)
            self.validate_event_count(self.fault_events, "fault_events", is_healthy=False)

    def validate_event_count(self, event_count: int, source: str, *, is_healthy: bool) -> None:
        """Raise `InputError` if the `event_count` complete events of `source` are too few to draw distinct batches."""
        max_batch_size = max(self.batch_sizes)
        min_count = 3 * max(10 * max_batch_size, self.reference) if is_healthy else 2 * max_batch_size
        require(
            event_count >= min_count,
            f"{source}: has {event_count:,} complete events to test, and needs {min_count:,}. "
            "Provide more events, or reduce batch_sizes.",
        )

    @property
    def simulated(self) -> dict[tuple[str, int], Faults]:
        """The simulator's faults by name and level."""
        return {
            (name, level): faults
            for name, levels in self.faults.items()
            for level, faults in (levels or {}).items()
            if faults is not None
        }

    @property
    def conditions(self) -> list[tuple[str, int]]:
        """Each fault and level that is tested."""
        if self.files.reference:
            return [(name, level) for name, levels in self.files.faults.items() for level in levels]
        return list(self.simulated)

    @property
    def examples(self) -> list[tuple[str, int]]:
        """The `conditions` of which the diagnosis gets examples."""
        return [(name, level) for name, level in self.conditions if level in self.taught.get(name, ())]

    @property
    def paths(self) -> list[str]:
        """The reference's file, then that of each of the `conditions`. Empty for a simulation."""
        if not self.files.reference:
            return []
        return [self.files.reference, *(self.files.faults[name][level] for name, level in self.conditions)]

    @property
    def origin(self) -> str:
        """The provenance of the events, for tables and figures."""
        if self.files.reference:
            return self.files.origin or f"Events of {self.files.reference.rpartition('/')[2]} and its faults' files"
        return "Simulated cosmic muons, with our own fault models"
