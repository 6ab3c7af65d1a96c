"""The links that update-alternatives keeps, such as /usr/bin/cc, and its records of them."""

import re
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from twinbench.core.tar import Kind
from twinbench.image.rules import edits
from twinbench.image.tree import Tree

_RECORDS = "var/lib/dpkg/alternatives"
_LINKS = "etc/alternatives"
_NAME = re.compile(r"(?!\.\.?$)[!-.0-~]{1,200}")
_PRIORITY = re.compile(r"-?[0-9]{1,10}")


class _Alternative(NamedTuple):
    priority: int
    targets: dict[str, str]  # by the name of each link


@dataclass
class _LinkGroup:
    """A main link, and the links that follow its choice."""

    name: str
    mode: str = "auto"
    links: dict[str, str] = field(default_factory=dict)  # each one's path, by its name
    choices: dict[str, _Alternative] = field(default_factory=dict)  # by the main link's target


def update(tree: Tree, words: list[str]) -> None:
    """Does what `update-alternatives --install` or `--set` would."""
    if len(main := _after(words, "--install", 4)) == 4:
        link, name, target, priority = main
        others = (words[at + 1 : at + 4] for at, word in enumerate(words) if word == "--slave")
        usable = [item for item in ([link, name, target], *others) if _is_usable(tree, item)]
        if _is_usable(tree, main[:3]) and _PRIORITY.fullmatch(priority):
            group = _read(tree, name)
            group.links |= {name: link for link, name, _ in usable}
            group.choices[target] = _Alternative(
                int(priority), {name: to for _, name, to in usable}
            )
            _write(tree, group)
    elif len(chosen := _after(words, "--set", 2)) == 2 and _NAME.fullmatch(chosen[0]):
        group = _read(tree, chosen[0])
        if chosen[1] in group.choices:
            group.mode = "manual"
            _write(tree, group, chosen[1])


def drop_missing(tree: Tree) -> None:
    """Chooses again wherever the chosen file has left the image with its package."""
    for path in edits.below(tree, _RECORDS):
        name = path.rpartition("/")[2]
        if not tree.get(f"{_LINKS}/{name}"):
            _write(tree, _read(tree, name))


def _after(words: list[str], option: str, count: int) -> list[str]:
    return words[words.index(option) + 1 :][:count] if option in words else []


def _is_usable(tree: Tree, item: list[str]) -> bool:
    if len(item) != 3:
        return False
    link, name, target = item
    return bool(edits.place(tree, link) and _NAME.fullmatch(name) and edits.place(tree, target))


def _read(tree: Tree, name: str) -> _LinkGroup:
    lines = iter(edits.lines_of(tree, f"{_RECORDS}/{name}"))
    group = _LinkGroup(name, next(lines, "auto"), {name: next(lines, "")})
    group.links |= {other: next(lines, "") for other in takewhile(bool, lines)}
    for target in takewhile(bool, lines):
        priority = next(lines, "")
        targets = {other: target if other == name else next(lines, "") for other in group.links}
        if _PRIORITY.fullmatch(priority):
            group.choices[target] = _Alternative(int(priority), targets)
    return group


def _write(tree: Tree, group: _LinkGroup, chosen: str = "") -> None:
    choices = {to: group.choices[to] for to in sorted(group.choices) if edits.find(tree, to)}
    current = tree.nodes.get(tree.locate(f"{_LINKS}/{group.name}"))
    chosen = chosen or (current.link if current else "")
    if group.mode != "manual" or not edits.find(tree, chosen):
        group.mode = "auto"
        # Among equal priorities, the present choice stays.
        chosen = max(choices, key=lambda to: (choices[to].priority, to == chosen), default="")
    targets = choices[chosen].targets if chosen in choices else {group.name: chosen}
    for name, link in group.links.items():
        _point(tree, name, link, targets.get(name, ""))
    if not choices:
        tree.nodes.pop(tree.locate(f"{_RECORDS}/{group.name}"), None)
        return
    others = sorted(group.links.keys() - {group.name})
    lines = [group.mode, group.links[group.name]]
    lines += [*(line for name in others for line in (name, group.links[name])), ""]
    for target, choice in choices.items():
        lines += [target, str(choice.priority), *(choice.targets.get(name, "") for name in others)]
    edits.write(tree, f"{_RECORDS}/{group.name}", "\n".join(lines) + "\n\n")


def _point(tree: Tree, name: str, link: str, target: str) -> None:
    """A link whose target is missing is removed. A real file in a link's place stays."""
    middle = f"/{_LINKS}/{name}"
    exists = edits.find(tree, target)
    for path, to in ((link, middle), (middle, target)):
        found = edits.place(tree, path) or ""
        old = tree.nodes.get(found)
        if old and old.kind is Kind.SYMLINK and (exists or path == middle or old.link == middle):
            del tree.nodes[found]
        if exists:
            edits.add(tree, path, edits.symlink(to))
