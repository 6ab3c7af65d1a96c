"""Debian's packages repacked with gzip, as Alpine's and Go's are: once, and ten times over.

Each copy goes into another folder. With gzip, twinbench's own work and the disk take a larger
share of the time than they do with xz. At ten times the size, the temporary files no longer fit in
memory, so the disk writes every byte twice.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
from zlib_ng import zlib_ng

from benchmarks.building import floor
from benchmarks.measuring import ROOT, Bench, median_pair, report
from twinbench.building.compose import compose
from twinbench.core import limits, tar
from twinbench.core.home import Home
from twinbench.core.parallel import cores, for_each
from twinbench.core.reporter import Advance, Reporter
from twinbench.image.tree import Entries, Node, Spool
from twinbench.model import jsonfile, lock
from twinbench.model.lock import Input, Lock, Package
from twinbench.sources.debian import deb
from twinbench.store.mirrors import Mirrors
from twinbench.store.workspace import Workspace

_LEVEL = 3


def _packed(entries: Entries, folder: str, large: dict[Node, bytes]) -> Iterator[bytes]:
    """A large file is a gzip member of its own, so it is compressed once for all copies."""
    packer = zlib_ng.compressobj(_LEVEL, wbits=31)
    for path, node in entries.items():
        header = tar.header(f"{folder}/{path}", node.kind, node.size, node.mode, link=node.link)
        yield packer.compress(header)
        if node.size > 128 * limits.KIB:
            if node not in large:
                large[node] = zlib_ng.compress(node.read(node.size), _LEVEL, wbits=31)
            yield from (packer.flush(), large[node])
            packer = zlib_ng.compressobj(_LEVEL, wbits=31)
        else:
            yield packer.compress(node.read())
        yield packer.compress(bytes(tar.padding(node.size)))
    yield packer.flush()


def _copies(package: Package, times: int, workspace: Workspace) -> list[Package]:
    copies, large = [], {}
    with Spool(workspace.home.claim()) as spool:
        entries = deb.unpack(workspace.store.path(package.input.sha256), spool).entries
        for name in (f"{package.name}-{number}" for number in range(times)):
            data = b"".join(_packed(entries, name, large))
            header = f"!<arch>\n{'data.tar.gz':48}{len(data):<10}`\n".encode()
            item = Input("debian", f"{name}.deb", *workspace.store.add([header, data]))
            copies.append(Package(name, package.version, item, ""))
    return copies


def _repacked(bench: Bench, *sizes: int) -> list[Lock]:
    locked = bench.lock()
    with Home(bench.home) as home:
        workspace = Workspace(home, Mirrors(home), Reporter())
        groups = for_each(lambda one: _copies(one, max(sizes), workspace), locked.packages, cores())
    return [
        msgspec.structs.replace(locked, packages=tuple(one for g in groups for one in g[:times]))
        for times in sizes
    ]


def _compose(bench: Bench, locked: Lock) -> tuple[float, float]:
    """Seconds and peak memory. The time of each phase goes to the standard error."""
    jsonfile.save(bench.folder / "scaled.json", locked)
    measured = bench.timed(["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", __spec__.name])
    phases = "; ".join((bench.folder / "log").read_text().splitlines())
    print(f"{len(locked.packages)} packages in {measured[0]:.1f} s: {phases}", file=sys.stderr)
    return measured


def all_gzip(bench: Bench, repeats: int) -> None:
    [locked] = _repacked(bench, 1)
    ours, least = median_pair(
        lambda: _compose(bench, locked)[0], lambda: floor(bench.stored(locked)), repeats
    )
    report("All gzip, against the floor", f"{ours:.1f} s, {least:.1f} s", ours / least, "<=", 1.25)


def measure(bench: Bench, repeats: int, times: int = 10) -> None:
    (usual, usual_peak), (large, large_peak) = (
        sorted(_compose(bench, locked) for _ in range(count))[count // 2]
        for locked, count in zip(_repacked(bench, 1, times), (3, repeats), strict=True)
    )
    seconds = f"{usual:.1f} s, {large:.1f} s"
    report(f"{times} times the files and bytes", seconds, large / usual, "<=", 1.2 * times)
    usually = f"{usual_peak:.0f} MB at the usual size"
    report("Peak memory at that size, in MB", usually, large_peak, "<=", 200)


class _Profile(Reporter):
    @contextlib.contextmanager
    def progress(self, title: str, total: int | None, unit: str = "B") -> Iterator[Advance]:
        before = os.times()
        yield lambda amount: None
        user, system, _, _, real = (
            now - then for now, then in zip(os.times(), before, strict=True)
        )
        print(f"{title} {real:.1f} s (user {user:.1f}, system {system:.1f})")


if __name__ == "__main__":
    with Home() as opened:
        compose(lock.load(Path("scaled.json")), Workspace(opened, Mirrors(opened), _Profile()))
