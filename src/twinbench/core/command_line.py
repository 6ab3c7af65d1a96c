"""The commands that messages and reports print, written so that the user can paste them."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

_Shell = Literal["posix", "powershell", "cmd"]

NAME = "twinbench"
_SCRIPTS = (NAME, "invoke", "inv")
_BEFORE_COMMAND = "\n    "
_IN_A_SENTENCE = re.compile(rf"`{NAME} ([\w .-]+)`")
# The commands that a message may advise, and that would act on the default environment without
# an --env.
_NEED_ENV = ("lock", "build-env", "doctor")
_PLAIN_IN_POSIX = re.compile(r"[\w@%+=:,./-]+")  # as for shlex, but with letters of any script
_PLAIN_ON_WINDOWS = re.compile(r"[\w./\\:=+-]+")
# PowerShell also takes typographic quotes as quotes, and Chinese names of files do hold them.
_SPECIAL_IN_POWERSHELLS_DOUBLE_QUOTES = re.compile(r'[$`"“”„]|\\\Z')
_POWERSHELLS_SINGLE_QUOTES = re.compile("['‘’‚‛]")


def _users_shell() -> _Shell:
    """Guesses the user's shell. Git Bash sets MSYSTEM, cmd sets PROMPT, PowerShell neither."""
    if os.name != "nt" or "MSYSTEM" in os.environ:
        return "posix"
    return "cmd" if "PROMPT" in os.environ else "powershell"


def join(words: Iterable[str], shell: _Shell | None = None) -> str:
    """Returns the line that runs these words, the first of which is the program.

    On Windows, quotes that work in both PowerShell and cmd are used wherever there are such.
    """
    shell = shell or _users_shell()
    if shell == "posix":
        return " ".join(w if _PLAIN_IN_POSIX.fullmatch(w) else shlex.quote(w) for w in words)
    quote = _for_cmd if shell == "cmd" else _for_powershell
    line = " ".join(word if _PLAIN_ON_WINDOWS.fullmatch(word) else quote(word) for word in words)
    # To PowerShell, a line that starts with a quote is a string and not a command.
    return f"& {line}" if shell == "powershell" and line.startswith(("'", '"')) else line


def _for_powershell(word: str) -> str:
    if _SPECIAL_IN_POWERSHELLS_DOUBLE_QUOTES.search(word):
        return "'" + _POWERSHELLS_SINGLE_QUOTES.sub(r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'


def _for_cmd(word: str) -> str:
    """Quotes a word for cmd.

    cmd expands %NAME% even inside quotes, so each percent sign is put outside them. The name then
    has quotes in it, and matches no variable. A quote is doubled, and so are backslashes before it.
    """
    parts = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", part) for part in word.split("%"))
    return "%".join('"' + part.replace('"', '""') + '"' for part in parts)


def _program_words() -> list[str]:
    """Returns the words with which the user started twinbench, or its name for a Python caller."""
    script = Path(sys.argv[0] if sys.argv else "")
    if script.name == "__main__.py" and script.parent.name in _SCRIPTS:
        return [_as_typed(Path(sys.executable)), "-m", script.parent.name]
    return [_as_typed(script) if script.stem in _SCRIPTS else NAME]


def _as_typed(path: Path) -> str:
    """Returns a program's name if the PATH leads to it, and otherwise a path that starts it."""
    name, whole = path.name.removesuffix(".exe"), Path(os.path.abspath(path))
    found = shutil.which(name)
    if str(path) == name or (found and Path(found).parent == whole.parent):
        return name
    if not whole.is_relative_to(Path.cwd()):
        return str(whole)
    relative = whole.relative_to(Path.cwd())
    return str(relative) if relative.parts[1:] else os.path.join(os.curdir, relative)


def command(*arguments: object) -> str:
    """Returns the line that runs twinbench with these arguments."""
    return join([*_program_words(), *map(str, arguments)])


def suggestion(lead: str, *arguments: object) -> str:
    """Returns a sentence, and below it the command that it leads to.

    The command has a line of its own, so that no punctuation is copied with it, and so that a
    report does not wrap it.
    """
    return f"{lead}:{_BEFORE_COMMAND}{command(*arguments)}"


def completed(text: str, env: str | None) -> str:
    """Returns a message in which each command like `twinbench lock` can be pasted.

    The code that words a message knows neither how the user starts twinbench, nor which --env they
    gave. This fills in both.
    """

    def complete(match: re.Match[str]) -> str:
        words = match[1].split()
        if env and words[0] in _NEED_ENV and not {"--env", "--help"} & {*words}:
            words += ["--env", env]
        return f"`{command(*words)}`"

    return _IN_A_SENTENCE.sub(complete, text)


def split_suggestion(text: str) -> tuple[str, str]:
    """Returns the sentence and the command of a `suggestion`. Other text has an empty command."""
    sentence, _, line = text.partition(_BEFORE_COMMAND)
    return sentence, line
