import contextlib
import gzip
import hashlib
import queue
import random
import socket
import threading
import time
from types import SimpleNamespace

import pytest

from tests.kit import write
from tests.kit.server import Relay, Server, certified, drip, stall
from twinbench.core.errors import TwinbenchError
from twinbench.model.lock import Input
from twinbench.store import http, mirrors, store
from twinbench.store.mirrors import Mirrors
from twinbench.store.workspace import Workspace

BODY = gzip.compress(random.Random(0).randbytes(400_000))
USUAL_PAUSES = mirrors.PAUSES
ITEM = Input("go", "a.tar.gz", hashlib.sha256(BODY).hexdigest(), len(BODY))


@pytest.fixture
def notes(workspace, monkeypatch):
    said = []
    monkeypatch.setattr(workspace.reporter, "note", said.append)
    return said


@pytest.fixture
def secure(server, tmp_path, monkeypatch):
    """The same files over HTTPS, with a certificate that the system trusts."""
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    with Server(server.root, certified(tmp_path)) as running:
        yield running


@pytest.fixture
def fetch(workspace, server, monkeypatch):
    monkeypatch.setattr(http, "_answered", set())
    monkeypatch.setattr(mirrors, "PAUSES", (0, 0, 0, 0))
    monkeypatch.setattr(http, "_sessions", threading.local())
    write(server.root / ITEM.path, BODY)

    def fetch(url=server.url):
        chosen = Mirrors(workspace.home, [f"go={url}"])
        counted = []
        Workspace(workspace.home, chosen, workspace.reporter).fetch(ITEM, counted.append)
        assert workspace.store.path(ITEM.sha256).read_bytes() == BODY
        return sum(counted)

    return fetch


def refusal(fetch, workspace, *url):
    with pytest.raises(TwinbenchError) as caught:
        fetch(*url)
    assert not list(workspace.home.store.glob("*"))
    return f"{caught.value.message} {caught.value.hint}"


def cut(handler, body):
    handler.reply(200, body, cut_at=200_000)


def test_a_cut_connection_resumes_where_it_stopped(fetch, server):
    server.faults = [cut]
    assert fetch() == len(BODY)
    assert 0 < int(server.requests[1][1]["Range"][6:-1]) <= 200_000


@pytest.mark.parametrize(
    "faults",
    [
        [cut, lambda h, body: h.reply(200, body)],
        [cut, lambda h, body: h.reply(416)],
        [cut, lambda h, body: h.reply(206, body[5:], {"Content-Range": "bytes 5-9/10"})],
        [lambda h, _: h.reply(429, headers={"Retry-After": 0}), lambda h, _: h.reply(503)],
        [lambda h, _: h.reply(302, headers={"Location": "/a.tar.gz?again"})],
        [lambda h, _: h.connection.close()],
        [lambda h, body: h.reply(200, body, {"Content-Encoding": "gzip"})],
        [lambda h, body: h.reply(200, gzip.compress(body), {"Content-Encoding": "gzip"})],
    ],
    ids=[
        "ignores-range",
        "bad-range",
        "wrong-range",
        "busy",
        "redirect",
        "hang-up",
        "mislabelled",
        "gzip-twice",
    ],
)
def test_survives(fetch, server, faults):
    server.faults = list(faults)
    assert fetch() >= len(BODY)
    assert not server.faults


@pytest.mark.parametrize("is_changed", [False, True])
def test_the_next_command_goes_on_from_a_failed_download(fetch, server, workspace, is_changed):
    write(server.root / ITEM.path, BODY[::-1] if is_changed else BODY)
    server.faults = [cut] + [lambda h, _: h.reply(502)] * 5
    assert "HTTP 502" in refusal(fetch, workspace)
    write(server.root / ITEM.path, BODY)
    server.requests.clear()
    assert fetch() == len(BODY)
    ranges = [headers.get("Range") for _, headers in server.requests]
    assert ranges == ["bytes=200000-"] + [None] * is_changed
    assert store.partial_downloads(workspace.home) == []


def test_two_downloads_of_one_address_do_not_share_a_file(fetch, server, workspace, tmp_path):
    workspace.home.claim()
    with store.resumable_download(
        f"{server.url}/a.tar.gz", tmp_path / "other", workspace.home
    ) as part:
        part.file.write(b"another command's")
        assert fetch() == len(BODY)
    assert (tmp_path / "other").read_bytes() == b"another command's"


@pytest.fixture
def addresses(monkeypatch):
    """Gives mirror.test these loopback ports as its addresses. Returns those that were tried."""
    tried, really_open = [], http._open
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(http, "HEAD_START_SECONDS", 0.01)
    monkeypatch.setattr(http, "_open", lambda at: tried.append(at[4][1]) or really_open(at))

    def give(*ports):
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port)) for port in ports]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
        return tried

    return give


@pytest.mark.needs("linux")
def test_dead_addresses_do_not_hold_up_a_live_one(fetch, server, addresses):
    with contextlib.ExitStack() as stack:
        dead = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        stack.enter_context(socket.create_connection(dead.getsockname()))  # now it drops others
        ports = [dead.getsockname()[1]] * 4 + [int(server.url.rpartition(":")[2])]
        tried = addresses(*ports)
        assert fetch("http://mirror.test") == len(BODY)
    assert sorted(tried) == sorted(ports)


def test_the_other_family_is_tried_second():
    six, four = ([(family, n) for n in range(3)] for family in (socket.AF_INET6, socket.AF_INET))
    assert http._by_turns(six + four[:1]) == [six[0], four[0], *six[1:]]


def test_a_failure_names_the_host_that_a_mirror_redirects_to(fetch, server, workspace):
    with Relay(server, ["reset"] * 5) as storage:
        elsewhere = {"Location": f"http://{storage.address}/a?token=secret"}
        server.broken[ITEM.path] = lambda h, _: h.reply(302, headers=elsewhere)
        message = refusal(fetch, workspace)
    assert f"at {storage.address}, where it redirects" in message and "secret" not in message


def test_an_unknown_host_is_named_as_such(fetch, server, workspace, monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "getaddrinfo failed")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert f"{server.url}/a.tar.gz: the host's name was not found" in refusal(fetch, workspace)


def test_a_server_that_throttles_gets_most_of_a_minute(fetch, server, workspace, monkeypatch):
    slept = []
    monkeypatch.setattr(mirrors, "PAUSES", USUAL_PAUSES)
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=slept.append, monotonic=time.monotonic))
    server.faults = [lambda h, _: h.reply(429), lambda h, _: h.reply(503)] * 3
    assert "HTTP 429" in refusal(fetch, workspace)
    assert 40 < sum(slept) < mirrors.GIVE_UP_SECONDS
    server.faults = [lambda h, _: h.reply(429, headers={"Retry-After": 3570})]
    assert "Try again in 60 min" in refusal(fetch, workspace)


@pytest.mark.needs("openssl")
def test_netrc_is_used_only_for_its_own_host_and_in_private(
    fetch, server, secure, workspace, monkeypatch
):
    def sent(entry, url, to):
        monkeypatch.setenv("NETRC", str(write("netrc", f"{entry} login me password secret")))
        fetch(url)
        workspace.store.path(ITEM.sha256).unlink()
        return "Authorization" in to.requests[-1][1]

    own = "machine 127.0.0.1"
    assert sent(own, secure.url, secure) and sent(own, server.url, server)
    assert not sent("default", secure.url, secure)
    monkeypatch.setenv("no_proxy", "none")
    monkeypatch.setenv("http_proxy", server.url)  # which could be on another machine
    assert not sent(own, server.url, server)
    secure.faults = [lambda h, _: h.reply(302, headers={"Location": f"{server.url}/a.tar.gz"})]
    assert not sent(own, secure.url, server) and not secure.faults


def test_retries_are_bounded(fetch, server, workspace):
    server.faults = [lambda h, _: h.reply(500)] * 50
    assert "HTTP 500" in refusal(fetch, workspace)
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"\n<!DOCTYPE html><title>Sign in", "login page"),
        (BODY[::-1], "wrong hash"),
        (BODY * 5, "larger than"),
    ],
    ids=range(3),
)
def test_the_wrong_content_is_never_stored(fetch, server, workspace, body, expected):
    server.faults = [lambda h, _: h.reply(200, body)]
    assert expected in refusal(fetch, workspace)


def test_a_silent_host_is_given_up_on_with_the_ways_on(fetch, workspace, monkeypatch):
    assert http.FIRST_CONTACT_SECONDS < 20
    monkeypatch.setattr(http, "FIRST_CONTACT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        message = refusal(fetch, workspace, f"http://me:secret@{address}")
    assert all(
        word in message for word in (f"{address}/a.tar.gz", "no answer", "--mirror", "--bundle")
    )
    assert "secret" not in message


def test_uses_the_proxy_and_the_mirrors_password(fetch, server, monkeypatch):
    monkeypatch.setenv("no_proxy", "none")
    monkeypatch.setenv("http_proxy", server.url)
    fetch("http://me:secret@127.0.0.1:9")
    [(path, headers)] = server.requests
    assert (path, headers["Authorization"]) == ("http://127.0.0.1:9/a.tar.gz", "Basic bWU6c2VjcmV0")


@pytest.mark.needs("openssl")
def test_an_untrusted_certificate_is_final(fetch, secure, workspace, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with Relay(secure) as relay:
        assert "add its certificate" in refusal(fetch, workspace, f"https://{relay.address}")
    assert relay.connections == 1


@pytest.mark.needs("openssl")
@pytest.mark.parametrize("drop", ["close", "reset"])
def test_dropped_handshakes_are_tried_again(fetch, secure, workspace, notes, drop):
    with Relay(secure, [drop] * 9) as relay:
        assert "certificate" not in refusal(fetch, workspace, f"https://{relay.address}")
        assert relay.connections == 5
        assert fetch(f"https://{relay.address}") == len(BODY)
    assert "trying again" in notes[0]


def test_resets_before_the_first_answer_are_tried_again(fetch, server):
    with Relay(server, ["reset"] * 4) as relay:
        assert fetch(f"http://{relay.address}") == len(BODY)


@pytest.mark.needs("openssl")
@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
@pytest.mark.parametrize("variable", ["ALL_PROXY", "https_proxy"])
def test_goes_through_a_socks_proxy(fetch, secure, monkeypatch, variable, scheme):
    monkeypatch.setenv("no_proxy", "none")
    with Relay(secure, ["reset"], socks=True) as proxy:
        monkeypatch.setenv(variable, f"{scheme}://{proxy.address}")
        assert fetch(secure.url) == len(BODY)
    assert proxy.connections == 2


def test_a_proxy_of_an_unknown_kind_is_named(fetch, server, workspace, monkeypatch):
    monkeypatch.setenv("no_proxy", "none")
    monkeypatch.setenv("ALL_PROXY", server.url.replace("http://", "sock5://me:secret@"))
    message = refusal(fetch, workspace)
    assert "the proxy sock5://***@127.0.0.1" in message
    assert "socks5h://" in message


def drip_headers(handler, body):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nServer: ")
    for _ in range(100):
        handler.wfile.write(b"x")
        time.sleep(0.02)


def stall_half_way(handler, body):
    cut(handler, body)
    stall(handler, body)


@pytest.mark.parametrize("fault", [stall, stall_half_way, drip(1, 0.02), drip_headers])
def test_a_stalled_mirror_is_named_and_given_up_on(
    fetch, server, workspace, notes, monkeypatch, fault
):
    assert mirrors.NOTICE_SECONDS < 20
    monkeypatch.setattr(mirrors, "NOTICE_SECONDS", 0.1)
    monkeypatch.setattr(mirrors, "GIVE_UP_SECONDS", 0.3)
    server.faults = [fault]
    message = refusal(fetch, workspace)
    assert all(word in message for word in ("a.tar.gz", "stalled", "--mirror"))
    assert "a.tar.gz is slow or has stalled" in notes[0]


def test_a_stalled_connection_is_replaced(fetch, server, monkeypatch):
    monkeypatch.setattr(http, "READ_SECONDS", 0.5)
    server.faults = [stall_half_way]
    assert fetch() == len(BODY)
    assert "Range" in server.requests[-1][1]


def test_a_slow_link_may_take_as_long_as_it_needs(monkeypatch):
    """A day at 500 bytes a second, which is a modem shared by twelve downloads."""
    now, said = 0, []
    monkeypatch.setattr(mirrors, "monotonic", lambda: now)
    watch = mirrors.DownloadTimer("a.tar.gz", said.append)
    for now in range(86_400):
        watch.check(500 * now)
    assert len(said) == 1
    now += mirrors.GIVE_UP_SECONDS
    with pytest.raises(TwinbenchError, match="stalled"):
        watch.check(500 * 86_399)


def test_every_byte_counts_as_progress_when_it_arrives(fetch, server, monkeypatch):
    seen = queue.SimpleQueue()
    monkeypatch.setattr(mirrors.DownloadTimer, "check", lambda _, received: seen.put(received))

    def wait_to_be_seen(handler, body):
        handler.reply(200, body, cut_at=100)
        while seen.get(timeout=20) != 100:
            pass
        handler.wfile.write(body[100:])

    server.faults = [wait_to_be_seen]
    assert fetch() == len(BODY)
    assert len(server.requests) == 1


def test_a_folder_is_a_mirror(fetch, server, workspace):
    assert fetch(server.root) == len(BODY)
    workspace.store.path(ITEM.sha256).unlink()
    assert fetch(server.root.as_uri()) == len(BODY)
