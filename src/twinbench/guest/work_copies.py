"""The part of a guest's script that gives each side fresh copies of its work.

The backend shows the archives to the guest, each under its hash, and starts the script with
`archives_in`. A side's working folder always has the same path. Where its benchmarks use several
folders of work, those that are not in use wait beside it.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from twinbench.model import work
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.model.work import Work

# By a side's name and a folder of work: that folder after the side's builds.
Built = Mapping[tuple[str, Work | None], Work]


def archives_in(folder: str) -> str:
    return f"ARCHIVES={shlex.quote(folder)}\n"


class WorkCopies:
    def __init__(
        self,
        sides: Sequence[Side],
        folders: Sequence[str],
        benchmarks: Sequence[Benchmark],
        built: Built,
    ) -> None:
        """`folders` are the sides' own. `benchmarks` are in the order in which they run."""
        self._used = {
            folder: [
                built.get((side.name, used), used)
                for used in [work.used(side, item) for item in benchmarks] or [side.work]
            ]
            for side, folder in zip(sides, folders, strict=True)
        }

    def works(self) -> list[Work]:
        found = {one.sha256: one for used in self._used.values() for one in used if one}
        return list(found.values())

    def unpack(self, on_failure: str) -> Iterator[str]:
        """`on_failure` is a command. It finds the cause in $T/log."""
        for folder, used in self._used.items():
            for one in dict.fromkeys(used):
                target = f"{folder}/work" if one == used[0] else _waiting(folder, used, one)
                if one != used[0]:
                    yield f"$BB mkdir {target}"
                if one:
                    unpacking = f'$BB tar -x -C {target} <"$ARCHIVES/{one.sha256}"'
                    yield f"{{ {unpacking}; }} 2>$T/log || {on_failure}"
        if self.works():  # or else the kernel would write them to the disk during a sample
            yield "$BB sync -f $SCRATCH 2>/dev/null || $BB sync"

    def switch(self, before: int, position: int) -> Iterator[str]:
        """What to do between the benchmarks at these positions."""
        for folder, used in self._used.items():
            if used[position] != used[before]:
                yield f"$BB mv {folder}/work {_waiting(folder, used, used[before])}"
                yield f"$BB mv {_waiting(folder, used, used[position])} {folder}/work"


def _waiting(folder: str, used: list[Work | None], one: Work | None) -> str:
    return f"{folder}/waiting-{used.index(one)}"
