"""Which locks were resolved on this machine.

Nothing in a lock shows that its hashes are those that a distro published. That is known only
where they were taken from the distro's signed index.
"""

from pathlib import Path

from twinbench.core.home import Home
from twinbench.model.lock import Lock


def _mark(locked: Lock, home: Home) -> Path:
    return home.root / "resolved" / locked.recipe()


def vouch_for(locked: Lock, home: Home) -> None:
    mark = _mark(locked, home)
    mark.parent.mkdir(exist_ok=True)
    mark.touch()


def is_vouched_for(locked: Lock, home: Home) -> bool:
    return _mark(locked, home).exists()
