"""The repositories that an imported Alpine base names."""

import re
from collections.abc import Sequence

from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import hide_passwords, printable
from twinbench.image.tree import Tree
from twinbench.sources.alpine import database
from twinbench.store.workspace import Workspace

_ON_A_MIRROR = re.compile(
    r"(?P<mirror>https?://\S+)/(?P<branch>v\d+\.\d+|edge|latest-stable)/"
    r"(?P<name>main|community|testing)/?"
)


def of_base(tree: Tree, chosen: Sequence[str], arch: str, workspace: Workspace) -> list[str]:
    """Their folders on a mirror. The base's mirror is used from now on, unless the user chose one.

    `chosen` replaces the base's choice of repositories, but not its branch.
    """
    own = []
    for line in database.text(tree, "etc/apk/repositories").splitlines():
        line = line.partition("#")[0].strip()
        if found := _ON_A_MIRROR.fullmatch(line):
            own.append(found)
        elif line:
            shown = printable(hide_passwords(line))
            workspace.reporter.note(f"The base's repository {shown} is not read.")
    if own:
        workspace.mirrors.prefer("alpine", own[0]["mirror"])
        if not chosen:
            return list(dict.fromkeys(f"{item['branch']}/{item['name']}/{arch}" for item in own))
    branch = own[0]["branch"] if own else _branch(tree)
    return [f"{branch}/{name}/{arch}" for name in chosen or ("main", "community")]


def _branch(tree: Tree) -> str:
    stated = database.text(tree, "etc/alpine-release") + database.text(tree, "etc/os-release")
    found = re.search(r"""(?m)^(?:VERSION_ID=["']?)?(\d+\.\d+)[\d.]*(_alpha)?""", stated)
    if not found:
        raise TwinbenchError(
            "the base names its release neither in /etc/alpine-release nor in its repositories",
            "Install the packages when you make the base, and remove `packages`.",
        )
    return "edge" if found[2] else f"v{found[1]}"
