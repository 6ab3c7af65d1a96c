"""Noticing failures that a script's exit status hides: inside a pipeline, or of a missing program.

The shell reports only the last command of a pipeline. Debian's dash has no `pipefail`, and ash's
fails `yes | head`. So each earlier command gets an exit trap, which writes down a bad status. The
rest of the script, and every line's number, stay as they are.

A trap costs a process, so a sample never has one. Traps are only in the untimed steps, and in the
trial run that comes before a side's first boot (see measure/trials.py).
"""

import functools
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from twinbench.model import masking, shell
from twinbench.model.shell import ShellCommand

_SIGPIPE = 141
_NOT_RUN = (126, 127)
_STOPPED = (129, 130, 137, 143)  # by a signal, as a background job is when it has done its work
# Statuses that are an answer, such as "no line matches" or "the time is up".
_ANSWERS = dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg", "diff", "cmp"), (1,))
_ANSWERS_OF_TIMEOUT = (124, *_STOPPED)
_PREFIXES = ("busybox", "command", "env", "time")
_BROKEN_PIPE = re.compile(r"(?i)broken ?pipe|signal 13|EPIPE|SIGPIPE")
# A shell's message starts with the shell's name, or has a line number.
_NOT_FOUND = re.compile(
    r"(?m)^(?:(?:\S*/)?(?:ba|da|a)?sh: |(?:\S+: ){1,2}(?:line )?\d+: )(?:\S+: )*?"
    r"(\S+): (?:command )?not found$"
)

# A trap runs this file with a bad status, the command's number, and the file to write to. It tries
# the pipe, to learn whether the next command is still reading.
REPORTER = f"""trap '' PIPE
if echo 2>/dev/null || [ "$1" = {_NOT_RUN[0]} ] || [ "$1" = {_NOT_RUN[1]} ]; then
    echo "$1 $2 read" >>"$3"
else
    echo "$1 $2 closed" >>"$3"
fi"""


class _Outline(NamedTuple):
    commands: list[ShellCommand]
    lenient: set[int]  # the indexes of the commands under `set +e`
    problem: str


@functools.lru_cache(maxsize=256)
def _outline(script: str) -> _Outline:
    commands, _, _, problem = shell.scan(script)
    # What a function does is tested too, if a call of that function is.
    called: set[str] = set()
    while more := {c.words[0] for c in commands if c.is_tested and c.words} - called:
        called |= more
        for command in commands:
            command.is_tested |= command.function in called
    lenient, is_lenient = set(), False
    for index, command in enumerate(commands):
        if match := re.match(r"set (?:\S+ )*?([-+])(?:o errexit|\w*e)", " ".join(command.words)):
            is_lenient = match[1] == "+"
        if is_lenient:
            lenient.add(index)
    return _Outline(commands, lenient, problem)


def _fine_statuses(command: ShellCommand) -> tuple[int, ...]:
    names = (word.rpartition("/")[2] for word in command.words)
    program = next((name for name in names if name not in _PREFIXES), "")
    answers = _ANSWERS_OF_TIMEOUT if program == "timeout" else _ANSWERS.get(program, ())
    return (0, _SIGPIPE, *answers, *(_STOPPED if command.is_background else ()))


def watched(script: str, reporter: str, failures: str, file_number: int = 0) -> str:
    """The script with its traps. They run `reporter`, the path of REPORTER, which writes to the
    file `failures`. `file_number` is 0 for a step's own text, and counts script files from 1."""
    commands, lenient, _ = _outline(script)
    insertions = []
    for index, command in enumerate(commands):
        if not command.is_piped or command.is_tested:
            continue
        if index in lenient:
            cases = f"{'|'.join(map(str, _NOT_RUN))})"
        else:
            cases = f"{'|'.join(map(str, _fine_statuses(command)))}) ;; *)"
        arguments = f"$? {file_number}.{index} {failures}"
        trap = f"trap 'set -- {arguments}; case $1 in {cases} . {reporter} ;; esac' EXIT"
        # A loop often ends on a false test, which is no failure. `sh -e` stops it at a real one.
        is_loop = command.keyword in ("for", "while", "until")
        insertions.append((command.start, f"{{ {trap}; "))
        insertions.append((command.end, "; :; }" if is_loop else "; }"))
    for position, text in sorted(insertions, reverse=True):
        script = script[:position] + text + script[position:]
    return script


def has_pipelines(script: str) -> bool:
    """Whether it has any that a trap would watch."""
    return any(command.is_piped and not command.is_tested for command in _outline(script).commands)


def stops_at_failures(file_text: str) -> bool:
    """Whether a script file asks its shell for `-e`. One that does not ignores all failures, so
    those in its pipelines are not held against it either."""
    return bool(re.search(r"(?m)\A#!.*sh -\w*e|^set (?:\S+ )*?-(?:o errexit|\w*e)", file_text))


def unwatched_reason(script: str) -> str:
    """Why this script's pipelines cannot be watched, or "" if they can or it has none."""
    return _outline(script).problem if "|" in script else ""


def failure(script: str, files: Mapping[str, str], reported: str, errors: str) -> str:
    """The cause that the traps `reported`, or "".

    `files` are the script files that had traps too, by name and in the order of their numbers.
    `errors` is the script's standard error.
    """
    sources = [("", script), *files.items()]
    pattern = r"(?m)^(\d+) (\d+)\.(\d+) (read|closed)$"
    for status, file_number, index, pipe in re.findall(pattern, reported):
        if pipe == "closed" and _BROKEN_PIPE.search(errors):
            continue  # some programs catch SIGPIPE, and then exit with a status of their own
        name, source = sources[int(file_number)]
        command = _outline(source).commands[int(index)]
        text = " ".join(masking.hidden(source[command.start : command.end]).split())
        shown = text if len(text) <= 60 else f"{text[:57]}..."
        what = "was not found" if status == "127" else f"exited with status {status}"
        return f"in a pipeline{f' of {name}' if name else ''}, `{shown}` {what}"
    return ""


def missing_program(scripts: Collection[str], printed: str, *, unless_expected: bool) -> str:
    """A program that a shell says it did not find, and that the work depends on. Empty if none.

    A script expects a program to be missing where it tests the result, as in `zstd -V || ...`.
    With `unless_expected`, every other program counts. Without it, only those count that
    `scripts` name; a makefile that asks `git` for a version stamp then does no harm.
    """
    for name in _NOT_FOUND.findall(printed) if "not found" in printed else ():
        word = re.compile(rf"(?<![\w./-]){re.escape(name)}(?![\w./-])")
        are_expected = []
        for script in scripts:
            commands, lenient, _ = _outline(script)
            for index, command in enumerate(commands):
                text = script[command.start : command.end]
                if word.search(text) and not command.keyword:
                    has_own_test = re.search(r"\|\||\bif\b", text)  # as inside `sh -c '...'`
                    are_expected.append(command.is_tested or index in lenient or has_own_test)
        if not all(are_expected) or (unless_expected and not are_expected):
            return str(name)
    return ""
