"""The saved plans of the two searches, `bisect` and `explain`, from which a run can be resumed.

`bisect` searches an ordered list of sides for the one that brought a change. `explain` searches the
settings in which two sides differ for the one that causes it.
"""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from twinbench.core import limits
from twinbench.model import FORMAT, jsonfile
from twinbench.model.lock import Sha256
from twinbench.model.options import BenchOptions, Count
from twinbench.model.sides import Side, argument_name
from twinbench.model.work import Commit, check_subfolder

BISECT_FILE = "bisect.json"


EXPLAIN_FILE = "question.json"


class BackendRelease(msgspec.Struct, frozen=True):
    """A published version of the product that a backend runs on."""

    version: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,5}(\.[0-9]{1,5}){2,3}\Z")]
    is_prerelease: bool = False
    sha256: Sha256 | None = None  # of its download, where the publisher's list gives one
    problem: str = ""  # why the list already shows that it cannot be measured
    date: str = ""  # the day of its publication, such as 2025-03-01, where the list gives one


class PlannedStep(msgspec.Struct, frozen=True):
    """One step of a bisection: the sides that take turns from this round until the next step."""

    first_round: Count
    sides: tuple[str, ...]
    is_retest: bool = False  # it must not count the rounds of an earlier step with the same sides


class BisectPlan(msgspec.Struct, kw_only=True):
    """The sides that a `bisect` run searches, and how far it has come."""

    format: int = FORMAT
    sides: Annotated[list[str], msgspec.Meta(min_length=2)]  # their names, in order
    # If the sides are releases or commits, these hold them by the side's name. Such a side is the
    # `installed` system with the release's kernel or the commit's files. It is added to the run's
    # plan only when the search reaches it.
    releases: dict[str, BackendRelease] = {}
    commits: dict[str, Commit] = {}
    # The day of each commit, such as 2025-03-01, and the tags of those that have any.
    dates: dict[str, str] = {}
    tags: dict[str, list[str]] = {}
    installed: Side | None = None
    subfolder: str = ""  # of each commit, in which the commands run
    booted: list[str] = []  # the sides that are known to boot
    skipped: dict[str, str] = {}  # those that cannot be measured, each with the reason
    failed_builds: list[str] = []  # those of them that were skipped because their build failed
    steps: list[PlannedStep] = []

    def __post_init__(self) -> None:
        check_subfolder(self.subfolder)

    def is_round_of(self, sides: tuple[str, ...], is_retest: bool, number: int) -> bool:
        """Returns whether the round with this number belongs to a step of these sides."""
        step = next((s for s in reversed(self.steps) if s.first_round <= number), None)
        return step is not None and (step.sides, step.is_retest) == (sides, is_retest)


def load_bisect_plan(run_folder: Path) -> BisectPlan:
    return jsonfile.load(run_folder / BISECT_FILE, BisectPlan, limits.BISECT_PLAN_BYTES)


def save_bisect_plan(run_folder: Path, plan: BisectPlan) -> None:
    jsonfile.save(run_folder / BISECT_FILE, plan, limits.BISECT_PLAN_BYTES)


class Setting(msgspec.Struct, frozen=True):
    """One thing in which two sides differ. `key` names the entry if `kind` has several."""

    name: str
    kind: Literal["kernel", "kernel_args", "sysfs", "sysctl", "vm", "env", "work", "command"]
    key: str = ""

    def switched(self, side: Side, target: Side) -> Side:
        """Returns `side` with this one setting copied from `target`."""
        if self.kind == "kernel":
            files = {role: getattr(target, role) for role in ("kernel", "initrd", "modules")}
            return msgspec.structs.replace(side, **files)
        if self.kind in ("work", "command"):
            return msgspec.structs.replace(side, **{self.kind: getattr(target, self.kind)})
        if self.kind == "kernel_args":
            kept = [word for word in side.kernel_args if argument_name(word) != self.key]
            added = [word for word in target.kernel_args if argument_name(word) == self.key]
            return msgspec.structs.replace(side, kernel_args=(*kept, *added))
        table = {key: value for key, value in getattr(side, self.kind).items() if key != self.key}
        if self.key in getattr(target, self.kind):
            table[self.key] = getattr(target, self.kind)[self.key]
        return msgspec.structs.replace(side, **{self.kind: table})


class ChangeToExplain(msgspec.Struct, frozen=True):
    """A row in which the other side really differs from the baseline."""

    benchmark: str
    higher_is_better: bool
    # The whole difference: the log of the ratio, its variance, and the degrees of freedom.
    whole: tuple[float, float, float]


class ExplainPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The plan of an `explain` run: to switch `settings` one by one, from `start` to `target`."""

    format: int = FORMAT
    baseline: str
    side: str
    changes: list[ChangeToExplain]
    start: Side
    target: Side
    backwards: bool  # the baseline is no longer installed, so we start from the other side
    settings: list[Setting]
    not_switched: list[str]
    # The options of the runs that it explains. They name the files that hold any secrets.
    choices: tuple[BenchOptions, ...] = ()

    def with_first(self, count: int, name: str) -> Side:
        """Returns the starting side under a new name, with its first `count` settings switched."""
        side = msgspec.structs.replace(self.start, name=name)
        for setting in self.settings[:count]:
            side = setting.switched(side, self.target)
        return side
