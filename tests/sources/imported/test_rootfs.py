"""`base: {rootfs: ...}`"""

import bz2
import json
import lzma
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.archives import entry, folder, gz, hard_link, program, symlink, tar
from tests.kit.oci import SMALL, built, manifest, sha256
from twinbench.core import files

try:
    from compression import zstd
except ImportError:
    from backports import zstd

LOCK = ("lock", "--env", "env.yaml")
BASE = tar(SMALL | {"etc/version": "one"})
CHANGED = tar(SMALL | {"etc/version": "two"})
ARM_PROGRAM = b"\x7fELF\2\1" + bytes(12) + b"\xb7\0"


def test_the_content_and_not_the_name_tells_the_compression(cli):
    forms = {"a.tar": BASE, "a.tar.gz": gz(BASE), "a.tar.xz": lzma.compress(BASE, preset=0)}
    forms |= {"a.tar.zst": zstd.compress(BASE), "a.tar.bz2": bz2.compress(BASE)}
    forms |= {"a.wsl": gz(BASE), "b.wsl": BASE, "我的 发行版.tar": gz(BASE)}
    hashes = set()
    for name, content in forms.items():
        write(name, content)
        manifest(f"rootfs: {name}")
        hashes.add(cli(*LOCK).last)
    assert len(hashes) == 1
    assert built(cli)["etc/version"][1] == b"one"


def test_an_export_with_its_owners_secrets_is_not_bundled_unasked(cli):
    harmless = {
        "usr/lib/test/id_rsa": "x",
        "home/ann/.bashrc": "x",
        "etc/shadow": "root:*:1::::::\n",
    }
    private = {
        "home/ann/.ssh/id_rsa": "x",
        "root/.bash_history": "x",
        "etc/shadow": "ann:$y$j:1:\n",
    }
    manifest("rootfs: a.tar")
    bundling = "bundle", "--env", "env.yaml", "--output", "b.bundle"
    write("a.tar", tar(SMALL | harmless | private))
    assert "secrets: etc/shadow, home/ann/.ssh, root/.bash_history\n" in cli.refuses(*bundling)
    write("a.tar", tar(SMALL | harmless))
    cli(*LOCK)
    cli(*bundling)


def test_a_wsl_export_arrives_whole_and_what_cannot_is_named(cli):
    capability = {"SCHILY.xattr.security.capability": "\1\0\0\2"}
    export = {
        "./": folder(),
        "./dev/null": entry(tarfile.CHRTYPE, devmajor=1, devminor=3),
        "./dev/also-null": hard_link("./dev/null"),
        "./etc/wsl.conf": "[boot]\nsystemd=true\n[user]\ndefault=ann\n",
        "./etc/resolv.conf": symlink("/mnt/wsl/resolv.conf"),
        "./home/ann": folder(0o750, uid=1000, gid=1000),
        "./home/ann/笔记 1": program("mine", 0o600, uid=1_234_567_890, gid=2_000_000),
        "./home/ann/Icon\r": "",
        "./run/pipe": entry(tarfile.FIFOTYPE),
        "./usr/bin/ping": program("ping", 0o4755, pax_headers=capability),
        "./usr/bin/ping6": hard_link("./usr/bin/ping"),
        "./var/lib/docker/.wh.kept": "a file",
    }
    write("export.tar", tar(export | SMALL))
    manifest("rootfs: export.tar")
    said = " ".join(cli(*LOCK).err.split())
    for words in ("device nodes (1): /dev/null", "attributes (1): /usr/bin/ping", "Icon\\r"):
        assert words in said
    assert "become 65534 (1): /home/ann/笔记 1" in said
    assert "/etc/wsl.conf is replaced" in said
    left_out = json.loads(Path("env.lock.json").read_bytes())["imported_base"]["left_out"]
    assert sorted(left_out.values()) == [1, 1, 1, 1]

    image = built(cli)
    assert b"systemd=false" in image["etc/wsl.conf"][1] and b"ann" not in image["etc/wsl.conf"][1]
    note, content = image["home/ann/笔记 1"]
    assert (note.uid, note.gid, note.mode, content) == (65534, 2_000_000, 0o600, b"mine")
    assert (image["home/ann"][0].uid, image["home/ann"][0].mode) == (1000, 0o750)
    assert image["usr/bin/ping"][0].mode == 0o4755
    assert image["usr/bin/ping6"][0].islnk() and image["run/pipe"][0].isfifo()
    assert image["etc/resolv.conf"][0].linkname == "/mnt/wsl/resolv.conf"
    assert image["var/lib/docker/.wh.kept"][1] == b"a file"
    assert not [name for name in image if name.startswith("dev/")]
    cli("verify", "--env", "env.yaml")


@pytest.mark.needs("bsdtar", "tar")
@pytest.mark.parametrize(
    "packer", ["bsdtar --one-file-system --xattrs --numeric-owner", "tar --sparse"]
)
def test_a_sparse_file_keeps_its_content(cli, packer):
    write("root/bin/busybox", "box")
    with write("root/var/log/lastlog", "").open("wb") as file:
        for offset in (100_000, 2_500_000):
            file.seek(offset)
            file.write(b"login")
        file.truncate(3_000_000)
    subprocess.run([*packer.split(), "-C", "root", "-cf", "a.tar", "."], check=True)
    assert Path("a.tar").stat().st_size < 1_000_000
    manifest("rootfs: a.tar")
    assert built(cli)["var/log/lastlog"][1] == Path("root/var/log/lastlog").read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a tar archive"),
        (b"some text\n" * 100, "not a tar archive"),
        (b"vhdxfile" + bytes(1000), "a virtual disk"),
        (BASE.decode().encode("utf-16"), "PowerShell"),
        (BASE[:1536], "cut short"),
        (BASE[:1600], "cut short"),
        (BASE[:1025], "cut short"),
        (gz(BASE)[:-30], "cut short"),
        (BASE[:1536] + b"X" + BASE[1537:], "damaged"),
        (tar({"etc/a": entry(pax_headers={"size": "9" * 30})}), "damaged"),
        (tar({"ubuntu/etc/passwd": ""}), "no etc, usr or bin at its top, but: ubuntu"),
        (tar({"oci-layout": "{}"}), "Write `oci`"),
        (tar(SMALL | {"../outside": ""}), "leaves the image's root"),
        (tar(SMALL | {"a": hard_link("absent")}), "no earlier file"),
        (tar(SMALL | {"a": entry(pax_headers={"comment": "x" * (2 << 20)})}), "too large"),
        (tar(SMALL | {"bin/busybox": program(ARM_PROGRAM)}), "is for aarch64"),
    ],
    ids=range(16),
)
def test_a_file_that_is_no_root_file_system_is_refused(cli, content, cause):
    write("a.tar", content)
    manifest("rootfs: a.tar")
    assert cause in cli.refuses(*LOCK)
    assert not Path("env.lock.json").exists()


@pytest.mark.parametrize(
    ("base", "cause"),
    [
        ("rootfs: absent.tar", "does not exist"),
        ("rootfs: .", "is a folder"),
        ("rootfs: 'ftp://127.0.0.1/a.tar'", "only http and https"),
        ("rootfs: 'http://ann:s3/cret@127.0.0.1/a.tar'", "%2F"),
        (f"rootfs: a.tar, sha256: {'0' * 64}", f"found    {sha256(BASE)}"),
        ("rootfs: a.tar, debian: bookworm", "exactly one"),
    ],
    ids=range(6),
)
def test_a_mistake_in_the_manifest_is_named(cli, base, cause):
    write("a.tar", BASE)
    manifest(base)
    message = cli.refuses(*LOCK)
    assert cause in message and "cret" not in message


def test_a_changed_file_makes_the_lock_stale_and_a_deleted_one_does_not(cli, new_home):
    write("a.tar", BASE)
    manifest("rootfs: a.tar")
    built(cli)
    write("a.tar", CHANGED)
    assert "is stale: the base a.tar changed" in cli.refuses("build-env", "--env", "env.yaml")
    cli(*LOCK)
    new_home()
    assert built(cli, "--offline")["etc/version"][1] == b"two"
    Path("a.tar").unlink()
    cli("verify", "--env", "env.yaml")


def test_a_command_hashes_an_unchanged_base_once(cli, monkeypatch):
    write("a.tar", BASE)
    manifest("rootfs: a.tar")
    cli(*LOCK)
    hashed, usual = [], files.sha256_of
    monkeypatch.setattr(files, "sha256_of", lambda path: hashed.append(path.name) or usual(path))
    for command in (LOCK, ("bundle", "--env", "env.yaml", "--output", "b.bundle")):
        hashed.clear()
        cli(*command)
        assert hashed.count("a.tar") == 1


@pytest.mark.parametrize("is_absolute", [True, False])
def test_a_lock_holds_no_outside_path_and_never_reads_a_file(cli, tmp_path, new_home, is_absolute):
    path = write(tmp_path / "Big Deal/a.tar", BASE)
    manifest(f"rootfs: '{path}'" if is_absolute else "rootfs: '..\\Big Deal\\a.tar'")
    cli(*LOCK)
    assert b"Big Deal" not in Path("env.lock.json").read_bytes()
    new_home()
    write("a.tar", BASE)
    assert "author's" in cli.refuses("build-env", "--env", "env.lock.json")
    cli("verify", "--env", "env.yaml")


def test_an_output_never_replaces_the_base(cli):
    write("a.tar", BASE)
    manifest("rootfs: a.tar")
    cli.refuses("build-env", "--env", "env.yaml", "--output", "a.tar")
    assert Path("a.tar").read_bytes() == BASE


def test_a_url_is_pinned_and_its_secrets_stay_out_of_the_lock(cli, server, new_home):
    write(server.root / "a b.tar.gz", gz(BASE))
    url = server.url.replace("//", "//ann:s3cret@") + "/a%20b.tar.gz?signature=t0ken"
    manifest(f"rootfs: '{url}'")
    first = cli(*LOCK)
    new_home()
    assert cli("build-env", "--env", "env.yaml").last == first.last
    assert len(server.requests) == 2
    for path, headers in server.requests:
        assert path.endswith("t0ken") and headers["Authorization"].startswith("Basic ")
    new_home()
    assert cli("build-env", "--env", "env.lock.json").last == first.last

    write("mirror/a b.tar.gz", gz(BASE))
    write(server.root / "a b.tar.gz", gz(CHANGED))
    new_home()
    refusal = cli.refuses("build-env", "--env", "env.yaml")
    assert "wrong hash" in refusal
    shown = Path("env.lock.json").read_text("utf-8") + first.err + refusal
    assert "s3cret" not in shown and "t0ken" not in shown
    assert cli("build-env", "--env", "env.yaml", "--mirror", "rootfs=mirror").last == first.last
    assert cli(*LOCK, "--update").last != first.last


def test_a_stated_hash_finds_a_stored_base_with_no_network(cli, server):
    write(server.root / "a.tar", BASE)
    manifest(f"rootfs: '{server.url}/a.tar', sha256: {sha256(BASE)}")
    assert "--offline" in cli.refuses(*LOCK, "--offline")
    assert cli(*LOCK).last == cli(*LOCK, "--update", "--offline").last
