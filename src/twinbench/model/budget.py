"""How much a run may spend, and when it stops."""

from typing import Annotated

import msgspec

from twinbench.core.errors import TwinbenchError

MIN_ROUNDS = 3
THRESHOLD = 4.0

Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    rounds: Count = MIN_ROUNDS  # that every row gets
    max_rounds: Count = MIN_ROUNDS  # that a row gets while it is open
    seconds: Annotated[float, msgspec.Meta(gt=0)] | None = None  # for all rounds together
    threshold: Annotated[float, msgspec.Meta(gt=0, le=100)] = THRESHOLD
    finishes_rounds: bool = False  # every row gets its `rounds`, even after the time is over


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """The parts of a budget that the user has given."""

    rounds: int | None = None
    max_rounds: int | None = None
    seconds: float | None = None
    threshold: float | None = None

    def over(self, usual: Budget) -> Budget:
        """These limits, and the usual ones for the rest."""
        rounds = self.rounds or usual.rounds
        if self.max_rounds and self.max_rounds < rounds:
            raise TwinbenchError(
                f"--max-rounds {self.max_rounds} is less than the {rounds} rounds asked for",
                "Raise it, or leave it out.",
            )
        return Budget(
            rounds=rounds,
            max_rounds=self.max_rounds or max(rounds, usual.max_rounds),
            seconds=self.seconds or usual.seconds,
            threshold=self.threshold or usual.threshold,
            finishes_rounds=usual.finishes_rounds,
        )
