"""Checking an image against its inputs, and one lock against another."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from twinbench.backends import unpacked
from twinbench.building.compose import compose
from twinbench.building.lock_check import refuse_if_inconsistent
from twinbench.core import files
from twinbench.core.errors import ArchiveError
from twinbench.image.cache import ImageCache, image_entries
from twinbench.model import vm
from twinbench.model.lock import Lock
from twinbench.store.workspace import Workspace


def verify(locked: Lock, workspace: Workspace) -> list[str]:
    """Rebuilds the image, and returns a line for each difference that it finds.

    The result is compared with the lock's hash, the cached image, and the backends' unpacked
    copies. A cached image with the wrong hash is discarded.
    """
    refuse_if_inconsistent(locked)
    image, rebuilt, _ = compose(locked, workspace)
    stored = ImageCache(workspace.home, workspace.reporter)
    path = stored.path(locked.image)
    found = []
    if image != locked.image:
        found.append(f"The inputs give sha256:{image.sha256}, not the lock's {locked.image.sha256}")
    if not path.exists():
        workspace.reporter.note("No image is stored, so only the lock's hash was checked.")
    elif (sha256 := files.sha256_of(path)) != image.sha256:
        found.append(f"The stored image is sha256:{sha256}. The rebuilt one differs from it in:")
        try:
            found += list(_diff_lines(_describe_entries(path), _describe_entries(rebuilt))) or [
                "only padding or times"
            ]
        except ArchiveError as error:
            found.append(f"it cannot be read to its end: {error.message}")
        if sha256 != locked.image.sha256:
            stored.discard(locked.image)
            found.append("The next `build-env` replaces the stored image.")
    if image == locked.image:
        with image_entries(rebuilt) as entries:
            found += unpacked.alterations(image, entries, workspace)
    return found


def diff(old: Lock, new: Lock) -> list[str]:
    """Returns a line for each package, file or setting that differs between two locks."""
    return list(_diff_lines(_describe_lock(old), _describe_lock(new)))


def _diff_lines(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    """Yields a line for each name that was removed (-), added (+) or changed (~)."""
    for name in sorted({*old, *new}):
        if name not in new:
            yield f"- {name} {old[name]}"
        elif name not in old:
            yield f"+ {name} {new[name]}"
        elif old[name] != new[name]:
            yield f"~ {name} {old[name]} -> {new[name]}"


def _describe_entries(path: Path) -> dict[str, str]:
    with image_entries(path) as entries:
        return {
            f"/{name}": f"({node.mode:o} {node.uid}:{node.gid} {node.link or node.digest()[:12]})"
            for name, node in entries.items()
        }


def _describe_lock(locked: Lock) -> dict[str, str]:
    manifest = locked.manifest
    found = {
        "image": f"sha256:{locked.image.sha256}",
        "arch": locked.arch,
        "composer": str(locked.composer),
        "base": f"{manifest.base.distro} {manifest.base.version}",
        "suite": manifest.suite,
    }
    if locked.base:
        found["base"] += f" ({locked.base.sha256[:12]})"
    if imported := locked.imported:
        found["base"] += f" ({(imported.manifest or imported.layers[0]).sha256[:12]})"
        found |= {f"package {name}": f"{v} (in the base)" for name, v in imported.installed.items()}
        if imported.config:
            found["base settings"] = f"({imported.config.sha256[:12]})"
            found |= {f"layer {n}": f"({i.sha256[:12]})" for n, i in enumerate(imported.layers, 1)}
        if added := imported.busybox:
            found["added busybox"] = f"{added.version} ({added.input.sha256[:12]})"
    if locked.go and manifest.go:
        found["toolchain go"] = f"{manifest.go.version} ({locked.go.sha256[:12]})"
    found |= {f"package {p.name}": f"{p.version} ({p.input.sha256[:12]})" for p in locked.packages}
    found |= {f"package {name}": "(removed from the base)" for name in locked.removed}
    found |= {
        f"module {m.path}": f"{m.version} ({m.h1[:15]})"
        for m in locked.go_modules
        if m.part == "zip"
    }
    found |= {f"build {module.name}": module.package for module in locked.builds}
    found |= {
        f"file {file.path}": f"({file.mode:o} {file.content_hash()[:12]})" for file in locked.files
    }
    return found | {f"vm {key}": vm.show(value) for key, value in manifest.vm.items()}
