"""The protocol that every statistical test follows, and the values that it exchanges with the judge."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

from tymbal.core.arrays import Array
from tymbal.monitor.batch import Channel, EventBatch, Feature
from tymbal.monitor.verdict import Change
from tymbal.monitor.windows import Windows


class Measurement(NamedTuple):
    """One evaluation of a test on one group. The judge makes a verdict of each."""

    group_index: int
    span_ticks: tuple[int, int]
    t: float
    z: float
    lookback_s: float
    """How long before the start of the span the evidence begins."""
    event_count: int = 0
    evidence: float | None = None
    """For a batch of events: the significance accumulated up to it, divided by its threshold."""
    details: dict[str, Any] | None = None
    """Becomes `Verdict.details`."""


class Step(NamedTuple):
    """A deferred part of a test's work. The judge runs the steps of all tests in the order of the data."""

    event_offset: int
    """The number of the batch's events that precede the step."""
    window_index: int
    """The order among steps with the same `event_offset`. It is -1 for a step that evaluates no window."""
    run: Callable[[], Iterable[Measurement]]


@dataclass(frozen=True)
class Finding:
    """The current result of one test for one group. The group is in alarm if `tests` is not empty."""

    tests: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    """The known faults that fit, best first."""
    channels: tuple[Channel, ...] = ()
    evidence: float = 0.0
    """The significance accumulated over windows, divided by its threshold."""
    is_local: bool = False
    """Whether a few dead or hot channels explain the change."""
    changes: tuple[Change, ...] = ()
    z: float = 0.0
    """The significance with which the test fired."""

    @classmethod
    def combine(cls, findings: Sequence[Self]) -> Self:
        """Merge the `findings` of one group. If several have a change for the same feature, the first is retained."""
        evidence = max(finding.evidence for finding in findings)
        is_local = any(finding.is_local for finding in findings)
        if not any(finding.tests for finding in findings):
            return cls(evidence=evidence, is_local=is_local)
        changes: list[Change] = []
        for finding in findings:
            diagnosed_names = {name for change in changes for name in change.features}
            changes += [change for change in finding.changes if diagnosed_names.isdisjoint(change.features)]
        return cls(
            tests=tuple(dict.fromkeys(name for finding in findings for name in finding.tests)),
            features=tuple(dict.fromkeys(name for finding in findings for name in finding.features)),
            faults=tuple(name for finding in findings for name in finding.faults),
            channels=tuple(channel for finding in findings for channel in finding.channels),
            evidence=evidence,
            is_local=is_local,
            changes=tuple(changes),
            z=max(finding.z for finding in findings),
        )


@dataclass(frozen=True)
class GroupMask:
    """The effect of the masks on one group."""

    is_masked: Array
    """Shape (channel_count,)."""
    find_unaffected_events: Callable[[Array], Array] | None = None
    """Maps feature values to a Boolean mask of the unaffected events. None if no event is affected."""
    hit_fraction: float = 0.0
    """The fraction of the reference's hits that the masks remove."""
    is_group_masked: bool = False
    """Whether the whole group is masked. No event is then unaffected."""
    masked_columns: tuple[str, ...] = ()

    def apply_to_features(self, features: Sequence[Feature]) -> tuple[Feature, ...]:
        """Return `features`, with those in `masked_columns` excluded from every test and from the diagnosis."""
        return tuple(
            replace(feature, statistic="none", in_joint_test=False, in_diagnosis=False)
            if feature.name in self.masked_columns
            else feature
            for feature in features
        )

    def filter_events(self, values: Array) -> Array:
        """Return the rows of `values`, of shape (event_count, feature_count), that no mask affects."""
        return values[self.find_unaffected_events(values)] if self.find_unaffected_events else values


class StatisticalTest(Protocol):
    """Accumulates evidence against each group. Its results must not depend on the chunks of the source."""

    @property
    def state_arrays(self) -> dict[str, Array]:
        """The arrays that hold the test's state, by a name that no other test uses. They are restored in place."""

    def plan_steps(self, batch: EventBatch, windows: Windows | None, *, flush: bool) -> Iterable[Step]:
        """Return the steps that evaluate `batch` and the `windows` that it completes, without running them.

        `windows` is None if there are none to evaluate. With `flush`, incomplete batches are evaluated too.
        """

    def get_finding(self, group_index: int) -> Finding:
        """Return the result for the group `group_index`, after the steps that have run."""

    def reset(self, group_index: int) -> None:
        """Discard the evidence and the alarm of the group `group_index`."""

    def apply_mask(self, group_index: int, mask: GroupMask) -> None:
        """Apply `mask` to the group `group_index`. Alarms that the masked data did not cause must stay active."""
