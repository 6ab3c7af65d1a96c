"""`--vary KEY=A,B,C`: a side for each value of a `vm` key or a variable.

The values become the sides' names. So they are public, and are never masked.
"""

import difflib
import re

from twinbench.core.errors import BadValueError
from twinbench.model import sides, values, vm
from twinbench.model.sides import SideRequest

_FORM = "Write it like processors=1,2,4 or GOGC=50,100,400."


def variants(text: str) -> list[SideRequest]:
    typed, has_values, listed = (part.strip() for part in text.partition("="))
    words = [word.strip() for word in listed.split(",")]
    if not (typed and has_values) or len(words) < 2 or "" in words:
        raise BadValueError(f"{text!r} is not a key with two or more values", _FORM)
    if any("，" in word for word in words):
        raise BadValueError(f"{text!r} has a full-width comma", "Use a plain ','.")
    found = [_variant(typed, word) for word in words]
    if len({(*one.vm.values(), *one.env.values()) for one in found}) < len(found):
        raise BadValueError(f"{text!r} has a value twice", "Give each value once.")
    return found


def _variant(typed: str, word: str) -> SideRequest:
    key = typed.removeprefix("vm.")
    if key in vm.KEYS:
        return SideRequest(name=values.label(f"{typed}={word}"), vm={key: vm.KEYS[key](word)})
    variable = sides.variable(typed.removeprefix("env."))
    return SideRequest(name=values.label(f"{typed}={word}"), env={variable: word})


def refuse_misspelt(text: str, scripts: str) -> None:
    """A misspelt `vm` key would be a variable that nothing reads, and all sides the same."""
    key = text.partition("=")[0].strip()
    if key in vm.KEYS or key.isupper() or "." in key or re.search(rf"\${{?{key}\b", scripts):
        return
    if nearest := difflib.get_close_matches(key.lower(), vm.KEYS, n=1, cutoff=0.8):
        raise BadValueError(
            f"{key} is no `vm` key",
            f"Did you mean '{nearest[0]}'? For a variable, write env.{key}.",
        )
