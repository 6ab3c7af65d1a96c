"""What a flag is, and the types that a flag can have. `options.py` declares the flags themselves.

A flag's value arrives as text from the command line, or as any object from a Python caller. Its
type turns either into one checked value, or raises a TwinbenchError that names the flag.
"""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from twinbench.core import limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.model import masking, shell, values
from twinbench.model.suite import results_file

T = TypeVar("T")


class FlagType(NamedTuple):
    """How a flag is typed, how its value is checked, and how that value is typed again."""

    # A switch has no value on the command line, and a list is a flag that may be repeated.
    form: Literal["switch", "value", "list"]
    # Takes the flag's name and what was given, which may be the default. Returns the checked value.
    parse: Callable[[str, object], Any]
    # Turns a checked value back into what the user would give.
    unparse: Callable[[Any], object] = lambda value: value


class Flag(NamedTuple):
    """The declaration of one flag, for every command and Python function that has it."""

    type: FlagType
    help: str
    # Another help text for some commands, by the command's name.
    help_in: Mapping[str, str] = {}
    # The default in the signatures. A switch needs none, because it is off unless it is given.
    default: str | None = None
    # The name of the Python keyword, if that is not the flag's name.
    keyword: str = ""
    # The field of BenchOptions that gets the value. Such a flag is stored with the run, and is part
    # of the command that a report prints to repeat the run.
    option: str = ""
    # The field of Limits that gets the value.
    limit: str = ""
    # Whether the option may hold a path on the user's machine, which must not be stored in full.
    holds_path: bool = False
    # Whether `--resume` accepts another value for the option than the run began with. Where only
    # some other values will do, `measure/lifetime.py` has a check for that flag.
    may_differ_on_resume: bool = False

    def words(self, name: str, value: object) -> list[str]:
        """Returns the words of a command line that give the flag this checked value."""
        given = self.type.unparse(value)
        if self.type.form == "switch":
            return [dashed(name)] if given else []
        items = given if isinstance(given, tuple) else (given,)
        texts = [str(item) for item in items if item not in (None, "")]
        return [word for text in texts for word in (dashed(name), text)]


def dashed(name: str) -> str:
    """Returns a flag as it is typed: `max_rounds` becomes `--max-rounds`."""
    return f"--{name.replace('_', '-')}"


def convert(flag: str, given: object, parse: Callable[[str], T]) -> T | None:
    """Returns the parsed text of `given`, or None if it is None. An error names the flag."""
    try:
        return None if given is None else parse(str(given))
    except BadValueError as error:
        raise TwinbenchError(f"{dashed(flag)}: {error.message}", error.hint) from None


def variable(name: str, parse: Callable[[str], T]) -> T | None:
    """Returns the parsed value of an environment variable, or None if it is empty or not set."""
    try:
        return parse(os.environ[name]) if os.environ.get(name) else None
    except BadValueError as error:
        raise TwinbenchError(f"{name}: {error.message}", error.hint) from None


def choice(flag: str, given: object, options: Collection[str]) -> str | None:
    """Returns the one of `options` that was given, in any case of letters, or None."""
    return convert(flag, given, lambda text: values.choice(text, options))


def required(flag: str, given: T | None) -> T:
    """Returns `given`, and refuses if it is missing or empty."""
    if not given:
        raise TwinbenchError(f"{dashed(flag)} is required", "--help shows an example.")
    return given


def exclusive(**given: object) -> None:
    """Refuses if more than one of these flags has a true value."""
    if len(both := [dashed(flag) for flag, value in given.items() if value]) > 1:
        raise TwinbenchError(f"{both[0]} and {both[1]} do not go together", "Give one of them.")


def parse_name(flag: str, given: object) -> str:
    """Returns a name or a path as text, which is empty if none was given."""
    with contextlib.suppress(UnicodeError):
        if given is None or (isinstance(given, str | Path) and b"\0" not in os.fsencode(given)):
            return str(given or "")
    raise TwinbenchError(f"{flag}: {given!r} is not a name", "Give a str or a pathlib.Path.")


def parse_names(flag: str, given: object) -> tuple[str, ...]:
    """Returns the values of a flag that may be repeated. A Python caller may give a single one."""
    return tuple(parse_name(flag, one) for one in _as_list(given))


def _as_list(given: object) -> list[object]:
    if given is None:
        return []
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [_never_none(one) for one in several]


def _never_none(given: object) -> object:
    """Replaces None, which parsers accept as "not given", by a value that they refuse."""
    return [None] if given is None else given


def _parse_label(flag: str, given: object) -> str:
    return convert(flag, given, values.label) or ""


def _parse_prefixes(flag: str, given: object) -> tuple[str, ...]:
    parts = (part.strip() for text in parse_names(flag, given) for part in text.split(","))
    return tuple(filter(None, parts))


def _parse_script(flag: str, given: object) -> str:
    """Returns checked shell text in which secrets are masked, so that it can be stored."""
    if given is None:
        return ""
    if not isinstance(given, str) or not given.strip() or re.search(r"[\0\ud800-\udfff]", given):
        raise TwinbenchError(
            f"{dashed(flag)}: {given!r} is not a command",
            "Give shell text in quotes, like 'make -j2'.",
        )
    script = convert(flag, given.replace("\r\n", "\n").strip(), shell.checked)
    return masking.masked_command(script or "")


def _parse_duration(flag: str, given: object) -> float | None:
    """Returns seconds. Text needs a unit, because a bare number there could as well mean minutes.

    A number from a Python caller is seconds.
    """
    return convert(flag, f"{given}s" if isinstance(given, int | float) else given, _seconds)


def _seconds(text: str) -> float:
    part = r"(?:(\d{1,6}(?:\.\d+)?)\s*(?:%s)\s*)?"
    units = {"h|hours?": 3600, "m|min|minutes?": 60, "s|sec|seconds?": 1}
    if match := re.fullmatch("".join(part % names for names in units), text.strip().lower()):
        total = sum(
            float(n or 0) * size for n, size in zip(match.groups(), units.values(), strict=True)
        )
        if 1 <= total <= 7 * 24 * 3600:
            return total
    raise BadValueError(
        f"'{text}' is not a valid time", "Give from 1s to 168h with a unit, like 90s, 5m or 2h."
    )


def duration_text(seconds: float) -> str:
    """Returns a time as a user would type it for --time, such as 90s, 4m or 2h."""
    size, unit = next(((n, u) for n, u in ((3600, "h"), (60, "m")) if seconds % n == 0), (1, "s"))
    return f"{seconds / size:.12g}{unit}"


def parsed_by(parse: Callable[[str], object]) -> FlagType:
    """Returns the type of a single value that `parse` reads. It is None if it is not given."""
    return FlagType("value", lambda flag, given: convert(flag, given, parse))


def integer(low: int, high: int) -> FlagType:
    """Returns the type of a whole number from `low` to `high`."""
    return parsed_by(lambda text: values.integer(text, low, high))


def rounds(least: int) -> FlagType:
    """Returns the type of a number of rounds."""
    return integer(least, limits.ROUNDS)


def one_of(*options: str) -> FlagType:
    """Returns the type of a value that is one of these words."""
    return parsed_by(lambda text: values.choice(text, options))


def once(repeatable: FlagType) -> FlagType:
    """Returns a type like this one, but which the command line accepts only once."""
    return repeatable._replace(form="value")


SWITCH = FlagType("switch", lambda flag, given: bool(given))
TEXT = parsed_by(str)  # any text: the code that uses it checks it
NAME = FlagType("value", parse_name)  # the name of something built in, or a path
NAMES = FlagType("list", parse_names)
FOLDER = FlagType("value", lambda flag, given: Path(parse_name(flag, _never_none(given))))
# A leading `~` is expanded here, because a Python caller or a shell on Windows does not do it.
FOLDERS = FlagType(
    "list", lambda flag, given: tuple(map(os.path.expanduser, parse_names(flag, given)))
)
GUEST_FILE = FlagType("value", lambda flag, given: convert(flag, given, results_file) or "")
LABEL = FlagType("value", _parse_label)  # one short line, for people to read
LABELS = FlagType(
    "list", lambda flag, given: tuple(_parse_label(flag, one) for one in parse_names(flag, given))
)
PREFIXES = FlagType("list", _parse_prefixes, ",".join)  # repeated, or separated by commas
SCRIPT = FlagType("value", _parse_script)
SCRIPTS = FlagType(
    "list", lambda flag, given: tuple(_parse_script(flag, one) for one in _as_list(given))
)
DURATION = FlagType("value", _parse_duration)
PERCENTAGE = parsed_by(lambda text: values.number(text.rstrip("%"), 0.01, 100))

# An empty option means "not given". So an empty range becomes a space, which the code that reads
# ranges then refuses.
COMMIT_RANGE = FlagType(
    "value", lambda flag, given: "" if given is None else parse_name(flag, given) or " "
)
RELEASE_RANGE = FlagType("value", lambda flag, given: "" if given is None else str(given) or " ")

# The only value of --vm is `current`, so it is stored as a bool.
CURRENT = FlagType(
    "value",
    lambda flag, given: bool(choice(flag, given, ["current"])),
    lambda is_current: "current" if is_current else "",
)

# A pair of switches, such as --profile and --no-profile, that share one option. It is "yes", "no",
# or empty if neither is given. A Python caller can also say "no" by giving False to the first.
YES = FlagType(
    "switch",
    lambda flag, given: "yes" if given else "no" if given is False else "",
    lambda value: value == "yes",
)
NO = FlagType("switch", lambda flag, given: "no" if given else "", lambda value: value == "no")
