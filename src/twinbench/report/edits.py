"""Which files were edited between two runs in one folder.

A run does not record the names of the user's files, since it gets shared. The store has them.
"""

from collections.abc import Iterator

from twinbench.core import privacy
from twinbench.report import wording
from twinbench.results import pooling
from twinbench.results.pooling import Results
from twinbench.sources import stored_work
from twinbench.store.workspace import Workspace


def notes(results: Results, workspace: Workspace) -> Iterator[str]:
    for side in results.sides[1:]:
        baseline = results.sides[0]
        before, after = baseline.settings, side.settings
        if before and after and before.work and after.work and pooling.is_edit(before, after):
            is_later = not side.runs & baseline.runs
            if is_later and (
                names := stored_work.changed_files(before.work, after.work, workspace)
            ):
                listed = privacy.printable(wording.listed(names))
                yield f"Edited from '{baseline.name}' to '{side.name}': {listed}."
