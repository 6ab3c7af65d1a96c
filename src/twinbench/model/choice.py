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
    command: str = ""
    before: str = ""
    only: tuple[str, ...] = ()
    quick: bool = False
    sides: str = ""
    work: tuple[str, ...] = ()
    releases: str = ""  # a range of those of the backend's product, as the sides
    backend: str = ""
    label: str = ""
    vm_current: bool = False
    profile: Literal["", "yes", "no"] = ""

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
