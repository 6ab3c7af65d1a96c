"""Fuzzes our parsers: `python -m tests.fuzz TARGET -max_total_time=120` (needs atheris).

A parser may refuse its input with a TwinbenchError; anything else that it raises is a finding.
"""

import contextlib
import gc
import io
import sys
import tempfile
import types
from pathlib import Path

from tests.kit import alpine, archives
from twinbench.api.outcomes import Comparison
from twinbench.backends.wsl import client, config
from twinbench.core import files, tar
from twinbench.core.errors import BadValueError, TwinbenchError
from twinbench.guest import fingerprint, readings
from twinbench.image import tree
from twinbench.model.suite import READERS, Benchmark
from twinbench.results import importing, pooling
from twinbench.sources.alpine import database, index, solver
from twinbench.sources.debian import apt_config, deb, distros, openpgp
from twinbench.sources.debian.index import DebianPackage, compare


def _with_checksums(data):
    """A fuzzer would never get past a tar header's checksum by itself."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    return b"".join(
        b[:148] + b"%06o\0 " % (sum(b[:148] + b[156:]) + 256) + b[156:]
        if b[257:262] == b"ustar"
        else b
        for b in blocks
    )


def apk(data):
    with contextlib.suppress(TwinbenchError):
        database.read_control(io.BytesIO(data))
    data = _with_checksums(data)
    with contextlib.suppress(TwinbenchError):
        database.read_control(io.BytesIO(archives.gz(data)))
    for path, node, _ in tree.members(io.BytesIO(data), 0, len(data)):
        assert not {"", ".", ".."} & set(path.split("/"))
        assert (
            len(tar.header(path, node.kind, node.size, node.mode, (node.uid, node.gid), node.link))
            % 512
            == 0
        )


def apk_index(data):
    with contextlib.suppress(TwinbenchError):
        index.read_signed(data, {}, "fuzz")
    records = index.parse(data.decode(errors="replace"))
    solver.solve([record.name for record in records[:2]], [], records)


def pgp(data):
    keys = openpgp.read_keys(data)
    with contextlib.suppress(TwinbenchError):
        openpgp.read_clearsigned(data, keys, None)
    openpgp.verify(b"text", data, keys, 0)
    raise AssertionError("a signature was forged")


def debian_text(data):
    text = data.decode(errors="replace")
    for name in ("a.list", "a.sources"):
        apt_config.distro_sources(apt_config.parse(name, text), "debian")
    records = [DebianPackage(fields, "amd64") for fields in deb.stanzas(text)]
    for one in records:
        for other in records:
            order = compare(one.version, other.version)
            assert order == -compare(other.version, one.version)
            for group in (*one.depends, one.conflicts):
                any(relation.matches(other) for relation in group)


def perf(data):
    text = data.decode(errors="replace")
    fingerprint.parse(text)
    for reader, pattern in [*((reader, "") for reader in READERS), ("number", "a {} b")]:
        for value in readings.read(
            Benchmark(name="b", run="", read=reader, pattern=pattern), text, text, 1e9
        ):
            assert isinstance(value, str) or 0 <= value < float("inf")


def wsl(data):
    text = client.decode(data)
    assert client.remedy(text)
    client.warnings(text), client.default_distro(text), config.users_settings(data)
    assert client.version(text).wsl[0].isdigit()


def quantity(data):
    """The input is a unit, a pattern and a benchmark's output, each starting a new line."""
    unit, pattern, output = [*data.decode(errors="replace").split("\n", 2), "", ""][:3]
    pattern = pattern if pattern.count("{}") == 1 else ""
    benchmark = Benchmark(name="b", run="", read="number", unit=unit, pattern=pattern)
    try:
        _, value = readings.reading(output, pattern, unit)
    except BadValueError:  # any other error is a crash
        return
    assert 0 <= value <= 1e30
    assert readings.number(repr(value), "", unit) == value
    if "\x1b" not in output:
        coloured = f"\x1b[1m{output}\x1b[0m"
        assert readings.read(benchmark, coloured, "", 1) == readings.read(benchmark, output, "", 1)


def samples(data):
    read = importing.parse(files.decode_text(data, "fuzz"), Path("fuzz"))
    Comparison.from_results(pooling.from_file_samples(*importing.combine(read)), 4)


TARGETS = {
    apk: archives.tar(
        {
            ".PKGINFO": "a = b\n",
            "é" * 60: archives.symlink("x"),
            "h": archives.hard_link(".PKGINFO"),
        },
        end=False,
    ),
    apk_index: b"C:1\nP:a\nV:1.0_rc1-r2\nD:so:b>=1 !c\n\n"
    b"C:2\nP:b\nV:2\np:so:b=1.5 sh\nk:5\ni:a~1\n\n"
    b"C:3\nP:c\nV:1\nD:sh\n",
    pgp: distros.shipped_keyring("ubuntu"),
    debian_text: b"Package: a\nVersion: 1:2~3-4\nDepends: b:any (>= 1) | c\nProvides: b (= 2)\n\n"
    b"Types: deb\nURIs: file:/a\nSuites: sid\nComponents: main\ndeb [arch=a] file:/a sid main\n",
    perf: b"Total time: 1.5 [sec]\n0.71 usecs/op\n7.8 GB/sec\nreal 1\nuser 1\nsys 1\n"
    b"/proc/mounts:a / b\n/proc/meminfo:MemTotal: 5\na 5 b",
    quantity: b"ms/op\nt {} ms\nt nan 1,234.5k ops/s 1:02.5 5 MiB/s\r(usec) t 1m 30s\nt 12.5 us",
    wsl: ("WSL: 2.6.3.0\r\nK: 6.6.87.2-1\r\n" + "x: 1\r\n" * 5 + "[a]\nb=c\nWsl/HCS/X\n").encode(
        "utf-16-le"
    ),
    samples: b"side;round;benchmark;value;unit\n"
    + b"".join(b"%c;%d;x;1%d,5;s\n" % (s, n, n) for s in b"ab" for n in range(3)),
}


def run(target, data):
    with contextlib.suppress(TwinbenchError):
        target(data)


def main():
    import atheris

    target = {target.__name__: target for target in TARGETS}[sys.argv.pop(1)]
    # Instrumenting the libraries too takes minutes, and their branches are not what is tested.
    for function in [item for item in gc.get_objects() if isinstance(item, types.FunctionType)]:
        if (function.__module__ or "").startswith("twinbench."):
            atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as corpus:
        Path(corpus, "seed").write_bytes(TARGETS[target])
        Path(corpus, "package").write_bytes(alpine.Apk("a").bytes())
        atheris.Setup([*sys.argv, "-timeout=5", corpus], lambda data: run(target, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
