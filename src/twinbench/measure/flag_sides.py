"""Sides that flags name: folders, commits, the values of a sweep, and commands."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.model import flags, sweep
from twinbench.model.choice import Choice
from twinbench.model.sides import SideRequest
from twinbench.model.suite import Selection
from twinbench.model.work import Work
from twinbench.sources import work as work_source
from twinbench.sources.commits import Repository
from twinbench.store.workspace import Workspace

WORKING_TREE = "."


def of(
    choice: Choice,
    typed: list[SideRequest],
    suite: Selection,
    workspace: Workspace,
    packed_commits: Sequence[Work] = (),
) -> list[SideRequest]:
    """Every combination of the `typed` sides with those of the flags."""
    sweeps = [_sweep(text, typed, suite) for text in choice.vary]
    if len({(*one[0].vm, *one[0].env) for one in sweeps}) < len(sweeps):
        raise TwinbenchError("--vary names a key twice", "Give all of its values in one --vary.")
    count = len(typed) * (len(choice.git) or len(choice.work) or 1)
    for variants in sweeps:
        count *= len(variants)
    if choice.are_commands_sides:
        sweeps.append(_commands(choice))
        count *= len(choice.commands)
    if count > limits.SIDES:
        raise TwinbenchError(
            f"that makes {count} sides, and the limit is {limits.SIDES}",
            "Give fewer values, or compare them in several runs.",
        )
    found = with_copies(choice, typed, workspace, packed_commits)
    for variants in sweeps:
        found = crossed(found, variants)
    return found


def repository(choice: Choice, workspace: Workspace, subfolder: str | None = None) -> Repository:
    return Repository(Path(choice.work[0] if choice.work else "."), workspace, subfolder)


def pack_commits(choice: Choice, workspace: Workspace, subfolder: str | None = None) -> list[Work]:
    """Returns a copy for each --git, in order. A dry run only checks the refs, and gets none."""
    source = repository(choice, workspace, subfolder)
    commits = [None if ref == WORKING_TREE else source.commit(ref) for ref in choice.git]
    if workspace.is_dry:
        return []
    return [source.pack(commit) if commit else source.pack_working_tree() for commit in commits]


def distinct(names: Iterable[str]) -> list[str]:
    """As labels. One that comes twice, perhaps to see the noise, gets a number."""
    seen: Counter[str] = Counter()
    found = []
    for name in map(work_source.as_label, names):
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found


def crossed(sides: Sequence[SideRequest], variants: Sequence[SideRequest]) -> list[SideRequest]:
    """What does not tell the sides apart is left out of their names."""
    pairs = [(side, variant) for side in sides for variant in variants]
    names = distinct(
        f"{side.name if len(sides) > 1 else ''} {variant.name}"
        if len(variants) > 1
        else side.name or variant.name
        for side, variant in pairs
    )
    return [
        msgspec.structs.replace(
            side,
            name=name,
            vm=side.vm | variant.vm,
            env=side.env | variant.env,
            work=variant.work or side.work,
            command=variant.command,
        )
        for name, (side, variant) in zip(names, pairs, strict=True)
    ]


def with_copies(
    choice: Choice,
    typed: list[SideRequest],
    workspace: Workspace,
    packed_commits: Sequence[Work] = (),
) -> list[SideRequest]:
    """Returns the sides with the work that --git or --work names.

    A caller that has already called `pack_commits` passes its result as `packed_commits`.
    """
    if not choice.git:
        return _with_folders(choice, typed)
    if any(side.work for side in typed):
        raise TwinbenchError(
            "a side sets its own `work`, and so does --git", "Remove `work` from the sides file."
        )
    copies = packed_commits or pack_commits(choice, workspace)
    named = itertools.zip_longest(distinct(choice.git), copies)
    return crossed(typed, [SideRequest(name=name, work=copy) for name, copy in named])


def _with_folders(choice: Choice, typed: list[SideRequest]) -> list[SideRequest]:
    """Several folders are the sides. A single one is for each side that has none."""
    folders = [] if choice.commits else [Path(name) for name in choice.work]
    if len(folders) > 1:
        named = zip(distinct(_path_ends(folders)), folders, strict=True)
        return [SideRequest(name=name, work=folder) for name, folder in named]
    if folders and all(item.work for item in typed):
        raise TwinbenchError(
            "every side sets its own `work`, so --work would not be used",
            "Leave out --work, or remove `work` from the sides file.",
        )
    shared = folders[0] if folders else None
    return [msgspec.structs.replace(item, work=item.work or shared) for item in typed]


def _path_ends(folders: Sequence[Path]) -> list[str]:
    """As much of the end of each path as tells the folders apart."""
    paths = [Path(os.path.abspath(folder)).parts[1:] for folder in folders]
    depth = 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(path[-depth:]) for path in paths]


def _sweep(text: str, typed: Sequence[SideRequest], suite: Selection) -> list[SideRequest]:
    variants = flags.convert("vary", text, sweep.variants) or []
    scripts = "\n".join(f"{b.build} {b.prepare} {b.before} {b.run}" for b in suite.benchmarks)
    flags.convert("vary", text, lambda text: sweep.refuse_misspelt(text, scripts))
    [key] = [*variants[0].vm, *variants[0].env]
    setters = [f"the benchmark {item.name}" for item in suite.benchmarks if key in item.sizes]
    setters += [f"side '{side.name}'" for side in typed if key in side.vm | side.env]
    if setters:
        raise TwinbenchError(
            f"--vary: {setters[0]} sets {key} itself", "Remove it there, or vary another key."
        )
    return variants


def _commands(choice: Choice) -> list[SideRequest]:
    named = zip(distinct(choice.names or choice.commands), choice.commands, strict=True)
    return [SideRequest(name=name, command=command) for name, command in named]
