"""The decisions of a search along ordered sides, and what it can find."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from twinbench.stats import estimates, verdict
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import Evidence

Round = Sequence[Sequence[float]]  # for each side that took turns in it, the values

# `found` names a side, and `gradual` and `noise` leave a range. No search begins if the ends are
# the `same`, or that is `unsure`. Samples that `failed`, or a `zero`, can end it at any step.
Outcome = Literal["found", "gradual", "noise", "same", "unsure", "failed", "zero"]

# The chances at which one look settles which half to search. These only steer: a side is named
# on the strength of fresh rounds, which are held to the report's error rate.
_CLEAR = 0.02
_LIKELY = 0.05
CERTAIN = 0.002


class Span(NamedTuple):
    """The change from one side to a later one. Sides are given by their places in the order."""

    start: int
    end: int
    change: Estimate


@dataclass
class RowFinding:
    """What is known of one row."""

    outcome: Outcome = "unsure"
    whole: Span | None = None  # from end to end
    span: Span | None = None  # the pair that was found, or the range that is left
    others: list[Span] = field(default_factory=list)  # real changes that were not followed
    levels: dict[int, Estimate] = field(default_factory=dict)  # each side over the first end
    failed_on: set[int] = field(default_factory=set)  # the sides where its samples failed
    ran_out: bool = False  # its last step was still open when the rounds or the time ended
    has_zero: bool = False  # a zero has no ratio, so it ends the search


def change(rounds: Sequence[Round], start: int = 0, end: int = 1) -> Estimate:
    """From one of the sides in these rounds to another."""
    return estimates.paired([one[start] for one in rounds], [one[end] for one in rounds])


def judge(
    estimate: Estimate, threshold: float, p_value: float
) -> Literal["real", "same", "unsure"]:
    said = verdict.judge(Evidence(estimate, True, estimate.p_value()), threshold, p_value)
    return "real" if said in verdict.REAL else "same" if said == "same" else "unsure"


def is_slight(estimate: Estimate, threshold: float) -> bool:
    """Whether a change is too small to search for. Showing that it is none would take long."""
    edge = verdict.band(threshold)
    return abs(estimate.value) < edge and abs(estimate.value) + estimate.reach() < 2 * edge


def is_likely(estimate: Estimate, direction: float) -> bool:
    """Whether there probably is some change with the sign of `direction`, however small."""
    return estimate.value * direction > 0 and estimate.p_value() <= _LIKELY


class Halves(NamedTuple):
    """How a change divides between the two halves of a range."""

    earlier: Estimate
    later: Estimate
    whole: Estimate
    lead: Estimate  # the earlier half's change less the later half's

    @classmethod
    def of(cls, rounds: Sequence[Round]) -> "Halves":
        """From rounds of three sides: the range's start, its middle and its end."""
        leads = [change([one], 0, 1).value - change([one], 1, 2).value for one in rounds]
        parts = change(rounds, 0, 1), change(rounds, 1, 2), change(rounds, 0, 2)
        return cls(*parts, estimates.trimmed_mean(leads))

    def which_holds_change(
        self, direction: float, threshold: float
    ) -> Literal["earlier", "later", "neither", "unsure"]:
        """Which half holds the first change that has the sign of `direction`."""
        earlier, later = (judge(half, threshold, CERTAIN) for half in (self.earlier, self.later))
        if earlier == later == "same":
            return "neither"
        if earlier == "real" and self.earlier.value * direction > 0:
            return "earlier"
        if self.lead.p_value() > _CLEAR:
            return "unsure"
        if self.lead.value * direction > 0:
            return "earlier"
        # A smaller change in the earlier half would still be the first, so that must be settled.
        is_beyond_band = abs(self.earlier.value) > verdict.band(threshold)
        return "unsure" if is_beyond_band and is_likely(self.earlier, direction) else "later"
