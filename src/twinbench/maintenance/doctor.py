"""Checking the host."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from twinbench import backends
from twinbench.building.environment import Environment
from twinbench.core import limits
from twinbench.core.errors import TwinbenchError
from twinbench.core.home import Home
from twinbench.core.parallel import for_each
from twinbench.core.privacy import hide_passwords
from twinbench.core.reporter import Reporter
from twinbench.fleet import controller, remote
from twinbench.fleet.hosts import Host, parse
from twinbench.fleet.protocol import Findings
from twinbench.model.manifest import Manifest, host_arch
from twinbench.sources.alpine import base_path
from twinbench.sources.debian import system
from twinbench.sources.debian.release import IndexReader
from twinbench.sources.go import toolchain
from twinbench.store.workspace import Workspace

# --------------------------------------------------------------------------------------------------
# Checking the host.


_ENOUGH_DISK = 6 * limits.GIB


class Finding(NamedTuple):
    subject: str
    message: str
    remedy: str = ""  # empty when all is well
    blocks: bool = False  # `bench` cannot work like this


def examine(
    real: Workspace, manifest: Manifest | None, backend: str | None = None
) -> list[Finding]:
    """Only `backend`, or else the default one, must work. Mirrors need a manifest."""
    home, offline = real.home, real.mirrors.offline
    with real.throwaway(Reporter()) as workspace:
        usual = backend or backends.default_name()
        checks: list[tuple[str, Callable[[], str], bool]] = [
            (f"{name} backend", partial(_backend, name, workspace), name == usual)
            for name in backends.REGISTRY
        ]
        checks += [("disk", partial(_disk, home), True)]
        checks += [(*check, False) for kind in backends.every() for check in kind.checks().items()]
        checks += (
            []
            if offline or manifest is None
            else [(name, check, False) for name, check in _mirrors(manifest, workspace)]
        )
        return for_each(lambda check: _finding(*check), checks, len(checks))


def _finding(subject: str, check: Callable[[], str], blocks: bool) -> Finding:
    try:
        return Finding(subject, check())
    except TwinbenchError as error:
        return Finding(subject, error.message, error.hint, blocks)


def _backend(name: str, workspace: Workspace) -> str:
    facts = backends.named(name)(workspace).system()
    return ", ".join(f"{field} {value}" for field, value in facts.items())


def _disk(home: Home) -> str:
    folder = next(path for path in (home.root, *home.root.parents) if path.exists())
    remedy = "Free some space, run `clean`, or set TWINBENCH_HOME to another folder."
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise TwinbenchError(f"cannot write to {folder}: {error.strerror}", remedy) from None
    free = shutil.disk_usage(folder).free
    if free < _ENOUGH_DISK:
        needed = limits.show(_ENOUGH_DISK)
        raise TwinbenchError(f"{limits.show(free)} free for {home.root}; allow {needed}", remedy)
    return f"{limits.show(free)} free for {home.root}"


def _mirrors(manifest: Manifest, workspace: Workspace) -> Iterator[tuple[str, Callable[[], str]]]:
    """Those that this environment needs."""
    arch = manifest.arch or host_arch()

    def serves(archive: Literal["alpine", "go"], path: str) -> str:
        workspace.published_hash(archive, path)
        mirror = hide_passwords(workspace.mirrors.location(archive) or "")
        return f"{mirror} has {path.rpartition('/')[2]}"

    def debian() -> str:
        base = manifest.base
        reader = IndexReader(system.fresh(base.distro, base.version), arch, workspace)
        suites = ", ".join(suite.release.suite for suite in reader.signed_suites())
        return f"{reader.mirror} has signed indexes of {suites}"

    if manifest.base.distro == "alpine":
        yield "alpine mirror", partial(serves, "alpine", base_path(manifest.base.version, arch))
    elif not manifest.base.is_imported:
        yield f"{manifest.base.distro} mirror", debian
    if manifest.go:
        yield "go mirror", partial(serves, "go", toolchain.archive_name(manifest.go.version, arch))


# --------------------------------------------------------------------------------------------------
# `doctor --hosts`: what each host lacks for `bench --hosts`, and how to add it.


def examine_hosts(names: str, env: Environment, backend: str | None) -> list[Finding]:
    hosts = parse([names])
    locked = env.saved_lock()
    arch = locked.arch if locked else env.arch
    names_by_id: dict[str, str] = {}

    def of(host: Host) -> list[Finding]:
        try:
            with remote.opened(host) as answering:
                greeting = answering.greeting
                answering.require_arch(arch)
                sent = answering.ask(Findings, "doctor", *filter(None, [backend])).findings
            if (first := names_by_id.setdefault(greeting.host_id, host.name)) != host.name:
                raise TwinbenchError(f"it has the same id as {first}", controller.SAME_ID_HINT)
        except TwinbenchError as error:
            return [Finding(host.name, error.message, error.hint, blocks=True)]
        # A backend that is missing matters only if it would be used, and then it blocks.
        optional = {f"{name} backend" for name in backends.REGISTRY}
        own = [
            finding
            for finding in map(Finding._make, sent)
            if finding.blocks or not (finding.remedy and finding.subject in optional)
        ]
        return [
            Finding(host.name, f"twinbench {greeting.version} on {greeting.arch} answers over SSH"),
            *(finding._replace(subject=f"{host.name}, {finding.subject}") for finding in own),
        ]

    return [finding for found in for_each(of, hosts, len(hosts)) for finding in found]
