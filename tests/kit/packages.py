"""Small Go modules, crates and wheels, published in folders."""

import hashlib
import json
import zipfile
from pathlib import Path

from tests.kit import go, write
from tests.kit.archives import gz, tar


def module(proxy, version, text=""):
    """Publishes example.com/dep, and returns the go.mod and go.sum of a project that needs it."""
    name, go_mod = "example.com/dep", "module example.com/dep\n"
    files = {f"{name}@{version}/go.mod": go_mod, f"{name}@{version}/cost": text}
    path = write(f"{proxy}/{name}/@v/{version}.mod", go_mod)
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    sums = f"{name} {version} {go.h1(files)}\n{name} {version}/go.mod {go.h1({'go.mod': go_mod})}\n"
    return {"go.mod": f"module app\n\ngo 1.19\n\nrequire {name} {version}\n", "go.sum": sums}


def wheel(folder, name, version, *requires, tag="py3-none-any", files=None):
    """Publishes a wheel, and returns its hash as a lock writes it."""
    info = f"{name}-{version}.dist-info"
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    members = {
        f"{name}.py": f"TAG = {tag!r}\n",
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *fields, ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **(files or {}),
    }
    members[f"{info}/RECORD"] = "".join(f"{one},,\n" for one in [*members, f"{info}/RECORD"])
    path = write(f"{folder}/{name}-{version}-{tag}.whl", b"")
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def crate(registry, version):
    """Adds the crate `dep` to a local registry of cargo, and returns its checksum."""
    files = {
        f"dep-{version}/Cargo.toml": f'[package]\nname = "dep"\nversion = "{version}"\n',
        f"dep-{version}/src/lib.rs": f'pub const VERSION: &str = "{version}";\n',
    }
    content = write(f"{registry}/dep-{version}.crate", gz(tar(files))).read_bytes()
    checksum, index = hashlib.sha256(content).hexdigest(), Path(registry, "index/3/d/dep")
    line = {"name": "dep", "vers": version, "deps": [], "features": {}, "cksum": checksum}
    write(index, (index.read_text() if index.exists() else "") + json.dumps(line) + "\n")
    return checksum
