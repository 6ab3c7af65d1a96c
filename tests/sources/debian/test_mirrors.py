"""Which mirror is used, and when the snapshot service is asked. Every server is on loopback."""

import json
import shutil
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.debian import Deb, host_config, locked_packages, manifest, publish_suite, signer
from tests.kit.server import Server
from twinbench.core.errors import TwinbenchError
from twinbench.image.tree import Tree, from_bytes
from twinbench.sources.debian import apt_config, distros, resolver, system
from twinbench.sources.debian.download import Downloader
from twinbench.store import mirrors
from twinbench.store.workspace import Workspace

pytestmark = pytest.mark.needs("gpg")
ENV = ("--env", "env.yaml")
DEBIAN = "deb http://a/debian bookworm main\ndeb http://a/debian bookworm-updates main\n"
UBUNTU = "deb http://u/ubuntu noble main\ndeb http://u/ubuntu noble-updates main\n"
OTHERS = "deb http://chrome/deb stable main\ndeb [signed-by=/k] http://vpn/debian bookworm main\n"
DEB822 = """\
# A comment
Types: deb deb-src
URIs: http://a/debian/
# Suites: sid
suites: bookworm
  bookworm-updates
Components: main contrib

Types: deb
URIs: http://off/debian-security
Suites: bookworm-security
Components: main
Enabled: no
"""


@pytest.mark.parametrize(
    ("files", "distro", "expected"),
    [
        ({"sources.list": OTHERS + DEBIAN}, "debian", {"debian": ["http://a/debian"]}),
        ({"sources.list.d/a.sources": DEB822}, "debian", {"debian": ["http://a/debian"]}),
        (
            {"sources.list.d/a.sources": "\ufeff" + DEB822.replace("\n", "\r\n")},
            "debian",
            {"debian": ["http://a/debian"]},
        ),
        (
            {"sources.list": "deb cdrom:[Debian 12]/ bookworm main\n#deb http://x sid main\n"
             "deb [ arch=amd64 ]\thttp://a/d stable main # a note\n"
             "deb http://s/ stable-security main\ndeb http://flat ./\n"},
            "debian",
            {"debian": ["http://a/d"], "debian-security": ["http://s"]},
        ),
        ({"sources.list.d/a.list.save": DEBIAN}, "debian", {}),
        ({"sources.list": OTHERS + UBUNTU}, "debian", {}),
        ({"sources.list": DEBIAN + "deb http://ppa/ubuntu noble main"}, "ubuntu", {}),
        (
            {"sources.list": "deb http://ppa/ubuntu noble main\n" + UBUNTU},
            "ubuntu",
            {"ubuntu": ["http://u/ubuntu"]},
        ),
    ],
)  # fmt: skip
def test_the_distros_own_sources_are_told_from_others(
    files, distro, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(apt_config, "host_arch", lambda: "x86_64")
    monkeypatch.setenv("APT_CONFIG", str(host_config(tmp_path / "apt", files)))
    assert apt_config.read_host_config(distro, "x86_64").mirrors == expected
    assert apt_config.read_host_config("ubuntu", "aarch64").mirrors == {}


def test_a_source_may_be_a_folder_or_a_list_of_mirrors(cli, debian, server, tmp_path):
    listing = f"# mirrors\n{server.url}/debian\tpriority:2\n{server.url}/empty\tpriority:1\n"
    for uri in (
        f"file:{debian.root}/debian",
        f"copy://{debian.root}/debian",
        f"mirror+file:{write(tmp_path / 'mirrors', listing)}",
    ):
        host_config(tmp_path / "apt", {"sources.list": f"deb {uri} bookworm main"})
        cli("clean", "--all", "--yes")
        assert not server.requests
        cli("lock", *ENV, "--update")
    assert server.paths[0].startswith("/empty/")


def test_a_source_may_bring_its_own_key(cli, debian, server, tmp_path):
    armoured = signer().gpg("-a", "--export").decode()
    inline = "".join(f"\n {line or '.'}" for line in armoured.splitlines())
    stanza = f"Types: deb\nURIs: {server.url}/debian\nSuites: bookworm\nComponents: main\n"
    for signed_by in (inline, write(tmp_path / "own.gpg", signer().public_key)):
        files = {"sources.list.d/a.sources": f"{stanza}Signed-By: {signed_by}\n"}
        host_config(tmp_path / "apt", files | {"trusted.gpg.d/tests.gpg": b""})
        cli("lock", *ENV, "--dry")


def test_a_source_that_only_apt_can_reach_has_a_remedy(cli, debian, tmp_path):
    host_config(tmp_path / "apt", {"sources.list": "deb s3://127.0.0.1/debian bookworm main"})
    assert "--mirror debian=URL" in cli.refuses("lock", *ENV)


def base(files):
    tree = Tree()
    files = {"usr/lib/os-release": b"ID=debian\nVERSION_CODENAME=bookworm\n", **files}
    tree.overlay({path: from_bytes(content) for path, content in files.items()})
    return system.system_of_base(tree, "debian")


def test_the_user_comes_before_the_base_and_the_base_before_the_host(debian, server, workspace):
    for name in ("base", "user"):
        shutil.copytree(debian.root / "debian", debian.root / name)
    key = {"usr/share/keyrings/own.gpg": signer().public_key}
    line = f"deb [signed-by=/usr/share/keyrings/own.gpg] {server.url}/base bookworm main"
    with_sources = base(key | {"etc/apt/sources.list": line.encode()})

    def asked(on, *flags):
        server.requests.clear()
        with workspace.throwaway(workspace.reporter) as spare:
            own = Workspace(spare.home, mirrors.Mirrors(spare.home, flags), spare.reporter)
            [package] = resolver.Resolver(on, "x86_64", own).choose(["extra"]).packages
            Downloader(own, "x86_64", lambda: on.apt).fetch([package], lambda amount: None)
        return {path.split("/")[1] for path in server.paths}

    assert asked(with_sources, f"debian={server.url}/user") == {"user"}
    assert asked(with_sources) == {"base"}
    assert asked(base(key)) == {"debian", "debian-security"}


def test_a_base_trusts_its_own_keys_and_not_the_hosts(debian, workspace):
    other = base({"etc/apt/trusted.gpg.d/other.gpg": b"\x99 no key of this mirror"})
    with pytest.raises(TwinbenchError, match="not signed by a trusted key"):
        resolver.Resolver(other, "x86_64", workspace).choose(["extra"])


def test_packages_go_on_top_of_those_in_a_base(debian, workspace):
    debian.main.append(Deb("needy", Depends="libx (>= 1.1), liby, extra", Conflicts="old"))
    debian.publish()
    status = "".join(
        f"Package: {name}\nStatus: {state}\nArchitecture: all\nVersion: 0.9\nDescription: a\n b\n\n"
        for name, state in {
            **dict.fromkeys(("libx", "liby", "old"), "install ok installed"),
            "extra": "deinstall ok config-files",
        }.items()
    )
    on = base({"var/lib/dpkg/status": status.encode(), "etc/apt/trusted.gpg": signer().public_key})
    added, removed = resolver.Resolver(on, "x86_64", workspace).choose(["needy"])
    assert [(item.name, item.version) for item in added] == [
        ("extra", "1.0"),
        ("libx", "1.1"),
        ("needy", "1.0"),
    ]
    assert removed == ("old",)


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A server in the place of the publisher's own, which the user has not named."""
    with Server(tmp_path / "snapshots") as running:
        monkeypatch.setitem(mirrors.UPSTREAM, "debian-snapshot", running.url)
        monkeypatch.delenv("TWINBENCH_DEBIAN_SNAPSHOT_MIRROR")
        yield running


def take_snapshot(debian, service, time):
    for archive in ("debian", "debian-security"):
        shutil.copytree(debian.root / archive, service.root / "archive" / archive / time)


def drop_libx(cli, debian):
    debian.security = [Deb("libx", "2.0")]
    debian.publish()
    cli("clean", "--all", "--yes")


@pytest.fixture
def publisher(debian, server, service, tmp_path, monkeypatch):
    """No mirror is set. `server` stands in for the publisher's sites, now and for old releases."""
    for archive in ("debian", "debian-security"):
        sites = (f"{server.url}/{archive}", f"{server.url}/old/{archive}")
        monkeypatch.setitem(distros.PUBLISHERS, archive, sites)
    host_config(tmp_path / "apt", {})
    monkeypatch.setattr(distros, "shipped_keyring", lambda distro: signer().public_key)


def test_with_no_mirror_the_publishers_own_is_used(cli, debian, publisher, server, service):
    built = cli("build-env", *ENV)
    assert f"this uses {server.url}/debian" in built.err
    assert locked_packages()["libx"]["version"] == "1.1"
    (server.root / "old").mkdir()
    (server.root / "debian").rename(server.root / "old/debian")
    cli("clean", "--all", "--yes")
    cli("lock", *ENV, "--update")
    assert cli("build-env", *ENV).last == built.last
    assert not service.requests
    server.requests.clear()
    cli.refuses("lock", *ENV, "--update", "--mirror", f"debian-snapshot={service.url}")
    assert not server.requests


def test_no_vendors_key_signs_for_the_publishers_own_mirror(cli, publisher, monkeypatch):
    monkeypatch.setattr(distros, "shipped_keyring", lambda distro: b"")
    assert "not signed by a trusted key" in cli("lock", *ENV, status=2).err


def set_today(monkeypatch, time):
    for module in ("mirror", "release"):
        monkeypatch.setattr(f"twinbench.sources.debian.{module}.today", lambda: time)


def test_if_the_publishers_mirror_is_blocked_the_snapshot_service_is_used(
    cli, debian, publisher, server, service, monkeypatch
):
    set_today(monkeypatch, "20010203T000000Z")
    take_snapshot(debian, service, "20010203T000000Z")
    server.faults = [lambda handler, _: handler.reply(403)] * 1000
    first = cli("build-env", *ENV)
    assert "set TWINBENCH_DEBIAN_MIRROR" in first.err
    assert locked_packages()["libx"]["version"] == "1.1"
    set_today(monkeypatch, "20020101T000000Z")
    cli("clean", "--all", "--yes")
    assert cli("build-env", *ENV).last == first.last
    cli("clean", "--all", "--yes")
    service.broken["dash_1.0_amd64.deb"] = lambda handler, _: handler.reply(403)
    assert "--mirror debian=URL" in cli.refuses("build-env", *ENV)


def test_a_bucket_is_a_mirror(cli, debian, server):
    """It lacks bookworm-updates and InRelease, and a package has a + in its name."""
    server.is_bucket, top = True, debian.root / "debian"
    text = publish_suite(top, "bookworm", {"main": debian.main}).encode()
    (top / "dists/bookworm/InRelease").unlink()
    write(top / "dists/bookworm/Release", text)
    write(top / "dists/bookworm/Release.gpg", signer().gpg("--detach-sign", stdin=text))
    assert "has no bookworm-updates" in cli("lock", *ENV).err
    assert "/debian/pool/main/tool_1.0%2Bb1_amd64.deb" in server.paths
    assert "or forbids it" in cli.refuses("lock", *ENV, "--update", f"--mirror=debian={server.url}")


def test_a_failing_snapshot_service_is_no_reason_to_give_up_the_lock(cli, debian, service):
    cli("lock", *ENV)
    drop_libx(cli, debian)
    service.faults = [lambda handler, _: handler.reply(429, headers={"Retry-After": 600})]
    said = cli.refuses("build-env", *ENV)
    assert "Try again in" in said and "lock --update" not in said


def test_either_busybox_will_do(cli, debian):
    debian.main += [
        Deb("busybox-static", Conflicts="busybox"),
        Deb("standard", Depends="busybox-static"),
    ]
    debian.publish()
    for wanted, busybox in (("tool", "busybox"), ("standard", "busybox-static")):
        manifest(wanted)
        cli("lock", *ENV)
        assert [name for name in locked_packages() if "busybox" in name] == [busybox]


@pytest.mark.parametrize("time", ["20000101T000000Z", "20000102T000000Z"])
def test_only_a_dropped_package_comes_from_the_snapshot_service(cli, debian, service, time):
    built = cli("build-env", *ENV).last
    assert not service.requests
    take_snapshot(debian, service, time)
    drop_libx(cli, debian)
    again = cli("build-env", *ENV)
    assert again.last == built
    assert "libx_1.1_amd64.deb is not on the mirror" in again.err
    assert all(path.endswith("/pool/main/libx_1.1_amd64.deb") for path in service.paths)


def test_a_named_mirror_keeps_the_service_out_unless_it_is_named_too(cli, debian, server, service):
    cli("lock", *ENV)
    take_snapshot(debian, service, "20000101T000000Z")
    drop_libx(cli, debian)
    named = ("build-env", *ENV, "--mirror", f"debian={server.url}/debian")
    said = cli.refuses(*named)
    assert all(text in said for text in ("libx_1.1_amd64.deb", "debian-snapshot=", "lock --update"))
    assert not service.requests
    cli(*named, "--mirror", f"debian-snapshot={service.url}")


def test_a_mirror_that_refuses_has_dropped_nothing(cli, debian, server, service):
    server.broken["libx_1.1_amd64.deb"] = lambda handler, _: handler.reply(403)
    assert "HTTP 403" in cli.refuses("lock", *ENV)
    assert not service.requests


def test_a_released_lock_finds_its_package_by_version(cli, debian, service):
    debian.security = [Deb("libx", "2:1.1")]
    debian.publish()
    manifest("libx")
    built = cli("build-env", *ENV).last
    locked = json.loads(Path("env.lock.json").read_text())
    for package in locked["packages"]:
        del package["snapshot"]
    write("env.lock.json", json.dumps(locked))
    [package] = debian.security
    drop_libx(cli, debian)
    assert "does not have it" in cli.refuses("build-env", *ENV)
    known = [{"architecture": "arm64", "hash": "aa"}, {"architecture": "amd64", "hash": "bb"}]
    answer = json.dumps({"result": known}).encode()
    service.broken["binfiles"] = lambda handler, _: handler.reply(200, answer)
    write(service.root / "file/bb", package.bytes[::-1])
    assert "wrong hash" in cli.refuses("build-env", *ENV)
    assert "/mr/binary/libx/2%3A1.1/binfiles" in service.paths
    write(service.root / "file/bb", package.bytes)
    assert cli("build-env", *ENV).last == built
