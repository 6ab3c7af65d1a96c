"""Turns a function into a command, and gives it a terminal, error handling, Ctrl-C and --dry.

Commands behave the same whether `invoke` or `twinbench` runs them.
"""

import functools
import inspect
import os
import re
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from twinbench import backends
from twinbench.core import command_line, process
from twinbench.core.errors import DryRunEnd, TwinbenchError
from twinbench.tasks.console import Console, guarding_streams

if TYPE_CHECKING:
    from twinbench.store.workspace import Workspace

# Exit statuses. DIFFERENT means that a check ran well and found a difference.
FAILED, DIFFERENT, INTERRUPTED = 2, 3, 130


def command(body: Callable[..., int | None]) -> "Task[Any]":
    """Makes an Invoke task of a function that takes an Invocation and then the command's flags.

    Each flag must be declared in `model/options.py`. The function returns the exit status, or None
    for success.
    """
    parameters = inspect.signature(body).parameters
    names = list(parameters)[1:]

    @functools.wraps(body)
    def run(context: Context, **given: Any) -> None:
        if status := _guarded(body, given, dry=bool(context.config.run.dry)):
            raise Exit(code=status)

    return _Command(
        run,
        auto_shortflags=False,
        optional=[name for name in names if name == "resume"],  # its value may be left out
        iterable=[name for name in names if parameters[name].annotation == list[str] | None],
    )


def help_text(command_name: str, flag_name: str) -> str:
    """Returns what the `--help` of a command says about one of its flags."""
    from twinbench.model.options import flags_for

    flag = flags_for(command_name)[flag_name]
    return flag.help_in.get(command_name, flag.help).replace("{backends}", backends.HELP)


class Invocation:
    """What a command works with while it runs: its flags, the terminal and the workspace."""

    def __init__(
        self, keywords: dict[str, Any], console: "Console", workspace: "Workspace"
    ) -> None:
        # The flags, as the keywords of the Python function that the command calls.
        self.keywords: dict[str, Any] = keywords | {"reporter": console}
        self.console = console
        self.dry = console.is_dry
        self.workspace = workspace

    def would(self, action: str) -> bool:
        """Under --dry, says what would be done and returns True."""
        if self.dry:
            self.console.note(f"--dry: would {action}. Nothing was changed.")
        return self.dry


class _CompletingConsole(Console):
    """A console that completes the commands in its notes, so that the user can paste them."""

    def __init__(self, env: str | None, *, is_dry: bool) -> None:
        super().__init__(is_dry=is_dry)
        self._env = env

    def note(self, message: str) -> None:
        super().note(command_line.completed(message, self._env))


class _Command(Task[Any]):
    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        """Returns the flags for Invoke's parser, which asks every command for them at each start.

        The declarations are slow to import, so the flags get their help texts only if the command
        line asks for the help of this command.
        """
        arguments = super().get_arguments(ignore_unknown_help)
        name, words = self.name.replace("_", "-"), sys.argv[1:]
        is_named = any(word.endswith(name) for word in words)  # also as in --help=bench
        if is_named and any(re.match(r"--help|-\w*h", word) for word in words):
            for argument in arguments:
                argument.help = help_text(name, str(argument.name))
        # Invoke requires every positional argument. So the NAME of `init`, which may be left out,
        # is positional only if such a word was typed.
        later = sys.argv[sys.argv.index(self.name) + 1 :] if self.name in sys.argv else []
        for argument in arguments:
            if (self.name, argument.name) == ("init", "name"):
                argument.positional = any(not word.startswith("-") for word in later)
        return arguments


def _guarded(body: Callable[..., int | None], given: dict[str, Any], *, dry: bool) -> int:
    """Runs a command in an open workspace. Prints any error, and returns the exit status."""
    # Invoke stops Python from caching bytecode, so our modules would be compiled at every start.
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE")) or dry
    console: Console = _CompletingConsole(given.get("env"), is_dry=dry)
    if given.get("boot"):  # that output is for the public, and a completed command may hold a path
        console = Console(is_dry=dry)
    command_name = body.__name__.replace("_", "-")
    try:
        with guarding_streams(), process.handling([signal.SIGINT], signal.default_int_handler):
            _refuse_short_flags(command_name, given)
            from twinbench.api.session import opened
            from twinbench.model.options import flags_for

            declared = flags_for(command_name)
            keywords = {declared[name].keyword or name: value for name, value in given.items()}
            mirror, offline, yes = (given.get(name) for name in ("mirror", "offline", "yes"))
            with opened(console, mirror, offline=bool(offline), yes=bool(yes)) as workspace:
                invocation = Invocation(keywords, console, workspace)
                try:
                    return body(invocation, **given) or 0
                except DryRunEnd as end:
                    invocation.would(end.action)
                    return 0
    except KeyboardInterrupt:
        console.note("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # whoever read our output has had enough
        return FAILED
    except TwinbenchError as error:
        console.note(f"error: {error.message}\n{error.hint}".rstrip())
        return FAILED


def _refuse_short_flags(name: str, given: dict[str, Any]) -> None:
    """Refuses a flag with one dash, which Invoke would silently take as one of its own.

    For example, in `bench -r 5` it would be Invoke's --search-root. Only -R is let through, because
    that is the short form of --dry.
    """
    for word in sys.argv[sys.argv.index(name) :] if name in sys.argv else ():
        if re.match(r"-[a-zA-QS-Z]", word) and word not in given.values():
            raise TwinbenchError(
                f"{word}: twinbench has long flags only", f"See `twinbench {name} --help`."
            )
