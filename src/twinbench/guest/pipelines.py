"""Noticing a failure inside a pipeline.

The shell reports only the last command's status. Debian's dash has no `pipefail`, and ash's fails
`yes | head`. So each earlier command gets an exit trap, which writes down a bad status. The rest of
the script, and every line's number, stay as they are. A script with no pipeline is not touched.

A trap costs a process each time, which would show in a loop. So in a sample, a command has its trap
only the first two times that it runs. If any ran that often, an untimed trial with every trap
follows the side's first sample. It does not come before, where it could change that sample's work.
"""

import functools
import re
from typing import Literal, NamedTuple

from twinbench.model import shell_syntax
from twinbench.model.shell_syntax import Command

# Which runs of a command have a trap.
Traps = Literal["first", "all", "none"]

_SIGPIPE = 141
_NOT_RUN = (126, 127)
_STOPPED = (129, 130, 137, 143)  # by a signal, as a background job is when it has done its work
# Statuses that are an answer, such as "no line matches" or "the time is up".
_ANSWERS = dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg", "diff", "cmp"), (1,))
_ANSWERS_OF_TIMEOUT = (124, *_STOPPED)
_PREFIXES = ("busybox", "command", "env", "time")
_BROKEN_PIPE = re.compile(r"(?i)broken ?pipe|signal 13|EPIPE|SIGPIPE")
_NOT_FOUND = re.compile(r"(?m)^\S+: (?:(?:line )?\d+: |eval: )*(\S+): (?:command )?not found$")

# A trap runs this file with a bad status, the command's number, and the file to write to. It tries
# the pipe, to learn whether the next command is still reading.
REPORTER = f"""trap '' PIPE
if echo 2>/dev/null || [ "$1" = {_NOT_RUN[0]} ] || [ "$1" = {_NOT_RUN[1]} ]; then
    echo "$1 $2 read" >>"$3"
else
    echo "$1 $2 closed" >>"$3"
fi"""


class _Outline(NamedTuple):
    commands: list[Command]
    lenient: set[int]  # the indexes of the commands under `set +e`
    problem: str


@functools.lru_cache(maxsize=256)
def _outline(script: str) -> _Outline:
    commands, _, _, problem = shell_syntax.scan(script)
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


def _fine_statuses(command: Command) -> tuple[int, ...]:
    names = (word.rpartition("/")[2] for word in command.words)
    program = next((name for name in names if name not in _PREFIXES), "")
    answers = _ANSWERS_OF_TIMEOUT if program == "timeout" else _ANSWERS.get(program, ())
    return (0, _SIGPIPE, *answers, *(_STOPPED if command.is_background else ()))


def watched(script: str, reporter: str, failures: str, traps: Traps = "all") -> str:
    """The script to run. `reporter` is the path of REPORTER, which writes to `failures`."""
    commands, lenient, _ = _outline(script)
    insertions = []
    for index, command in enumerate(commands):
        if not command.is_piped or command.is_tested or traps == "none":
            continue
        if index in lenient:
            cases = f"{'|'.join(map(str, _NOT_RUN))})"
        else:
            cases = f"{'|'.join(map(str, _fine_statuses(command)))}) ;; *)"
        trap = f"trap 'set -- $? {index} {failures}; case $1 in {cases} . {reporter} ;; esac' EXIT"
        if traps == "first":  # the command runs in a subshell, so only a file can count its runs
            once, twice = f"{failures}.{index}.once", f"{failures}.{index}.twice"
            count = f"[ ! -s {once} ] || echo >>{twice}; echo >>{once}"
            trap = f"[ -s {twice} ] || {{ {count}; {trap}; }}"
        # A loop often ends on a false test, which is no failure. `sh -e` stops it at a real one.
        is_loop = command.keyword in ("for", "while", "until")
        insertions.append((command.start, f"{{ {trap}; "))
        insertions.append((command.end, "; :; }" if is_loop else "; }"))
    for position, text in sorted(insertions, reverse=True):
        script = script[:position] + text + script[position:]
    return script


def unwatched_reason(script: str) -> str:
    """Why this script's pipelines cannot be watched, or "" if they can or it has none."""
    return _outline(script).problem if "|" in script else ""


def failure(script: str, reported: str, errors: str) -> str:
    """The cause that the traps `reported`, or "". `errors` is the script's standard error."""
    commands = _outline(script).commands
    for status, index, pipe in re.findall(r"(?m)^(\d+) (\d+) (read|closed)$", reported):
        if pipe == "closed" and _BROKEN_PIPE.search(errors):
            continue  # some programs catch SIGPIPE, and then exit with a status of their own
        command = commands[int(index)]
        text = " ".join(script[command.start : command.end].split())
        shown = text if len(text) <= 60 else f"{text[:57]}..."
        what = "was not found" if status == "127" else f"exited with status {status}"
        return f"in a pipeline, `{shown}` {what}"
    return ""


def missing_program(script: str, errors: str) -> str:
    """A program that the script names and counts on, and that a shell says it did not find.

    This sees where no trap can go, as in `sh -c '...'`, in backquotes, or in `echo $(...)`.
    """
    for name in _NOT_FOUND.findall(errors):
        commands, lenient, _ = _outline(script)
        word = re.compile(rf"(?<![\w./-]){re.escape(name)}(?![\w./-])")
        for index, command in enumerate(commands):
            text = script[command.start : command.end]
            is_counted_on = not (command.is_tested or command.keyword or index in lenient)
            if is_counted_on and word.search(text) and not re.search(r"\|\||\bif\b", text):
                return str(name)
    return ""
