"""`bisect --wsl`, with a loopback server in GitHub's layout and the model of wsl.exe."""

import hashlib
import json
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.kit import cli as commands
from tests.kit import runs, write
from tests.kit.wsl import publish_installer, suite
from twinbench.backends.wsl import installer, kept, releases
from twinbench.core.errors import TwinbenchError
from twinbench.store import mirrors

LIST, DOWNLOADS = "repos/microsoft/WSL/releases", "microsoft/WSL/releases/download"
BISECT = ("bisect", "--env", "env.yaml", "--suite", "s.yaml", "--format", "json", "--wsl")
DRY = ("bisect", "--dry", "--wsl")


def entry(tag, digest=None, **more):
    names = [f"Microsoft.WSL_{tag}.0_x64_ARM64.msixbundle"]
    names += [f"wsl.{tag}.0.{arch}.msi" for arch in ("arm64", "x64")]
    assets = [{"name": name, "size": 1, "digest": digest} for name in names]
    return {"tag_name": tag, "draft": False, "prerelease": False, "assets": assets} | more


@pytest.fixture
def listed(server, monkeypatch):
    """The entries that the server lists. As on GitHub, a page holds at most 100."""
    entries = []

    def page(handler, body):
        if server.faults:
            return server.faults.pop(0)(handler, body)
        query = {key: int(one) for key, [one] in parse_qs(urlsplit(handler.path).query).items()}
        size, number = min(query.get("per_page", 30), 100), query.get("page", 1)
        handler.reply(200, json.dumps(entries[(number - 1) * size : number * size]).encode())

    server.broken["releases"] = page
    monkeypatch.setenv("TWINBENCH_WSL_RELEASES", f"{server.url}/{LIST}")
    monkeypatch.setenv("TWINBENCH_WSL_MIRROR", f"{server.url}/{DOWNLOADS}")
    return entries


def sides(cli, span, *flags):
    return cli(*DRY, span, *flags).err.partition("The sides: ")[2].partition(". Nothing")[0]


def test_the_range_comes_from_every_page_in_order_of_version(cli, listed, server, home):
    listed += [entry("3.0.1"), entry("2.7.11"), entry("2.9.4", prerelease=True)]
    listed += [entry("2.8.0", draft=True), entry("nightly"), entry("2.7.9")]
    listed += [*(entry(f"1.0.{n}") for n in range(200)), entry("2.4.12"), entry("2.4.11")]
    assert sides(cli, "2.4.12.0..v3.0.1") == "2.4.12, 2.7.9, 2.7.11, 2.9.4, 3.0.1"
    assert server.paths == [f"/{LIST}?per_page=100&page={n}" for n in (1, 2, 3, 4)]
    assert not commands.files_under(home, ".")


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        ("2.4.12", "Write it like 2.4.12..3.0.1"),
        ("2.4.12..", "Write it like 2.4.12..3.0.1"),
        ("2.4..3.0.1", "'2.4' is not a WSL version"),
        ("3.0.1..2.4.12", "Put the older release first"),
        ("2.4.12..3.0.0", "has no 3.0.0\nThe nearest: 2.9.4 and 3.0.1."),
    ],
)
def test_a_bad_range_is_refused(cli, listed, span, expected):
    listed += map(entry, ["3.0.1", "2.9.4", "2.4.12"])
    assert expected in cli.refuses(*DRY, span)


@pytest.mark.parametrize("status", [403, 429])
def test_a_used_up_limit_stops_at_once_and_says_when_it_ends(cli, listed, server, status):
    headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 1230}
    server.faults.append(lambda handler, body: handler.reply(status, b"{}", headers))
    said = cli.refuses(*DRY, "2.4.12..3.0.1")
    assert "limit on requests is used up\nTry again in 2" in said
    assert "--mirror wsl-releases=" in said
    assert len(server.paths) == 1


def test_a_request_to_slow_down_is_followed(cli, listed, server):
    listed += map(entry, ["3.0.1", "2.4.12"])
    server.faults.append(lambda handler, body: handler.reply(403, b"{}", {"retry-after": 0}))
    assert sides(cli, "2.4.12..3.0.1") == "2.4.12, 3.0.1"


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b'{"message": "Moved"}', b'[{"a": 1}]'])
def test_another_answer_is_no_empty_list(cli, listed, server, body):
    server.faults.append(lambda handler, _: handler.reply(200, body))
    assert "is not GitHub's list of releases" in cli.refuses(*DRY, "2.4.12..3.0.1")


def test_the_list_may_be_a_saved_file_here_or_on_a_plain_server(cli, listed, server):
    text = json.dumps([entry("3.0.1"), entry("2.4.12")])
    saved = write(server.root / "list.json", text.encode("utf-16"))  # as PowerShell saves it
    for place in (saved, f"{server.url}/list.json"):
        assert sides(cli, "2.4.12..3.0.1", f"--mirror=wsl-releases={place}") == "2.4.12, 3.0.1"
    assert "--offline forbids" in cli.refuses(*DRY, "2.4.12..3.0.1", "--offline")


def test_a_folder_of_installers_is_its_own_list(cli, listed, server, monkeypatch):
    monkeypatch.setitem(mirrors.UPSTREAM, "wsl-releases", f"{server.url}/{LIST}")
    monkeypatch.delenv("TWINBENCH_WSL_RELEASES")
    for version in ("2.6.1", "2.4.12", "2.10.0"):
        write(f"mirror/{version}/{installer.file_name(f'{version}.0')}", "")
    assert sides(cli, "2.4.12..2.10.0", "--mirror=wsl=mirror") == "2.4.12, 2.6.1, 2.10.0"
    assert server.paths == []


@pytest.fixture
def wsl(wsl):
    """The model's kernels are of the 6.18 series from WSL 2.7.5 on, and those are slower here."""
    suite("read r </proc/sys/kernel/osrelease; case $r in 6.18*) echo 50;; *) echo 100;; esac")
    return wsl


def publish(wsl, server, version, kernel=None, **more):
    wsl.upgrade(f"{version}.0")
    if kernel:
        write(wsl.install_dir / "tools/kernel", kernel)
    package = publish_installer(wsl, server.root / DOWNLOADS)
    return entry(version, f"sha256:{hashlib.sha256(package.read_bytes()).hexdigest()}", **more)


def downloaded(server):
    return [path.split("/")[-2] for path in server.paths if path.endswith(".msi")]


@pytest.mark.slow
@pytest.mark.needs("namespaces", "msi")
def test_it_finds_the_release_with_only_the_kernels_that_it_visits(cli, wsl, listed, server):
    listed += [entry("2.4.11", assets=[]), entry("2.4.12")]  # no installer; none on the mirror
    listed += [publish(wsl, server, version) for version in ("2.5.9", "2.6.1", "2.7.0")]
    listed += [publish(wsl, server, "2.7.1", kernel="no kernel"), publish(wsl, server, "2.7.3")]
    listed += [publish(wsl, server, "2.7.5", prerelease=True), publish(wsl, server, "2.9.4")]
    wsl.upgrade("3.0.2.0")
    mine = write(wsl.wslconfig, "[wsl2]\nmemory=6GB\n").read_bytes()
    report = cli(*BISECT, "2.4.11..2.9.4").json()
    [change] = report["changes"]
    assert (change["last_unchanged"], change["first_changed"]) == ("2.7.3", "2.7.5")
    assert change["ratio"] == pytest.approx(0.5)
    assert downloaded(server) == ["2.4.12", "2.5.9", "2.9.4", "2.7.1", "2.7.0", "2.7.3", "2.7.5"]
    assert list(report["skipped"]) == ["2.4.11", "2.4.12", "2.7.1"]
    assert (wsl.version, wsl.wslconfig.read_bytes(), wsl.vm) == ("3.0.2.0", mine, None)
    said = cli("bisect", "--resume", runs.saved()[0].folder, "--verbose").words
    assert "the releases' kernels under today's WSL, 3.0.2.0. Nothing was installed" in said
    assert "Skipped 2.7.1: it does not boot" in said
    assert "2.7.5 (pre-release)" in said


@pytest.mark.slow
@pytest.mark.needs("namespaces", "msi")
def test_a_history_of_releases_has_a_change_that_was_undone_and_its_dates(cli, wsl, listed, server):
    listed += [publish(wsl, server, "2.6.1")]
    old_kernel = (wsl.install_dir / "tools/kernel").read_bytes()
    listed += [publish(wsl, server, "2.7.5") | {"published_at": "2026-02-03T04:05:06Z"}]
    listed += [publish(wsl, server, "2.9.4", kernel=old_kernel)]
    wsl.upgrade("3.0.2.0")
    report = cli(*BISECT, "2.6.1..2.9.4", "--all").json()
    found = [(change["first_changed"], change["ratio"]) for change in report["changes"]]
    assert found == [("2.7.5", pytest.approx(0.5)), ("2.9.4", pytest.approx(2))]
    assert report["dates"] == {"2.7.5": "2026-02-03"}


@pytest.mark.slow
@pytest.mark.needs("namespaces", "msi")
def test_a_release_whose_modules_the_installed_wsl_cannot_use_is_skipped(cli, wsl, listed, server):
    listed += [publish(wsl, server, version) for version in ("2.6.1", "2.7.5", "3.0.2")]
    wsl.upgrade("2.6.3.0")
    report = cli(*BISECT, "2.6.1..3.0.2").json()
    assert list(report["skipped"]) == ["3.0.2"]
    assert "cannot use the modules disk" in report["skipped"]["3.0.2"]
    assert report["changes"][0]["first_changed"] == "2.7.5"


@pytest.mark.slow
@pytest.mark.needs("namespaces", "msi")
def test_an_installer_must_have_the_hash_that_the_list_gives(cli, wsl, listed, server, home):
    listed += [publish(wsl, server, "2.5.9"), entry("2.6.1")]
    listed[0]["assets"] = entry("2.5.9", "sha256:" + "0" * 64)["assets"]
    wsl.upgrade("3.0.2.0")
    assert f"not {'0' * 64}; it was not kept" in cli.refuses(*BISECT, "2.5.9..2.6.1")
    assert not list(home.rglob("*.msi"))


@pytest.mark.needs("namespaces", "msi")
def test_a_visited_release_is_fetched_once_and_is_not_the_previous_one(
    cli, wsl, listed, server, workspace
):
    listed += [publish(wsl, server, version) for version in ("2.5.9", "2.7.5")]
    for release in releases.between("2.5.9..2.7.5", workspace) * 2:
        installer.keep_for_search(release, workspace)
    with pytest.raises(TwinbenchError, match="no WSL version but the installed"):
        kept.find(workspace.home, "previous", "3.0.2.0")
    cli("keep", "--version", "2.5.9")
    assert kept.find(workspace.home, "previous", "3.0.2.0").version == "2.5.9.0"
    assert downloaded(server) == ["2.5.9", "2.7.5"]
