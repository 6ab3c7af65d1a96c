"""Sides that flags name: folders, commits, the values of a sweep, and commands."""

import difflib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.core import limits
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.model import flags, shell, sides, values, vm
from twinbench.model.options import BenchOptions
from twinbench.model.sides import SideRequest
from twinbench.model.suite import COMMAND, DEFAULT_WARMUP, Benchmark, Selection, Suite
from twinbench.model.work import Work
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace
from twinbench.work.commits import Repository
from twinbench.work.copies import as_label, count_files, listed

# --------------------------------------------------------------------------------------------------
# `--vary KEY=A,B,C`: a side for each value of a `vm` key or a variable.
#
# The values become the sides' names. So they are public, and are never masked.


_FORM = "Write it like processors=1,2,4 or GOGC=50,100,400."


def sweep_sides(text: str) -> list[SideRequest]:
    typed, has_values, listed = (part.strip() for part in text.partition("="))
    words = [word.strip() for word in listed.split(",")]
    if not (typed and has_values) or len(words) < 2 or "" in words:
        raise BadValueError(f"{text!r} is not a key with two or more values", _FORM)
    if any("，" in word for word in words):
        raise BadValueError(f"{text!r} has a full-width comma", "Use a plain ','.")
    found = [_variant(typed, word) for word in words]
    if len({(*one.vm.values(), *one.env.values()) for one in found}) < len(found):
        raise BadValueError(f"{text!r} has a value twice", "Give each value once.")
    return found


def _variant(typed: str, word: str) -> SideRequest:
    key = typed.removeprefix("vm.")
    if key in vm.KEYS:
        return SideRequest(name=values.label(f"{typed}={word}"), vm={key: vm.KEYS[key](word)})
    variable = sides.variable(typed.removeprefix("env."))
    return SideRequest(name=values.label(f"{typed}={word}"), env={variable: word})


def refuse_misspelt_sweep(text: str, scripts: str) -> None:
    """A misspelt `vm` key would be a variable that nothing reads, and all sides the same."""
    key = text.partition("=")[0].strip()
    if key in vm.KEYS or key.isupper() or "." in key or re.search(rf"\${{?{key}\b", scripts):
        return
    if nearest := difflib.get_close_matches(key.lower(), vm.KEYS, n=1, cutoff=0.8):
        raise BadValueError(
            f"{key} is no `vm` key",
            f"Did you mean '{nearest[0]}'? For a variable, write env.{key}.",
        )


# --------------------------------------------------------------------------------------------------
# Sides that flags name: folders, commits, the values of a sweep, and commands.


WORKING_TREE = "."


def sides_from_flags(
    options: BenchOptions,
    typed: list[SideRequest],
    suite: Selection,
    workspace: Workspace,
    packed_commits: Sequence[Work] = (),
) -> list[SideRequest]:
    """Every combination of the `typed` sides with those of the flags."""
    sweeps = [_sweep(text, typed, suite) for text in options.vary]
    if len({(*one[0].vm, *one[0].env) for one in sweeps}) < len(sweeps):
        raise TwinbenchError("--vary names a key twice", "Give all of its values in one --vary.")
    count = len(typed) * (len(options.git) or len(options.work) or 1)
    for variants in sweeps:
        count *= len(variants)
    if options.are_commands_sides:
        sweeps.append(_commands(options))
        count *= len(options.commands)
    if count > limits.SIDES:
        raise TwinbenchError(
            f"that makes {count} sides, and the limit is {limits.SIDES}",
            "Give fewer values, or compare them in several runs.",
        )
    found = with_copies(options, typed, workspace, packed_commits)
    for variants in sweeps:
        found = crossed(found, variants)
    return found


def repository(
    options: BenchOptions, workspace: Workspace, subfolder: str | None = None
) -> Repository:
    return Repository(Path(options.work[0] if options.work else "."), workspace, subfolder)


def pack_commits(
    options: BenchOptions, workspace: Workspace, subfolder: str | None = None
) -> list[Work]:
    """Returns a copy for each --git, in order. A dry run only checks the refs, and gets none."""
    source = repository(options, workspace, subfolder)
    commits = [None if ref == WORKING_TREE else source.commit(ref) for ref in options.git]
    if workspace.is_dry:
        return []
    return [source.pack(commit) if commit else source.pack_working_tree() for commit in commits]


def distinct(names: Iterable[str]) -> list[str]:
    """As labels. One that comes twice, perhaps to see the noise, gets a number."""
    seen: Counter[str] = Counter()
    found = []
    for name in map(as_label, names):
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
    options: BenchOptions,
    typed: list[SideRequest],
    workspace: Workspace,
    packed_commits: Sequence[Work] = (),
) -> list[SideRequest]:
    """Returns the sides with the work that --git or --work names.

    A caller that has already called `pack_commits` passes its result as `packed_commits`.
    """
    if not options.git:
        return _with_folders(options, typed)
    if any(side.work for side in typed):
        raise TwinbenchError(
            "a side sets its own `work`, and so does --git", "Remove `work` from the sides file."
        )
    copies = packed_commits or pack_commits(options, workspace)
    named = itertools.zip_longest(distinct(options.git), copies)
    return crossed(typed, [SideRequest(name=name, work=copy) for name, copy in named])


def _with_folders(options: BenchOptions, typed: list[SideRequest]) -> list[SideRequest]:
    """Several folders are the sides. A single one is for each side that has none."""
    folders = [] if options.commits else [Path(name) for name in options.work]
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
    variants = flags.convert("vary", text, sweep_sides) or []
    scripts = "\n".join(f"{b.build} {b.prepare} {b.before} {b.run}" for b in suite.benchmarks)
    flags.convert("vary", text, lambda text: refuse_misspelt_sweep(text, scripts))
    [key] = [*variants[0].vm, *variants[0].env]
    setters = [f"the benchmark {item.name}" for item in suite.benchmarks if key in item.sizes]
    setters += [f"side '{side.name}'" for side in typed if key in side.vm | side.env]
    if setters:
        raise TwinbenchError(
            f"--vary: {setters[0]} sets {key} itself", "Remove it there, or vary another key."
        )
    return variants


def _commands(options: BenchOptions) -> list[SideRequest]:
    named = zip(distinct(options.names or options.commands), options.commands, strict=True)
    return [SideRequest(name=name, command=command) for name, command in named]


# --------------------------------------------------------------------------------------------------
# `--command`, `--before` and `--build`: a suite with no YAML, and the work that it runs in.


_CALLS_MAKE = re.compile(r"(^|[;&|(\n])\s*(\w+=\S*\s+)*make(\s|[;&|)]|$)")


def suite(options: BenchOptions) -> Suite | None:
    """Commands that are the sides share one row, and each side runs its own."""
    if not options.commands:
        if options.before:
            raise TwinbenchError("--before needs --command", "In a suite, use the key `before`.")
        if options.read:
            raise TwinbenchError("--read needs --command", "In a suite, use `read: {file: FILE}`.")
        return None
    rows = {COMMAND: "\n".join(options.commands)}
    if not options.are_commands_sides and (options.names or options.commands[1:]):
        names = distinct(options.names or options.commands)
        rows = dict(zip(names, options.commands, strict=True))
    # An image may have no make, and this way that is said before anything is measured.
    scripts = *options.commands, options.before, options.build
    needs = ("make",) if any(map(_CALLS_MAKE.search, scripts)) else ()
    items = tuple(
        Benchmark(
            name=name,
            run=run,
            before=options.before,
            results_file=options.read,
            warmup=DEFAULT_WARMUP,
            timeout=3600,
            needs=needs,
            may_take_more=True,
        )
        for name, run in rows.items()
    )
    return Suite(name=COMMAND, standard=items, quick=items)


def with_build(selection: Selection, options: BenchOptions) -> Selection:
    """--build is for each benchmark that has no `build` of its own, and --warmup for all."""
    items = (
        msgspec.structs.replace(b, build=b.build or options.build) for b in selection.benchmarks
    )
    warmed = (
        item if options.warmup is None else item.with_warmup(options.warmup) for item in items
    )
    return msgspec.structs.replace(selection, benchmarks=tuple(warmed))


def refuse_placeholders(sides: Sequence[SideRequest], selection: Selection) -> None:
    """For a variable of a side or a benchmark that a script names as hyperfine would."""
    for side, item in itertools.product(sides, selection.benchmarks):
        scripts = item.build, item.prepare, item.ready, item.before, side.command or item.run
        try:
            shell.refuse_placeholders("\n".join(scripts), [*side.env, *item.sizes], side.vm)
        except BadValueError as error:
            raise TwinbenchError(error.message, error.hint) from None


def with_authors_work(requests: list[SideRequest], authors_runs: list[Run]) -> list[SideRequest]:
    """Sides of our own run in the work of a bundle's author, unless they name other work."""
    works = {side.work for run in authors_runs[-1:] for side in run.plan.sides}
    if not works or all(item.work for item in requests):
        return requests
    if len(works) > 1:
        raise TwinbenchError(
            "the bundle's sides differ in their work, so it is not clear which to use",
            "Leave out --sides and --vm to repeat them, or name a folder with --work.",
        )
    [theirs] = works
    return [msgspec.structs.replace(item, work=item.work or theirs) for item in requests]


def preview(
    requests: Sequence[SideRequest], selection: Selection, workspace: Workspace
) -> Iterator[str]:
    """Describes each folder that a run would copy, and refuses what packing would refuse."""
    folders = (side.work or item.work_folder for side in requests for item in selection.benchmarks)
    for folder in dict.fromkeys(folders):
        if isinstance(folder, Path):
            count = count_files(listed(folder, workspace))
            yield f"{folder} ({count} file(s))"
