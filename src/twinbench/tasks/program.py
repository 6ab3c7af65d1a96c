"""The `twinbench` script: Invoke runs the commands, with help and error messages of our own."""

import inspect
import re
import sys
import textwrap

from invoke.exceptions import Exit, ParseError
from invoke.program import Program

from twinbench import __version__
from twinbench.core.errors import suggest
from twinbench.tasks import ns
from twinbench.tasks.console import guarding_streams
from twinbench.tasks.wrapper import FAILED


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
        print("\n`twinbench COMMAND --help` shows its flags; `twinbench --version` the version.")

    def print_task_help(self, name: str) -> None:
        rows = [
            (
                f"--{flag.names[0].replace('_', '-')}{' VALUE' if flag.takes_value else ''}",
                flag.help or "",
            )
            for flag in ns[name].get_arguments()
        ]
        print(f"Usage: twinbench {name} [FLAGS]\n\n{inspect.getdoc(ns[name])}\n")
        print(_columns([*rows, ("--dry", "Change nothing.")]))

    def parse_core(self, argv: list[str] | None) -> None:
        """Refuses a flag before the command, which Invoke would take as one of its own."""
        if len(sys.argv) > 1 and re.match(r"-(?!h$|-help$|-version$|-dry$|-list$)", sys.argv[1]):
            raise Exit(
                f"error: the command comes before {sys.argv[1]}\nSee `twinbench --help`.", FAILED
            )
        super().parse_core(argv)

    def parse_tasks(self) -> None:
        """Rewords the errors of Invoke's parser, and suggests the nearest flag or command."""
        try:
            super().parse_tasks()
        except ParseError as error:
            command = next((word for word in sys.argv[1:] if word in ns.tasks), None)
            word = re.search(r"No idea what '(.*)' is", str(error))
            if word is None:
                raise Exit(f"error: {error}\nSee `twinbench {command} --help`.", FAILED) from None
            known = self.parser.contexts[command].flags if command else ns.tasks
            what = f"a flag of {command}, or it is given twice" if command else "a command"
            raise Exit(
                f"error: '{word[1]}' is not {what}\n{suggest(word[1], known)}", FAILED
            ) from None


def _columns(rows: list[tuple[str, str]]) -> str:
    """Returns the rows as two columns of text, of which the second is wrapped."""
    room = max(len(left) for left, _ in rows) + 4
    return "\n".join(
        textwrap.fill(
            text, 100, initial_indent=f"  {left}".ljust(room), subsequent_indent=" " * room
        )
        for left, text in rows
    )
