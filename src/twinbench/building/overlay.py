"""The files that twinbench lays over every image: its `rootfs/`, `csrc/` and `gobench/`."""

from pathlib import Path

from twinbench.core import assets
from twinbench.core.errors import TwinbenchError, suggest
from twinbench.core.tar import Kind
from twinbench.model.lock import File
from twinbench.model.manifest import Manifest
from twinbench.model.suite import MODULES
from twinbench.work import file_content
from twinbench.work.folder import walk

_CSRC = "/opt/twinbench/csrc"


def shipped_files(manifest: Manifest) -> list[File]:
    """Returns twinbench's own files for a manifest's image, as text to embed in its lock."""
    places = {"rootfs": "", "csrc": _CSRC, "gobench/quick": f"{MODULES}/quick"}
    workloads = [path.parent.name for path in (assets.ROOT / "gobench").glob("*/go.mod")]
    for name in (module.name for module in manifest.modules if not module.path):
        if name not in workloads:
            raise TwinbenchError(f"gobench: '{name}' is not shipped", suggest(name, workloads))
        places[f"gobench/{name}"] = f"{MODULES}/{name}"
    found = []
    for folder, target in places.items():
        for entry in walk(assets.ROOT / folder).entries:
            if entry.kind is Kind.FOLDER:
                continue
            data = Path(entry.path).read_bytes().replace(b"\r\n", b"\n")
            text = file_content.as_text(data)
            if text is not None:  # skips a program that someone compiled in these folders
                found.append(
                    File.embedding(f"{target}/{entry.name}", file_content.mode_of(data), text)
                )
    return found
