"""The statistical decisions of a bisection, which looks for the side at which a row changed.

The sides are in an order, such as that of commits. Each step measures the start, the middle and the
end of a range in turns, and `Halves` says in which half to go on. search/bisect.py runs the steps.
`explain` uses `judge` and `is_slight` too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from twinbench.stats import estimates, verdict
from twinbench.stats.estimates import Estimate
from twinbench.stats.verdict import Evidence

# The samples of one round: a list of values for each side that took turns in it.
Round = Sequence[Sequence[float]]
# The indices of an earlier side and a later one.
Stretch = tuple[int, int]

# How the search of a row ended. "found" names the first changed side. "gradual" and "noise" leave a
# range of sides. With "same" and "unsure", the two ends were not shown to differ, so no search
# began. "failed" samples, or a value of "zero", can end it at any step.
Outcome = Literal["found", "gradual", "noise", "same", "unsure", "failed", "zero"]

# Three significance levels steer the search. Lower ones need more rounds, and choose the wrong half
# less often. They do not set the rate of false claims, since a side is named only after fresh
# rounds pass the report's own test. They were chosen by judgement, and benchmarks/bisecting.py
# measures the result. This one is for the test that one half changed more than the other.
_LEAD_LEVEL = 0.02
# For the test that a half changed at all, however little.
_LIKELY_LEVEL = 0.05
# For calling a half's change real while the search is still going on.
STRICT_LEVEL = 0.002


class Span(NamedTuple):
    """The change from one side to a later one. `start` and `end` are indices into the sides."""

    start: int
    end: int
    change: Estimate


@dataclass
class RowFinding:
    """What the search has learnt about one row."""

    outcome: Outcome = "unsure"
    # The change from one end of the search to the other.
    whole: Span | None = None
    # In a search for the first change: the two sides between which it was found, or else the range
    # that is left.
    span: Span | None = None
    # Real changes in halves that the search did not follow.
    others: list[Span] = field(default_factory=list)
    # The log ratio of each measured side to the first end, by the side's index.
    levels: dict[int, Estimate] = field(default_factory=dict)
    # The indices of the sides on which the row's samples failed.
    failed_on: set[int] = field(default_factory=set)
    # Whether a step was still undecided at a limit on rounds or time that the user can raise.
    ran_out: bool = False
    # Whether a value was zero. That has no ratio, so it ends the search.
    has_zero: bool = False
    # The rest comes only from a search for every change. Each list is in the order of the sides.
    # The real changes between neighbouring tested sides.
    steps: list[Span] = field(default_factory=list)
    # The real changes over longer stretches, in which no step was found.
    drifts: list[Span] = field(default_factory=list)
    # The stretches in which a change was neither shown nor ruled out.
    unsettled: list[Stretch] = field(default_factory=list)


def change(rounds: Sequence[Round], start: int = 0, end: int = 1) -> Estimate:
    """Returns the paired log ratio of side `end` to side `start`, which index each round."""
    return estimates.paired([one[start] for one in rounds], [one[end] for one in rounds])


def judge(
    estimate: Estimate, threshold: float, significance_level: float
) -> Literal["real", "same", "unsure"]:
    """Returns the verdict on a change, with "real" for both "faster" and "slower"."""
    said = verdict.judge(
        Evidence(estimate, True, estimate.p_value()), threshold, significance_level
    )
    return "real" if said in verdict.REAL else "same" if said == "same" else "unsure"


def is_slight(estimate: Estimate, threshold: float) -> bool:
    """Returns whether a change is too small to search for.

    Its estimate is inside the band, and its interval is inside a band twice as wide. This is looser
    than the verdict "same", which would take many more rounds to reach.
    """
    edge = verdict.band(threshold)
    return (
        abs(estimate.value) < edge and abs(estimate.value) + estimate.margin_of_error() < 2 * edge
    )


def is_likely(estimate: Estimate, direction: float) -> bool:
    """Returns whether a change has the sign of `direction` and is significant, however small."""
    return estimate.value * direction > 0 and estimate.p_value() <= _LIKELY_LEVEL


class Halves(NamedTuple):
    """How a change divides between the two halves of a range."""

    earlier: Estimate
    later: Estimate
    whole: Estimate
    # The earlier half's change minus the later half's.
    lead: Estimate

    @classmethod
    def from_rounds(cls, rounds: Sequence[Round]) -> "Halves":
        """Estimates the changes from rounds of three sides: the range's start, middle and end."""
        leads = [change([one], 0, 1).value - change([one], 1, 2).value for one in rounds]
        parts = change(rounds, 0, 1), change(rounds, 1, 2), change(rounds, 0, 2)
        return cls(*parts, estimates.trimmed_mean(leads))

    def which_holds_change(
        self, direction: float, threshold: float
    ) -> Literal["earlier", "later", "neither", "unsure"]:
        """Returns which half holds the first change that has the sign of `direction`.

        "neither" means that both halves are within the threshold. "unsure" asks for more rounds.
        """
        earlier, later = (
            judge(half, threshold, STRICT_LEVEL) for half in (self.earlier, self.later)
        )
        if earlier == later == "same":
            return "neither"
        if earlier == "real" and self.earlier.value * direction > 0:
            return "earlier"
        if self.lead.p_value() > _LEAD_LEVEL:
            return "unsure"
        if self.lead.value * direction > 0:
            return "earlier"
        # The later half changed more. But a smaller real change in the earlier half would come
        # first, so more rounds are needed while there seems to be one.
        is_beyond_band = abs(self.earlier.value) > verdict.band(threshold)
        return "unsure" if is_beyond_band and is_likely(self.earlier, direction) else "later"
