"""Reaching a real sshd wherever `ssh` would, and asking the user one thing at a time."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit import write
from tests.kit.cli import wait_until
from tests.kit.ssh import new_key, public
from twinbench import TwinbenchError
from twinbench.core.parallel import Background, for_each
from twinbench.fleet import hosts, protocol, remote
from twinbench.fleet.hosts import SshAddress

pytestmark = pytest.mark.needs("sshd")
RUN = "20260101-000000-abcd"


def log_in(name):
    """Returns the name of the server that answered."""
    link, line = remote.Route(SshAddress.parse(name)).start("echo @$HOME", b"@", lambda: None)
    link.close()
    return Path(line.decode().strip()).name


def refusal(name):
    with pytest.raises(TwinbenchError) as caught:
        log_in(name)
    return f"{caught.value.message}\n{caught.value.hint}"


def opened(name):
    return remote.opened(*hosts.parse([name]))


def test_each_failure_has_ssh_s_words_and_a_remedy(fleet):
    server = fleet.add("a")
    assert log_in(f"{fleet.user}@127.0.0.1:{server.port}") == "a"
    write(server.folder / "authorized_keys", "")
    assert "administrators_authorized_keys" in refusal("a")
    write(fleet.known_hosts, f"[127.0.0.1]:{server.port} {public(fleet.key)}\n")
    assert "has changed" in refusal("a")
    write(fleet.known_hosts, "")
    assert "Host key verification failed.\nLog in once" in refusal("a")
    assert not fleet.known_hosts.read_text()
    server.kill()
    assert "Connection refused" in refusal("a")
    fleet.prefer("ProxyCommand false")
    assert "cannot connect" in refusal("a")
    fleet.prefer("Nonsense yes")
    assert "Bad configuration option: nonsense" in refusal("a")


def test_certificates_and_a_jump_host_work(fleet):
    jump, server = fleet.add("jump"), fleet.add("a")
    authority = new_key(fleet.folder / "authority")
    sign = ["ssh-keygen", "-qs", authority, "-I", "test", "-n"]
    subprocess.run([*sign, fleet.user, f"{fleet.key}.pub"], check=True)
    write(server.folder / "authorized_keys", f"cert-authority {public(authority)}")
    fleet.prefer("Host a\n  ProxyJump jump")
    assert log_in("a") == "a"
    assert jump.logins() == 1


def test_settings_for_a_terminal_session_do_no_harm(fleet):
    server = fleet.add("a")
    fleet.prefer(
        "RemoteCommand tmux attach\nRequestTTY force\nStdinNull yes\nSessionType none\n"
        f"LocalForward {server.port} 127.0.0.1:{server.port}\nExitOnForwardFailure yes"
    )
    with opened("a") as host:
        host.put(b"sent", RUN, protocol.ORDER)
    assert (server.home / "jobs" / RUN / protocol.ORDER).read_bytes() == b"sent"


def test_hosts_that_need_an_answer_ask_in_turn(fleet, monkeypatch):
    names = [fleet.add(name).name for name in "abc"]
    fleet.prefer("Host c\n  ProxyJump a")
    write(fleet.known_hosts, "")
    ask = '#!/bin/sh\necho begin >>"$0.log"; sleep 0.2; echo end >>"$0.log"; echo yes\n'
    write(program := fleet.folder / "ask", ask).chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(program))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    assert for_each(log_in, names, 3) == names
    assert Path(f"{program}.log").read_text().split() == ["begin", "end"] * 3


_AT_A_TERMINAL = """
import fcntl, termios, time
from twinbench.fleet import hosts, remote
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
with remote.opened(*hosts.parse(["a"])) as host:
    try:
        print("logged in", flush=True)
        time.sleep(120)
    except KeyboardInterrupt:
        host.put(b"", "20260101-000000-abcd", "stop")
"""


def test_a_passphrase_is_typed_at_the_terminal_and_ctrl_c_spares_the_connection(fleet):
    server = fleet.add("a")
    protect = ["ssh-keygen", "-qp", "-a", "1", "-N", "a secret", "-f", fleet.key]
    subprocess.run(protect, check=True, capture_output=True)
    assert "must be in the SSH agent" in refusal("a")
    keyboard, terminal = os.openpty()
    streams, shown = dict.fromkeys(("stdin", "stdout", "stderr"), terminal), bytearray()
    command = [sys.executable, "-c", _AT_A_TERMINAL]
    child = subprocess.Popen(command, start_new_session=True, **streams)
    fleet.callback(child.kill)
    os.close(terminal)

    def watch():
        with contextlib.suppress(OSError):
            while data := os.read(keyboard, 1000):
                shown.extend(data)

    watcher = Background(watch)
    for prompt, keys in ((b"Enter passphrase", b"a secret\n"), (b"logged in", b"\x03")):
        wait_until(lambda prompt=prompt: prompt in shown)
        os.write(keyboard, keys)
    assert child.wait() == 0, shown
    watcher.result()
    os.close(keyboard)
    assert (server.home / "jobs" / RUN / protocol.STOP).exists()


@pytest.mark.parametrize("size", [0, protocol.PIECE_BYTES, 5_000_001])
def test_a_file_travels_whole_past_a_login_script_and_changed_line_ends(fleet, size):
    server = fleet.add("a")
    server.install(
        "echo 'twinbench: hello'; printf '\\377Welcome'; echo noise >&2; "
        f"sed -u 's/$/\\r/' | {sys.executable} -m twinbench \"$@\" | sed -u 's/$/\\r/'"
        if size < 10**6  # such a sed reads one byte at a time
        else f'printf Welcome; exec {sys.executable} -m twinbench "$@"'
    )
    content, copy = (bytes(range(251)) * 20_000)[:size], Path("copy")
    with opened("a") as host:
        assert not host.get(RUN, protocol.ORDER, copy, size)
        host.put(b"an older file", RUN, protocol.ORDER)
        host.put(content, RUN, protocol.ORDER)
        assert host.get(RUN, protocol.ORDER, copy, size)
        assert copy.read_bytes() == content
        with pytest.raises(TwinbenchError, match="over the limit"):
            host.get(RUN, protocol.ORDER, copy, size - 1)
        with pytest.raises(TwinbenchError, match="does not understand"):
            host.put(b"", RUN, "../../elsewhere")
    assert server.logins() == 1


def test_twinbench_is_found_off_the_path_and_behind_a_shell_with_no_or(fleet):
    server = fleet.add("a")
    (server.folder / ".local").mkdir()
    (server.folder / "bin").rename(server.folder / ".local/bin")
    shell = server.folder / "shell"
    server.more_settings = f"ForceCommand sh {shell}"
    for logins, check in ((1, ""), (2, 'case $SSH_ORIGINAL_COMMAND in *"||"*) exit 1;; esac')):
        write(shell, f'cd "$HOME"\n{check}\neval "$SSH_ORIGINAL_COMMAND"\n')
        server.restart()
        with opened("a"):
            assert server.logins() == logins


def test_a_host_that_stops_reading_in_mid_file_is_given_up(fleet, monkeypatch):
    server = fleet.add("a")
    server.install(f'{sys.executable} -m twinbench "$@" </dev/null; exec sleep 600')
    with opened("a") as host:
        monkeypatch.setattr(remote, "SILENCE_SECONDS", 0.3)
        with pytest.raises(TwinbenchError, match="connection was lost: it did not answer in time"):
            host.put(bytes(20_000_000), RUN, protocol.ORDER)
