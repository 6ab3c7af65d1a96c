"""Asking the user before code that may come from a stranger gets access to this machine.

There are three kinds of access: running on a backend that does not isolate its guests, getting the
user's environment variables, and the values of `uses` that reach the host. Each `to_...` function
returns if no consent is needed or the user gives it, and raises otherwise.

A "yes" is remembered in twinbench's home folder, under the hashes of the content that it was given
for. The names of images and suites are not trusted, since anyone can choose them.
"""

import contextlib
import hashlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from twinbench.backends.base import Backend
from twinbench.building import environment, overlay, provenance
from twinbench.core import assets
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.model import manifest, suite_file
from twinbench.model.lock import Lock
from twinbench.model.manifest import Manifest
from twinbench.model.options import BenchOptions
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import NEED_CONSENT, Benchmark
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace

Item = Side | SideRequest | Benchmark


class Payload(NamedTuple):
    """What is about to run in a guest."""

    lock: Lock
    items: Sequence[Item]
    is_bundled: bool = False  # if so, none of it is assumed to be the user's own


class _Foreign(NamedTuple):
    """The parts of a payload that are not known to have been made on this machine."""

    digests: set[str]  # their hashes; if there are none, no consent is needed
    statement: str  # a sentence that names them, with no full stop, to begin the question


def _ask_once(
    question: str, digests: Collection[str], kinds: Iterable[str], workspace: Workspace
) -> None:
    """Returns only if the user agrees, or has agreed to these kinds of access for this content."""
    folder = workspace.home.root / "consent"
    pairs = (f"{kind} {digest}".encode() for kind in kinds for digest in digests)
    marks = [folder / hashlib.sha256(pair).hexdigest() for pair in pairs]
    if workspace.is_dry or all(mark.exists() for mark in marks):
        return
    workspace.confirm(question)
    folder.mkdir(parents=True, exist_ok=True)
    for mark in marks:
        mark.touch()


def _foreign(payload: Payload, home: Home, *, is_image_known: bool = False) -> _Foreign:
    """Finds the foreign parts of the payload. twinbench's built-in benchmarks never count."""
    locked, items, is_bundled = payload
    digests = (provenance.code_in if is_bundled else provenance.foreign_code)(items, home)
    if digests:
        digests -= provenance.code_in(suite_file.built_in_benchmarks(), home)
    names = ["the suite"] if digests else []
    if is_bundled or not (is_image_known or provenance.is_vouched_for(locked, home)):
        digests.add(locked.recipe())
        names.insert(0, f"the image sha256:{locked.image.sha256[:12]}")
    subject = " and ".join(names).capitalize() + (" are" if names[1:] else " is")
    origin = "from a bundle" if is_bundled else "not known to have been made on this machine"
    return _Foreign(digests, f"{subject} {origin}")


def to_run(payload: Payload, backend: Backend, workspace: Workspace) -> None:
    """Asks before foreign code runs on a backend that does not isolate its guests.

    Call this before the backend installs the image, and before it runs any of the payload.
    """
    if not backend.danger:
        return
    # An image that is installed already needs no question. Either the user allowed it, or it was
    # installed before twinbench kept a record of the user's own locks.
    is_installed = backend.has_installed(payload.lock)
    foreign = _foreign(payload, workspace.home, is_image_known=is_installed)
    question = f"{foreign.statement}. {backend.danger} Do you trust the author, and allow that?"
    _ask_once(question, foreign.digests, ["no isolation"], workspace)


def to_pass_variables(names: Sequence[str], payload: Payload, workspace: Workspace) -> None:
    """Asks before foreign code gets these variables of the user's environment."""
    if names:
        _ask_for_variables(names, _foreign(payload, workspace.home), workspace)


def to_use_suite_file(options: BenchOptions, workspace: Workspace) -> None:
    """Asks before a suite file from outside the user's project gets their variables as secrets.

    The project is all that is below the current folder or the manifest's folder. A suite from
    anywhere else, such as a folder of downloads, may be a stranger's.
    """
    if not assets.is_path(options.suite) or not (path := Path(options.suite).resolve()).is_file():
        return
    if path.is_relative_to(Path.cwd().resolve()):
        return
    suite = suite_file.load(options.suite)
    items = (*suite.standard, *suite.quick)
    names = sorted({name for item in items for name in item.secrets})
    if names and not path.is_relative_to(environment.find(options.env or None).folder.resolve()):
        statement = f"The suite {options.suite} is not in this folder or in the manifest's"
        foreign = _Foreign(provenance.code_in(items, workspace.home), statement)
        _ask_for_variables(names, foreign, workspace)


def _ask_for_variables(names: Sequence[str], foreign: _Foreign, workspace: Workspace) -> None:
    question = (
        f"{foreign.statement}, and the guest would get {', '.join(names)} from your "
        "environment. Allow that?"
    )
    _ask_once(question, foreign.digests, (f"variable {name}" for name in names), workspace)


def to_reach_host(
    run: Run, sides: Sequence[Side], used: Sequence[str], workspace: Workspace
) -> None:
    """Asks before a guest gets these `uses`, unless only twinbench's own code runs in it."""
    if reason := why_not_built_in(run):
        items: list[Item] = [*sides, *run.suite.benchmarks, *run.suite.picked_from]
        code, recipe = provenance.code_in(items, workspace.home), run.lock.recipe()
        access = " and ".join(NEED_CONSENT[use] for use in used)
        question = f"{reason}, and its guest would get {access}. Allow that?"
        _ask_once(question, {recipe, *code}, used, workspace)


def why_not_built_in(run: Run) -> str:
    """Returns a sentence that names foreign code in the run, or "" if all is twinbench's own."""
    if run.plan.options.bundle:
        return "The image comes from a bundle"
    if run.plan.options.env.lower().endswith(".json"):
        return "The image comes from a lock that has no manifest"
    if not _holds_only_published_files(run.lock):
        return "The image holds files that come from neither its distro nor twinbench"
    if not provenance.is_vouched_for(run.lock, Home()):
        return "The lock is not known to have been made on this machine"
    shipped = map(manifest.load, (assets.ROOT / "envs").glob("*.yaml"))
    if _own_hashes(run.lock.manifest).difference(*map(_own_hashes, shipped)):
        return "The manifest names an archive by a hash that twinbench does not know"
    if any(side.work for side in run.plan.sides):
        return "A side has its own folder of files"
    if any(side.command for side in run.plan.sides):
        return "A side has its own command"
    known = suite_file.built_in_benchmarks("everyday")
    if any(item not in known for item in (*run.suite.benchmarks, *run.suite.picked_from)):
        return "The suite is not the built-in `everyday`"
    return ""


def _own_hashes(read: Manifest) -> set[str]:
    """Returns the hashes by which the manifest chooses its base and its Go.

    An archive in the store with such a hash is used without a check against its publisher. So a
    manifest can bring in any content this way.
    """
    return {*read.base.sha256.values(), *(read.go.sha256.values() if read.go else ())}


def _holds_only_published_files(locked: Lock) -> bool:
    with contextlib.suppress(TwinbenchError):
        return not locked.imported and set(locked.files) <= set(
            overlay.shipped_files(locked.manifest)
        )
    return False
