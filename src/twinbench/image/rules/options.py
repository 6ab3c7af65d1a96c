"""A program's arguments, split as getopt would."""

from collections.abc import Iterable


def split(words: Iterable[str], with_value: str = "") -> tuple[dict[str, str], list[str]]:
    """The options by name, without their dashes, and the other arguments.

    `with_value` lists the options that take a value, with spaces between them.
    """
    options: dict[str, str] = {}
    operands: list[str] = []
    valued, rest = with_value.split(), iter(words)
    for word in rest:
        if word == "--":
            operands += rest
        elif word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            options[name] = next(rest, "") if name in valued and not has_value else value
        elif word.startswith("-") and word != "-":
            for end, letter in enumerate(word[1:], 2):
                if letter in valued:
                    options[letter] = word[end:] or next(rest, "")
                    break
                options[letter] = ""
        else:
            operands.append(word)
    return options, operands


def first(options: dict[str, str], *names: str) -> str:
    """Returns the value of an option that has several names, or an empty string."""
    return next((options[name] for name in names if name in options), "")
