"""How long fetching a project's dependencies takes: `python -m benchmarks.dependencies ENV FOLDER`.

ENV is a manifest with the project's toolchain. The dependencies come through this machine's own
mirrors: first into an empty store, with pip's and uv's caches off, and then again from the full
store. Cargo's cache is in CARGO_HOME, so name an empty folder there for a first download.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from twinbench.building import build, environment
from twinbench.core import limits
from twinbench.core.home import Home
from twinbench.core.reporter import Reporter
from twinbench.image.cache import ImageCache
from twinbench.model.sides import SideRequest
from twinbench.store.mirrors import Mirrors
from twinbench.store.workspace import Workspace
from twinbench.work.copies import WorkPacker


def main(env: str, folder: str) -> None:
    os.environ.update(PIP_NO_CACHE_DIR="1", UV_NO_CACHE="1")
    with Home() as home:
        lock = build.build(environment.find(env), Workspace(home, Mirrors(home), Reporter()))
        image = ImageCache(home, Reporter()).path(lock.image)
    with tempfile.TemporaryDirectory() as root, Home(Path(root)) as empty:
        empty.claim()
        empty.images.mkdir(exist_ok=True)
        (empty.images / image.name).symlink_to(image)
        for state in ("empty", "full"):
            workspace = Workspace(empty, Mirrors(empty), Reporter())
            packer = WorkPacker(workspace)
            side = SideRequest(name="", work=packer.pack(Path(folder)))
            started = time.perf_counter()
            packer.use_image(lock)
            work = packer.work_of(side)
            seconds = time.perf_counter() - started
            assert work and work.dependencies, f"{folder} needs no dependencies in {env}"
            size = limits.show(workspace.store.path(work.dependencies.sha256).stat().st_size)
            print(f"{work.name}: {len(work.packages)} in {size}, {state} store: {seconds:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
