"""The shell's `test`, with a third answer: None, where only running the script could tell."""

import operator
import re
from collections.abc import Callable, Iterable

from twinbench.image.scripts.syntax import UNKNOWN

_TEXTS = {"=": operator.eq, "==": operator.eq, "!=": operator.ne}
_NUMBERS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_MOST_WORDS = 40


def negated(status: bool | None) -> bool | None:
    return None if status is None else not status


def any_of(statuses: Iterable[bool | None]) -> bool | None:
    found = set(statuses)
    if True in found:
        return True
    return None if None in found else False


def test(words: list[str], test_file: Callable[[str, str], bool | None]) -> bool | None:
    """`test_file` gets an option such as `-d`, and a path."""
    if len(words) > _MOST_WORDS or "(" in words:
        return None
    for joint in ("-o", "-a"):
        if joint in words[1:-1]:
            at = words.index(joint, 1)
            sides = [test(words[:at], test_file), test(words[at + 1 :], test_file)]
            return any_of(sides) if joint == "-o" else negated(any_of(map(negated, sides)))
    if any(UNKNOWN in word for word in words):
        return None
    match words:
        case []:
            return False
        case [text] | ["-n", text]:
            return text != ""
        case ["-z", text]:
            return text == ""
        case [left, sign, right] if sign in _TEXTS:
            return bool(_TEXTS[sign](left, right))
        case [left, sign, right] if sign in _NUMBERS:
            are_numbers = all(re.fullmatch(r"-?[0-9]{1,18}", side) for side in (left, right))
            return bool(_NUMBERS[sign](int(left), int(right))) if are_numbers else None
        case ["!", *rest]:
            return negated(test(rest, test_file))
        case [option, path]:
            return test_file(option, path)
    return None
