"""The `twinbench` script: Invoke runs the commands, with help and error messages of our own."""

import inspect
import itertools
import re
import shutil
import sys
import textwrap

from invoke.exceptions import Exit, ParseError
from invoke.program import Program

from twinbench import __version__
from twinbench.core import command_line
from twinbench.core.errors import suggest
from twinbench.tasks import ns
from twinbench.tasks.console import guarding_streams
from twinbench.tasks.wrapper import FAILED

# The help follows the terminal's width, but longer lines than this are hard to read.
_WIDEST = 100


def main() -> None:
    """Runs the command in `sys.argv`."""
    program = _Twinbench(version=__version__, namespace=ns, name="twinbench", binary="twinbench")
    try:
        with guarding_streams():
            program.run()
    except OSError:  # the help could not be written; each command handles its own errors
        sys.exit(FAILED)


class _Twinbench(Program):
    def print_help(self) -> None:
        summaries = [
            (name, (inspect.getdoc(task) or "").partition("\n")[0])
            for name, task in ns.tasks.items()
        ]
        print("Usage: twinbench COMMAND [FLAGS]\n\nIs B faster than A on this machine?\n")
        print(_columns(summaries))
        print("\nFor the flags of a command, run `twinbench COMMAND --help`.")
        print("For the version, run `twinbench --version`.")

    def print_task_help(self, name: str) -> None:
        rows = [
            (
                f"--{flag.names[0].replace('_', '-')}{' VALUE' if flag.takes_value else ''}",
                flag.help or "",
            )
            for flag in ns[name].get_arguments()
        ]
        print(f"Usage: twinbench {name} [FLAGS]\n")
        for paragraph in (inspect.getdoc(ns[name]) or "").split("\n\n"):
            is_example = paragraph.startswith("Example:")  # a command must stay on one line
            print(paragraph if is_example else _wrapped(paragraph), end="\n\n")
        print(_columns([*rows, ("--dry", "Say what would be done, and change nothing.")]))

    def parse_core(self, argv: list[str] | None) -> None:
        """Refuses a flag before the command, which Invoke would take as one of its own."""
        if len(sys.argv) > 1 and re.match(r"-(?!h$|-help$|-version$|-dry$|-list$)", sys.argv[1]):
            raise _refusal(f"the command comes before {sys.argv[1]}", "See `twinbench --help`.")
        super().parse_core(argv)

    def parse_tasks(self) -> None:
        """Rewords the errors of Invoke's parser, and suggests the nearest flag or command."""
        try:
            super().parse_tasks()
        except ParseError as error:
            raise _refusal(*self._explained(str(error))) from None

    def _explained(self, error: str) -> tuple[str, str]:
        """Returns the cause and the hint for an error of Invoke's parser."""
        typed = sys.argv[1:]
        command = next((word for word in typed if word in ns.tasks), None)
        see_help = f"See `twinbench {command} --help`." if command else "See `twinbench --help`."
        if flag := re.search(r"Flag <Argument: (\w+).* needed value", error):
            return f"--{flag[1].replace('_', '-')} needs a value", see_help
        if not (unknown := re.search(r"No idea what '(.*)' is", error)):
            return error, see_help
        word = unknown[1]
        if not command:
            hint = see_help if word == "help" else suggest(word, ns.tasks)
            return f"'{word}' is not a command", hint
        known = self.parser.contexts[command].flags
        if word.startswith("-"):
            return f"'{word}' is not a flag of {command}", suggest(word, known)
        words = [
            part for one in typed for part in (one.split("=", 1) if one[:2] == "--" else [one])
        ]
        for before, value in itertools.pairwise(words):
            if value == word and before in known and words.count(before) > 1:
                return f"{before} is given twice", "Give it once."
        hint = "Put a flag before each value, and quotes around a value that has spaces."
        return f"'{word}' belongs to no flag", f"{hint} {see_help}"


def _refusal(cause: str, hint: str) -> Exit:
    return Exit(f"error: {cause}\n{command_line.completed(hint, None)}", FAILED)


def _wrapped(text: str, first: str = "") -> str:
    """Returns text that fits the terminal. It begins with `first`, and stays to the right of it."""
    return textwrap.fill(
        text,
        max(min(shutil.get_terminal_size().columns, _WIDEST), len(first) + 30),
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_on_hyphens=False,
    )


def _columns(rows: list[tuple[str, str]]) -> str:
    """Returns the rows as two columns of text, of which the second is wrapped."""
    room = max(len(left) for left, _ in rows) + 4
    return "\n".join(_wrapped(text, f"  {left}".ljust(room)) for left, text in rows)
