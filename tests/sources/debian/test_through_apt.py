"""Where the host has apt, its downloader carries the files from the mirrors that sources name."""

import base64
import random
import shutil

import pytest

from tests.kit import write
from tests.kit.cli import wait_until
from tests.kit.debian import Deb, fetched_twice, manifest
from tests.kit.server import Relay, Server, certified, drip, stall
from twinbench.sources.debian import mirror
from twinbench.store import mirrors

pytestmark = pytest.mark.needs("apt")
ENV = ("--env", "env.yaml")


@pytest.fixture(autouse=True)
def with_apt(without_apt, monkeypatch):
    monkeypatch.setattr(mirror, "is_installed", lambda: True)


def test_apts_proxy_and_passwords_apply_and_its_hooks_do_not(
    cli, debian, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "none")
    with Relay(server, socks=True) as proxy:
        write(tmp_path / "apt/apt.conf", f'Acquire::http::Proxy "socks5h://{proxy.address}";\n')
        write(tmp_path / "apt/auth.conf", f"machine {server.url} login me password secret\n")
        cli("lock", *ENV)
    assert proxy.connections == len(server.requests)
    login = f"Basic {base64.b64encode(b'me:secret').decode()}"
    assert {headers["Authorization"] for _, headers in server.requests} == {login}
    assert not (tmp_path / "apt/hook-ran").exists()


def test_one_dropped_package_does_not_cost_the_others(cli, debian, server, tmp_path):
    server.broken["dash_1.0_amd64.deb"] = lambda handler, _: handler.reply(404)
    assert "dash_1.0_amd64.deb is not on the mirror" in cli.refuses("lock", *ENV)
    shutil.copytree(debian.root / "debian", tmp_path / "old/archive/debian/20000101T000000Z")
    cli("lock", *ENV, "--mirror", f"debian-snapshot={tmp_path}/old")
    assert fetched_twice(server) == {"dash_1.0_amd64.deb"}


def test_a_package_with_the_wrong_hash_is_refused(cli, debian):
    package = debian.root / "debian/pool/main/dash_1.0_amd64.deb"
    package.write_bytes(package.read_bytes()[::-1])
    assert "Hash Sum mismatch" in cli.refuses("lock", *ENV)


@pytest.mark.parametrize(
    ("name", "fault"), [("InRelease", stall), ("libx_1.1_amd64.deb", drip(1, 0.1))]
)
def test_apt_is_stopped_when_the_mirror_stalls(cli, debian, server, monkeypatch, name, fault):
    def stalled(handler, body):
        monkeypatch.setattr(mirrors, "NOTICE_SECONDS", 0.1)
        monkeypatch.setattr(mirrors, "GIVE_UP_SECONDS", 0.5)
        fault(handler, body)

    server.broken[name] = stalled
    said = cli("lock", *ENV, status=2).err
    assert "is slow or has stalled" in said
    assert "stalled" in said.rpartition("error: ")[2]


@pytest.mark.needs("openssl")
def test_apt_tries_a_dropped_handshake_again(cli, debian, server, tmp_path, monkeypatch):
    monkeypatch.setattr(mirrors, "PAUSES", (0, 0, 0, 0))
    with Server(server.root, certified(tmp_path)) as secure, Relay(secure) as relay:
        debian.host_config(tmp_path / "apt", f"https://{relay.address}")
        refused = cli("lock", *ENV, status=2).err
        assert "Certificate verification failed" in refused
        assert "trying again" not in refused
        write(tmp_path / "apt/apt.conf.d/trust", f'Acquire::https::CaInfo "{tmp_path}/cert";\n')
        relay.drops = ["close", "reset"] * 2
        assert "no bookworm-security" not in cli("lock", *ENV).err
        cli("clean", "--all", "--yes")
        relay.drops = ["close", "reset"] * 7
        assert "trying again" in cli("build-env", *ENV).err


def test_apt_goes_through_a_socks_proxy(cli, debian, server, monkeypatch):
    monkeypatch.setenv("no_proxy", "none")
    with Relay(server, socks=True) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy.address}")
        cli("lock", *ENV)
    assert proxy.connections == len(server.requests)


def test_apt_may_take_its_time_while_data_flows(cli, debian, server, monkeypatch):
    """The clock moves only as the server sends: a minute for each 20 kB."""
    debian.main.append(Deb("big", files={"./big": random.Random(0).randbytes(100_000)}))
    debian.publish()
    manifest("big")
    now, seen, check = 0, 0, mirrors.DownloadTimer.check

    def slowly(handler, body):
        nonlocal now
        handler.reply(200, body, cut_at=0)
        for start in range(0, len(body), 20_000):
            before = seen
            now += 60
            handler.wfile.write(body[start : start + 20_000])
            if start + 20_000 < len(body):
                wait_until(lambda: seen >= before + 16_384, 20)  # noqa: B023

    def checked(watch, received):
        nonlocal seen
        check(watch, received)
        seen = received if now else 0

    monkeypatch.setattr(mirrors, "monotonic", lambda: now)
    monkeypatch.setattr(mirrors.DownloadTimer, "check", checked)
    monkeypatch.setattr(mirrors, "GIVE_UP_SECONDS", 150)
    server.broken["big_1.0_amd64.deb"] = slowly
    cli("lock", *ENV)
    assert now == 360
