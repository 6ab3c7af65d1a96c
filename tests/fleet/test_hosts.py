"""What `--hosts` takes, and what needs no host."""

import pytest

import twinbench
from tests.kit import experiment, write
from tests.kit.cli import files_under
from twinbench.fleet import hosts, protocol
from twinbench.fleet.hosts import SshAddress


@pytest.mark.parametrize(
    ("text", "address", "label"),
    [
        ("pc-1.example", SshAddress("pc-1.example"), ""),
        ("ann@pc:2222", SshAddress("pc", "ann", 2222), ""),
        ("ssh://ann@pc", SshAddress("pc", "ann"), ""),
        (r"corp\ann@pc", SshAddress("pc", r"corp\ann"), ""),
        ("ann@corp.example@pc", SshAddress("pc", "ann@corp.example"), ""),
        ("[::1]:22", SshAddress("::1", "", 22), ""),
        ("fe80::1", SshAddress("fe80::1"), ""),
        (" 旧 笔记本 / i5 = pc ", SshAddress("pc"), "旧 笔记本 / i5"),
    ],
)
def test_the_forms_of_a_host(text, address, label):
    [host] = hosts.parse([text])
    assert (host.address, host.label) == (address, label)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_has_a_host_on_each_line(encoding):
    write("fleet", "# the lab\r\n a \r\n\r\n旧#1=b  # old\r\nc,d，e".encode(encoding))
    found = hosts.parse(["fleet"])
    assert [host.name for host in found] == list("abcde")
    assert found[1].label == "旧#1"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs from 1 to 500 hosts"),
        ("a b", "'a b' is not a host"),
        ("a,-V", "'-V' is not a host"),
        ("a;b", "is not a host"),
        ("a:70000", "'70000' is not a valid value"),
        ("a,b,a", "a is named twice"),
        ("x=a,x=b", "two hosts have the label 'x'"),
        ("=a", "not a usable name"),
        ("absent.txt", "cannot read absent.txt"),
        ("bad.txt", "bad.txt:2: 'b c' is not a host"),
    ],
)
def test_a_bad_list_is_refused_before_any_work(cli, home, text, cause):
    write("bad.txt", "a\nb c\n")
    assert cause in cli.refuses("bench", "--hosts", text)
    assert not home.exists()


def test_an_empty_list_does_not_mean_this_machine():
    with pytest.raises(twinbench.TwinbenchError, match="needs from 1"):
        twinbench.bench(hosts=[])


def test_without_ssh_its_package_is_named(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "openssh-client" in cli("doctor", "--hosts", "a", status=2).words


def test_dry_changes_nothing_and_what_cannot_work_is_refused(cli, memory, tmp_path):
    experiment.suite(a={})
    before = files_under(tmp_path)
    said = cli(*experiment.BENCH, "--hosts", "a,b", "--dry").err
    assert "would run a on the installed system, for 3 rounds, on each of a, b" in said
    assert files_under(tmp_path) == before
    assert "do not go together" in cli.refuses("doctor", "--hosts", "a", "--boot")
    assert "not a run that" in cli.refuses("bench", "--hosts", "a", "--resume", "x")


def test_a_message_survives_a_windows_shell_and_a_login_script():
    line = protocol.encode(note := protocol.Note("第 1 轮\n'%PATH%'"))
    assert line.isascii()
    assert protocol.decode(b"Welcome! " + line.replace(b"\n", b"\r\n")) == note
    for other in (b"Welcome!", b"twinbench: not found", b'twinbench: {"type": 1}', b"\xff"):
        assert protocol.decode(other) is None
