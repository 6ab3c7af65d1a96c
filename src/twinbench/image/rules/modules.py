"""The links that turn on Apache's and PHP's modules in Debian. Neither works without them."""

import re

from twinbench.image.rules import edits, options
from twinbench.image.tree import Tree

_PHP_FOLDER = re.compile(r"(etc/php/[^/]+)/[^/]+/conf\.d")


def enable_in_apache(tree: Tree, kind: str, words: list[str]) -> None:
    """As a2enmod, a2enconf or a2ensite would, for the `kind` mods, conf or sites."""
    pending = options.split(words)[1]
    while pending:
        name = pending.pop().removesuffix(".conf")
        for file in (f"{name}.load", f"{name}.conf"):
            available = f"/etc/apache2/{kind}-available/{file}"
            link = edits.symlink(f"../{kind}-available/{file}")
            exists = edits.find(tree, available)
            if exists and edits.add(tree, f"/etc/apache2/{kind}-enabled/{file}", link):
                needs = re.findall(r"(?m)^# Depends: (.*)", edits.text_of(tree, available[1:]))
                pending += " ".join(needs).split(" ") if kind == "mods" else []


def enable_in_php(tree: Tree) -> None:
    """Each module is turned on for each way to run PHP, as Debian's packages leave them."""
    for folder in filter(None, map(_PHP_FOLDER.fullmatch, edits.below(tree, "etc/php"))):
        for path in edits.below(tree, f"{folder[1]}/mods-available"):
            stated = re.search(r"(?m)^; *priority *= *([0-9]+)", edits.text_of(tree, path))
            name = f"{stated[1] if stated else 20}-{path.rpartition('/')[2]}"
            if name.endswith(".ini"):
                edits.add(tree, f"/{folder[0]}/{name}", edits.symlink(f"/{path}"))
