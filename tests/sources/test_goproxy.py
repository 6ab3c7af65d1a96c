"""GOPROXY, GOPRIVATE and GONOPROXY. The real `go` must agree with each case."""

import os
import subprocess

import pytest

from tests.kit import go, write
from twinbench.core.errors import TwinbenchError
from twinbench.sources.go import gomod, modules
from twinbench.sources.go.modules import Proxy
from twinbench.store import mirrors
from twinbench.store.mirrors import Mirrors
from twinbench.store.workspace import Workspace

# The variables, what `go env -w` wrote, and the proxies asked. It works if "good" is asked.
CASES = [
    ("GOPROXY=off,{good}", "", ""),
    ("GOPROXY=direct,{good}", "", ""),
    ("GOPROXY={empty}, direct", "", "empty"),
    ("GOPROXY={empty}|off|{good}", "", "empty"),
    ("GOPROXY= ,{empty}/ ,, {good}/", "", "empty good"),
    ("GOPROXY={good},office.test", "", "good"),
    ("GOPROXY={good},office", "", ""),
    ("GOPROXY={good},ftp://127.0.0.1", "", ""),
    ("GOPROXY={good},direct,office", "", "good"),
    ("GOPROXY=,", "", ""),
    ("GOPROXY={locked},{good}", "", "locked"),
    ("GOPROXY={locked}|{good}", "", "locked good"),
    ("GOPROXY={busy}|{empty},{good}", "", "busy empty good"),
    ("GOPROXY={absent},{good}", "", "good"),
    ("GOPROXY=", "GOPROXY={good}", "good"),
    ("GOPROXY={empty}", "GOPROXY={good}", "empty"),
    ("GOPROXY={good};GOPRIVATE=other,example.com/", "", ""),
    ("GOPROXY={good}", "GOPRIVATE=*.com", ""),
    ("GOPROXY={good};GOPRIVATE=other", "GOPRIVATE=*.com", "good"),
    ("GOPROXY={good};GOPRIVATE=example.com", "GONOPROXY=none", "good"),
    ("GOPROXY={good};GONOPROXY=*/[A-H]re?t", "", ""),
    ("GOPROXY={good};GONOPROXY=[^a-d]xample\\.com", "", ""),
    ("GOPROXY={good};GONOPROXY=[z-ae]xample.com", "", ""),
    ("GOPROXY={good};GONOPROXY=example.co,*Greet,*/greet,*/*/*, example.com", "", "good"),
    ("GOPROXY={good};GONOPROXY=[!a]xample.com,[e,[]e]*,[e-]*,*\\", "", "good"),
]


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0]} {case[1]}")
def case(request, server, tmp_path, monkeypatch):
    """Sets the case up. Returns the lines for Go's own file, and the proxies to be asked."""
    go.app()
    go.proxy(server.root / "good")

    def answer(handler, body):
        statuses = {"good": 200, "empty": 404, "locked": 403, "busy": 503}
        handler.reply(statuses[handler.path.split("/")[1]] if body is None else 200, body or b"")

    server.broken["v1.0.0.mod"] = answer
    places = {name: f"{server.url}/{name}" for name in ("good", "empty", "locked", "busy")}
    places["absent"] = (tmp_path / "absent").as_uri()
    variables, written, asked = (text.format(**places) for text in request.param)
    for variable in variables.split(";"):
        monkeypatch.setenv(*variable.split("=", 1))
    monkeypatch.delenv("GOENV")
    for name in ("XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "config"))
    return written, asked.split()


def proxies_asked(server):
    return [path.split("/")[1] for path in server.paths if path.endswith(".mod")]


def test_twinbench(case, server, workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(mirrors, "PAUSES", (0, 0, 0, 0))
    written, asked = case
    write(tmp_path / "config/go/env", f"{written}\n")
    proxy = Proxy(Workspace(workspace.home, Mirrors(workspace.home), workspace.reporter), None)
    _, wanted = gomod.needed("", (tmp_path / "work/app/go.sum").read_text(), "app")
    if "good" in asked:
        assert proxy.fetch(wanted).h1 == wanted.h1
    else:
        with pytest.raises(TwinbenchError):
            proxy.fetch(wanted)
    assert proxies_asked(server) == asked


@pytest.mark.needs("go")
def test_the_real_go(case, server, tmp_path):
    written, asked = case
    # With this HTTP proxy, which refuses every tunnel, `direct` cannot leave the machine.
    env = os.environ | dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), server.url)
    env |= {"NO_PROXY": "127.0.0.1", "GOVCS": "*:off", "GOSUMDB": "off", "GOTOOLCHAIN": "local"}
    env |= {"GOMODCACHE": str(tmp_path / "cache"), "GOFLAGS": "-modcacherw"}
    write(tmp_path / "config/go/telemetry/mode", "off")
    if written:
        subprocess.run(["go", "env", "-w", written], env=env, check=True, capture_output=True)
    done = subprocess.run(["go", "mod", "graph"], env=env, cwd="app", capture_output=True)
    assert (done.returncode == 0, proxies_asked(server)) == ("good" in asked, asked), done.stderr


def test_a_bare_host_gets_https_and_nothing_after_direct_counts():
    assert modules.parse_goproxy("office.test|127.0.0.1:8080/go/, direct,x.test") == [
        ("https://office.test", True),
        ("https://127.0.0.1:8080/go", False),
        ("direct", False),
    ]


def test_gos_own_file_may_have_been_saved_by_notepad(tmp_path, monkeypatch):
    monkeypatch.setenv("GOENV", str(write(tmp_path / "env", b"\xef\xbb\xbfGOPRIVATE=a.test\r\n")))
    assert modules.user_settings(None)["GOPRIVATE"] == "a.test"
