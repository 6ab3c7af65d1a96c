"""The report of `list`: one entry for each run in a results folder."""

from typing import Literal

import msgspec

from twinbench.core import command_line
from twinbench.model import FORMAT
from twinbench.report import wording
from twinbench.report.layout import Page
from twinbench.work import mark

State = Literal["finished", "unfinished", "invalid", "damaged"]


class Listed(msgspec.Struct, frozen=True, kw_only=True):
    """One run in the list."""

    id: str  # the name of its folder, which is what --run takes
    folder: str
    date: str  # when it started, in ISO 8601 and UTC
    kind: str | None  # None, like `rounds`, where the run is too damaged to tell
    sides: list[str]
    rounds: int | None  # the most that any side has finished
    state: State
    conclusion: str


class RunList(msgspec.Struct, frozen=True, kw_only=True):
    """All the runs. `list --format json` prints this, field for field."""

    format: int = FORMAT
    generator: str = mark.GENERATOR
    runs: list[Listed]


def as_text(found: RunList, results: str, encoding: str) -> str:
    """Returns the list as plain text. `results` is the folder, which is named if it is empty."""
    page = Page(encoding)
    for run in found.runs:
        parts = [run.id, f"{run.date[:16].replace('T', ' ')} UTC"]
        if run.kind not in ("bench", None):
            parts.append(str(run.kind))
        if run.sides:
            parts.append(wording.listed(run.sides))
        if run.rounds is not None:
            parts.append(wording.counted(run.rounds, "round"))
        if run.state != "finished":
            parts.append(run.state.upper())
        page.say(" | ".join(parts))
        conclusion, command = command_line.split_suggestion(run.conclusion)
        page.say(conclusion, "    ")
        page.code([command] if command else [])
    if not found.runs:
        page.say(f"There are no runs in {results}. `bench` makes one.")
    return str(page)
