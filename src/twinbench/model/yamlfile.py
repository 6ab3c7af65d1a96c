"""Reads YAML files that people type, with errors that name the line and the key.

Every value stays text until its reader converts it. So YAML's own guesses cannot turn the version
3.20 into 3.2, or `no` into false.
"""

import math
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NoReturn, TypeVar

import yaml

from twinbench.core import files, limits
from twinbench.core.errors import BadValueError, TwinbenchError, suggest
from twinbench.model import FORMAT, UPGRADE, values

T = TypeVar("T")

_NOTHING = ("", "~", "null", "Null", "NULL")


class Field:
    """A value in a file, which knows its line and its key for error messages."""

    def __init__(self, node: yaml.Node, path: Path, key: str = "") -> None:
        self._node = node
        self._path = path
        self._key = key

    def fail(self, cause: str, hint: str) -> NoReturn:
        where = f"{self._path}:{self._node.start_mark.line + 1}: "
        raise TwinbenchError(where + (f"{self._key}: {cause}" if self._key else cause), hint)

    @property
    def is_text(self) -> bool:
        return isinstance(self._node, yaml.ScalarNode)

    @property
    def is_empty(self) -> bool:
        node = self._node
        return isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NOTHING

    def text(self) -> str:
        if not self.is_text:
            self.fail("expected one value, not a list or a map", "Put the value in single quotes.")
        if self.is_empty:
            self.fail("the value is missing", "Give it a value, or remove the line.")
        text: str = self._node.value
        if re.search(r"[\0\ud800-\udfff]", text):
            self.fail("the value holds an escape that is not a character", "Use single quotes.")
        return text

    def parse(self, convert: Callable[[str], T]) -> T:
        """Converts the text. `convert` raises BadValueError to refuse it."""
        return self.check(convert, self.text())

    def check(self, convert: Callable[[str], T], text: str) -> T:
        """Like `parse`, but for another text that belongs to this field, such as its key."""
        try:
            return convert(text)
        except BadValueError as error:
            self.fail(error.message, error.hint)

    def integer(self, low: int, high: int) -> int:
        return self.parse(lambda text: values.integer(text, low, high))

    def number(self, low: float, high: float = math.inf) -> float:
        return self.parse(lambda text: values.number(text, low, high))

    def choice(self, options: Collection[str]) -> str:
        return self.parse(lambda text: values.choice(text, options))

    def items(self) -> list["Field"]:
        """Returns the items of a list. A single value counts as a list of one."""
        if self.is_empty:
            return []
        if isinstance(self._node, yaml.SequenceNode):
            return [Field(node, self._path, self._key) for node in self._node.value]
        return [self]

    def words(self, convert: Callable[[str], T], separators: str = r"[\s,]+") -> list[T]:
        """Returns a list's converted words. One value may hold several, between `separators`."""
        return [
            item.check(convert, word)
            for item in self.items()
            for word in re.split(separators, item.text())
            if word
        ]

    def entries(self, known: Collection[str] | None = None) -> dict[str, "Field"]:
        """Returns the entries of a map. If `known` is given, other keys are refused."""
        if self.is_empty:
            return {}
        if not isinstance(self._node, yaml.MappingNode):
            self.fail(
                "expected 'key: value' pairs",
                "Use a plain ':' with a space after it, and indent with spaces.",
            )
        spelling = {name.casefold(): name for name in known or ()}
        found: dict[str, Field] = {}
        for key_node, node in self._node.value:
            at_key = Field(key_node, self._path, self._key)
            key = at_key.text()
            if known is not None:
                if key.casefold() not in spelling:
                    at_key.fail(f"unknown key '{key}'", suggest(key, known))
                key = spelling[key.casefold()]
            if key in found:
                at_key.fail(f"'{key}' is given twice", "Keep one of them.")
            found[key] = Field(node, self._path, f"{self._key}.{key}" if self._key else key)
        return found

    def document(self, known: Collection[str]) -> dict[str, "Field"]:
        """Returns the entries of the top-level map.

        `format` is checked first, so that a newer file is reported as that and not for its new
        keys.
        """
        stated = self.entries().get("format")
        if stated and stated.integer(1, 10**9) > FORMAT:
            stated.fail(f"this file has format {stated.text()}", UPGRADE)
        return self.entries(["format", *known])


class _Loader(yaml.BaseLoader):
    """Takes stray tabs and no-break spaces in a file's layout as spaces, but changes no value.

    Editors leave tabs at line ends, and web pages indent with no-break spaces. PyYAML finds the
    layout with `peek`, and copies values with `prefix`, so only `peek` sees these as spaces.
    """

    _LAYOUT = re.compile(
        r"(?<![ \t])[ \t]+(?=\r?$)|^(?:[ \xa0]*[\w./-]+:[\t\xa0]+|[ \xa0]+)", re.MULTILINE
    )

    def __init__(self, text: str) -> None:
        self._layout = self._LAYOUT.sub(lambda found: re.sub(r"[\t\xa0]", " ", found[0]), text)
        self._layout += "\0"
        super().__init__(text)

    def peek(self, index: int = 0) -> str:
        return self._layout[self.pointer + index]


def load(path: Path) -> Field:
    """Reads a YAML file, and returns its top-level value."""
    text = files.read_text(path, limits.YAML_BYTES)
    try:
        _refuse_aliases_and_depth(text, path)
        node = yaml.compose(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TwinbenchError(
            f"{path}:{line}: {error.problem}",
            "Indent with spaces, put a space after each plain ':', and use single quotes around a "
            "Windows path or a value that holds ': ' or starts with a symbol.",
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise TwinbenchError(
            f"{path}:{line}: the file holds a character that YAML forbids",
            "Remove it, and save the file as plain UTF-8 text.",
        ) from None
    if node is None:
        raise TwinbenchError(f"{path}:1: the file is empty", "The manual has examples to copy.")
    return Field(node, path)


def _refuse_aliases_and_depth(text: str, path: Path) -> None:
    depth = 0
    for event in yaml.parse(text, Loader=_Loader):
        where = f"{path}:{event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.AliasEvent):
            raise TwinbenchError(
                f"{where}: aliases are not allowed", "Write the value out in full."
            )
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.YAML_DEPTH:
            raise TwinbenchError(
                f"{where}: nested deeper than the limit of {limits.YAML_DEPTH} levels",
                "Check that it is the file you meant.",
            )
