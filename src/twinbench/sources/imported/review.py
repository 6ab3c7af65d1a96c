"""Refusing a base that cannot work, and telling the user what the image will not take from it."""

from collections.abc import Sequence

from twinbench.core.errors import TwinbenchError
from twinbench.core.privacy import printable
from twinbench.core.reporter import Reporter
from twinbench.image.tree import Tree
from twinbench.sources.imported import contents, documents, guest_needs
from twinbench.sources.imported.documents import Config
from twinbench.sources.imported.layers import Layer

_EXAMPLES = 3


def check_rootfs(tree: Tree, name: str, arch: str) -> None:
    top = sorted(path for path in tree.nodes if path and "/" not in path)
    if not {"etc", "usr", "bin"} & {*top}:
        if {"oci-layout", "manifest.json"} & {*top}:
            raise TwinbenchError(
                f"{name} is a saved container image, and not a root file system",
                "Write `oci` in place of `rootfs`, or make the file with `docker export`.",
            )
        raise TwinbenchError(
            printable(f"{name} has no etc, usr or bin at its top, but: {_some(top) or 'nothing'}"),
            "Pack the root's contents, and not its folder: `tar -C FOLDER -cf FILE .`.",
        )
    if (found := contents.architecture(tree)) not in ("", arch):
        raise documents.wrong_platform(name, found, arch)


def left_out(layers: Sequence[Layer], reporter: Reporter) -> dict[str, int]:
    """Reports, and counts, what no image holds."""
    paths: dict[str, dict[str, None]] = {}
    for layer in layers:
        for kind, found in layer.left_out.items():
            paths.setdefault(kind, {}).update(dict.fromkeys(found))
    for kind, named in paths.items():
        if named:
            examples = _some(
                [ascii(path) if not path.isprintable() else f"/{path}" for path in named]
            )
            reporter.note(f"Left out of the base: {kind} ({len(named)}): {examples}.")
    return {kind: len(named) for kind, named in paths.items() if named}


def mention_settings(tree: Tree, config: Config | None, reporter: Reporter) -> None:
    if contents.has_file(tree, "etc/wsl.conf"):
        reporter.note(
            "The base's /etc/wsl.conf is replaced by twinbench's: benchmarks run as root, with no "
            "systemd and no Windows drives."
        )
    if settings := config.config if config else None:
        stated = {
            "USER": settings.user,
            "WORKDIR": (settings.working_dir or "").strip("/"),
            "ENTRYPOINT": settings.entrypoint,
        }
        unused = [key for key, value in stated.items() if value]
        unused += [f"${n}" for n in guest_needs.variables(settings) if n in guest_needs.OWN_FOLDERS]
        if unused:
            reporter.note(
                f"The image's {', '.join(unused)} will not apply: benchmarks run as root, in "
                "folders that are emptied for each round."
            )


def _some(names: Sequence[str]) -> str:
    first = ", ".join(names[:_EXAMPLES])
    return f"{first} and others" if len(names) > _EXAMPLES else first
