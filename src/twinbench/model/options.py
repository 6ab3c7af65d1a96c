"""What to measure, as the user named it."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from twinbench.core import assets, privacy
from twinbench.core.errors import TwinbenchError

# --------------------------------------------------------------------------------------------------
# What to measure, as the user named it.


class BenchOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An empty field was not given."""

    env: str = ""
    bundle: str = ""
    suite: str = ""
    commands: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # of the commands
    build: str = ""
    before: str = ""
    warmup: int | None = None
    read: str = ""  # the file of results that the commands write
    only: tuple[str, ...] = ()
    quick: bool = False
    sides: str = ""
    work: tuple[str, ...] = ()
    git: tuple[str, ...] = ()  # refs
    vary: tuple[str, ...] = ()
    same_output: bool = False
    commits: str = ""  # a range of them, as the sides
    releases: str = ""  # a range of those of the backend's product, as the sides
    backend: str = ""
    label: str = ""
    vm_current: bool = False
    profile: Literal["", "yes", "no"] = ""

    @property
    def are_commands_sides(self) -> bool:
        """With sides from elsewhere, they are rows."""
        named = self.sides or self.label or self.vary or self.commits or self.releases
        return len(self.commands) > 1 and not (named or self.git[1:] or self.work[1:])

    @property
    def is_for_daily_work(self) -> bool:
        """Such a comparison is to give its answer as soon as it has one."""
        return bool(self.git or self.build or self.commands[1:] or self.vary or self.same_output)

    def anonymous(self) -> "BenchOptions":
        """For a run's record, which gets shared."""
        names = {key: getattr(self, key) for key in ("env", "bundle", "suite", "sides")}
        hidden = {key: _anonymous(name) for key, name in names.items()}
        return msgspec.structs.replace(self, work=tuple(map(_anonymous, self.work)), **hidden)

    def amended(self, other: "BenchOptions") -> "BenchOptions":
        given = {key: value for key, value in msgspec.structs.asdict(other).items() if value}
        return msgspec.structs.replace(self, **given)

    def includes(self, row: str) -> bool:
        return row.startswith(self.only or ("",))


def _anonymous(name: str) -> str:
    if not assets.is_path(name):
        return name
    try:
        relative = os.path.relpath(name)
    except ValueError:  # on another drive
        return Path(name).name
    outward = privacy.hide_names(relative) != relative
    return Path(name).name if outward else Path(relative).as_posix()


# --------------------------------------------------------------------------------------------------
# How much a run may spend, and when it stops.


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
