"""Debian's file formats: the .deb package, and the `Key: value` stanzas that describe packages.

A .deb is an ar archive that holds a control tar and a data tar.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from twinbench.core import compression, limits, tar
from twinbench.core.errors import ArchiveError
from twinbench.image.tree import Entries, Spool
from twinbench.sources.distro import Unpacked

_AR_HEADER = 60
_SCRIPTS = ("preinst", "postinst", "prerm", "postrm", "config")

_FIELD = re.compile(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)")
_BLANK_LINES = re.compile(r"\n(?:[ \t\r]*\n)+")


def parts(file: IO[bytes]) -> Iterator[tuple[str, int]]:
    """Yields the name and size of each member of a .deb, with `file` at the member's start."""
    if file.read(8) != b"!<arch>\n":
        raise ArchiveError("this is not a Debian package")
    while header := file.read(_AR_HEADER):
        if len(header) < _AR_HEADER or not header[48:58].strip().isdigit():
            raise ArchiveError("the package is damaged or cut short")
        start, size = file.tell(), int(header[48:58])
        yield header[:16].decode("latin-1").strip().rstrip("/"), size
        file.seek(start + size + size % 2)


def unpack(path: Path, spool: Spool) -> Unpacked:
    """Reads a package. The `details` of the result are the control files for dpkg's database."""
    control: dict[str, bytes] = {}
    with path.open("rb") as file:
        for name, size in parts(file):
            suffix = name.rpartition(".")[2]
            if name.startswith("control.tar"):
                chunks = compression.expand(file, size, suffix)
                archive = b"".join(compression.capped(chunks, limits.CONTROL_BYTES))
                control = {m.name.removeprefix("./"): data for m, data in tar.read_members(archive)}
            elif name.startswith("data.tar"):
                return Unpacked(
                    spool.entries(compression.expand(file, size, suffix), size),
                    {key: control[key] for key in ("control", "preinst") if key in control},
                    tuple(script for script in ("preinst", "postinst") if script in control),
                    _for_the_database(control, spool),
                )
    raise ArchiveError("the package has no data part")


def _for_the_database(control: dict[str, bytes], spool: Spool) -> Entries:
    return {
        name: spool.file([content], 0o755 if name in _SCRIPTS else 0o644)
        for name, content in control.items()
        if re.fullmatch(r"[a-z0-9_-]{1,100}", name) and name not in ("control", "list")
    }


def stanzas(text: str) -> list[dict[str, str]]:
    """Returns the fields of each stanza. A value of several lines keeps its line breaks."""
    return [found for block in _BLANK_LINES.split(text) if (found := fields(block))]


def fields(stanza: str) -> dict[str, str]:
    return {key: value.strip() for key, value in _FIELD.findall(stanza)}


def format_stanza(stanza: dict[str, str]) -> str:
    return "\n".join(f"{key}: {value}" for key, value in stanza.items())


def relation_names(relations: str) -> list[str]:
    """Returns every package named in a field such as Depends, including all alternatives."""
    return re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9.+-]*)", relations)
