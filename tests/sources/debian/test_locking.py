import json
import shutil
from pathlib import Path

import pytest

from tests.kit.archives import read_tar
from tests.kit.debian import ALWAYS, Deb, fetched_twice, manifest, pins, publish_suite
from twinbench.model import lock

pytestmark = pytest.mark.needs("gpg")
ENV = ("--env", "env.yaml")


def test_takes_the_hosts_mirrors_and_keys_but_not_its_hooks(cli, debian, tmp_path):
    cli("build-env", *ENV, "--output", "image.tar")
    locked = json.loads(Path("env.lock.json").read_text())
    assert pins().keys() == {"base-files", "busybox", "coreutils", "dash", "libx", "tool"}
    [libx] = [package["input"] for package in locked["packages"] if package["name"] == "libx"]
    assert (libx["archive"], libx["path"]) == ("debian-security", "pool/main/libx_1.1_amd64.deb")
    assert locked["skipped_scripts"] == {"tool": ["postinst"]}
    assert read_tar("image.tar")["etc/passwd"][1].startswith(b"root:x:0:0:")
    assert "127.0.0.1" not in json.dumps(locked)
    assert not (tmp_path / "apt/hook-ran").exists()


def test_no_program_is_needed_and_a_locked_build_reads_no_index(cli, debian, server, monkeypatch):
    monkeypatch.setenv("PATH", "")
    built = cli("build-env", *ENV).last
    for mirror in (
        [],
        ["--mirror", f"debian={server.url}/debian"],
        ["--mirror", f"debian={server.root}/debian"],
    ):
        cli("clean", "--all", "--yes")
        server.requests.clear()
        assert cli("build-env", *ENV, *mirror).last == built
        assert all(path.endswith(".deb") for path in server.paths)


def test_lock_keeps_the_pins_that_fit_and_update_moves_them(cli, debian):
    cli("lock", *ENV)
    debian.main[1] = Deb("dash", "2.0")
    debian.main += [Deb("needy", Depends="libx (>= 2)"), Deb("plain")]
    debian.security = [Deb("libx", "2.0")]
    debian.publish()
    manifest("tool", "plain")
    cli("lock", *ENV)
    assert (pins()["dash"], pins()["libx"], pins()["plain"]) == ("1.0", "1.1", "1.0")
    manifest("needy")
    cli("lock", *ENV)
    assert (pins()["dash"], pins()["libx"]) == ("1.0", "2.0")
    assert not {"tool", "plain"} & pins().keys()
    cli("lock", *ENV, "--update")
    assert pins()["dash"] == "2.0"


def test_a_folder_mirror_may_lack_the_security_archive(cli, debian, tmp_path):
    shutil.copytree(debian.root / "debian", tmp_path / "a folder/debian")
    result = cli("lock", *ENV, "--dry", "--mirror", f"debian={tmp_path}/a folder/debian")
    assert "libx 1.0\n" in result.out
    assert "no bookworm-security" in result.err


def test_replaces_settles_a_clash(cli, debian):
    debian.main += [
        Deb("aa", files={"./x": "aa"}, Replaces="zz (<< 9)"),
        Deb("zz", files={"./x": "zz"}),
    ]
    debian.publish()
    manifest("aa", "zz")
    cli("build-env", *ENV, "--output", "image.tar")
    assert read_tar("image.tar")["x"][1] == b"aa"


def test_only_a_lock_of_composer_2_gets_the_essential_packages(cli, debian, monkeypatch):
    debian.main.append(Deb("grep", Essential="yes"))
    debian.publish()
    with monkeypatch.context() as released:
        released.setattr(lock, "COMPOSER", 1)
        cli("lock", *ENV)
    manifest("extra")
    cli("lock", *ENV)
    assert pins().keys() == {*ALWAYS, "extra"}
    cli("lock", *ENV, "--update")
    assert pins().keys() == {*ALWAYS, "extra", "grep"}


def test_a_request_may_name_a_version_an_architecture_or_a_virtual_package(cli, debian):
    debian.main.append(Deb("mailer", Provides="mta"))
    debian.publish()
    manifest("libx=1.0", "tool=1:1.0+b1", "extra:amd64", "mta")
    chosen = cli("lock", *ENV, "--dry").out.splitlines()
    assert {"libx 1.0", "tool 1:1.0+b1", "extra 1.0", "mailer 1.0"} <= {*chosen}


@pytest.mark.parametrize(
    ("requests", "said"),
    [
        (["tooll"], "Did you mean tool?"),
        (["libx=3"], "Choose from: 1.1, 1.0."),
        (["libx>=1"], "name=version"),
        (["libx:i386"], "one architecture"),
        (["awk"], "Name one of them instead: gawk, nawk."),
        (["gawk", "nawk"], "nawk 1.0 conflicts with gawk 1.0"),
        (["orphan"], "orphan 1.0 needs gone (>= 2) or lost, which the mirror does not have"),
    ],
)
def test_a_request_that_cannot_be_met_is_explained(cli, debian, requests, said):
    debian.main += [Deb("gawk", Provides="awk"), Deb("nawk", Provides="awk", Conflicts="awk")]
    debian.main.append(Deb("orphan", Depends="gone (>= 2) | lost"))
    debian.publish()
    manifest(*requests)
    assert said in cli.refuses("lock", *ENV)


def test_an_unknown_release_or_component_is_named(cli, debian):
    manifest(base="{debian: bookwrom}")
    assert "no release named bookwrom" in cli.refuses("lock", *ENV)
    manifest(base="{debian: bookworm, repositories: [mian]}")
    assert "Its components are: main." in cli.refuses("lock", *ENV)
    manifest(base="{debian: bookworm, repositories: [main, contrib]}")
    assert "in the component contrib; going on" in cli("lock", *ENV, "--dry").err


@pytest.mark.parametrize("suffix", [".gz", ".xz", ".zst"])
def test_an_index_is_fetched_by_its_hash(cli, debian, suffix):
    debian.publish(suffix=suffix, by_hash=True)
    (debian.root / f"debian/dists/bookworm/main/binary-amd64/Packages{suffix}").write_text("newer")
    shutil.rmtree(debian.root / "debian-security/dists/bookworm-security/main/binary-amd64/by-hash")
    assert {"tool 1:1.0+b1", "libx 1.1"} <= {*cli("lock", *ENV, "--dry").out.splitlines()}


def test_the_updates_suite_counts(cli, debian):
    publish_suite(debian.root / "debian", "bookworm-updates", {"main": [Deb("libx", "1.1+u1")]})
    assert "libx 1.1+u1\n" in cli("lock", *ENV, "--dry").out


def test_offline_asks_no_mirror(cli, debian, server):
    assert "--offline" in cli.refuses("lock", *ENV, "--offline")
    assert not server.requests


def test_a_failed_lock_keeps_the_packages_that_arrived(cli, debian, server):
    server.broken["dash_1.0_amd64.deb"] = lambda handler, _: handler.reply(404)
    assert "dash_1.0_amd64.deb" in cli.refuses("lock", *ENV)
    server.broken.clear()
    cli("lock", *ENV)
    assert fetched_twice(server) == {"dash_1.0_amd64.deb"}
