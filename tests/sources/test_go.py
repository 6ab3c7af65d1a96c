import zipfile
from pathlib import Path

import pytest

from tests.kit import ROOT, go, write
from tests.kit.archives import read_tar
from tests.kit.server import drip
from twinbench.sources.go import gomod

BUILD = ("build-env", "--env", "env.yaml")


@pytest.fixture
def with_go(alpine, server, monkeypatch):
    """GOPROXY is unset, so the proxy is the one in the toolchain's go.env."""
    monkeypatch.delenv("GOPROXY")
    monkeypatch.setenv("TWINBENCH_GO_MIRROR", f"{server.url}/go")
    go.proxy(server.root / "proxy")
    line = go.fake_toolchain(server.root / "go", f"{server.url}/proxy")
    alpine.manifest(more=line + go.app())


def test_the_toolchain_and_the_module_cache_are_in_the_image(cli, with_go):
    cli(*BUILD, "--output", "image.tar")
    files = read_tar("image.tar")
    assert files["usr/local/go/bin/go"][0].mode == 0o755
    assert files["usr/local/go/test/Þfoo.go"][1] == "package þfoo".encode()
    assert files["opt/twinbench/gomod/example.com/!greet@v1.0.0/testdata/Þ.txt"][1] == b"thorn"
    ziphash = files["opt/twinbench/gomod/cache/download/example.com/!greet/@v/v1.0.0.ziphash"][1]
    assert ziphash in Path("app/go.sum").read_bytes()
    assert files["root/.config/go/env"][1] == b"GOTOOLCHAIN=local\nCGO_ENABLED=0\n"


def test_two_proxies_that_pack_differently_give_one_lock(cli, with_go, tmp_path, monkeypatch):
    built, locked = cli(*BUILD).last, Path("env.lock.json").read_bytes()
    other = go.proxy(tmp_path / "other", compression=zipfile.ZIP_STORED, backwards=True)
    (tmp_path / "empty").mkdir()
    monkeypatch.setenv("GOPROXY", f"{(tmp_path / 'empty').as_uri()},{other.as_uri()},direct")
    cli("clean", "--all", "--yes")
    assert cli(*BUILD).last == built
    cli("lock", "--env", "env.yaml", "--update")
    assert Path("env.lock.json").read_bytes() == locked


def test_a_module_that_go_sum_does_not_vouch_for_is_refused(cli, with_go, server):
    go.proxy(server.root / "proxy", go.FILES | {"greet.go": "package evil"})
    assert "but go.sum says" in cli.refuses(*BUILD)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("require example.com/absent v1.0.0", "no checksum for example.com/absent"),
        ("replace example.com/x => ../x", "x does not exist"),
    ],
)
def test_a_module_that_cannot_build_offline_is_refused(cli, with_go, line, expected):
    write("app/go.mod", Path("app/go.mod").read_text() + line)
    assert expected in cli.refuses(*BUILD)


def test_a_newer_go_line_is_refused_and_never_switches_toolchain(cli, with_go):
    write("app/go.mod", "module app\ngo 1.28\n")
    assert "needs Go 1.28, not 1.27.1" in cli.refuses(*BUILD)


def test_goreleaser_is_pinned_for_the_default_toolchain():
    folder = ROOT / "gobench/goreleaser"
    go_mod = (folder / "go.mod").read_text()
    needed = gomod.needed(go_mod, (folder / "go.sum").read_text(), "goreleaser")
    assert ("github.com/goreleaser/goreleaser/v2", "v2.17.0", "zip") in [
        item[:3] for item in needed
    ]
    assert gomod.language_version(go_mod) <= (1, 27, 1)
    assert sorted(path.name for path in folder.iterdir()) == ["go.mod", "go.sum"]


def test_a_failed_lock_keeps_the_modules_that_arrived(cli, with_go, server, home):
    server.broken["v1.0.0.mod"] = lambda handler, _: handler.reply(403)
    assert "HTTP 403" in cli.refuses(*BUILD)
    server.broken.clear()
    cli(*BUILD)
    archives = [path for path in server.paths if path.endswith((".zip", "amd64.tar.gz"))]
    assert len(archives) == len(set(archives)) == 2
    cli("clean", "--all", "--yes")
    assert not list(home.glob("receipts/*"))


def test_a_private_module_is_named_to_no_proxy(cli, with_go, server, monkeypatch):
    monkeypatch.setenv("GOPRIVATE", "example.com")
    message = cli.refuses(*BUILD)
    assert all(word in message for word in (go.MODULE, "GOPRIVATE", "go mod vendor"))
    assert not [path for path in server.paths if "greet" in path]


def test_a_locked_build_fetches_the_toolchain_once(cli, with_go, server):
    """Both the image and the default GOPROXY need it, at the same time."""
    cli(*BUILD)
    cli("clean", "--all", "--yes")
    server.requests.clear()
    server.broken["go1.27.1.linux-amd64.tar.gz"] = drip(200, 0.1)
    cli(*BUILD)
    assert server.paths.count("/go/go1.27.1.linux-amd64.tar.gz") == 1
