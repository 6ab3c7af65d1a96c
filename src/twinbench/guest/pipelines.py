"""Detects failures that a script's exit status hides: inside a pipeline, or of a missing program.

The shell reports only the status of a pipeline's last command. `pipefail` does not help: Debian's
dash lacks it, and in ash it fails harmless lines such as `yes | head`. So `watched` gives each
earlier command an exit trap, which writes a bad status to a file, and `failure` reads that file.
The rest of the script stays as it is, and so do its line numbers.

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
# Deaths by SIGHUP, SIGINT, SIGKILL and SIGTERM. A script normally ends a background job so.
_STOPPED = (129, 130, 137, 143)
# Statuses that are a result and not a failure, such as "no line matches" or "the time is up".
_NORMAL_STATUSES = dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg", "diff", "cmp"), (1,))
_NORMAL_FOR_TIMEOUT = (124, *_STOPPED)
# Programs that only run the program that is named after them.
_PREFIXES = ("busybox", "command", "env", "time")
_BROKEN_PIPE = re.compile(r"(?i)broken ?pipe|signal 13|EPIPE|SIGPIPE")
# A shell's message starts with the shell's name, or has a line number.
_NOT_FOUND = re.compile(
    r"(?m)^(?:(?:\S*/)?(?:ba|da|a)?sh: |(?:\S+: ){1,2}(?:line )?\d+: )(?:\S+: )*?"
    r"(\S+): (?:command )?not found$"
)

# The script that a trap runs, with three arguments: the bad status, the command's number, and the
# file to write to. It writes to the pipe, to learn whether the next command is still reading. If
# that has "closed" the pipe, the status may come only from the broken pipe.
REPORTER = f"""trap '' PIPE
if echo 2>/dev/null || [ "$1" = {_NOT_RUN[0]} ] || [ "$1" = {_NOT_RUN[1]} ]; then
    echo "$1 $2 read" >>"$3"
else
    echo "$1 $2 closed" >>"$3"
fi"""


class _ParsedScript(NamedTuple):
    commands: list[ShellCommand]
    lenient: set[int]  # the indexes of the commands under `set +e`
    problem: str


def watched(script: str, reporter: str, failures: str, file_number: int = 0) -> str:
    """Returns the script with a trap around each command whose failure a pipeline would hide.

    `reporter` is the guest's path of REPORTER, and `failures` is the file that it writes to.
    `file_number` is 0 for a step's own text, and counts the benchmark's script files from 1.
    """
    commands, lenient, _ = _parse(script)
    insertions = []
    for index, command in enumerate(commands):
        if not command.is_piped or command.is_tested:
            continue
        if index in lenient:
            cases = f"{'|'.join(map(str, _NOT_RUN))})"
        else:
            cases = f"{'|'.join(map(str, _accepted_statuses(command)))}) ;; *)"
        arguments = f"$? {file_number}.{index} {failures}"
        trap = f"trap 'set -- {arguments}; case $1 in {cases} . {reporter} ;; esac' EXIT"
        # A loop often ends on a false test, which is no failure. `sh -e` stops it at a real one.
        is_loop = command.keyword in ("for", "while", "until")
        insertions.append((command.start, f"{{ {trap}; "))
        insertions.append((command.end, "; :; }" if is_loop else "; }"))
    for position, text in sorted(insertions, reverse=True):
        script = script[:position] + text + script[position:]
    return script


def failure(script: str, files: Mapping[str, str], reported: str, errors: str) -> str:
    """Returns a message for the first real failure that the traps `reported`, or "" for none.

    `files` has the text of the benchmark's script files by name, in the order of their numbers.
    `errors` is the script's standard error.
    """
    sources = [("", script), *files.items()]
    pattern = r"(?m)^(\d+) (\d+)\.(\d+) (read|closed)$"
    for status, file_number, index, pipe in re.findall(pattern, reported):
        if pipe == "closed" and _BROKEN_PIPE.search(errors):
            continue  # some programs catch SIGPIPE, and then exit with a status of their own
        name, source = sources[int(file_number)]
        command = _parse(source).commands[int(index)]
        text = " ".join(masking.hidden(source[command.start : command.end]).split())
        shown = text if len(text) <= 60 else f"{text[:57]}..."
        what = "was not found" if status == "127" else f"exited with status {status}"
        return f"in a pipeline{f' of {name}' if name else ''}, `{shown}` {what}"
    return ""


def missing_program(scripts: Collection[str], printed: str, *, unless_expected: bool) -> str:
    """Returns a needed program that a shell reports as not found in `printed`, or "" for none.

    A program is not needed if the scripts always test its result, as in `zstd -V || ...`. A program
    that `scripts` do not name at all counts only with `unless_expected`. Without that, a makefile
    may try `git` for a version stamp and do no harm.
    """
    for name in _NOT_FOUND.findall(printed) if "not found" in printed else ():
        word = re.compile(rf"(?<![\w./-]){re.escape(name)}(?![\w./-])")
        are_expected = []
        for script in scripts:
            commands, lenient, _ = _parse(script)
            for index, command in enumerate(commands):
                text = script[command.start : command.end]
                if word.search(text) and not command.keyword:
                    has_own_test = re.search(r"\|\||\bif\b", text)  # as inside `sh -c '...'`
                    are_expected.append(command.is_tested or index in lenient or has_own_test)
        if not all(are_expected) or (unless_expected and not are_expected):
            return str(name)
    return ""


def has_pipelines(script: str) -> bool:
    """Returns whether `watched` would add a trap to this script."""
    return any(command.is_piped and not command.is_tested for command in _parse(script).commands)


def stops_at_failures(file_text: str) -> bool:
    """Returns whether a script file turns on the shell's `-e`.

    A file that does not has chosen to ignore failures, so its pipelines get no traps.
    """
    return bool(re.search(r"(?m)\A#!.*sh -\w*e|^set (?:\S+ )*?-(?:o errexit|\w*e)", file_text))


def unwatched_reason(script: str) -> str:
    """Returns why this script's pipelines cannot get traps, or "" if they can or it has none."""
    return _parse(script).problem if "|" in script else ""


@functools.lru_cache(maxsize=256)
def _parse(script: str) -> _ParsedScript:
    commands, _, _, problem = shell.scan(script)
    # If the script tests a call of a function, it expects that the commands inside may fail too.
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
    return _ParsedScript(commands, lenient, problem)


def _accepted_statuses(command: ShellCommand) -> tuple[int, ...]:
    """Returns the exit statuses that are no failure for this command in a pipeline."""
    names = (word.rpartition("/")[2] for word in command.words)
    program = next((name for name in names if name not in _PREFIXES), "")
    normal = _NORMAL_FOR_TIMEOUT if program == "timeout" else _NORMAL_STATUSES.get(program, ())
    return (0, _SIGPIPE, *normal, *(_STOPPED if command.is_background else ()))
