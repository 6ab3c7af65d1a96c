"""Downloading a lock's inputs in the background, while the composer unpacks those that are
there.
"""

import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from twinbench.core.errors import NotOnMirrorError, TwinbenchError
from twinbench.core.parallel import Background, cores, for_each
from twinbench.core.reporter import Advance
from twinbench.model.lock import Input, Lock
from twinbench.sources.debian import distros
from twinbench.sources.debian.download import Downloader
from twinbench.sources.go.gomod import Sum
from twinbench.sources.go.modules import Proxy
from twinbench.sources.imported import refetch
from twinbench.store.mirrors import download_each
from twinbench.store.workspace import DOWNLOADS, Workspace


class InputFetcher:
    """Starts at once to download the inputs that the store lacks, the largest first."""

    def __init__(self, lock: Lock, workspace: Workspace) -> None:
        self._lock = lock
        self._workspace = workspace
        self._proxy = Proxy(workspace, lock)
        refetch.store_base(lock, None, workspace)
        inputs = sorted(lock.inputs(), key=lambda item: -item.size)
        present = for_each(lambda item: workspace.store.has(item.sha256), inputs, cores())
        missing = [item for item, there in zip(inputs, present, strict=True) if not there]
        for item in missing:
            if item.archive == "own":
                raise TwinbenchError(
                    f"{item.path} is one of the author's own files, and the lock has only its hash",
                    "Build from the manifest beside that file, or from the author's bundle.",
                )
            workspace.mirrors.require_online(item.name)
        if any(item.archive == "alpine" for item in missing):
            refetch.prefer_own_alpine_mirror(lock, workspace)
        self._arrived = {item.sha256: threading.Event() for item in missing}
        self._downloads = Background(lambda: self._download(missing))

    def wait(self, item: Input) -> Path:
        """Waits until one input is in the store, and returns its path. Raises any download's
        error.
        """
        arrived = self._arrived.get(item.sha256)
        while arrived and not arrived.wait(0.05):
            if self._downloads.finished_within(0):
                self._downloads.result()
        return self._workspace.store.path(item.sha256)

    def finish(self) -> None:
        """Waits until every input is in the store."""
        self._downloads.result()

    def _download(self, missing: list[Input]) -> None:
        if not missing:
            return
        total = sum(item.size for item in missing)
        with self._workspace.reporter.progress("Downloading", total) as advance:
            try:
                download_each(lambda job: job(), self._jobs(missing, advance), DOWNLOADS)
            except NotOnMirrorError as error:
                error.hint = (
                    "Mirrors delete superseded packages, and twinbench never substitutes another. "
                    "For this exact image, get the author's bundle (--bundle FILE) or use a mirror "
                    "that still has it (--mirror NAME=URL). For today's versions, and so a "
                    "different image, run `twinbench lock --update`."
                )
                raise

    def _jobs(self, missing: list[Input], advance: Advance) -> Iterator[Callable[[], None]]:
        def job(items: list[Input], fetch: Callable[[], None]) -> Callable[[], None]:
            def run() -> None:
                fetch()
                for item in items:
                    self._arrived[item.sha256].set()

            return run

        packages = {package.input: package for package in self._lock.packages}
        if (imported := self._lock.imported) and imported.busybox:
            packages[imported.busybox.input] = imported.busybox
        debs = [
            packages[item]
            for item in missing
            if item in packages and item.archive in distros.ARCHIVES
        ]
        own_apt = cache(partial(refetch.own_apt_config, self._lock, self._workspace))
        downloader = Downloader(self._workspace, self._lock.arch, own_apt)
        # A batch takes the place of its largest package.
        batches = {batch[0].input: batch for batch in downloader.batches(debs)}
        in_a_batch = {package.input for package in debs}
        for item in missing:
            if batch := batches.get(item):
                items = [package.input for package in batch]
                yield job(items, partial(downloader.fetch, batch, advance))
            elif item not in in_a_batch:
                yield job([item], partial(self._fetch, item, advance))

    def _fetch(self, item: Input, advance: Advance) -> None:
        module = next((module for module in self._lock.go_modules if module.input == item), None)
        if module is None:
            self._workspace.fetch(item, advance)
            return
        fetched = self._proxy.fetch(Sum(module.path, module.version, module.part, module.h1))
        if fetched.input.sha256 != item.sha256:
            message = f"{item.path} matches go.sum, but not the hash in the lock"
            raise TwinbenchError(message, "Get an unedited copy of the lock.")
        advance(item.size)
