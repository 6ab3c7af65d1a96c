"""The `doctor` command: checks whether a host can build and measure, and says how to fix it."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from twinbench import backends
from twinbench.backends.base import Resident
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

# Room for the inputs, the image, a backend's copy of it and a guest's files. It is a round
# estimate, and docs/troubleshooting.md gives the same figure.
_ENOUGH_DISK = 6 * limits.GIB


class Finding(NamedTuple):
    """The result of one check."""

    subject: str
    message: str
    remedy: str = ""  # empty when all is well
    blocks: bool = False  # whether the problem keeps `bench` from working


def examine(
    workspace_in_use: Workspace, manifest: Manifest | None, backend: str | None = None
) -> list[Finding]:
    """Checks this host's backends and disk, and the mirrors that the manifest needs, if given.

    Every backend is checked, but only a fault of `backend` (or of the default one) blocks. The
    checks run in a temporary home, so they change nothing.
    """
    home, offline = workspace_in_use.home, workspace_in_use.mirrors.offline
    with workspace_in_use.throwaway(Reporter()) as workspace:
        usual = backend or backends.default_name()
        checks: list[tuple[str, Callable[[], str], bool]] = [
            (f"{name} backend", partial(_check_backend, name, workspace), name == usual)
            for name in backends.REGISTRY
        ]
        checks += [("disk", partial(_check_disk, home), True)]
        checks += [(*check, False) for kind in backends.every() for check in kind.checks().items()]
        checks += (
            []
            if offline or manifest is None
            else [(name, check, False) for name, check in _mirror_checks(manifest, workspace)]
        )
        findings = for_each(lambda check: _run_check(*check), checks, len(checks))
    return _without_absent_backends(findings)


def _without_absent_backends(findings: list[Finding]) -> list[Finding]:
    """Leaves out a backend that is part of another operating system, such as WSL on Linux.

    It stays if the user has asked for it, and so does any problem that it has left behind.
    """
    lacking = {one.subject for one in findings if one.remedy and not one.blocks}
    for name in backends.REGISTRY:
        subject, kind = f"{name} backend", backends.named(name)
        if issubclass(kind, Resident) and subject in lacking:
            absent = {subject, *(kind.checks().keys() - lacking)}
            findings = [one for one in findings if one.subject not in absent]
    return findings


def examine_hosts(names: str, env: Environment, backend: str | None) -> list[Finding]:
    """Logs in to each of the hosts in `names`, and returns what `examine` finds there."""
    hosts = parse([names])
    locked = env.saved_lock()
    arch = locked.arch if locked else env.arch
    names_by_id: dict[str, str] = {}

    def examine_host(host: Host) -> list[Finding]:
        try:
            with remote.opened(host) as connection:
                greeting = connection.greeting
                connection.require_arch(arch)
                sent = connection.ask(Findings, "doctor", *filter(None, [backend])).findings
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

    return [finding for found in for_each(examine_host, hosts, len(hosts)) for finding in found]


def _run_check(subject: str, check: Callable[[], str], blocks: bool) -> Finding:
    try:
        return Finding(subject, check())
    except TwinbenchError as error:
        return Finding(subject, error.message, error.hint, blocks)


def _check_backend(name: str, workspace: Workspace) -> str:
    facts = backends.named(name)(workspace).system()
    return ", ".join(f"{field} {value}" for field, value in facts.items())


def _check_disk(home: Home) -> str:
    folder = next(path for path in (home.root, *home.root.parents) if path.exists())
    remedy = "Free some space, run `twinbench clean`, or set TWINBENCH_HOME to another folder."
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise TwinbenchError(f"cannot write to {folder}: {error.strerror}", remedy) from None
    free = shutil.disk_usage(folder).free
    if free < _ENOUGH_DISK:
        needed = limits.show(_ENOUGH_DISK)
        raise TwinbenchError(
            f"only {limits.show(free)} free for {home.root}, where twinbench may need {needed}",
            remedy,
        )
    return f"{limits.show(free)} free for {home.root}"


def _mirror_checks(
    manifest: Manifest, workspace: Workspace
) -> Iterator[tuple[str, Callable[[], str]]]:
    """Yields a subject and a check for each mirror that this environment needs."""
    arch = manifest.arch or host_arch()

    def check_file(archive: Literal["alpine", "go"], path: str) -> str:
        workspace.published_hash(archive, path)
        mirror = hide_passwords(workspace.mirrors.location(archive) or "")
        return f"{mirror} has {path.rpartition('/')[2]}"

    def check_debian() -> str:
        base = manifest.base
        reader = IndexReader(system.empty_system(base.distro, base.version), arch, workspace)
        suites = ", ".join(suite.release.suite for suite in reader.signed_suites())
        return f"{reader.mirror} has signed indexes of {suites}"

    if manifest.base.distro == "alpine":
        yield "alpine mirror", partial(check_file, "alpine", base_path(manifest.base.version, arch))
    elif not manifest.base.is_imported:
        yield f"{manifest.base.distro} mirror", check_debian
    if manifest.go:
        yield (
            "go mirror",
            partial(check_file, "go", toolchain.archive_name(manifest.go.version, arch)),
        )
