"""How composer 1 adds Debian's packages to the tree."""

import re
from functools import partial

from twinbench.image.entries import from_bytes
from twinbench.image.tree import Tree
from twinbench.sources.distro import Unpacked

_ACCOUNTS = {"etc/passwd": b"root:x:0:0:root:/root:/bin/sh\n", "etc/group": b"root:x:0:\n"}


def install(tree: Tree, packages: dict[str, Unpacked]) -> None:
    entries = {name: item.entries for name, item in packages.items()}
    tree.install(entries, partial(_referee, packages))
    tree.overlay({path: from_bytes(content) for path, content in _ACCOUNTS.items()})


def _referee(packages: dict[str, Unpacked], path: str, one: str, other: str) -> str | None:
    for name, rival in ((other, one), (one, other)):
        if rival in _replaced(packages[name]):
            return name
    diverting = (
        n for n in (other, one) if b"dpkg-divert" in packages[n].control.get("preinst", b"")
    )
    return next(diverting, None)


def _replaced(package: Unpacked) -> list[str]:
    """Composer 1 is frozen, so this shares no parser with the resolver."""
    text = package.control.get("control", b"").decode("latin-1")
    fields = re.findall(r"(?m)^Replaces: *(.*?)\s*$", text)
    return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9.+-]*)", ",".join(fields))
