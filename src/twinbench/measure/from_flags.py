"""Makes sides and a suite from flags, for a comparison that needs no YAML file.

`sides_from_flags` makes sides of folders (--work), commits (--git), the values of a sweep (--vary)
and commands (--command). `suite_from_commands` makes the benchmarks that time the commands.
"""

import difflib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench.core import limits
from twinbench.core.english import counted
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.measure import go_bench
from twinbench.model import flags, shell, sides, values, vm
from twinbench.model.options import BenchOptions
from twinbench.model.sides import SideRequest
from twinbench.model.suite import COMMAND, DEFAULT_WARMUP, Benchmark, Selection, Suite
from twinbench.model.work import Commit, Work
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace
from twinbench.work import timeline
from twinbench.work.commits import Repository
from twinbench.work.copies import as_label, count_files, list_folder

_LONGEST_TITLE = 100  # of a commit in a report; `values.label` allows no more than 200 characters
_WORKING_TREE = "."  # the value of --git that means the files as they are now
_SWEEP_HINT = "Write it like processors=1,2,4 or GOGC=50,100,400."
_CALLS_MAKE = re.compile(r"(^|[;&|(\n])\s*(\w+=\S*\s+)*make(\s|[;&|)]|$)")
# How long one sample of a --command may take. A longer limit allows larger builds, but notices a
# hang later. An hour was chosen by judgement, and was not measured.
_COMMAND_TIMEOUT_SECONDS = 3600


def sides_from_flags(
    options: BenchOptions,
    typed: list[SideRequest],
    suite: Selection,
    workspace: Workspace,
    packed_commits: Sequence[Work] = (),
) -> list[SideRequest]:
    """Returns every combination of the `typed` sides with the sides that the flags name.

    `typed` holds the sides of a sides file, or one side with no settings if there is no such file.
    """
    sweeps = [_checked_sweep(text, typed, suite) for text in options.vary]
    if len({(*one[0].vm, *one[0].env) for one in sweeps}) < len(sweeps):
        raise TwinbenchError("--vary names a key twice", "Give all of its values in one --vary.")
    count = len(typed) * (len(options.git) or len(options.work) or 1)
    for variants in sweeps:
        count *= len(variants)
    if options.are_commands_sides:
        sweeps.append(_command_sides(options))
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


def suite_from_commands(options: BenchOptions) -> Suite | None:
    """Returns the suite that times each --command, or that of --go-bench, or None for neither.

    If the commands are the sides, they share one row, and each side runs its own. Otherwise each
    command is a row.
    """
    if not options.commands:
        if options.ignore_failure:
            raise TwinbenchError(
                "--ignore-failure needs --command", "In a suite, use `ignore_failure: true`."
            )
        if options.before and not options.go_bench:
            raise TwinbenchError("--before needs --command", "In a suite, use the key `before`.")
        if options.read:
            raise TwinbenchError("--read needs --command", "In a suite, use `read: {file: FILE}`.")
        if not options.go_bench:
            return None
        model = (go_bench.template(options),)
        return Suite(name=go_bench.SUITE_NAME, standard=model, quick=model)
    rows = {COMMAND: "\n".join(options.commands)}
    if not options.are_commands_sides and (options.names or options.commands[1:]):
        names = _distinct_labels(options.names or options.commands)
        rows = dict(zip(names, options.commands, strict=True))
    # If the image has no make, `needs` reports that before anything is measured.
    scripts = *options.commands, options.before, options.build
    needs = ("make",) if any(map(_CALLS_MAKE.search, scripts)) else ()
    items = tuple(
        Benchmark(
            name=name,
            run=run,
            before=options.before,
            results_file=options.read,
            ignore_failure=options.ignore_failure,
            warmup=DEFAULT_WARMUP,
            timeout=_COMMAND_TIMEOUT_SECONDS,
            needs=needs,
            may_take_more=True,
        )
        for name, run in rows.items()
    )
    return Suite(name=COMMAND, standard=items, quick=items)


def with_build(selection: Selection, options: BenchOptions) -> Selection:
    """Returns the benchmarks with --build and --warmup applied.

    A benchmark that has a `build` of its own keeps it.
    """
    items = (
        msgspec.structs.replace(b, build=b.build or options.build) for b in selection.benchmarks
    )
    warmed = (
        item if options.warmup is None else item.with_warmup(options.warmup) for item in items
    )
    return msgspec.structs.replace(selection, benchmarks=tuple(warmed))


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
    named = itertools.zip_longest(_distinct_labels(options.git), copies)
    return crossed(typed, [SideRequest(name=name, work=copy) for name, copy in named])


def with_authors_work(requests: list[SideRequest], authors_runs: list[Run]) -> list[SideRequest]:
    """Returns the sides, with the work of the bundle's last run for each side that has none."""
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


def sweep_sides(text: str) -> list[SideRequest]:
    """Returns a side for each value in `KEY=A,B,C`, where KEY is a `vm` key or a variable.

    The values become part of the sides' names. So they are public, and are never masked as secrets.
    """
    typed, has_values, value_list = (part.strip() for part in text.partition("="))
    words = [word.strip() for word in value_list.split(",")]
    if not (typed and has_values) or len(words) < 2 or "" in words:
        raise BadValueError(f"{text!r} is not a key with two or more values", _SWEEP_HINT)
    if any("，" in word for word in words):
        raise BadValueError(f"{text!r} has a full-width comma", "Use a plain ','.")
    found = [_variant(typed, word) for word in words]
    if len({(*one.vm.values(), *one.env.values()) for one in found}) < len(found):
        raise BadValueError(f"{text!r} has a value twice", "Give each value once.")
    return found


def crossed(sides: Sequence[SideRequest], variants: Sequence[SideRequest]) -> list[SideRequest]:
    """Returns each side combined with each variant.

    A new name joins both names, but leaves out a part that is the same for all the new sides.
    """
    pairs = [(side, variant) for side in sides for variant in variants]
    names = _distinct_labels(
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


def open_repository(
    options: BenchOptions, workspace: Workspace, subfolder: str | None = None
) -> Repository:
    """Returns the git repository that --work names, or else that of the current folder."""
    return Repository(Path(options.work[0] if options.work else "."), workspace, subfolder)


def pack_commits(
    options: BenchOptions, workspace: Workspace, subfolder: str | None = None
) -> list[Work]:
    """Returns a copy for each --git, in order. A dry run only checks the refs, and gets none."""
    source = open_repository(options, workspace, subfolder)
    commits = [None if ref == _WORKING_TREE else source.commit(ref) for ref in options.git]
    if workspace.is_dry:
        return []
    tags = timeline.tags(source.top, filter(None, commits))

    def with_title(ref: str, commit: Commit) -> Work:
        own = tags.get(commit.short, [])
        subject = commit.subject and f'"{commit.subject[:_LONGEST_TITLE]}"'
        title = (ref if ref in own else own[0])[:_LONGEST_TITLE] if own else subject
        return msgspec.structs.replace(source.pack(commit), title=title)

    return [
        with_title(ref, commit) if commit else source.pack_working_tree()
        for ref, commit in zip(options.git, commits, strict=True)
    ]


def refuse_placeholders(sides: Sequence[SideRequest], selection: Selection) -> None:
    """Refuses a script that writes a variable or a `vm` key as `{NAME}`.

    hyperfine replaces such a placeholder by its value. twinbench does not, so every side would run
    the same text.
    """
    for side, item in itertools.product(sides, selection.benchmarks):
        scripts = item.build, item.prepare, item.ready, item.before, side.command or item.run
        try:
            shell.refuse_placeholders("\n".join(scripts), [*side.env, *item.sizes], side.vm)
        except BadValueError as error:
            raise TwinbenchError(error.message, error.hint) from None


def describe_folders(
    requests: Sequence[SideRequest], selection: Selection, workspace: Workspace
) -> Iterator[str]:
    """Describes each folder that a run would copy, and refuses what packing would refuse."""
    folders = (side.work or item.work_folder for side in requests for item in selection.benchmarks)
    for folder in dict.fromkeys(folders):
        if isinstance(folder, Path):
            count = count_files(list_folder(folder, workspace))
            yield f"{folder} ({counted(count, 'file')})"


def _with_folders(options: BenchOptions, typed: list[SideRequest]) -> list[SideRequest]:
    """Returns the sides with the folders of --work.

    Several folders become the sides. A single folder is given to each side that has no work of its
    own. --go-bench needs one, and takes the current folder by default.
    """
    folders = [] if options.commits else [Path(name) for name in options.work]
    if options.go_bench and not (folders or options.commits or all(item.work for item in typed)):
        if not Path("go.mod").is_file():
            raise TwinbenchError(
                "--go-bench needs a Go module, and the current folder has no go.mod",
                "Name the module's folder with --work, or commits with --git.",
            )
        folders = [Path()]
    if len(folders) > 1:
        named = zip(_distinct_labels(_path_ends(folders)), folders, strict=True)
        return [SideRequest(name=name, work=folder) for name, folder in named]
    if folders and all(item.work for item in typed):
        raise TwinbenchError(
            "every side sets its own `work`, so --work would not be used",
            "Leave out --work, or remove `work` from the sides file.",
        )
    shared = folders[0] if folders else None
    return [msgspec.structs.replace(item, work=item.work or shared) for item in typed]


def _path_ends(folders: Sequence[Path]) -> list[str]:
    """Returns a name for each folder: as much of the end of its path as tells them apart."""
    paths = [Path(os.path.abspath(folder)).parts[1:] for folder in folders]
    depth = 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(path[-depth:]) for path in paths]


def _checked_sweep(text: str, typed: Sequence[SideRequest], suite: Selection) -> list[SideRequest]:
    """Returns the sides of one --vary. Refuses a key that a side or a benchmark sets itself."""
    variants = flags.convert("vary", text, sweep_sides) or []
    scripts = "\n".join(f"{b.build} {b.prepare} {b.before} {b.run}" for b in suite.benchmarks)
    flags.convert("vary", text, lambda text: _refuse_misspelt_sweep(text, scripts))
    [key] = [*variants[0].vm, *variants[0].env]
    setters = [f"the benchmark {item.name}" for item in suite.benchmarks if key in item.sizes]
    setters += [f"side '{side.name}'" for side in typed if key in side.vm | side.env]
    if setters:
        raise TwinbenchError(
            f"--vary: {setters[0]} sets {key} itself", "Remove it there, or vary another key."
        )
    return variants


def _variant(typed: str, word: str) -> SideRequest:
    """Returns the side in which the key, as it was typed, has one value."""
    key = typed.removeprefix("vm.")
    if key in vm.KEYS:
        return SideRequest(name=values.label(f"{typed}={word}"), vm={key: vm.KEYS[key](word)})
    variable = sides.variable(typed.removeprefix("env."))
    return SideRequest(name=values.label(f"{typed}={word}"), env={variable: word})


def _refuse_misspelt_sweep(text: str, scripts: str) -> None:
    """Refuses a key that looks like a misspelt `vm` key, unless a script uses it as a variable.

    It would otherwise become a variable that nothing reads, and all sides would be the same.
    """
    key = text.partition("=")[0].strip()
    if key in vm.KEYS or key.isupper() or "." in key or re.search(rf"\${{?{key}\b", scripts):
        return
    if nearest := difflib.get_close_matches(key.lower(), vm.KEYS, n=1, cutoff=0.8):
        raise BadValueError(
            f"{key} is not a `vm` setting",
            f"Did you mean '{nearest[0]}'? For a variable, write env.{key}.",
        )


def _command_sides(options: BenchOptions) -> list[SideRequest]:
    named = zip(_distinct_labels(options.names or options.commands), options.commands, strict=True)
    return [SideRequest(name=name, command=command) for name, command in named]


def _distinct_labels(names: Iterable[str]) -> list[str]:
    """Returns the names as labels, with a number added to each that repeats an earlier one.

    A user may name the same thing twice on purpose, to see how large the noise is.
    """
    seen: Counter[str] = Counter()
    found = []
    for name in map(as_label, names):
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found
