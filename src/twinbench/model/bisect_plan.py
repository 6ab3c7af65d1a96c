"""What a `bisect` run searches, and how far it has come. It is saved, so that it can be resumed."""

from pathlib import Path
from typing import Annotated

import msgspec

from twinbench.core import limits
from twinbench.model import FORMAT, jsonfile
from twinbench.model.budget import Count
from twinbench.model.lock import Sha256
from twinbench.model.sides import Side
from twinbench.model.work import Commit, check_subfolder

FILE = "bisect.json"


class Release(msgspec.Struct, frozen=True):
    """A published version of the product that a backend runs on."""

    version: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,5}(\.[0-9]{1,5}){2,3}\Z")]
    is_prerelease: bool = False
    sha256: Sha256 | None = None  # of its download, where the publisher's list gives one
    problem: str = ""  # why the list already shows that it cannot be measured


class Step(msgspec.Struct, frozen=True):
    """From this round up to the next step's first, these sides took turns."""

    first_round: Count
    sides: tuple[str, ...]


class BisectPlan(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    sides: Annotated[list[str], msgspec.Meta(min_length=2)]  # their names, in order
    # Where the sides are releases or commits: each by its side's name, and the installed system.
    # Such a side is that system with the release's kernel or the commit's files, and joins the
    # run's own plan when it is visited.
    releases: dict[str, Release] = {}
    commits: dict[str, Commit] = {}
    installed: Side | None = None
    subfolder: str = ""  # of each commit, in which the commands run
    booted: list[str] = []  # the sides that are known to boot
    skipped: dict[str, str] = {}  # those that cannot be measured, each with the reason
    steps: list[Step] = []

    def __post_init__(self) -> None:
        check_subfolder(self.subfolder)

    def sides_in(self, number: int) -> tuple[str, ...]:
        """Those that took turns in a round."""
        return next((s.sides for s in reversed(self.steps) if s.first_round <= number), ())


def load(run_folder: Path) -> BisectPlan:
    return jsonfile.load(run_folder / FILE, BisectPlan, limits.BISECT_PLAN_BYTES)


def save(run_folder: Path, plan: BisectPlan) -> None:
    jsonfile.save(run_folder / FILE, plan, limits.BISECT_PLAN_BYTES)
