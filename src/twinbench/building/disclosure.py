"""Checking what a bundle would publish, before its author shares it.

`show` lists the variables and commands that go in. `refuse_image_secrets` stops a bundle whose
image holds keys, logins or passwords.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from twinbench.core.english import listed
from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import printable
from twinbench.core.reporter import Reporter
from twinbench.image.cache import ImageCache, image_entries
from twinbench.image.tree import Entries
from twinbench.model import masking, suite_file
from twinbench.model.lock import Lock
from twinbench.model.search_plans import BisectPlan
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.results import run as runs_on_disk
from twinbench.results.run import Run
from twinbench.sources.imported.guest_needs import VARIABLES_FILE
from twinbench.store.workspace import Workspace
from twinbench.work import folder, secret_files

_SideOrBenchmark = Side | Benchmark

# Only these folders of a base are searched for keys. Elsewhere, packages ship test keys that are
# public already.
_PERSONAL = ("root/", "home/", "etc/ssh/")
_PASSWORD_HASH = re.compile(rb"(?m)^[^:\n]+:!*\$")


def show(items: Sequence[_SideOrBenchmark], runs: Sequence[Run], reporter: Reporter) -> None:
    """Tells the author which variables, commands, output and commit subjects the bundle
    publishes.
    """
    built_in = {item.scripts() for item in suite_file.built_in_benchmarks()}
    benchmarks = [item for item in items if isinstance(item, Benchmark)]
    own = [item for item in items if isinstance(item, Side) or item.scripts() not in built_in]
    commands = [script for item in own for script in _scripts(item)]
    for plan in (run.plan for run in runs if run.plan.sides[1:]):
        # If the sides are commands, their shared benchmark only repeats them, one on each line.
        repeated = "\n".join(side.command for side in plan.sides)
        commands = [script for script in commands if script != repeated]
    commands += [run.plan.options.build for run in runs]
    if usual := dict.fromkeys(item.name for item in benchmarks if item not in own):
        commands.append(f"the built-in commands of {listed(list(usual))}")
    has_output = any(any(run.folder.glob("boots/*.log")) for run in runs)
    subjects = [
        commit.subject
        for run in runs
        for plan in runs_on_disk.search_plans(run).values()
        if isinstance(plan, BisectPlan)
        for commit in plan.commits.values()
    ]
    subjects += {s.work.title for run in runs for s in run.plan.sides if s.work and s.work.title}
    of_commits = f"those of {len(subjects)} commits, with their dates and tags"
    lines = [
        "The bundle publishes:",
        *_titled_lines("Variables", (line for item in items for line in _variable_lines(item))),
        *_titled_lines("Commands", commands),
        f"  Output: {'the end of what each command printed' if has_output else 'none'}",
        f"  Commit subjects: {of_commits if subjects else 'none'}",
    ]
    reporter.note(printable("\n".join(lines)))


def secrets_to_supply(items: Sequence[_SideOrBenchmark]) -> list[str]:
    """Describes the secrets that the recipient must give, since a bundle never holds their
    values.
    """
    names = {name for item in items for name, value in _values(item).items() if value is None}
    needs = [f"a value for {name}" for name in sorted(names)]
    if masking.masks_in([_scripts(item) for item in items]):
        needs.append("the secrets in the commands")
    return needs


def refuse_image_secrets(locked: Lock, workspace: Workspace) -> None:
    """Raises an error if the user's files in the lock, or an imported base, hold a secret."""
    own = (file for file in locked.files if file.own and (file.text or file.input))
    found = [f.path for f in own if secret_files.secret_part(f.path, (f.text or "").encode())]
    if locked.imported:
        image = ImageCache(workspace.home, workspace.reporter).checked(locked.image)
        with image_entries(image) as entries:
            found += _secrets_in_base(entries)
    if found:
        raise TwinbenchError(
            printable(
                f"the bundle would publish secrets: {folder.listed_names(sorted(set(found)))}"
            ),
            "Take them out of the base or the manifest's files, or share --results-only. If "
            "everyone who gets the bundle may have them, add --with-secrets.",
        )


def _scripts(item: _SideOrBenchmark) -> tuple[str, ...]:
    return item.scripts() if isinstance(item, Benchmark) else (item.command,)


def _values(item: _SideOrBenchmark) -> dict[str, str | None]:
    """Maps each variable of a side or benchmark to its value, or to None if it is a secret."""
    variables = item.sizes if isinstance(item, Benchmark) else item.env
    shown = {name: None if masking.MASK.search(v) else v for name, v in variables.items()}
    return shown | dict.fromkeys(item.secrets)


def _variable_lines(item: _SideOrBenchmark) -> Iterator[str]:
    for name, value in _values(item).items():
        yield f"{name} (a secret: only its name)" if value is None else f"{name}={value}"


def _titled_lines(title: str, texts: Iterable[str]) -> list[str]:
    lines = [line for text in dict.fromkeys(texts) for line in text.splitlines()]
    return [f"  {title}:{'' if lines else ' none'}", *(f"    {line}" for line in lines)]


def _secrets_in_base(entries: Entries) -> Iterator[str]:
    for path, node in entries.items():
        if path.startswith(_PERSONAL) and node.size:
            head = node.part(0, secret_files.HEAD_BYTES)
            secret = path if path.endswith("_history") else secret_files.secret_part(path, head)
            if secret:
                yield secret
        elif path == "etc/shadow" and _PASSWORD_HASH.search(node.read()):
            yield path
        elif path == VARIABLES_FILE:
            yield from _secret_variables(node.read().decode(errors="replace"))


def _secret_variables(script: str) -> Iterator[str]:
    """Yields the secrets among an OCI image's variables. `script` is the text of
    `VARIABLES_FILE`.
    """
    for assignment in shlex.split(script):
        if assignment.startswith("IMAGE_VARIABLES="):
            for word in shlex.split(assignment.partition("=")[2]):
                name, _, value = word.partition("=")
                is_public_key = re.search("GPG|PGP", name)
                if masking.is_secret(name, value) and not is_public_key:
                    yield f"the variable {name}"
