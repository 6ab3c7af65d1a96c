"""Telling the user, before a side is built or measured, that the image lacks its toolchain.

The guest is asked which versions it has, since the lock does not know those of an imported base.
The answer is stored, so that takes one boot for each image.

Any command may be meant to run without the toolchain, or may work with an older one. So a side is
refused only if it is certain to fail, and otherwise the user gets a note.
"""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from twinbench.core import privacy
from twinbench.measure.boots import Booter
from twinbench.model import shell, work
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.work import toolchains
from twinbench.work.toolchains import Requirement, Version

# With one of these variables, the user has chosen another toolchain than the image's usual one.
_SELECTS_TOOLCHAIN = {"PATH", "GOROOT", "GOTOOLCHAIN", "RUSTC", "RUSTUP_TOOLCHAIN"}
# With one of these arguments, a command uses other files than those that were read, or ignores the
# version that they state.
_OVERRIDES = re.compile(
    r"--?(C|p|package|modfile|manifest-path|ignore-rust-version)(=.*)?|.*[$`].*"
)
_MISSING = "missing"
_ASK_FOR_VERSIONS = "\n".join(
    f'echo "{one.name} $(cd / && {one.version_command} || echo {_MISSING})"'
    for one in toolchains.EVERY
)


class Shortfall(NamedTuple):
    """A toolchain that the image lacks, or has in too old a version."""

    message: str
    remedy: str
    program: str
    is_fatal: bool  # whether a benchmark is certain to fail


def shortfalls(booter: Booter, side: Side) -> Iterator[Shortfall]:
    """Yields what the image lacks for the side's work. The same one may come several times."""
    run, workspace = booter.run, booter.testbed.workspace
    for item in run.suite.benchmarks:
        used = work.used(side, item)
        selects_own = _SELECTS_TOOLCHAIN & {*side.env, *item.sizes}
        if selects_own or not (used and workspace.store.has(used.sha256)):
            continue
        for needed in toolchains.requirements(workspace.store.path(used.sha256), used.subfolder):
            toolchain = needed.toolchain
            answer = _versions_in_image(booter, side).get(toolchain.name, "")
            version = toolchains.parse_version(answer)
            if answer == _MISSING:
                state = f"no `{toolchain.program}`"
            elif version and needed.is_too_old(version):
                state = f"{toolchain.name} {toolchains.show(version)}"
            else:
                continue
            least = f" {toolchains.show(needed.least)} or newer" if needed.least else ""
            manifest = toolchains.manifest_for(needed, run.lock.manifest)
            yield Shortfall(
                privacy.printable(
                    f"{needed.file} asks for {toolchain.name}{least}, and the image has {state}"
                ),
                "This manifest has it. Save it as env.yaml with any other packages that you need, "
                f"and give --env env.yaml:\n{textwrap.indent(manifest, '    ')}",
                toolchain.program,
                _is_certain_to_fail(item.on(side), needed, version),
            )


def _versions_in_image(booter: Booter, side: Side) -> dict[str, str]:
    """Returns what each toolchain printed as its version, or `_MISSING`, by its name."""
    store = booter.testbed.workspace.store
    key = f"toolchains {booter.run.lock.image.sha256} {_ASK_FOR_VERSIONS}"
    if not (found := store.recall(key)):
        script = f"{_ASK_FOR_VERSIONS}\necho 1"
        probe = Benchmark(name="toolchains", run=script, read="number", unit="n", samples=1)
        steps = list(booter.run_unmeasured(msgspec.structs.replace(side, env={}), [probe], {}))
        # After a failure nothing is known, and the next command asks again.
        outputs = [step.output.encode() for step in steps if not step.failure]
        found = store.add(outputs, temporary=not outputs)
        store.remember(key, found[0])
    lines = store.path(found[0]).read_text("utf-8").splitlines()
    return {name: answer for name, _, answer in (line.partition(" ") for line in lines)}


def _is_certain_to_fail(item: Benchmark, needed: Requirement, version: Version) -> bool:
    """Whether the benchmark begins with a call that cannot work. `version` is empty for none.

    A later call is not certain to fail, because an earlier command may supply the toolchain.
    """
    script, toolchain = item.build or item.prepare or item.before or item.run, needed.toolchain
    first = next(iter(shell.scan(script).commands), None)
    if not first or first.keyword or first.function or "||" in script:
        return False
    if first.is_piped or first.is_background or any(name in script for name in _SELECTS_TOOLCHAIN):
        return False
    program, action, *_ = *first.words, "", ""
    if program != toolchain.program:
        return False
    is_strict = action in toolchain.strict_commands and version >= toolchain.strict_since
    is_overridden = any(map(_OVERRIDES.fullmatch, first.words))
    return not version or (is_strict and needed.is_binding and not is_overridden)
