"""The keys, logins and passwords in an image, which a bundle of its inputs would publish."""

import re
import shlex
from collections.abc import Iterator

from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import printable
from twinbench.image.cache import ImageCache, image_entries
from twinbench.image.entries import Entries
from twinbench.model import secret_forms
from twinbench.model.lock import Lock
from twinbench.sources.folder import secret_files, walk
from twinbench.sources.imported.guest_needs import VARIABLES_FILE
from twinbench.store.workspace import Workspace

# Elsewhere, a base has the published keys of its packages' tests.
_PERSONAL = ("root/", "home/", "etc/ssh/")
_PASSWORD_HASH = re.compile(rb"(?m)^[^:\n]+:!*\$")


def refuse_any(locked: Lock, workspace: Workspace) -> None:
    own = (file for file in locked.files if file.own and (file.text or file.input))
    found = [f.path for f in own if secret_files.secret_part(f.path, (f.text or "").encode())]
    if locked.imported:
        image = ImageCache(workspace.home, workspace.reporter).checked(locked.image)
        with image_entries(image) as entries:
            found += _in_base(entries)
    if found:
        raise TwinbenchError(
            printable(f"the bundle would publish secrets: {walk.listed(sorted(set(found)))}"),
            "Take them out of the base or the manifest's files, or share --results-only. If "
            "everyone who gets the bundle may have them, add --with-secrets.",
        )


def _in_base(entries: Entries) -> Iterator[str]:
    for path, node in entries.items():
        if path.startswith(_PERSONAL) and node.size:
            head = node.part(0, secret_files.HEAD_BYTES)
            if (
                secret := path
                if path.endswith("_history")
                else secret_files.secret_part(path, head)
            ):
                yield secret
        elif path == "etc/shadow" and _PASSWORD_HASH.search(node.read()):
            yield path
        elif path == VARIABLES_FILE:
            yield from _secret_variables(node.read().decode(errors="replace"))


def _secret_variables(script: str) -> Iterator[str]:
    for assignment in shlex.split(script):
        if assignment.startswith("IMAGE_VARIABLES="):
            for word in shlex.split(assignment.partition("=")[2]):
                name, _, value = word.partition("=")
                is_public_key = re.search("GPG|PGP", name)
                if secret_forms.is_secret(name, value) and not is_public_key:
                    yield f"the variable {name}"
