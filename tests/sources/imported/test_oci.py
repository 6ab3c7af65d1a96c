"""`base: {oci: ...}`: layers, platforms and layouts."""

import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.archives import entry, folder, hard_link, program, symlink, tar
from tests.kit.oci import SMALL, Images, as_docker_saves, built, manifest

LOCK = ("lock", "--env", "env.yaml")
LOWER = {
    "t": folder(),
    "t/a": folder(),
    "t/a/old": "1",
    "t/a/sub": folder(),
    "t/a/sub/old": "1",
    "t/file": "1",
    "t/link": symlink("a"),
}
A = {"a/", "a/old", "a/sub/", "a/sub/old"}
ALL = A | {"file", "link@"}
# An upper layer, and what is in /t afterwards.
CASES = {
    "a file is hidden": ({"t/.wh.file": ""}, ALL - {"file"}),
    "a folder is hidden": ({"t/.wh.a": ""}, ALL - A),
    "a link is hidden, not its target": ({"t/.wh.link": ""}, ALL - {"link@"}),
    "nothing is there to hide": ({"t/.wh.absent": ""}, ALL),
    "a whiteout spares its own layer": ({"t/file": "2", "t/.wh.file": ""}, ALL),
    "opaque first": ({"t/a/.wh..wh..opq": "", "t/a/new": "2"}, ALL - A | {"a/", "a/new"}),
    "opaque last": (
        {"t/a/sub": folder(), "t/a/sub/new": "2", "t/a/.wh..wh..opq": ""},
        ALL - A | {"a/", "a/sub/", "a/sub/new"},
    ),
    "a folder replaces a link": (
        {"t/link": folder(), "t/link/.wh..wh..opq": "", "t/link/new": "2"},
        A | {"file", "link/", "link/new"},
    ),
    "a folder replaces a file": (
        {"t/file": folder(), "t/file/new": "2"},
        A | {"link@", "file/", "file/new"},
    ),
    "a file replaces a folder": ({"t/a": "2"}, ALL - A | {"a"}),
    "a link replaces a folder": ({"t/a": symlink("file")}, ALL - A | {"a@"}),
    "a folder keeps its contents": ({"t/a": folder(0o700)}, ALL),
    "a parent is a link": ({"t/link/new": "2", "t/link/.wh.old": ""}, ALL - {"a/old"} | {"a/new"}),
    "a hard link into a lower layer": ({"t/twin": hard_link("t/file")}, ALL | {"twin"}),
    "an absolute name": ({"/t/new": "2"}, ALL | {"new"}),
}


def saved(*layers, **settings):
    images = Images()
    images.add(*layers, **settings)
    images.save()
    manifest("oci: layout")
    return images


def listing(image):
    marks = {tarfile.DIRTYPE: "/", tarfile.SYMTYPE: "@"}
    return {n[2:] + marks.get(i.type, "") for n, (i, _) in image.items() if n.startswith("t/")}


@pytest.mark.parametrize("case", CASES)
def test_layers_are_applied_in_order(cli, case):
    upper, expected = CASES[case]
    saved(SMALL | LOWER, upper)
    assert listing(built(cli)) == expected


@pytest.mark.needs("umoci")
@pytest.mark.parametrize("case", CASES)
def test_umoci_gives_the_same_answers(case):
    upper, expected = CASES[case]
    saved(SMALL | LOWER, upper)
    command = ["umoci", "raw", "unpack", "--rootless", "--image", "layout:1", "root"]
    subprocess.run(command, check=True, capture_output=True)
    assert expected == {
        path.relative_to("root/t").as_posix() + ("@" if path.is_symlink() else "/" * path.is_dir())
        for path in Path("root/t").rglob("*")
    }


def test_replacing_one_name_of_a_hard_link_leaves_the_other(cli):
    saved(
        SMALL | {"a": "old", "b": hard_link("a"), "c": "file"},
        {"a": program("new", uid=7), "c": entry(tarfile.CHRTYPE)},
    )
    image = built(cli)
    assert (image["a"][1], image["a"][0].uid, image["b"][1]) == (b"new", 7, b"old")
    assert "c" not in image


def test_a_layer_may_be_empty_repeated_or_without_its_end(cli):
    saved(SMALL, {"a": "1"}, b"", bytes(1024), {".wh.a": ""}, {"a": "1"}, tar({"b": "2"})[:513])
    image = built(cli)
    assert (image["a"][1], image["b"][1]) == (b"1", b"2")


@pytest.mark.parametrize("docker_types", [False, True])
def test_the_platform_is_chosen_from_an_index(cli, docker_types):
    images = Images(docker_types)
    platforms = ("unknown/unknown", "windows/amd64", "linux/amd64/v3", "linux/arm64/v8")
    every = [
        images.add(SMALL | {"for": name}, tag=None, platform=name)
        for name in (*platforms, "linux/amd64")
    ]
    images.add_index(*every)
    images.add_index(*every[:2], every[3], tag="others")
    images.add(SMALL, tag="arm", platform="linux/arm64")
    images.save()
    manifest("oci: 'layout:1'")
    assert built(cli)["for"][1] == b"linux/amd64"
    write("arm.yaml", "arch: aarch64\nbase: {oci: 'layout:1'}")
    assert built(cli, env="arm.yaml")["for"][1] == b"linux/arm64/v8"
    for tag, cause in (
        (":others", "is for linux/arm64/v8, windows/amd64, and not for linux/amd64"),
        (":arm", "is for linux/arm64, and not"),
        (":other", "Did you mean 'others'?"),
        ("", "holds several images"),
    ):
        manifest(f"oci: 'layout{tag}'")
        assert cause in cli.refuses(*LOCK)


def test_an_attestation_is_not_an_image(cli):
    images = Images()
    app = images.add(SMALL, tag=None)
    note = as_docker_saves(images.add(b"{}", tag=None, platform="unknown/unknown"), "")
    note["annotations"] = {"io.containerd.manifest.subject": app["digest"]}
    twice = [as_docker_saves(app, f"docker.io/library/app:{tag}") for tag in ("1", "1.2")]
    images.save(more=[note, *twice])
    manifest("oci: layout")
    assert "bin/busybox" in built(cli)


@pytest.mark.parametrize("tags", [("latest", "latest"), ("latest", "2")])
def test_several_images_are_refused_by_name_unless_a_lock_has_chosen(cli, tags):
    images = Images()
    a, b = (
        as_docker_saves(images.add(SMALL | {name: ""}, tag=None), f"team/{name}:{tag}")
        for name, tag in zip("ab", tags, strict=True)
    )
    images.save(more=[a])
    manifest("oci: layout")
    cli(*LOCK)
    images.save(more=[a, b])
    assert "a" in built(cli)
    message = cli.refuses(*LOCK, "--update")
    assert all(word in message for word in ("team/a:latest", f"team/b:{tags[1]}", b["digest"]))
    manifest(f"oci: 'layout@{b['digest']}'")
    cli(*LOCK)
    assert "b" in built(cli)


@pytest.mark.parametrize("absent", ["manifest", "config"])
def test_a_saved_index_may_list_platforms_that_were_not_pulled(cli, absent):
    images = Images()
    names = ("linux/amd64", "linux/amd64/v2", "linux/arm64")
    plain, newer, arm = (images.add(SMALL | {"for": n}, tag=None, platform=n) for n in names)
    images.add_index(plain, newer, arm)
    images.add_index(plain, arm, tag="arm")
    config = json.loads(images.blobs[plain["digest"]])["config"]
    del images.blobs[(plain if absent == "manifest" else config)["digest"]]
    images.save()
    manifest("oci: 'layout:1'")
    assert built(cli)["for"][1] == b"linux/amd64/v2"
    manifest("oci: 'layout:arm'")
    message = cli.refuses(*LOCK)
    assert "holds the files of linux/arm64" in message and "--platform linux/amd64" in message


def test_every_way_to_name_a_layout_gives_one_image(cli):
    digest = saved(SMALL).tags["1"]["digest"]
    with tarfile.open("saved.tar", "w") as archive:
        archive.add("layout", ".")
    names = ["layout", "./layout/", ".\\layout:1", "oci:layout:1", f"layout@{digest}"]
    names += ["saved.tar", "oci-archive:saved.tar", Path("layout").absolute(), "../work/layout"]
    hashes = set()
    for name in names:
        manifest(f"oci: '{name}'")
        hashes.add(cli(*LOCK).last)
    assert len(hashes) == 1


def test_a_rebuilt_layout_makes_the_lock_stale(cli):
    saved(SMALL)
    built(cli)
    saved(SMALL, {"new": "1"})
    assert "is stale" in cli.refuses("build-env", "--env", "env.yaml")
    cli(*LOCK)
    assert "new" in built(cli)


@pytest.mark.parametrize("number", range(3), ids=["config", "layer", "manifest"])
def test_an_altered_or_missing_blob_is_refused(cli, number):
    blob = Path("layout/blobs", *list(saved(SMALL).blobs)[number].split(":"))
    write(blob, blob.read_bytes() + b" ")
    assert "wrong hash" in cli.refuses(*LOCK)
    blob.unlink()
    assert "lacks blobs/" in cli.refuses(*LOCK)


def test_a_lock_cannot_claim_a_digest_for_other_layers(cli):
    saved(SMALL, {"a": "1"})
    cli(*LOCK)
    lock = json.loads(Path("env.lock.json").read_bytes())
    lock["imported_base"]["layers"].reverse()
    write("env.lock.json", json.dumps(lock))
    assert "not those of the image" in cli.refuses("build-env", "--env", "env.yaml")


def test_a_bundle_diff_and_sbom_cover_the_base(cli, new_home):
    def status(version):
        stanza = "Package: {}\nStatus: {}\nArchitecture: amd64\nVersion: {}\n\n"
        return {
            "etc/os-release": "ID=ubuntu\n",
            "var/lib/dpkg/status": stanza.format("libc6", "install ok installed", version)
            + stanza.format("gone", "deinstall ok config-files", "1"),
            "usr/share/doc/libc6/copyright": "License: LGPL-2.1+\n",
        }

    saved(SMALL, status("2.38"))
    cli(*LOCK)
    Path("env.lock.json").rename("old.lock.json")
    digest = saved(SMALL, status("2.39"), Env=["TOKEN=s3cret", "GPG_KEY=7169"]).tags["1"]["digest"]
    locked = cli(*LOCK).last
    assert b"s3cret" not in Path("env.lock.json").read_bytes()
    changes = cli("diff", "--old", "old.lock.json", "--new", "env.lock.json", status=3).out
    assert "~ package libc6 2.38 (in the base) -> 2.39 (in the base)" in changes
    assert "~ layer 2" in changes and "layer 1" not in changes and digest[7:19] in changes

    _, base, libc = cli("sbom", "--env", "env.yaml").json()["packages"]
    assert base["versionInfo"] == digest
    assert libc["externalRefs"][0]["referenceLocator"] == "pkg:deb/ubuntu/libc6@2.39?arch=amd64"
    assert libc["licenseDeclared"] == "LGPL-2.1-or-later"

    bundling = "bundle", "--env", "env.yaml", "--output", "b.bundle"
    assert "would publish secrets: the variable TOKEN\n" in cli.refuses(*bundling)
    assert "every file of the base" in cli(*bundling, "--with-secrets").err
    new_home()
    Path("layout").rename("away")
    assert cli("build-env", "--bundle", "b.bundle", "--offline").last == locked
    cli("verify", "--env", "env.lock.json", "--offline")
