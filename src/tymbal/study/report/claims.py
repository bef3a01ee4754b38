"""A paper's claim, the evidence that a study provides for it, and the resulting verdict."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from tymbal.study.report.results import StudyResults

SIGNIFICANCE_THRESHOLD = 2
"""A difference is significant from this many standard errors."""


class Outcome(StrEnum):
    """The result of one item of evidence for a claim."""

    AGREES = "agrees"
    DISAGREES = "disagrees"
    UNDECIDED = "within errors"
    MISSING = "missing"
    CONTEXT = "for context"


type Evidence = tuple[Outcome, str]
"""An outcome, and the sentence that reports it."""


@dataclass(frozen=True)
class Claim:
    """A claim of a paper.

    `statement` paraphrases the paper's `section`. `evaluate` computes the evidence from the result tables named in
    `sources`, and `test` describes its criterion.
    """

    statement: str
    section: str
    test: str
    sources: tuple[str, ...]
    evaluate: Callable[[StudyResults], Iterable[Evidence]]


@dataclass(frozen=True)
class Paper:
    """A paper's citation and claims."""

    name: str
    citation: str
    link: str
    claims: Sequence[Claim]


def classify_condition(condition: bool) -> Outcome:
    """Return `AGREES` if `condition` is true, and `DISAGREES` otherwise."""
    return Outcome.AGREES if condition else Outcome.DISAGREES


def classify_difference(difference: float, error: float) -> Outcome:
    """Classify a `difference` that the claim predicts to be positive, given its standard `error`."""
    return (
        Outcome.UNDECIDED
        if error and abs(difference) < SIGNIFICANCE_THRESHOLD * error
        else classify_condition(difference > 0)
    )


def report_missing(reason: str) -> Evidence:
    """Return the evidence that the claim cannot be tested, for `reason`."""
    return Outcome.MISSING, f"Cannot be shown, because {reason}."


def collect_evidence(claim: Claim, results: StudyResults) -> list[Evidence]:
    """Evaluate `claim` on `results`, without duplicates. A smoke study's numbers are reported only as context."""
    evidence = list(dict.fromkeys(claim.evaluate(results)))
    if not results.is_smoke_study:
        return evidence
    context = [(outcome if outcome is Outcome.MISSING else Outcome.CONTEXT, text) for outcome, text in evidence]
    return [report_missing("this is the smoke study, whose numbers mean nothing"), *context]


def compute_verdict(evidence: Iterable[Evidence]) -> str:
    """Combine the outcomes of `evidence` into the verdict that the page shows."""
    outcomes = {outcome for outcome, _ in evidence} - {Outcome.CONTEXT}
    available_outcomes = outcomes - {Outcome.MISSING}
    if not available_outcomes:
        return "Cannot be shown"
    if Outcome.AGREES not in available_outcomes:
        return "Does not hold" if Outcome.DISAGREES in available_outcomes else "Within errors"
    if len(available_outcomes) > 1:
        return "Holds in part"
    return "Holds where shown" if Outcome.MISSING in outcomes else "Holds"
