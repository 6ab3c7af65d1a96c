"""The rules that look at the whole image, once the packages and the user's files are in it."""

import base64
import re
import textwrap

from twinbench.core import files
from twinbench.core.tar import Kind
from twinbench.image.rules import edits, library_cache
from twinbench.image.rules.queries import find_program
from twinbench.image.tree import Tree
from twinbench.model.lock import Lock

_HOSTS = "etc/hosts"
# As in Ubuntu, localhost is not ::1 too: some clients try only one address of a name.
_HOST_LINES = {
    "localhost": "127.0.0.1\tlocalhost\n::1\tip6-localhost ip6-loopback\n",
    "twinbench": "127.0.1.1\ttwinbench\n",  # the guest's own name
}
_BUNDLE = "etc/ssl/certs/ca-certificates.crt"
_CERTIFICATES = "usr/share/ca-certificates"
_CHOSEN_CERTIFICATES = "etc/ca-certificates.conf"
_EVERYDAY_COMMANDS = """
    awk basename bc bunzip2 bzcat bzip2 cat chgrp chmod chown clear cmp cp cpio cut date dd df diff
    dirname du echo egrep env expr false fgrep find free grep gunzip gzip head hexdump hostname id
    ip kill killall less ln ls md5sum mkdir mkfifo mktemp mv nc netstat nproc od patch pgrep pidof
    ping pkill printf ps pwd readlink realpath rm rmdir sed seq sha1sum sha256sum sleep sort stat
    strings sync sysctl tail tar taskset tee test time timeout top touch tr true uname uniq unxz
    unzip uptime vi watch wc wget which whoami xargs xxd xz xzcat yes zcat
"""


def finish(tree: Tree, lock: Lock) -> None:
    """A file that the manifest supplies stays as it is."""
    supplied = {tree.locate(file.image_path.lstrip("/")) for file in lock.files if file.own}
    if _HOSTS not in supplied:
        _name_the_hosts(tree)
    if _BUNDLE not in supplied:
        _bundle_certificates(tree, lock, supplied)
    if library_cache.PATH not in supplied and (lock.packages or any(".so" in p for p in supplied)):
        library_cache.write(tree)
    if tree.locate("usr/bin/perf") not in supplied:
        _unwrap_perf(tree)
    _link_everyday_commands(tree)
    edits.add(tree, "/etc/mtab", edits.symlink("../proc/self/mounts"))


def _name_the_hosts(tree: Tree) -> None:
    lines = edits.lines_of(tree, _HOSTS)
    named = {word for line in lines for word in re.split(r"[ \t\r]", line.partition("#")[0])}
    if missing := [text for name, text in _HOST_LINES.items() if name not in named]:
        edits.write(tree, _HOSTS, "".join([*(f"{line}\n" for line in lines), *missing]))


def _bundle_certificates(tree: Tree, lock: Lock, supplied: set[str]) -> None:
    """As update-ca-certificates does, but without the links that are named after hashes."""
    own = _certificates(tree, "usr/local/share/ca-certificates")
    bundle = edits.text_of(tree, _BUNDLE)
    if any(package.name == "ca-certificates" for package in lock.packages):
        shipped = {
            p.partition("/ca-certificates/")[2]: p for p in _certificates(tree, _CERTIFICATES)
        }
        chosen = edits.lines_of(tree, _CHOSEN_CERTIFICATES)
        if not chosen:
            edits.write(tree, _CHOSEN_CERTIFICATES, "".join(f"{name}\n" for name in shipped))
        paths = [path for name, path in shipped.items() if f"!{name}" not in chosen] + own
        bundle = "" if shipped else bundle
    else:
        paths = [path for path in own if path in supplied]
    if paths:
        texts = [bundle, *(_as_pem(tree, path) for path in paths)]
        edits.write(tree, _BUNDLE, "".join(text.rstrip("\n") + "\n" for text in texts if text))


def _as_pem(tree: Tree, path: str) -> str:
    """Windows exports a certificate in binary, or as text with its own line endings."""
    content = tree.read(path)
    if not content.startswith(b"\x30\x82"):
        return files.decode_text(content, f"/{path}").replace("\r\n", "\n")
    lines = textwrap.wrap(base64.b64encode(content).decode(), 64)
    return "\n".join(["-----BEGIN CERTIFICATE-----", *lines, "-----END CERTIFICATE-----"])


def _certificates(tree: Tree, folder: str) -> list[str]:
    return [path for path in edits.below(tree, folder) if path.endswith(".crt")]


def _unwrap_perf(tree: Tree) -> None:
    """Ubuntu's /usr/bin/perf is a script that refuses every kernel but Ubuntu's own."""
    wrapper = tree.get("usr/bin/perf")
    if wrapper and wrapper.part(0, 2) != b"#!":
        return
    paths = [path for path in tree.nodes if path.endswith("/perf")]
    paths = [path for path in paths if re.fullmatch(r"usr/lib/linux-[^/]*tools[^/]*/.*", path)]
    paths.sort(key=lambda path: ([int(part) for part in re.findall(r"[0-9]{1,9}", path)], path))
    programs = [node for node in map(tree.get, paths) if node and node.kind is Kind.FILE]
    if programs:
        tree.overlay({"usr/bin/perf": programs[-1]})


def _link_everyday_commands(tree: Tree) -> None:
    """Busybox stands in for each one that no package supplies."""
    for listing in edits.below(tree, "etc/busybox-paths.d"):  # Alpine's lists of such links
        if program := find_program(tree, listing.rpartition("/")[2]):
            for path in edits.lines_of(tree, listing):
                edits.add(tree, f"/{path.lstrip('/')}", edits.symlink(program))
    path = find_program(tree, "busybox")
    if not (busybox := edits.find(tree, path)):
        return
    # Busybox holds its commands' names in one sorted table, each ended by a zero byte.
    table = re.search(rb"\0awk\0(?:[\w.[-]+\0)+", busybox.part(0, 8 << 20))
    offered = table[0].decode().split("\0") if table else []
    for name in _EVERYDAY_COMMANDS.split():
        if name in offered and not find_program(tree, name):
            edits.add(tree, f"/usr/bin/{name}", edits.symlink(path))
