"""Go's download site and module proxy, as folders."""

import base64
import functools
import hashlib
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

from tests.kit import write
from tests.kit.archives import gz, program, tar

REAL_VERSION = "1.27.3"
MODULE = "example.com/Greet"
FILES = {
    "go.mod": f"module {MODULE}\n\ngo 1.19\n",
    "greet.go": 'package greet\n\nfunc Hello() string { return "hello" }\n',
    "testdata/Þ.txt": "thorn",
}


def _publish(root, version, archive):
    with archive.open("rb") as file:
        write(f"{archive}.sha256", hashlib.file_digest(file, "sha256").hexdigest())
    return f"go: {{version: {version}}}\n"


def fake_toolchain(root, proxy="", version="1.27.1", arch="amd64"):
    """Returns the manifest's line for it."""
    files = {
        "go/VERSION": f"go{version}\ntime 2026-08-28T16:20:06Z\n",
        "go/go.env": f"GOPROXY={proxy},direct\nGOTOOLCHAIN=auto\n",
        "go/bin/go": program("go"),
        "go/test/Þfoo.go": "package þfoo",
    }
    return _publish(root, version, write(root / f"go{version}.linux-{arch}.tar.gz", gz(tar(files))))


@functools.cache
def _real_tree():
    env = {k: v for k, v in os.environ.items() if k not in ("GOPROXY", "GOENV")} | {
        "GOTOOLCHAIN": f"go{REAL_VERSION}"
    }
    return subprocess.check_output(["go", "env", "GOROOT"], env=env, text=True).strip()


def real_toolchain(root):
    """The tree that `go` fetches for GOTOOLCHAIN, packed like the official archive."""

    def official(info):
        info.mode = 0o755 if info.isdir() or info.mode & 0o100 else 0o644
        info.uid = info.gid = 0
        return None if info.name.endswith("/_go.mod") else info

    archive = Path(root, f"go{REAL_VERSION}.linux-amd64.tar.gz")
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w:gz", compresslevel=1) as out:
        out.add(_real_tree(), "go", filter=official)
    return _publish(root, REAL_VERSION, archive)


def h1(files):
    lines = "".join(
        f"{hashlib.sha256(files[n].encode()).hexdigest()}  {n}\n" for n in sorted(files)
    )
    return "h1:" + base64.b64encode(hashlib.sha256(lines.encode()).digest()).decode()


def proxy(root, files=FILES, compression=zipfile.ZIP_DEFLATED, backwards=False):
    folder = root / "example.com/!greet/@v"
    write(folder / "v1.0.0.mod", FILES["go.mod"])
    with zipfile.ZipFile(folder / "v1.0.0.zip", "w", compression) as archive:
        for name in sorted(files, reverse=backwards):
            archive.writestr(f"{MODULE}@v1.0.0/{name}", files[name])
    return root


def app(folder="app"):
    """A module of the user's own, which needs the one on the proxy."""
    zipped = {f"{MODULE}@v1.0.0/{name}": text for name, text in FILES.items()}
    sums = f"{MODULE} v1.0.0 {h1(zipped)}\n"
    sums += f"{MODULE} v1.0.0/go.mod {h1({'go.mod': FILES['go.mod']})}\n"
    write(f"{folder}/go.sum", sums)
    write(
        f"{folder}/go.mod",
        f"module app\n\ngo 1.19\n\nrequire (\n\t{MODULE} v1.0.0 // indirect\n)\n",
    )
    write(
        f"{folder}/main.go",
        f'package main\n\nimport greet "{MODULE}"\n\nfunc main() {{ println(greet.Hello()) }}\n',
    )
    return f"modules: [{folder}]\n"
