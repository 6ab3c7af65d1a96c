"""`doctor --boot`, for a user whose names and paths must all stay private."""

import re
from pathlib import Path

import pytest

from tests.kit import write
from tests.wsl_model import Machine
from twinbench.maintenance.anonymiser import Anonymiser

BOOT = ("doctor", "--boot", "--env", "acme plans.yaml")
PRIVATE = ("张三", "三的电脑", "Client-X", "TaxDisk", "acme", "Big", "Deal", "s3cr", "proxyman")
MINE = b"[wsl2]\nswapFile=D:\\\\Big Deal\\\\swap.vhdx\n"


@pytest.fixture
def person(tmp_path, monkeypatch, server):
    monkeypatch.setenv("LOGNAME", "张三")
    monkeypatch.setattr("platform.node", lambda: "三的电脑")
    monkeypatch.setenv("TWINBENCH_HOME", str(tmp_path / "张三/Big Deal"))
    monkeypatch.setenv("https_proxy", server.url.replace("//", "//proxyman:s3cr%2Ft@"))
    monkeypatch.setattr("twinbench.maintenance.doctor._ENOUGH_DISK", 0)


@pytest.fixture
def wsl(person, tiny, tmp_path, monkeypatch):
    Path("env.yaml").rename("acme plans.yaml")
    with Machine(tmp_path / "Big Deal", locale="zh-CN") as machine:
        for name, value in machine.environment().items():
            monkeypatch.setenv(name, value)
        write(machine.wslconfig, MINE)
        machine.add_distro("Client-X", running=True)
        machine.mounted.append("TaxDisk")
        yield machine
        assert [path.read_bytes() for path in machine.wslconfig.parent.iterdir()] == [MINE]


def leaks(result, tmp_path):
    text = "".join((result.out + result.err).split())
    return [word for word in (*PRIVATE, tmp_path.name) if word in text]


@pytest.mark.needs("namespaces")
def test_it_boots_once_reads_back_and_restores(cli, wsl, tiny, tmp_path):
    tiny.manifest(more="vm: {processors: 1, isolateDistroCgroup: no}\n", name="acme plans.yaml")
    result = cli(*BOOT, "--backend", "wsl", "--yes")
    stages = re.findall(r"(?m)^ok +(image|install|boot|restore):", result.out)
    assert stages == ["image", "install", "boot", "restore"]
    for fact in ("wsl.version 2.6.3.0", "cpu.count 1;", "wsl.networking nat", "memory=4GB"):
        assert fact in result.words
    assert "not enforced: isolateDistroCgroup" in result.words
    assert "note warning: wsl:" in result.words  # which names the file's path
    assert leaks(result, tmp_path) == []
    assert (wsl.vm, Path("results").exists()) == (None, False)


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize(
    ("fault", "flags", "expected"),
    [
        ({}, [], "PROBLEM install: Each round runs"),
        ({"ignore_wslconfig": True}, ["--yes"], "PROBLEM boot: side 'trial' did not boot as asked"),
        ({"absent": True}, [], "PROBLEM wsl backend: WSL is not installed"),
    ],
    ids=range(3),
)
def test_a_failure_is_part_of_the_report(cli, wsl, tmp_path, fault, flags, expected):
    vars(wsl).update(fault)
    result = cli(*BOOT, "--backend", "wsl", *flags, status=2)
    assert result.words.count(expected) == 1
    assert leaks(result, tmp_path) == []


@pytest.mark.parametrize(
    "backend",
    [
        pytest.param("local", marks=pytest.mark.needs("namespaces")),
        pytest.param("qemu", marks=[pytest.mark.needs("namespaces", "qemu"), pytest.mark.slow]),
    ],
)
def test_the_other_backends(cli, tiny, monkeypatch, backend):
    monkeypatch.setenv("TWINBENCH_QEMU_ACCEL", "tcg")
    monkeypatch.setattr("twinbench.maintenance.doctor._ENOUGH_DISK", 0)
    words = cli("doctor", "--boot", "--env", "env.yaml", "--backend", backend).words
    assert "cpu.count 1;" in words
    assert "ok restore:" in words


def test_a_missing_environment_is_reported_without_its_name(cli, person, tmp_path):
    result = cli(*BOOT, status=2)
    assert "PROBLEM environment:" in result.words
    assert leaks(result, tmp_path) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"Unknown key 'a.b' in C:\Users\li si\.wslconfig:3", "Unknown key 'a.b' in <path>"),
        (r"找不到D:\\Big Deal\\k 文件", "找不到<path> 文件"),
        (r"cannot read \\nas\Big Deal\a.yaml: denied", "cannot read <path>: denied"),
        ("cannot read /srv/Big Deal/a.yaml.", "cannot read <path>."),
        ("GET https://me:pw@office.test/a?b failed", "GET <url> failed"),
        ("proxyman with s3cr/t was refused", "<hidden> with <hidden> was refused"),
        ("张三 on 三的电脑", "<user> on <host>"),
        ("plan 12345678-aaaa-bbbb-cccc-1234567890ab", "plan <id>"),
        ("Wsl/Service/E_FAIL: `msiexec /fvamus`; /sys/a/b, /bin/sh https://dl.google.com/go/a", ""),
    ],
    ids=range(9),
)
def test_what_is_hidden(person, workspace, text, expected):
    assert Anonymiser(workspace)(text) == (expected or text)
