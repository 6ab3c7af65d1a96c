"""What to measure, as the user named it."""

import os
from pathlib import Path
from typing import Literal

import msgspec

from twinbench.core import assets, privacy


class Choice(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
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

    def anonymous(self) -> "Choice":
        """For a run's record, which gets shared."""
        names = {key: getattr(self, key) for key in ("env", "bundle", "suite", "sides")}
        hidden = {key: _anonymous(name) for key, name in names.items()}
        return msgspec.structs.replace(self, work=tuple(map(_anonymous, self.work)), **hidden)

    def amended(self, other: "Choice") -> "Choice":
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
