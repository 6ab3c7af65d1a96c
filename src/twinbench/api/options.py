"""Checks the keywords of a call, each by its declaration in `model/options.py`, and together."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from twinbench import backends, report
from twinbench.core.errors import TwinbenchError
from twinbench.model import flags
from twinbench.model.options import BenchOptions, Limits, flags_for

# For the signatures of the Python functions. Where a flag may be repeated, one value will also do.
Name = str | Path
Names = Name | Iterable[Name] | None
Texts = str | Iterable[str] | None


class Keywords:
    """The keywords of one call, from which checked values are read.

    A function passes `locals()` in its first statement, when that holds its parameters alone.
    """

    def __init__(self, command: str, given: Mapping[str, object]) -> None:
        self._given = dict(given)
        self._flags = {
            name: flag
            for name, flag in flags_for(command).items()
            if (flag.keyword or name) in given
        }

    def __getitem__(self, name: str) -> Any:
        """Returns the checked value of the flag with this name."""
        flag = self._flags[name]
        keyword = flag.keyword or name
        return flag.type.parse(keyword, self._given[keyword])

    def options(self) -> BenchOptions:
        """Returns what to measure. Refuses flags that do not go together."""
        fields: dict[str, Any] = {}
        for name, flag in self._flags.items():
            if flag.option:  # --profile and --no-profile share a field, so keep an earlier value
                fields[flag.option] = fields.get(flag.option) or self[name]
        names_releases = fields.get("releases") or fields.get("wsl_versions")
        fields["backend"] = self.backend() or ("wsl" if names_releases else "")
        flags.exclusive(
            profile=self._given.get("profile"), no_profile=self._given.get("no_profile")
        )
        options = BenchOptions(**fields)
        _refuse_conflicts(options)
        return options

    def limits(self) -> Limits:
        """Returns how long to measure. A time cannot be combined with a number of rounds."""
        given = self._given
        flags.exclusive(time=given.get("time"), rounds=given.get("rounds"))
        flags.exclusive(time=given.get("time"), max_rounds=given.get("max_rounds"))
        return Limits(
            **{flag.limit: self[name] for name, flag in self._flags.items() if flag.limit}
        )

    def backend(self) -> str | None:
        """Returns the name of the backend that was given, or None."""
        return flags.choice("backend", self._given.get("backend"), backends.REGISTRY)

    def output_format(self, known: Sequence[str]) -> str:
        """Returns the format that --format names, or else the one that --output's name suggests."""
        suggested = report.format_for(self["output"])
        named = flags.choice("format", self["format"], known)
        return named or (suggested if suggested in known else "text")


def _refuse_conflicts(options: BenchOptions) -> None:
    flags.exclusive(env=options.env, bundle=options.bundle)
    flags.exclusive(command=options.commands, suite=options.suite)
    flags.exclusive(go_bench=options.go_bench, command=options.commands)
    flags.exclusive(go_bench=options.go_bench, suite=options.suite)
    flags.exclusive(go_bench=options.go_bench, same_output=options.same_output)
    releases = options.releases or options.wsl_versions
    flags.exclusive(wsl=releases, sides=options.sides)
    flags.exclusive(wsl=releases, backend=options.backend != "wsl")
    flags.exclusive(wsl=releases, vm=options.vm_current)
    flags.exclusive(git=options.commits, wsl=options.releases)
    flags.exclusive(git=options.commits, sides=options.sides)
    if "" in options.work:
        raise TwinbenchError("--work is empty", "Name a folder; '.' is the current one.")
    if len(options.work) > 1 and (options.git or options.commits):
        raise TwinbenchError(
            "with --git, --work says where the repository is, so it can be given only once",
            "Give one folder.",
        )
    if len(options.work) > 1 and (options.sides or options.label):
        raise TwinbenchError(
            "several --work folders are the sides, so they do not go with "
            + ("--sides" if options.sides else "--label"),
            "For other names or more settings, give each side of a sides file its `work`.",
        )
    if options.names and not len(options.commands) == len(options.names) == len({*options.names}):
        raise TwinbenchError(
            "--name must be given once for each --command",
            "Give each command a name of its own, in the same order.",
        )
