"""From a call's keywords, which may be anything, to typed values. Nothing else reads them."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from twinbench import backends, report
from twinbench.core.errors import TwinbenchError
from twinbench.model import flags, masking, shell, values
from twinbench.model.options import BenchOptions, Limits
from twinbench.model.suite import results_file

Name = str | Path
Names = Name | Iterable[Name] | None
Texts = str | Iterable[str] | None


def name(keyword: str, given: object) -> str:
    """Empty if it was not given."""
    with contextlib.suppress(UnicodeError):
        if given is None or (isinstance(given, str | Path) and b"\0" not in os.fsencode(given)):
            return str(given or "")
    raise TwinbenchError(f"{keyword}: {given!r} is not a name", "Give a str or a pathlib.Path.")


def names(keyword: str, given: object) -> list[str]:
    """The values of a flag that can be repeated. One value is a list of one."""
    return [name(keyword, one) for one in _several(given)]


def _several(given: object) -> list[object]:
    """None among them is wrapped, so that it is refused and not taken as "not given"."""
    if given is None:
        return []
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [[one] if one is None else one for one in several]


def folder(keyword: str, given: object) -> Path:
    return Path(name(keyword, [given] if given is None else given))


def prefixes(only: object) -> tuple[str, ...]:
    parts = (part.strip() for text in names("only", only) for part in text.split(","))
    return tuple(filter(None, parts))


def output_format(given: object, output: str, known: Sequence[str]) -> str:
    """As named, or else as the name of the output suggests."""
    suggested = report.format_for(output)
    return flags.choice("format", given, known) or (suggested if suggested in known else "text")


def limits(
    *,
    rounds: object = None,
    max_rounds: object = None,
    time: object = None,
    threshold: object = None,
    least_rounds: int = 1,
) -> Limits:
    flags.exclusive(time=time, rounds=rounds)
    flags.exclusive(time=time, **{"max-rounds": max_rounds})
    return Limits(
        rounds=flags.rounds("rounds", rounds, least_rounds),
        max_rounds=flags.rounds("max-rounds", max_rounds),
        seconds=flags.seconds("time", time),
        threshold=flags.threshold(threshold),
    )


def choice(
    *,
    env: object = None,
    bundle: object = None,
    suite: object = None,
    command: object = None,
    command_names: object = None,
    build: object = None,
    before: object = None,
    warmup: object = None,
    read: object = None,
    only: object = None,
    quick: object = False,
    sides: object = None,
    work: object = None,
    git: object = None,
    commits: object = None,
    vary: object = None,
    same_output: object = False,
    wsl: object = None,
    backend: object = None,
    label: object = None,
    vm: object = None,
    profile: object = None,
    no_profile: object = False,
) -> BenchOptions:
    chosen = BenchOptions(
        env=name("env", env),
        bundle=name("bundle", bundle),
        suite=name("suite", suite),
        commands=tuple(_script("command", one) for one in _several(command)),
        names=tuple(
            flags.convert("name", n, values.label) or "" for n in names("name", command_names)
        ),
        build=_script("build", build),
        git=tuple(names("git", git)),
        commits="" if commits is None else name("git", commits) or " ",
        vary=tuple(names("vary", vary)),
        same_output=bool(same_output),
        before=_script("before", before),
        warmup=flags.convert("warmup", warmup, lambda text: values.integer(text, 0, 1000)),
        read=flags.convert("read", read, results_file) or "",
        only=prefixes(only),
        quick=bool(quick),
        sides=name("sides", sides),
        work=tuple(map(os.path.expanduser, names("work", work))),
        releases="" if wsl is None else str(wsl) or " ",
        backend=flags.choice("backend", backend, backends.REGISTRY)
        or ("" if wsl is None else "wsl"),
        label=flags.convert("label", label, values.label) or "",
        vm_current=bool(flags.choice("vm", vm, ["current"])),
        profile="yes" if profile else "no" if no_profile or profile is False else "",
    )
    flags.exclusive(profile=profile, **{"no-profile": no_profile})
    flags.exclusive(env=chosen.env, bundle=chosen.bundle)
    flags.exclusive(command=chosen.commands, suite=chosen.suite)
    flags.exclusive(wsl=chosen.releases, sides=chosen.sides)
    flags.exclusive(wsl=chosen.releases, backend=chosen.backend != "wsl")
    flags.exclusive(git=chosen.commits, wsl=chosen.releases)
    flags.exclusive(git=chosen.commits, sides=chosen.sides)
    _check_work(chosen)
    if chosen.names and not len(chosen.commands) == len(chosen.names) == len({*chosen.names}):
        raise TwinbenchError(
            "--name must be given once for each --command",
            "Give each command a name of its own, in the same order.",
        )
    return chosen


def _check_work(chosen: BenchOptions) -> None:
    if "" in chosen.work:
        raise TwinbenchError("--work is empty", "Name a folder; '.' is the current one.")
    if chosen.work[1:] and (chosen.git or chosen.commits):
        raise TwinbenchError("with --git, --work names the repository", "Give one folder.")
    if len(chosen.work) > 1 and (chosen.sides or chosen.label):
        raise TwinbenchError(
            "several --work folders are the sides, so they do not go with "
            + ("--sides" if chosen.sides else "--label"),
            "For other names or more settings, give each side of a sides file its `work`.",
        )


def _script(flag: str, given: object) -> str:
    if given is None:
        return ""
    if not isinstance(given, str) or not given.strip() or re.search(r"[\0\ud800-\udfff]", given):
        raise TwinbenchError(
            f"--{flag}: {given!r} is not a command", "Give shell text in quotes, like 'make -j2'."
        )
    script = flags.convert(flag, given.replace("\r\n", "\n").strip(), shell.checked)
    return masking.masked_command(script or "")
