"""The values of a script's words."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from twinbench.image.scripts.syntax import UNKNOWN, Block, Output, Text, Variable, Word

_LONGEST = 16_384
_LONGEST_TRIMMED = 256
_WILDCARD = re.compile(r"[*?]|\[.+\]")


class Scope:
    """A script's variables and arguments. A variable that nothing has set is empty."""

    def __init__(
        self, variables: dict[str, str], arguments: list[str], output_of: Callable[[Block], str]
    ) -> None:
        self.variables = variables
        self.arguments = arguments
        self._output_of = output_of

    def text(self, word: Word) -> str:
        """As in an assignment: one value, whatever spaces it holds."""
        return _bounded("".join(piece.text for piece in self._pieces(word)))

    def pattern(self, word: Word) -> str:
        """For `fnmatchcase`."""
        return "".join(
            re.sub(r"[*?[]", r"[\g<0>]", text) if is_quoted else text
            for text, is_quoted in self._pieces(word)
        )

    def fields(self, words: list[Word]) -> list[str]:
        """As a command's arguments. One that has a wildcard is unknown."""
        return [_bounded(field) for word in words for field in self._fields(word)][:_LONGEST]

    def _fields(self, word: Word) -> list[str]:
        match word:
            case [Variable("@", "", _, True)]:
                return self.arguments
        fields: list[str | None] = [None]
        for text, is_quoted in self._pieces(word):
            for number, part in enumerate([text] if is_quoted else re.split(r"[ \t\n]+", text)):
                if number:
                    fields.append(None)
                if part or is_quoted:
                    is_wild = not is_quoted and _WILDCARD.search(part)
                    fields[-1] = (fields[-1] or "") + (UNKNOWN if is_wild else part)
        return [field for field in fields if field is not None]

    def _pieces(self, word: Word) -> Iterator[Text]:
        for part in word:
            if isinstance(part, Text):
                yield part
            elif isinstance(part, Output):
                yield Text(_bounded(self._output_of(part.body)).rstrip("\n"), part.is_quoted)
            else:
                yield Text(self._substituted(part), part.is_quoted)

    def _value(self, name: str) -> str | None:
        if name in ("@", "*"):
            return _bounded(" ".join(self.arguments))
        if name == "#":
            return str(len(self.arguments))
        if re.fullmatch(r"[1-9][0-9]?", name):
            return self.arguments[int(name) - 1] if int(name) <= len(self.arguments) else None
        return self.variables.get(name) if name.isidentifier() else UNKNOWN

    def _substituted(self, variable: Variable) -> str:
        name, operator, operand, _ = variable
        value = self._value(name)
        if not operator or operator.endswith("?"):
            return value or ""
        if value and UNKNOWN in value:
            return UNKNOWN
        if operator.startswith(("#", "%")):
            return _trimmed(value or "", operator, self.pattern(operand))
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+"):
            return self.text(operand) if is_set else ""
        if not is_set:
            value = self.text(operand)
            if operator.endswith("="):
                self.variables[name] = value
        return value or ""


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST else UNKNOWN


def _trimmed(value: str, operator: str, pattern: str) -> str:
    if UNKNOWN in pattern or max(len(value), len(pattern)) > _LONGEST_TRIMMED:
        return UNKNOWN
    cuts = range(len(value) + 1)
    for cut in reversed(cuts) if operator in ("##", "%") else cuts:
        head, tail = value[:cut], value[cut:]
        removed, kept = (head, tail) if operator.startswith("#") else (tail, head)
        if fnmatchcase(removed, pattern):
            return kept
    return value
