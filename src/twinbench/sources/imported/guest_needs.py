"""What an imported base gets so that a suite runs in it. These rules are part of composer 2."""

import shlex

from twinbench.core import tar
from twinbench.core.errors import ArchiveError
from twinbench.core.tar import Kind
from twinbench.image.tree import Entries, Node, Tree, from_bytes
from twinbench.model.lock import Lock
from twinbench.model.manifest import Manifest
from twinbench.sources.imported import contents
from twinbench.sources.imported.documents import Settings

BUSYBOX = ("bin/busybox", "usr/bin/busybox")  # the runner looks in these places
# The runner points these to folders that it empties for each round.
OWN_FOLDERS = ("HOME", "TMPDIR", "GOCACHE", "GOPATH")

VARIABLES_FILE = "opt/twinbench/image.env"  # guest/set_up.sh reads it
_FOLDERS = {"bin": 0o755, "dev": 0o755, "proc": 0o555, "root": 0o700, "sys": 0o555, "tmp": 0o1777}
_ROOT = {"etc/passwd": "root:x:0:0:root:/root:/bin/sh", "etc/group": "root:x:0:"}


def variables(settings: Settings) -> dict[str, str]:
    """Returns the environment variables that an OCI image's config sets."""
    parts = (entry.partition("=") for entry in settings.env or () if "\0" not in entry)
    return {name: value for name, equals, value in parts if name and equals}


def is_busybox_supplied(manifest: Manifest) -> bool:
    return any(own.target.removeprefix("/") in BUSYBOX for own in manifest.files)


def add_busybox(tree: Tree, package: Entries) -> None:
    """Adds the busybox program from the package busybox-static, and none of its other files."""
    programs = (package.get(path) for path in BUSYBOX)
    program = next((node for node in programs if node and node.kind is Kind.FILE), None)
    if program is None:
        raise ArchiveError("the package busybox-static holds no busybox")
    tree.overlay({"usr/bin/busybox": program})


def add_basics(tree: Tree, lock: Lock) -> None:
    """Adds the standard folders, a shell and root's account, which a minimal image may lack."""
    absent = {path: mode for path, mode in _FOLDERS.items() if path not in tree.nodes}
    tree.overlay({path: Node(Kind.FOLDER, mode) for path, mode in absent.items()})
    supplied = {file.path.removeprefix("/") for file in lock.files}
    places = (path for path in BUSYBOX if path in supplied or contents.has_file(tree, path))
    if not contents.has_file(tree, "bin/sh") and (busybox := next(places, None)):
        tree.overlay({"bin/sh": Node(Kind.SYMLINK, 0o777, link=f"/{busybox}")})
    for path, line in _ROOT.items():
        listed = tree.read(path) if contents.has_file(tree, path) else b""
        if not any(entry.startswith(b"root:") for entry in listed.split(b"\n")):
            tree.overlay({path: from_bytes(f"{line}\n".encode() + listed)})


def add_variables(tree: Tree, settings: Settings, lock: Lock) -> None:
    """Writes the OCI image's variables to `VARIABLES_FILE`.

    They go into the image and not into the lock, because some images hold secrets in them.
    """
    found = {name: value for name, value in variables(settings).items() if name not in OWN_FOLDERS}
    path = found.pop("PATH", "")
    if lock.go:  # the manifest's Go wins over the image's
        found.pop("GOROOT", None)
        path = f"/usr/local/go/bin:{path}" if path else ""
    if lock.go_modules:
        found.pop("GOMODCACHE", None)
    if any(name == "LANG" or name.startswith("LC_") for name in found):
        found.setdefault("LC_ALL", "")  # or else the runner's LC_ALL=C would hide them
    if path or found:
        words = shlex.join(f"{name}={value}" for name, value in found.items())
        text = f"IMAGE_PATH={shlex.quote(path)}\nIMAGE_VARIABLES={shlex.quote(words)}\n"
        tree.overlay({VARIABLES_FILE: from_bytes(tar.encode(text))})
