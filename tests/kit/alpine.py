"""An Alpine mirror in the upstream layout, with a base, packages and indexes that we sign."""

import base64
import functools
import hashlib
import re
import shutil
import subprocess
from pathlib import Path

from Crypto.Hash import SHA1, SHA256
from Crypto.PublicKey import RSA
from Crypto.Signature import pkcs1_15

from tests.kit import write
from tests.kit.archives import folder, gz, program, symlink, tar

KEY_NAME = "tests.rsa.pub"


@functools.cache
def key(number=0):
    return RSA.generate(1024)


def signed(member, signer=None, kind="RSA"):
    digest = {"RSA": SHA1, "RSA256": SHA256}[kind].new(member)
    signature = pkcs1_15.new(signer or key()).sign(digest)
    return gz(tar({f".SIGN.{kind}.{KEY_NAME}": signature}, end=False)) + member


def q1(data):
    return "Q1" + base64.b64encode(hashlib.sha1(data).digest()).decode()


class Apk:
    def __init__(self, name, version="1.0-r0", files=None, scripts=(), info="", **fields):
        self.name, self.version = name, version
        files = {f"usr/share/{name}": f"{name} {version}"} if files is None else files
        parents = {parent.as_posix() for path in files for parent in Path(path).parents} - {"."}
        self.data = gz(tar({path: folder() for path in sorted(parents)} | files))
        datahash = hashlib.sha256(self.data).hexdigest()
        control = {".PKGINFO": f"# made by a test\npkgname = {name}\n{info}datahash = {datahash}\n"}
        texts = scripts if isinstance(scripts, dict) else dict.fromkeys(scripts, "#!/bin/sh\n")
        self.control = gz(tar(control | {f".{s}": text for s, text in texts.items()}, end=False))
        self.fields = {"C": q1(self.control), "P": name, "V": version, "A": "x86_64"}
        self.fields |= {"S": len(self.bytes()), "I": 1, "T": name, "U": "", "L": "MIT", "o": name}
        self.fields |= fields

    def bytes(self):
        return signed(self.control) + self.data

    def record(self):
        return "".join(f"{field}:{value}\n" for field, value in self.fields.items())


def _busybox():
    busybox = shutil.which("busybox")
    linked = subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout
    copies = {path[1:]: path for path in re.findall(r"/\S+", linked)} | {"bin/busybox": busybox}
    files = {path: program(Path(source).read_bytes()) for path, source in copies.items()}
    return files | {
        "bin/sh": symlink("busybox"),
        "usr/bin/perf": program("#!/bin/sh\necho 7.000\n"),
    }


class AlpineMirror:
    def __init__(self, root, bootable=False, arch="x86_64"):
        self.root, self.arch = root, arch
        self.main = [
            Apk("musl", "1.1-r0", {"lib/libc.so": "new libc", "lib/added": "x"}),
            Apk("musl-dev", "1.1-r0", D="musl=1.1-r0"),
            Apk("gcc", D="so:libz.so.1", scripts=["post-install"]),
            Apk("zlib", p="so:libz.so.1=1.0"),
        ]
        self.community = [Apk("perf", files={"usr/bin/perf": program("perf")}, D="zlib")]
        installed = (
            f"C:{q1(b'old')}\nP:musl\nV:1.0-r0\nA:{arch}\nL:MIT\no:musl\n"
            f"F:lib\nR:libc.so\nZ:{q1(b'old libc')}\nR:obsolete\nZ:{q1(b'x')}\nF:lib/old\n\n"
        )
        old_script = f"musl-1.0-r0.X1{hashlib.sha1(b'old').hexdigest()}.post-install"
        self.base = {
            "./": folder(0o750),
            "./tmp": folder(0o1777),
            "./lib/old": folder(),
            "./lib/libc.so": "old libc",
            "./lib/obsolete": "x",
            "./usr/bin/strings": symlink("/bin/busybox"),
            "./etc/passwd": "root:x:0:0::/root:/bin/sh\ngames:x:35:35::/:/bin/sh\n",
            "./etc/group": "root:x:0:\nshadow:x:42:\n",
            "./etc/shadow": program("root:*", 0o640, gid=42),
            f"./etc/apk/keys/{KEY_NAME}": key().public_key().export_key(),
            "./etc/apk/world": "musl\n",
            "./lib/apk/db/installed": installed,
            "./lib/apk/db/scripts.tar.gz": gz(tar({old_script: "#!/bin/sh\n"})),
        } | (_busybox() if bootable else {})

    @property
    def base_path(self):
        return self.root / f"v3.23/releases/{self.arch}/alpine-minirootfs-3.23.0-{self.arch}.tar.gz"

    def path(self, name, repository="main"):
        return self.root / "v3.23" / repository / self.arch / name

    def publish(self):
        """Like Alpine's, the mirror keeps nothing that is not in its index."""
        shutil.rmtree(self.root, ignore_errors=True)
        base = gz(tar(self.base))
        write(self.base_path, base)
        write(
            f"{self.base_path}.sha256",
            f"{hashlib.sha256(base).hexdigest()}  {self.base_path.name}\n",
        )
        for name, packages in (("main", self.main), ("community", self.community)):
            for package in packages:
                write(self.path(f"{package.name}-{package.version}.apk", name), package.bytes())
            write(self.path("APKINDEX.tar.gz", name), signed(self.index(packages)))

    @staticmethod
    def index(packages):
        text = "".join(f"{package.record()}\n" for package in packages)
        return gz(tar({"DESCRIPTION": "tests", "APKINDEX": text}))

    def manifest(self, *packages, more="", name="env.yaml"):
        text = f"arch: {self.arch}\nbase: {{alpine: 3.23.0}}\npackages: [{', '.join(packages)}]\n"
        return write(name, text + more)
