"""What go.mod and go.sum say that a build needs."""

import re
from typing import Literal, NamedTuple

from twinbench.core.errors import TwinbenchError

_SUM = re.compile(r"([\w.~/+-]+) (v[\w.+-]+?)(/go\.mod)? (h1:[\w+/]{43}=)", re.ASCII)


class Sum(NamedTuple):
    path: str
    version: str
    part: Literal["zip", "mod"]
    h1: str


def directives(go_mod: str, verb: str) -> list[list[str]]:
    """The words after each use of `verb`, whether on its line or in a block."""
    found, block = [], ""
    for line in go_mod.splitlines():
        words = [word.strip('"`') for word in line.partition("//")[0].replace("(", " (").split()]
        if words[1:] == ["("]:
            block = words[0]
        elif words == [")"]:
            block = ""
        elif words and (block or words.pop(0)) == verb:
            found.append(words)
    return found


def language_version(go_mod: str) -> tuple[int, ...]:
    stated = directives(go_mod, "go")
    return numbers(stated[0][0]) if stated and stated[0] else (1, 16)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"(?:^|\.)(\d{1,9})", version))


def needed(go_mod: str, go_sum: str, origin: str) -> list[Sum]:
    """Every go.mod that go.sum lists, and the source of each module in the build list."""
    sums = []
    for number, line in enumerate(go_sum.splitlines(), 1):
        if match := _SUM.fullmatch(" ".join(line.split())):
            sums.append(Sum(match[1], match[2], "mod" if match[3] else "zip", match[4]))
        elif line.strip():
            raise TwinbenchError(f"{origin}/go.sum:{number}: not a checksum", "Run `go mod tidy`.")
    replacements = [words for words in directives(go_mod, "replace") if "=>" in words[:-1]]
    listed = {tuple(words[words.index("=>") + 1 :]) for words in replacements}
    for target in listed:
        if len(target) == 1 and (not target[0].startswith("./") or ".." in target[0].split("/")):
            raise TwinbenchError(
                f"{origin}/go.mod replaces a module with {target[0]}, outside its own folder",
                "Move that module inside, or run `go mod vendor`.",
            )
    replaced = {words[0] for words in replacements}
    summed = {(item.path, item.version) for item in sums}
    for words in directives(go_mod, "require"):
        listed.add(tuple(words))
        if tuple(words) not in summed and not replaced & set(words):
            message = f"{origin}/go.sum has no checksum for {' '.join(words)}"
            raise TwinbenchError(message, "Run `go mod tidy` in that folder.")
    complete = language_version(go_mod) >= (1, 17)  # older files leave indirect modules out
    return [s for s in sums if s.part == "mod" or not complete or (s.path, s.version) in listed]
