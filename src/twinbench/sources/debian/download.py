"""Getting locked packages into the store. No index is read for that."""

import threading
from collections.abc import Callable, Iterator, Sequence

from twinbench.core import limits
from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.core.reporter import Advance
from twinbench.model.lock import Package
from twinbench.sources.debian import distros
from twinbench.sources.debian.apt_config import AptConfig
from twinbench.sources.debian.mirror import Mirror, MirrorFinder, MirrorThroughApt, Snapshots
from twinbench.store.mirrors import other_sources_hint
from twinbench.store.workspace import Workspace

# Packages that go through apt are fetched in batches of about this size, because starting apt costs
# about as much as fetching a small package. Larger batches leave less to do in parallel. Chosen by
# judgement, not measured.
_APT_BATCH = 12 * limits.MIB


class Downloader:
    """Fetches packages from their mirrors, or from a snapshot service if the mirrors lack them.

    `base` returns the base's own apt configuration. It is called only if that is needed.
    """

    def __init__(
        self, workspace: Workspace, arch: str, base: Callable[[], AptConfig | None] = lambda: None
    ) -> None:
        self._workspace = workspace
        self._arch = arch
        self._base = base
        self._found: dict[str, list[Mirror]] = {}
        self._publishers: list[Mirror] = []  # the publisher's servers, used for lack of a mirror
        self._finding = threading.Lock()
        self._has_noted = False

    def batches(self, packages: Sequence[Package]) -> Iterator[list[Package]]:
        """Yields the groups of packages to pass to `fetch`, in about the order given."""
        filling: dict[str, list[Package]] = {}
        for package in packages:
            archive = package.input.archive
            batch = filling.setdefault(archive, [])
            batch.append(package)
            needs_apt = any(isinstance(m, MirrorThroughApt) for m in self._mirrors(archive))
            if not needs_apt or sum(member.input.size for member in batch) > _APT_BATCH:
                yield filling.pop(archive)
        yield from filling.values()

    def fetch(self, packages: Sequence[Package], advance: Advance) -> None:
        """Stores one batch of packages, which must all be from the same archive."""
        mirrors = self._mirrors(packages[0].input.archive)
        failures = []
        for mirror in mirrors:
            try:
                if missing := self._missing(packages):
                    mirror.store([package.input for package in missing], advance)
            except TwinbenchError as error:
                if mirror in self._publishers:
                    self._give_up(mirror, error)
                else:
                    failures.append(error)
        missing = self._missing(packages)
        # A mirror that failed may still have the packages, so the snapshots are not asked.
        if missing and failures:
            raise failures[0]
        for package in missing:
            self._from_snapshot(package, self._mirrors(package.input.archive), advance)

    def _give_up(self, mirror: Mirror, error: TwinbenchError) -> None:
        """Stops using a publisher's server that failed, so that the snapshot service is asked.

        Those servers use HTTP. Some networks allow only HTTPS, which the snapshot service has.
        """
        with self._finding:
            if mirror in (found := self._found[mirror.name]):
                self._found[mirror.name] = [other for other in found if other is not mirror]
                self._workspace.reporter.note(f"{error.message}; going on without that mirror.")

    def _missing(self, packages: Sequence[Package]) -> list[Package]:
        return [item for item in packages if not self._workspace.store.has(item.input.sha256)]

    def _mirrors(self, archive: str) -> list[Mirror]:
        with self._finding:
            if archive not in self._found:
                distro = distros.ARCHIVES[archive]
                finder = MirrorFinder(self._workspace, distro, self._arch, self._base)
                self._found[archive] = finder.find(archive)
                if not self._found[archive]:
                    self._found[archive] = finder.publishers(archive)
                    self._publishers += self._found[archive]
            return self._found[archive]

    def _from_snapshot(self, package: Package, mirrors: list[Mirror], advance: Advance) -> None:
        archive, name = package.input.archive, package.input.name
        snapshots = Snapshots(self._workspace, archive)
        dropped = f"{name} is not on the mirror {mirrors[0]}" if mirrors else ""
        if not snapshots.is_allowed:
            raise NotOnMirrorError(
                f"{dropped}\nSince you chose that mirror, no snapshot service was asked. "
                f"To allow one, add --mirror {snapshots.site.name}={snapshots.site}"
            )
        if dropped and not self._has_noted:
            self._has_noted = True
            self._workspace.reporter.note(f"{dropped}; asking {snapshots.site} for such packages.")
        try:
            snapshots.store(package, self._arch, advance)
        except TwinbenchError as error:
            if isinstance(error, NotOnMirrorError):
                raise NotOnMirrorError(f"{dropped or name}, and {error.message}") from None
            if dropped:  # the package may well be there, so the lock need not be given up
                error.message = f"{dropped}, and {error.message}"
                error.hint = f"Run the command again later. {error.hint}"
            else:
                error.hint = (
                    f"No other mirror is set or can be reached. {other_sources_hint(archive)}"
                )
            raise
