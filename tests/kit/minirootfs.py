"""An Alpine mirror with the official minirootfs, and packages that hold real programs.

Alpine's own gcc and perf cannot be had without its servers. These packages hold the files of the
host's Debian packages instead. The compiler and perf run on glibc, which is packed beside them,
but what the compiler makes is linked against the minirootfs's own musl.
"""

import gzip
import hashlib
import io
import re
import subprocess
import tarfile
from pathlib import Path

from tests.kit import ALPINE_DATA, alpine, write
from tests.kit.alpine import Apk
from tests.kit.archives import entry, gz, hard_link, read_tar, symlink, tar

VERSION = "3.20.3"
BRANCH = "v3.20"
OFFICIAL = ALPINE_DATA / f"alpine-minirootfs-{VERSION}-x86_64.tar.gz"
_OFFICIAL_SHA256 = "d4e6fd67dcf75e40c451560ac7265166c2b72a0f38ddc9aae756a7de3d1efa0c"
MUSL = "/lib/ld-musl-x86_64.so.1"
_GLIBC_LOADER = "/lib64/ld-linux-x86-64.so.2"
_MUSL_DEV = Path("/usr/lib/x86_64-linux-musl")


def publish(root):
    """Writes the mirror. Returns the SHA-256 of its base."""
    branch = root / BRANCH
    base = _base_with_our_key()
    write(branch / "releases/x86_64" / OFFICIAL.name, base)
    for name, packages in _repositories().items():
        folder = branch / name / "x86_64"
        for package in packages:
            write(folder / f"{package.name}-{package.version}.apk", package.bytes())
        write(folder / "APKINDEX.tar.gz", alpine.signed(alpine.AlpineMirror.index(packages)))
    return hashlib.sha256(base).hexdigest()


def official_file(path):
    """The content of a file of the official minirootfs, by its absolute path."""
    _, content = read_tar(OFFICIAL)[f".{path}"]
    return content


def _base_with_our_key():
    """An index is trusted only if a key in the base signed it, so the base needs one more file.

    Every entry of the official tar keeps its bytes.
    """
    assert hashlib.sha256(OFFICIAL.read_bytes()).hexdigest() == _OFFICIAL_SHA256
    official = gzip.decompress(OFFICIAL.read_bytes())
    with tarfile.open(fileobj=io.BytesIO(official)) as archive:
        archive.getmembers()
        end_of_entries = archive.offset
    key = {f"./etc/apk/keys/{alpine.KEY_NAME}": alpine.key().public_key().export_key()}
    return gz(official[:end_of_entries] + tar(key))


def _repositories():
    driver = Path("/usr/bin/x86_64-linux-gnu-gcc")
    support = Path(_output(driver, "-print-libgcc-file-name").strip()).parent
    compiler = [driver, support / "cc1", support / "collect2", support / "liblto_plugin.so"]
    assembler, linker, strings, make, perf = (
        Path("/usr/bin", name) for name in ("as", "ld", "strings", "make", "perf")
    )
    runtime = ["crtbeginS.o", "crtendS.o", "libgcc.a", "libgcc_eh.a"]

    gcc = _copies(*compiler, *(support / name for name in runtime), *support.glob("include/std*"))
    # This is Debian's script that starts gcc with musl's headers, start files and loader.
    gcc["usr/bin/gcc"] = _copy("/usr/bin/x86_64-linux-musl-gcc")

    # There is no libc.a here, so the only C library to link against is the base's.
    musl_dev = _copies(
        *Path("/usr/include/x86_64-linux-musl").rglob("*.h"),
        *_MUSL_DEV.glob("*.o"),
        _MUSL_DEV / "musl-gcc.specs",
    )
    musl_dev[f"{_MUSL_DEV.relative_to('/')}/libc.so"] = _link(MUSL)

    # On Alpine's servers, musl-dev asks for a newer build of musl than the base has. This package
    # replaces the base's in the same way, but with the same bytes.
    musl = {MUSL.removeprefix("/"): _file(official_file(MUSL), 0o755)}
    musl["lib/libc.musl-x86_64.so.1"] = _link(Path(MUSL).name)

    trace = hard_link("usr/bin/perf") | {"mode": 0o755}

    libraries = _libraries_of(*compiler, assembler, linker, strings, make, perf)
    return {
        "main": [
            _package("glibc-libraries", libraries, p="so:libc.so.6=6"),
            # `strings` replaces one of busybox's links, which no package owns.
            _package("binutils", _copies(assembler, linker, strings), D="so:libc.so.6"),
            _package("gcc", gcc, scripts=["pre-deinstall"], D="binutils so:libc.so.6"),
            _package("make", _copies(make), D="so:libc.so.6"),
            _package("musl", musl, version="1.2.5-r1", p="so:libc.musl-x86_64.so.1=1"),
            _package("musl-dev", musl_dev, D="musl=1.2.5-r1"),
        ],
        "community": [_package("perf", _copies(perf) | {"usr/bin/trace": trace}, D="so:libc.so.6")],
    }


def _package(name, files, **fields):
    return Apk(name, files=dict(sorted(files.items())), **fields)


def _libraries_of(*programs):
    """glibc's loader, and the shared libraries in a folder where musl's loader never looks."""
    found = sorted(set(re.findall(r"=> (/\S+)", _output("ldd", *programs))))
    libraries = {f"usr/lib/x86_64-linux-gnu/{Path(path).name}": _copy(path) for path in found}
    return libraries | _copies(Path(_GLIBC_LOADER))


def _copies(*paths):
    return {str(path.relative_to("/")): _copy(path) for path in paths}


def _copy(path):
    return _file(Path(path).read_bytes(), Path(path).stat().st_mode & 0o777)


def _file(content, mode):
    return entry(content=content, mode=mode) | _checksum(content)


def _link(target):
    return symlink(target) | _checksum(target.encode())


def _checksum(content):
    """Alpine's packages state a checksum for each file and each symbolic link."""
    return {"pax_headers": {"APK-TOOLS.checksum.SHA1": hashlib.sha1(content).hexdigest()}}


def _output(*command):
    return subprocess.check_output(command, text=True)
