"""What go.mod, go.work and their checksum files say that a build needs."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from twinbench.core.errors import TwinbenchError

_SUM = re.compile(r"([\w.~/+-]+) (v[\w.+-]+?)(/go\.mod)? (h1:[\w+/]{43}=)", re.ASCII)
_WORD = re.compile(r'//.*|"(?:[^"\\]|\\.)*"|`[^`]*`|[()]|(?:(?!//)[^\s()])+')


class Sum(NamedTuple):
    """One line of go.sum: the checksum of a module's source (`zip`) or of its go.mod (`mod`)."""

    path: str
    version: str
    part: Literal["zip", "mod"]
    h1: str


def directives(go_mod: str, verb: str) -> list[list[str]]:
    """Returns the words after each use of `verb`, such as `require`, on one line or in a block."""
    found, block = [], ""
    for line in go_mod.splitlines():
        words = [word.strip('"`') for word in _WORD.findall(line) if not word.startswith("//")]
        if words[1:] == ["("]:
            block = words[0]
        elif words[-1:] == [")"]:
            block = ""
        elif words and (block or words.pop(0)) == verb:
            found.append(words)
    return found


def language_version(go_mod: str) -> tuple[int, ...]:
    """Returns the version in the `go` line. Without that line, Go assumes 1.16."""
    stated = directives(go_mod, "go")
    return version_numbers(stated[0][0]) if stated and stated[0] else (1, 16)


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"(?:^|\.)(\d{1,9})", version))


def replacements(text: str) -> list[tuple[str, tuple[str, ...]]]:
    """Returns each replaced module with its replacement: a folder, or a module and its version."""
    lines = (words for words in directives(text, "replace") if "=>" in words[1:-1])
    return [(words[0], tuple(words[words.index("=>") + 1 :])) for words in lines]


def checksums(text: str, origin: str) -> list[Sum]:
    sums = []
    for number, line in enumerate(text.splitlines(), 1):
        if match := _SUM.fullmatch(" ".join(line.split())):
            sums.append(Sum(match[1], match[2], "mod" if match[3] else "zip", match[4]))
        elif line.strip():
            raise TwinbenchError(f"{origin}:{number}: not a checksum", "Run `go mod tidy`.")
    return sums


def needed(go_mod: str, go_sum: str, origin: str) -> list[Sum]:
    """Returns what a build needs: every go.mod in go.sum, and the source of each required
    module.
    """
    sums = checksums(go_sum, f"{origin}/go.sum")
    _require_checksums(go_mod, sums, {name for name, _ in replacements(go_mod)}, origin)
    listed = _listed(go_mod)
    complete = language_version(go_mod) >= (1, 17)  # older files leave indirect modules out
    return [s for s in sums if s.part == "mod" or not complete or (s.path, s.version) in listed]


def needed_by_workspace(go_work: str, go_mods: Mapping[str, str], sums: list[Sum]) -> list[Sum]:
    """Returns what a build of a Go workspace needs.

    `go_mods` holds each member's go.mod by its folder. `sums` is from go.work.sum and from each
    member's go.sum.

    One member's dependencies can raise a version for another member, to one that no go.mod states.
    So the source of a listed module is included at every version that has a checksum.
    """
    texts = [go_work, *go_mods.values()]
    exempt = {name for text in texts for name, _ in replacements(text)}
    exempt |= {word for text in texts for words in directives(text, "module") for word in words}
    for origin, go_mod in go_mods.items():
        _require_checksums(go_mod, sums, exempt, origin)
    listed = {name for text in texts for words in _listed(text) for name in words[:1]}
    complete = all(language_version(go_mod) >= (1, 17) for go_mod in go_mods.values())
    return [item for item in sums if item.part == "mod" or not complete or item.path in listed]


def _listed(text: str) -> set[tuple[str, ...]]:
    return {*map(tuple, directives(text, "require")), *(new for _, new in replacements(text))}


def _require_checksums(go_mod: str, sums: list[Sum], exempt: set[str], origin: str) -> None:
    summed = {(item.path, item.version) for item in sums}
    for words in directives(go_mod, "require"):
        if tuple(words) not in summed and not exempt & set(words):
            message = f"{origin}/go.sum has no checksum for {' '.join(words)}"
            raise TwinbenchError(message, "Run `go mod tidy` in that folder.")
