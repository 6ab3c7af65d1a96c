"""Logging in to a real sshd wherever `ssh` would, and nowhere else."""

import subprocess
import sys

import pytest

from tests.kit import write
from tests.kit.cli import wait_until
from tests.kit.ssh import new_key, public
from twinbench import TwinbenchError
from twinbench.fleet.hosts import Address

pytestmark = pytest.mark.needs("sshd", "fabric")


def log_in(name):
    """Returns the name of the server that answered."""
    from twinbench.fleet import ssh

    with ssh.connected(Address.parse(name)) as connection:
        return connection.run("basename $HOME", hide=True, in_stream=False).stdout.strip()


def refusal(name):
    with pytest.raises(TwinbenchError) as caught:
        log_in(name)
    assert caught.value.hint
    return caught.value.message


def test_only_the_known_host_key_is_accepted(fleet):
    server = fleet.add("a")
    name, key, other = f"[127.0.0.1]:{server.port}", public(server.key), public(fleet.key)
    fleet.prefer("StrictHostKeyChecking no")
    for known, cause in [
        ("", "is unknown (SHA256:"),
        (f"127.0.0.1 {key}", "is unknown"),  # that is port 22
        (f"{name} {other}", "has changed"),
        (f"{name} {key}\n@revoked * {key}", "is revoked"),
        (f"@cert-authority * {key}", "checks no certificates"),
    ]:
        write(fleet.known_hosts, known)
        assert cause in refusal("a")
        assert fleet.known_hosts.read_text() == known
    assert "publickey" not in (server.folder / "log").read_text()
    write(fleet.known_hosts, f"not a line\n{name} {other}\n[127.0.0.?]:* {key} a comment\n")
    assert log_in(f"{fleet.user}@127.0.0.1:{server.port}") == "a"


def test_included_settings_an_alias_and_a_hashed_file_count(fleet):
    server = fleet.add("a")
    second = new_key(server.folder / "second", "ecdsa")  # not the kind that is asked for first
    server.more_settings = f"HostKey {second}"
    server.restart()
    known = write(fleet.home / "my hosts", f"other-name {public(second)}\n")
    subprocess.run(["ssh-keygen", "-Hf", known], check=True, capture_output=True)
    fleet.key.rename(fleet.home / "key-for-a")
    settings = f"""Match originalhost a
        HostKeyAlias other-name
        UserKnownHostsFile {fleet.home}/absent "{known}"
        IdentityFile ~/absent
        IdentityFile %d/key-for-%n
    """
    fleet.prefer(f"Include {write(fleet.home / 'more', settings)}")
    assert log_in("a") == "a"


def test_a_key_with_a_passphrase_works_through_the_agent(fleet, monkeypatch, tmp_path_factory):
    server = fleet.add("a")
    socket = tmp_path_factory.mktemp("agent") / "s"
    agent = subprocess.Popen(["ssh-agent", "-Da", socket], stdout=subprocess.DEVNULL)
    fleet.callback(agent.wait)
    fleet.callback(agent.kill)
    wait_until(socket.exists)
    subprocess.run(["ssh-add", "-q", fleet.key], env={"SSH_AUTH_SOCK": socket}, check=True)
    protect = ["ssh-keygen", "-qp", "-a", "1", "-N", "a secret", "-f", fleet.key]
    subprocess.run(protect, check=True, capture_output=True)
    assert "accepted none of your keys" in refusal("a")
    fleet.prefer(f"Host 127.0.0.1\n  IdentityAgent {socket}")
    assert log_in(f"127.0.0.1:{server.port}") == "a"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    assert log_in("a") == "a"
    fleet.prefer("IdentitiesOnly yes\nIdentityFile ~/absent")
    assert "accepted none of your keys" in refusal("a")


def test_a_second_factor_is_named_and_not_asked_for(fleet):
    server = fleet.add("a")
    server.more_settings = "AuthenticationMethods publickey,password"
    server.restart()
    assert "asks for more than one key" in refusal("a")


def test_jump_hosts_are_taken_in_order_and_their_keys_are_checked(fleet):
    first, second, last = map(fleet.add, ("first", "second", "a"))
    for server, following in ((first, second), (second, last)):
        server.more_settings = f"PermitOpen 127.0.0.1:{following.port}"
        server.restart()
    fleet.prefer("Host a\n  ProxyJump first,second")
    assert log_in("a") == "a"
    assert all("Accepted" in (server.folder / "log").read_text() for server in (first, second))
    write(fleet.known_hosts, fleet.known_hosts.read_text().partition("\n")[2])
    assert f"{first.port} is unknown" in refusal("a")


_RELAY = """
import os, socket, sys, threading
link = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def inward():
    while data := link.recv(65536):
        os.write(1, data)
threading.Thread(target=inward, daemon=True).start()
while data := os.read(0, 65536):
    link.sendall(data)
"""


def test_a_proxy_command_is_used(fleet):
    fleet.add("a")
    relay = write(fleet.home / "relay.py", f"open(__file__ + '.ran', 'w')\n{_RELAY}")
    fleet.prefer(f"ProxyCommand {sys.executable} {relay} %h %p")
    assert log_in("a") == "a"
    assert relay.with_suffix(".py.ran").exists()
