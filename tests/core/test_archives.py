import bz2
import io
import lzma
import sys
import tarfile

import pytest

from tests.kit import archives
from twinbench.core import compression, limits, privacy, tar
from twinbench.core.errors import ArchiveError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LONG = "deep/" * 30 + "名字"


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_reads_each_tar_dialect(form):
    data = archives.tar({LONG: archives.program("hi", 0o4755, uid=7, gid=8)}, form=form)
    [(member, content)] = tar.read_members(data)
    assert (member.name, member.mode, member.uid, member.gid, content) == (
        LONG,
        0o4755,
        7,
        8,
        b"hi",
    )


def test_the_standard_library_reads_our_headers():
    data = tar.file_entry(LONG, b"hi") + tar.header("l", tar.Kind.SYMLINK, link=LONG) + tar.END
    read = archives.read_tar(data)
    assert read[LONG][1] == b"hi"
    assert (read["l"][0].linkname, read["l"][0].mtime, read["l"][0].uname) == (LONG, tar.MTIME, "")


@pytest.mark.parametrize("damage", [lambda d: d[:600], lambda d: d[:100], lambda d: b"X" + d[1:]])
def test_a_damaged_tar_is_refused(damage):
    with pytest.raises(ArchiveError):
        list(tar.read_members(damage(archives.tar({"a": "x" * 500}))))


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("gz", archives.gz), ("xz", lzma.compress), ("bz2", bz2.compress), ("zst", zstd.compress)],
)
def test_expands_several_streams_and_notices_a_cut(suffix, pack):
    data = pack(b"a" * 3_000_000) + pack(b"b")
    assert (
        b"".join(compression.expand(io.BytesIO(data), len(data), suffix)) == b"a" * 3_000_000 + b"b"
    )
    assert compression.suffix_of(data[:6]) == suffix
    with pytest.raises(ArchiveError):
        list(compression.expand(io.BytesIO(b"x" + data), len(data) + 1, suffix))
    with pytest.raises(ArchiveError, match="cut short"):
        list(compression.expand(io.BytesIO(data[:-4]), len(data) - 4, suffix))


def test_a_bomb_is_refused_in_small_pieces():
    data = lzma.compress(bytes(64 * limits.MIB), preset=0) * 5
    chunks = compression.expand(io.BytesIO(data), len(data), "xz")
    with pytest.raises(ArchiveError, match="expands to more than the limit of 256 MiB"):
        for chunk in compression.capped(chunks, compression.expansion_limit(len(data))):
            assert len(chunk) <= limits.MIB


def test_names_and_passwords_are_hidden(monkeypatch):
    monkeypatch.setattr("platform.node", lambda: "falcon.lan")
    text = r"root=/dev/falcon--vg https://me:p@ss@mirror/x C:\Users\张三\.wslconfig"
    assert (
        privacy.hide_names(text)
        == r"root=/dev/<host>--vg https://***@mirror/x C:\Users\<user>\.wslconfig"
    )
