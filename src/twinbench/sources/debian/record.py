"""One version of one package, and its relations to others."""

import re
from functools import cached_property
from typing import NamedTuple

from twinbench.core.errors import TwinbenchError
from twinbench.sources.debian import version

_RELATION = re.compile(r"\s*([^\s:(]+)(?::([\w-]+))?\s*(?:\(\s*([<=>]+)\s*([^\s)]+)\s*\))?\s*")
# The results of `version.compare` that each operator accepts. `<` and `>` are old spellings.
_ACCEPTED = {
    "<<": (-1,),
    "<=": (-1, 0),
    "<": (-1, 0),
    "=": (0,),
    ">=": (0, 1),
    ">": (0, 1),
    ">>": (1,),
}


class Relation(NamedTuple):
    name: str
    operator: str = ""
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.operator} {self.version})" if self.operator else self.name

    def accepts(self, offered: str) -> bool:
        """`offered` is empty for a name that is provided without a version."""
        if not self.operator:
            return True
        return bool(offered) and version.compare(offered, self.version) in _ACCEPTED[self.operator]

    def matches(self, record: "Record") -> bool:
        return any(map(self.accepts, record.provides.get(self.name, ())))


Alternatives = tuple[Relation, ...]


class Record:
    """A stanza of an index, of dpkg's status file or of a lock. `arch` is Debian's name for it."""

    def __init__(self, fields: dict[str, str], arch: str) -> None:
        self.fields = fields
        self.name = fields.get("Package", "")
        self.version = fields.get("Version", "")
        self._arch = arch

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_essential(self) -> bool:
        return self.fields.get("Essential") == "yes"

    @cached_property
    def depends(self) -> list[Alternatives]:
        return self._relations("Pre-Depends") + self._relations("Depends")

    @cached_property
    def conflicts(self) -> list[Relation]:
        """Breaks counts too: in a finished image, both forbid the other package."""
        groups = self._relations("Conflicts") + self._relations("Breaks")
        return [relation for group in groups for relation in group]

    @cached_property
    def provides(self) -> dict[str, list[str]]:
        """The versions in which it offers each name, its own included."""
        found = {self.name: [self.version]}
        for group in self._relations("Provides"):
            found.setdefault(group[0].name, []).append(group[0].version)
        return found

    def _relations(self, key: str) -> list[Alternatives]:
        groups = (group for group in self.fields.get(key, "").split(",") if group.strip())
        return [tuple(self._relation(text, key) for text in group.split("|")) for group in groups]

    def _relation(self, text: str, key: str) -> Relation:
        match = _RELATION.fullmatch(text)
        if not match or (match[3] and match[3] not in _ACCEPTED):
            raise TwinbenchError(
                f"the {key} field of {self} cannot be read at '{text.strip()}'",
                "Leave that package out, or tell whoever made it.",
            )
        name, qualifier, operator, wanted = match.groups("")
        # An image has one architecture, so a name for another one matches nothing.
        is_ours = qualifier in ("", "any", "native", self._arch)
        return Relation(name if is_ours else f"{name}:{qualifier}", operator, wanted)
