"""Finding text that makes a shell script do something else than it seems to."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from twinbench.core.errors import BadValueError
from twinbench.model import shell_syntax

# What Alpine's shell (busybox ash) takes as bash does, and Debian's (dash) does not. Each is a
# pattern for the text outside quotations, with the spelling that works in both.
_NOT_IN_DASH = {
    r"(?<![<>&])&>>?": "`>FILE 2>&1`",
    r">& *(?![ \d$-])": "`>FILE 2>&1`",
    r"<<<": "`printf '%s\\n' TEXT | COMMAND`",
    r"[<>]\(": "a temporary file",
    r"(?<![^\s;&|(])\[\[(?=\s)": "`[ ... ]`",
    r"\$'": "`printf`",
}
# The same for what a shell also expands between double quotes.
_NOT_EXPANDED_BY_DASH = {
    r"\$\{?(?:RANDOM|EPOCHSECONDS|EPOCHREALTIME)\b": "a program such as `shuf` or `date`",
    r"\$\{\w+(?:/|:[ \d$])": "a program such as `sed` or `cut`",
}


class _Line(NamedTuple):
    text: str
    ends_in_data: bool  # in a here-document or between quotes
    spoilt_end: bool  # it would end a here-document, but for blanks after it


def _lines(script: str) -> Iterator[_Line]:
    found, end = shell_syntax.scan(script), -1
    for line in script.split("\n"):
        end += len(line) + 1
        yield _Line(line, any(end in data for data in found.data), end in found.spoilt_ends)


def essence(script: str) -> str:
    """The script without the white space that the shell ignores at the ends of lines."""
    lines = (
        line.text if line.ends_in_data else re.sub(r"(?<![\\ \t])[ \t]+$", "", line.text)
        for line in _lines(script)
    )
    return "\n".join(lines).strip()


def checked(script: str) -> str:
    """Refuses a character that nobody sees, and that makes the shell do something else."""
    lines = list(_lines(script))
    starts_in_data = [False, *(line.ends_in_data for line in lines)]
    for number, line in enumerate(lines, 1):
        if line.spoilt_end:
            cause = "has a space or tab after the word that should end the here-document"
        elif line.ends_in_data:
            continue
        elif re.search(r"(^|\s)\\[ \t]+$", line.text):
            cause = "has a space or tab after the backslash that should continue it"
        elif re.match(r"[ \t]*\xa0", line.text) and not starts_in_data[number - 1]:
            cause = "starts with a no-break space, which the shell takes as part of a word"
        else:
            continue
        raise BadValueError(f"line {number} of the script {cause}", "Remove that character.")
    return script


def dash_difference(script: str) -> tuple[str, str] | None:
    """The first piece of a script that dash and busybox's ash take differently, and what to write
    in its place. None if there is none."""
    found = shell_syntax.scan(script)
    literal = [part for part in found.data if not script.startswith('"', part.start)]
    for patterns, skipped in ((_NOT_IN_DASH, found.data), (_NOT_EXPANDED_BY_DASH, literal)):
        for pattern, remedy in patterns.items():
            if match := re.search(pattern, _code_only(script, skipped)):
                return match[0].strip(), remedy
    for command in found.commands:
        program, *arguments = command.words or [""]
        if program == "source":
            return "source", "`.`"
        if command.keyword == "function" and script.startswith("function", command.start):
            return "function", "`NAME() { ...; }`"
        if program in ("[", "test") and "==" in arguments:
            return "==", "`=`"
        if program == "echo" and re.match(r"-n?[eE]\b|.*\\[abcfnrtv0]", " ".join(arguments)):
            return " ".join(command.words[:2]), "`printf`"
    return None


def _code_only(script: str, data: list[range]) -> str:
    """The script without its comments, its escaped characters and the inside of its data."""
    letters = list(script)
    for part in data:
        for at in range(part.start + 1, min(part.stop - 1, len(letters))):
            letters[at] = "_"
    return re.sub(r"(?s:\\.)|(?<!\S)#.*", "_", "".join(letters))


def refuse_placeholders(script: str, variables: Iterable[str], vm_keys: Iterable[str]) -> None:
    """hyperfine replaces {NAME} in a command. Here it would reach the program as it stands."""
    named = set(re.findall(r"(?<![$\\])\{([\w.]+)\}", script))
    for name in sorted(named.intersection(variables)):
        raise BadValueError(
            f"{{{name}}} in a command is not replaced by its value",
            f"Write ${{{name}}}, since {name} is a variable in the guest. Put the command in "
            "single quotes, so that your own shell leaves it alone.",
        )
    for name in sorted(named.intersection(vm_keys)):
        raise BadValueError(
            f"{{{name}}} in a command is not replaced by its value",
            f"{name} is a setting of the VM, and no variable. Let the command ask the guest, as "
            "with $(nproc) for its processors.",
        )
