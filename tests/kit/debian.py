"""A signed Debian mirror, and a host apt configuration that trusts it."""

import functools
import hashlib
import lzma
import shutil
import subprocess
import tempfile

from tests.kit import write
from tests.kit.archives import gz, tar


class Deb:
    def __init__(self, name, version="1.0", files=None, scripts=None, **fields):
        self.path = f"pool/main/{name}_{version.rpartition(':')[2]}_amd64.deb"
        fields = {"Package": name, "Version": version, "Architecture": "amd64", **fields}
        self.control = "".join(f"{key}: {value}\n" for key, value in fields.items())
        files = {f"./usr/share/{name}": version} if files is None else files
        parts = {
            "debian-binary": b"2.0\n",
            "control.tar.gz": gz(tar({"./control": self.control, **(scripts or {})})),
            "data.tar.xz": lzma.compress(tar(files), preset=0),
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


@functools.cache
def _keyring():
    folder = tempfile.TemporaryDirectory()
    _gpg(folder, "--passphrase", "", "--quick-generate-key", "tests", "ed25519", "sign", "never")
    return folder


def _gpg(folder, *arguments, stdin=b""):
    command = ["gpg", "--batch", "--homedir", folder.name, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


class DebianMirror:
    def __init__(self, root):
        self.root = root
        self.main = [Deb(name) for name in ("base-files", "dash", "coreutils", "busybox")]
        self.security = []

    def publish(self):
        for archive, suite, packages in (
            ("debian", "bookworm", self.main),
            ("debian-security", "bookworm-security", self.security),
        ):
            top = self.root / archive
            shutil.rmtree(top, ignore_errors=True)
            for package in packages:
                write(top / package.path, package.bytes)
            index = "".join(package.stanza() for package in packages).encode()
            write(top / f"dists/{suite}/main/binary-amd64/Packages", index)
            release = (
                f"Codename: {suite}\nDate: Sat, 01 Jan 2000 00:00:00 UTC\nArchitectures: amd64\n"
                f"Components: main\nSHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} "
                "main/binary-amd64/Packages\n"
            )
            write(
                top / f"dists/{suite}/InRelease",
                _gpg(_keyring(), "--clearsign", stdin=release.encode()),
            )

    def host_config(self, folder, url):
        """Returns the file for APT_CONFIG. The host's hook leaves `folder/hook-ran` behind."""
        write(folder / "trusted.gpg.d/tests.gpg", _gpg(_keyring(), "--export"))
        write(
            folder / "sources.list",
            f"deb {url}/third-party bookworm main\ndeb {url}/debian bookworm main\n"
            f"deb {url}/debian-security bookworm-security main\n",
        )
        hook = f'APT::Update::Pre-Invoke {{"touch {folder}/hook-ran";}};\n'
        write(folder / "apt.conf.d/50hook", hook + 'APT::Install-Recommends "true";\n')
        return write(folder / "host.conf", f'Dir::Etc "{folder}";\n')
