"""Tars made with the standard library, so that they owe nothing to the code under test."""

import gzip
import io
import tarfile
from pathlib import Path


def entry(kind=tarfile.REGTYPE, content=b"", **fields):
    return {"type": kind, "content": content, **fields}


def folder(mode=0o755, **fields):
    return entry(tarfile.DIRTYPE, mode=mode, **fields)


def symlink(target):
    return entry(tarfile.SYMTYPE, linkname=target, mode=0o777)


def hard_link(target):
    return entry(tarfile.LNKTYPE, linkname=target)


def program(content, mode=0o755, **fields):
    return entry(content=content, mode=mode, **fields)


def tar(entries, *, end=True, form=tarfile.PAX_FORMAT):
    """`entries` maps a name to its content, or to what the functions above return."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form, encoding="utf-8") as archive:
        for name, given in entries.items():
            fields = dict(given) if isinstance(given, dict) else entry(content=given)
            content = fields.pop("content")
            content = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size, info.mtime, info.uname, info.gname = len(content), 1234567, "root", "root"
            for field, value in fields.items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(content))
        size = out.tell()
    return out.getvalue() if end else out.getvalue()[:size]


def gz(data):
    return gzip.compress(data, 1, mtime=0)


def read_tar(source):
    """Each name's header and content."""
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    with tarfile.open(fileobj=io.BytesIO(data), encoding="utf-8") as archive:
        return {
            info.name: (info, archive.extractfile(info).read() if info.isreg() else None)
            for info in archive
        }
