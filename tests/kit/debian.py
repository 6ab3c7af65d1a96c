"""Signed mirrors in Debian's and Ubuntu's formats, and apt configurations that trust them.

The real gpg signs them, so they owe nothing to the code that checks them.
"""

import functools
import hashlib
import json
import lzma
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.kit import write
from tests.kit.archives import gz, tar

ALWAYS = ("base-files", "dash", "coreutils", "busybox")


def _zstd(data):
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.compress(data)


_PACKERS = {"": bytes, ".gz": gz, ".xz": lambda data: lzma.compress(data, preset=0), ".zst": _zstd}


class Deb:
    def __init__(self, name, version="1.0", files=None, scripts=None, *, zstd=False, **fields):
        fields = {"Package": name, "Version": version, "Architecture": "amd64", **fields}
        self.path = f"pool/main/{name}_{version.rpartition(':')[2]}_{fields['Architecture']}.deb"
        self.control = "".join(f"{key}: {value}\n" for key, value in fields.items())
        files = {f"./usr/share/{name}": version} if files is None else files
        head, body = (".zst", ".zst") if zstd else (".gz", ".xz")
        parts = {
            "debian-binary": b"2.0\n",
            f"control.tar{head}": _PACKERS[head](
                tar({"./control": self.control, **(scripts or {})})
            ),
            f"data.tar{body}": _PACKERS[body](tar(files)),
        }
        self.bytes = b"!<arch>\n" + b"".join(
            f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode()
            + data
            + b"\n" * (len(data) % 2)
            for name, data in parts.items()
        )

    def stanza(self):
        sha256 = hashlib.sha256(self.bytes).hexdigest()
        return f"{self.control}Filename: {self.path}\nSize: {len(self.bytes)}\nSHA256: {sha256}\n\n"


class Signer:
    """A key of its own. `options` go to every call of gpg."""

    def __init__(self, algorithm="ed25519", expiry="never", options=()):
        self.folder = tempfile.TemporaryDirectory()
        self._options = options
        self.gpg("--passphrase", "", "--quick-generate-key", "tests", algorithm, "sign", expiry)
        self.clearsign = functools.cache(lambda text: self.gpg("--clearsign", stdin=text))

    def gpg(self, *arguments, stdin=b""):
        command = ["gpg", "--batch", "--homedir", self.folder.name, *self._options, *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout

    @property
    def fingerprint(self):
        return next(Path(self.folder.name).glob("openpgp-revocs.d/*.rev")).stem

    @functools.cached_property
    def public_key(self):
        return self.gpg("--export")


@functools.cache
def signer():
    return Signer()


def publish_suite(top, suite, components, *, arch="amd64", suffix="", by_hash=False, **fields):
    """`components` maps each one's name to its packages. Returns the text that was signed."""
    fields = {"Suite": suite, "Date": "Sat, 01 Jan 2000 00:00:00 UTC", **fields}
    fields = {"Architectures": arch, "Components": " ".join(components), **fields}
    if by_hash:
        fields["Acquire-By-Hash"] = "yes"
    release = "".join(f"{key}: {value}\n" for key, value in fields.items()) + "SHA256:\n"
    for component, packages in components.items():
        for package in packages:
            write(top / package.path, package.bytes)
        index = _PACKERS[suffix]("".join(package.stanza() for package in packages).encode())
        folder, sha256 = f"{component}/binary-{arch}", hashlib.sha256(index).hexdigest()
        write(top / f"dists/{suite}/{folder}/Packages{suffix}", index)
        if by_hash:
            write(top / f"dists/{suite}/{folder}/by-hash/SHA256/{sha256}", index)
        release += f" {sha256} {len(index):8} {folder}/Packages{suffix}\n"
    write(top / f"dists/{suite}/InRelease", signer().clearsign(release.encode()))
    return release


def host_config(folder, files):
    """An /etc/apt that trusts the tests' key. Returns the file for APT_CONFIG."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in {"trusted.gpg.d/tests.gpg": signer().public_key, **files}.items():
        write(folder / name, content)
    return write(folder / "host.conf", f'Dir::Etc "{folder}";\n')


class DebianMirror:
    def __init__(self, root):
        self.root = root
        self.main = [Deb(name) for name in ALWAYS]
        self.security = []

    def publish(self, **options):
        for archive, suite, packages in (
            ("debian", "bookworm", self.main),
            ("debian-security", "bookworm-security", self.security),
        ):
            shutil.rmtree(self.root / archive, ignore_errors=True)
            publish_suite(self.root / archive, suite, {"main": packages}, **options)

    def host_config(self, folder, url):
        """Returns the file for APT_CONFIG. The host's hook leaves `folder/hook-ran` behind."""
        sources = (
            f"deb {url}/third-party bookworm main\ndeb {url}/debian bookworm main\n"
            f"deb {url}/debian-security bookworm-security main\n"
        )
        hook = f'APT::Update::Pre-Invoke {{"touch {folder}/hook-ran";}};\n'
        settings = hook + 'APT::Install-Recommends "true";\n'
        return host_config(folder, {"sources.list": sources, "apt.conf.d/50hook": settings})


def manifest(*packages, base="{debian: bookworm}", arch="x86_64"):
    write("env.yaml", f"arch: {arch}\nbase: {base}\npackages: [{', '.join(packages)}]\n")


def locked_packages():
    return {
        item["name"]: item for item in json.loads(Path("env.lock.json").read_text())["packages"]
    }


def pins():
    return {name: package["version"] for name, package in locked_packages().items()}


def fetched_twice(server):
    names = [path.rpartition("/")[2] for path in server.paths if path.endswith(".deb")]
    return {name for name in names if names.count(name) > 1}
