"""Refusing a lock that was edited or badly merged."""

from collections import Counter
from collections.abc import Iterator

from twinbench.core.errors import TwinbenchError
from twinbench.model.lock import EDITED_HINT, ImportedBase, Lock


def refuse_if_inconsistent(locked: Lock) -> None:
    """Raises an error if the lock contradicts itself.

    This reads no input. Other edits are found later, when the composed image has the wrong hash.
    """
    for fault in _faults(locked):
        raise TwinbenchError(f"the lock was edited or badly merged: {fault}", EDITED_HINT)


def _faults(locked: Lock) -> Iterator[str]:
    if edited := [file.path for file in locked.files if not file.is_intact()]:
        yield f"the lock's copy of {', '.join(edited)} was edited"
    if locked.imported:
        yield from _base_faults(locked, locked.imported)
    names = [f"the package {package.name}" for package in locked.packages]
    names += [f"the file {file.path}" for file in locked.files if file.own]
    names += [f"the shipped file {file.path}" for file in locked.files if not file.own]
    names += [f"the {m.part} of {m.path} {m.version}" for m in locked.go_modules]
    yield from (f"it lists {name} twice" for name, count in Counter(names).items() if count > 1)
    for package in locked.packages:
        stated = {line.partition(":")[2].strip() for line in package.record.split("\n")}
        if not {package.name, package.version} <= stated:
            yield f"{package.name} {package.version} does not agree with its own record"


def _base_faults(locked: Lock, base: ImportedBase) -> Iterator[str]:
    is_image = locked.manifest.base.distro == "oci"
    if not base.layers or (len(base.layers) > 1 and not is_image):
        yield f"its base has {len(base.layers)} layers"
    if (bool(base.manifest), bool(base.config)) != (is_image, is_image):
        yield "its base's manifest and config do not fit the kind of base"
    if locked.packages and not base.distro:
        yield "it has packages for a base that takes none"
    if locked.composer == 1:
        yield "its version of the image format (composer 1) does not support such a base"
