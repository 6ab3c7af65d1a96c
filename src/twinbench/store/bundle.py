"""The file format of a bundle: a plain tar, whose last member is the SHA-256 of all before it.

The hash detects a file that was cut short or damaged. It does not prove who made the file.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from twinbench.core import compression, limits, tar
from twinbench.core.errors import ArchiveError, TwinbenchError
from twinbench.core.reporter import Reporter

_SEAL = "SHA256"


def _ending(digest: str) -> bytes:
    """Returns the last bytes of a bundle: the member with the hash, and tar's end blocks."""
    return tar.file_entry(_SEAL, f"{digest}\n".encode()) + tar.END


def write(out: IO[bytes], members: Mapping[str, bytes | Path], reporter: Reporter) -> str:
    """Writes a bundle of these members, in their order. Returns the whole file's SHA-256."""
    sizes = {n: len(m) if isinstance(m, bytes) else m.stat().st_size for n, m in members.items()}

    def chunks() -> Iterator[bytes]:
        for name, member in members.items():
            yield tar.header(name, size=sizes[name])
            if isinstance(member, bytes):
                yield member
            else:
                with member.open("rb") as file:
                    yield from compression.stored(file, sizes[name])
            yield bytes(tar.padding(sizes[name]))

    digest = hashlib.sha256()
    with reporter.progress("Bundling", sum(sizes.values())) as advance:
        for chunk in chunks():
            digest.update(chunk)
            out.write(chunk)
            advance(len(chunk))
        ending = _ending(digest.hexdigest())
        digest.update(ending)
        out.write(ending)
    return digest.hexdigest()


class BundleReader:
    """Reads a bundle's members. Creating it checks the whole file's hash first."""

    def __init__(self, file: IO[bytes], origin: Path) -> None:
        self._file = file
        self._origin = origin
        body = file.seek(0, 2) - len(_ending("0" * 64))
        file.seek(0)
        if not re.match(rb"bundle\.json\0", file.read(tar.BLOCK)):
            raise TwinbenchError(f"{origin} is not a bundle", "Name a file that `bundle` wrote.")
        try:
            digest = hashlib.sha256()
            file.seek(0)
            for chunk in compression.stored(file, max(body, 0)):
                digest.update(chunk)
            if file.read() != _ending(digest.hexdigest()):
                raise ArchiveError("its checksum does not match")
            self.members = {member.name: member for member in tar.scan(file, 0, body)}
        except ArchiveError as error:
            raise self.refusal(error.message) from None

    def refusal(self, cause: str) -> TwinbenchError:
        """Returns the error to raise for a damaged bundle."""
        return TwinbenchError(
            f"{self._origin} is cut short or was altered: {cause}",
            "Nothing was stored. Download it again, or ask its author for a new copy.",
        )

    def chunks(self, name: str) -> Iterator[bytes]:
        if name not in self.members:
            raise self.refusal(f"it lacks {name}")
        self._file.seek(self.members[name].offset)
        return compression.stored(self._file, self.members[name].size)

    def read(self, name: str) -> bytes:
        """Returns a small member, such as a JSON file. Use `chunks` for a large one."""
        if name in self.members and self.members[name].size > limits.JSON_BYTES:
            raise self.refusal(f"{name} is over the limit of {limits.show(limits.JSON_BYTES)}")
        return b"".join(self.chunks(name))
