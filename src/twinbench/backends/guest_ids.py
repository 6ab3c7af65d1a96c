"""The user ids of a `local` guest: many where the host allows it, and otherwise only root."""

import re
from pathlib import Path

from twinbench.backends import unpacked
from twinbench.core import user_ids
from twinbench.core.errors import TwinbenchError
from twinbench.guest.script import STEPS, Job
from twinbench.model.lock import Image
from twinbench.store.workspace import Workspace

_CHANGES_ACCOUNT = re.compile(r"\b(su|sudo|runuser|setpriv|gosu|chown|chgrp|start-stop-daemon)\b")


class GuestIds:
    """The unpacked tree belongs to the user, so each boot gives the image's files their owners."""

    def __init__(self, image: Image, workspace: Workspace) -> None:
        self._reporter = workspace.reporter
        self._missing: TwinbenchError | None = None
        self._owners = b""
        owners = unpacked.owners(image, workspace)
        try:
            self.unshare = [*user_ids.root_of_many(), "unshare"]
        except TwinbenchError as missing:
            self.unshare, self._missing = ["unshare", "--map-root-user"], missing
            if any(uid for uid, *_ in owners):
                self._say_what_is_missing()
            return
        self._owners = b"".join(
            b"%d %d %d %b\n" % row for row in owners if max(row[:2]) <= user_ids.HIGHEST
        )

    def write_owners(self, folder: Path) -> None:
        """For enter.py."""
        (folder / "owners").write_bytes(self._owners)

    def warn_about(self, job: Job) -> None:
        steps = (getattr(benchmark, step) for benchmark in job.benchmarks for step in STEPS)
        if self._missing and any(map(_CHANGES_ACCOUNT.search, steps)):
            self._say_what_is_missing()

    def _say_what_is_missing(self) -> None:
        if missing := self._missing:
            self._reporter.note(
                f"Only root can run programs or own files in the guest, because {missing.message}. "
                f"{missing.hint} Or use --backend qemu."
            )
        self._missing = None  # once is enough


def check() -> str:
    """For `doctor`."""
    user_ids.root_of_many()
    return "services in a local guest can run under their own accounts"
