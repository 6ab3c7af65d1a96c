"""The programs of the `everyday` suite, run on the host, and the host's end of their TCP."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.kit import programs, write
from twinbench.guest.tcp_peer import LOCALHOST, TcpPeer

pytestmark = pytest.mark.needs("gcc")


def installed(name):
    path = write(f"../{name}", programs.compiled(name)).resolve()
    path.chmod(0o755)
    return path


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.mark.parametrize("work", ["write 3", "read 3", "small 250", "scan 250 2"])
def test_work_on_files_gives_a_rate_and_leaves_nothing(work):
    write("theirs", "kept")
    assert float(run(installed("tb-files"), ".", *work.split(), check=True).stdout) > 0
    assert os.listdir() == ["theirs"]


def test_a_write_that_does_not_fit_gives_no_number():
    import resource  # Windows, which has none, collects this file too

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = run(installed("tb-files"), ".", "write", 2, preexec_fn=limit, restore_signals=False)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "write: File too large\n")


@pytest.mark.needs("namespaces")
def test_containers_start_and_leave_nothing():
    done = run("unshare", "--map-root-user", installed("tb-containers"), 5)
    assert float(done.stdout) > 0, done.stderr
    assert not os.listdir()


@pytest.mark.needs("namespaces")
def test_containers_that_cannot_all_start_give_no_number():
    limited = f"echo 3 >/proc/sys/user/max_net_namespaces; exec {installed('tb-containers')} 5"
    done = run("unshare", "--map-root-user", "sh", "-c", limited)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("making namespaces: ")
    assert not os.listdir()


def listening(peer, work):
    guest = subprocess.Popen(
        ["sh", "-c", f"exec {installed('tb-sockets')} tcp {work} 9>&1"],
        env={"TWINBENCH_TCP": f"{peer.guest_address} {peer.port} {peer.key} @mark"},
        stdout=subprocess.PIPE,
        text=True,
    )
    assert guest.stdout.readline() + guest.stdout.readline() == "\n@mark listening 0 .\n"
    return guest


def test_the_listener_serves_only_twinbench_and_ends_with_its_sample():
    with TcpPeer() as peer:
        for work in ("send 3", "receive 3", "round-trips 50"):
            with listening(peer, work) as guest:
                with socket.create_connection((LOCALHOST, peer.port)) as other:
                    other.sendall(b"x" * len(peer.key))
                    assert other.recv(1) == b""
                peer.guest_is_listening()
                assert float(guest.stdout.read()) > 0
            listeners = Path("/proc/net/tcp").read_text()
            assert f":{peer.port:04X} 00000000:0000 0A" not in listeners


def test_a_transfer_that_the_host_cuts_short_gives_no_number():
    peer = TcpPeer()
    with listening(peer, "receive 2") as guest:
        with socket.create_connection((LOCALHOST, peer.port)) as host:
            host.sendall(peer.key.encode())
            assert host.recv(33, socket.MSG_WAITALL)[:32].split() == [b"receive", b"2"]
            host.sendall(bytes(1 << 20))
        assert guest.stdout.read() == ""
    assert guest.returncode == 1
