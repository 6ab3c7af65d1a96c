"""Files laid over the image: twinbench's `rootfs/`, `csrc/` and `gobench/`, and the user's own."""

import os
from collections.abc import Iterator
from pathlib import Path

from twinbench.core import assets, files, limits
from twinbench.core.errors import TwinbenchError, suggest
from twinbench.model.lock import File, Input
from twinbench.model.manifest import Manifest
from twinbench.model.suite import MODULES

_CSRC = "/opt/twinbench/csrc"
# Source code means the same with either line ending. Other files of the user's are data.
_SOURCE = (".go", ".mod", ".sum", ".c", ".h", ".s", ".sh")
_NOT_CONTENT = (".git", ".hg", ".venv", "__pycache__", ".DS_Store", "Thumbs.db")


def shipped(manifest: Manifest) -> list[File]:
    places = {"rootfs": "", "csrc": _CSRC, "gobench/quick": f"{MODULES}/quick"}
    workloads = [path.parent.name for path in (assets.ROOT / "gobench").glob("*/go.mod")]
    for name in (module.name for module in manifest.modules if not module.path):
        if name not in workloads:
            raise TwinbenchError(f"gobench: '{name}' is not shipped", suggest(name, workloads))
        places[f"gobench/{name}"] = f"{MODULES}/{name}"
    found = []
    for folder, target in places.items():
        for path, inner in _walk(assets.ROOT / folder):
            content = path.read_bytes().replace(b"\r\n", b"\n")
            if (text := _as_text(content)) is not None:  # a stray compiled program is no input
                found.append(File.embedding(target + inner, _mode(content), text))
    return found


def own(manifest: Manifest, folder: Path) -> dict[File, Path]:
    """The files that a manifest in `folder` names, and where each one is."""
    named = [(item.source, item.target, item.mode) for item in manifest.files]
    named += [(m.path, f"{MODULES}/{m.name}", None) for m in manifest.modules if m.path]
    root, room = folder.resolve(), limits.EMBEDDED_TOTAL_BYTES
    found: dict[str, tuple[File, Path]] = {}
    for source, target, mode in named:
        if not (folder / source).exists():
            raise TwinbenchError(
                f"{folder / source} is named by the manifest but does not exist",
                "Paths start from the manifest's folder.",
            )
        for path, inner in _walk(folder / source, manifest_folder=source == "."):
            if not path.resolve().is_relative_to(root) or not path.is_file():
                raise TwinbenchError(
                    f"{path} is not a plain file in the manifest's folder or below it",
                    "Copy the file there instead of linking to it.",
                )
            if len(found) >= limits.OWN_FILES:
                raise TwinbenchError(
                    f"the manifest names more than {limits.OWN_FILES:,} files",
                    "Pack them into an archive, and unpack it in a `prepare` step.",
                )
            file = _own_file(path, path.relative_to(folder).as_posix(), target + inner, mode, room)
            room -= len(file.text or "")
            found[file.path] = file, path
    return dict(found[path] for path in sorted(found))


def _own_file(path: Path, name: str, target: str, mode: int | None, room: int) -> File:
    with path.open("rb") as stream:
        start = stream.read(limits.EMBEDDED_FILE_BYTES + 1)
    mode = _mode(start) if mode is None else mode
    text = _as_text(start) if len(start) <= limits.EMBEDDED_FILE_BYTES else None
    if text is not None and (path.suffix in _SOURCE or start.startswith(b"#!")):
        text = text.replace("\r\n", "\n")
    if text is not None and (len(text) <= room or path.name in ("go.mod", "go.sum")):
        return File.embedding(target, mode, text, own=True)
    if not files.is_plain_relative(name) or path.stat().st_size > limits.DOWNLOAD_BYTES:
        raise TwinbenchError(
            f"{path} has ':' or '\\' in its name, or is over {limits.show(limits.DOWNLOAD_BYTES)}",
            "Rename or split it.",
        )
    item = Input("own", name, files.sha256_of(path), path.stat().st_size)
    return File(target, mode, input=item, own=True)


def _walk(top: Path, *, manifest_folder: bool = False) -> Iterator[tuple[Path, str]]:
    """Each file, with its path below `top`. What twinbench itself writes there is left out."""
    if not top.is_dir():
        yield top, ""
    for folder, subfolders, names in os.walk(top):
        here = Path(folder)
        skipped = {*_NOT_CONTENT, *(("results", "envs") if manifest_folder and here == top else ())}
        subfolders[:] = sorted(set(subfolders) - skipped)
        names += [name for name in subfolders if (here / name).is_symlink()]
        for name in sorted(set(names) - skipped):
            ours = manifest_folder and here == top and name.endswith((".yaml", ".yml", ".bundle"))
            if not (ours or name.endswith(".lock.json")):
                yield here / name, "/" + (here / name).relative_to(top).as_posix()


def _as_text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _mode(start: bytes) -> int:
    """From the content, since Windows keeps no modes."""
    return 0o755 if start.startswith((b"#!", b"\x7fELF")) else 0o644
