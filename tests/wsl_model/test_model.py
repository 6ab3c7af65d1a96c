"""The model against what is known of the real wsl.exe."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import time

import pytest

from tests import wine
from tests.wsl_model import Machine, wslconfig
from tests.wsl_model.command_line import to_argv

NEW = "3.0.2.0"
ORDER = "/sys/module/page_reporting/parameters/page_reporting_order"
AWKWARD = ["a\\a", "$HOME", 'a "b"', "", "end\\", "dir name\\", '\\"', '""', "旧版"]
guest = pytest.mark.needs("namespaces")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    tree = tmp_path_factory.mktemp("image") / "tree"
    busybox = shutil.which("busybox")
    linked = subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout
    copies = {path: path for path in re.findall(r"/\S+", linked)} | {"/bin/busybox": busybox}
    for path, source in copies.items():
        (tree / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tree / path[1:])
    for name in ("sh", "cat", "sleep", "printf", "nproc", "id"):
        (tree / "bin" / name).symlink_to("busybox")
    (tree / "etc").mkdir()
    (tree / "etc/passwd").write_text("root:x:0:0::/etc:/bin/sh\nann:x:1000:1000::/:/bin/sh\n")
    (tree / "usr/bin").mkdir(parents=True)
    (tree / "usr/bin/perf").write_text("#!/bin/sh\necho image\n")
    (tree / "usr/bin/perf").chmod(0o755)
    (tree / "usr/bin").chmod(0o555)
    with tarfile.open(tree.with_suffix(".tgz"), "w:gz", compresslevel=1) as tar:
        tar.add(tree, ".")
    return tree.with_suffix(".tgz")


@pytest.fixture
def m(tmp_path):
    with Machine(tmp_path / "machine") as machine:
        yield machine


@pytest.fixture
def box(m, image):
    assert wsl(m, "--import", "box", m.folder / "新 box", image).returncode == 0
    m.restart_vm()
    return m


def wsl(m, *args, stdin=b"", utf8="1"):
    env = os.environ | m.environment() | {"WSL_UTF8": utf8}
    return subprocess.run([m.exe, *args], input=stdin, env=env, capture_output=True, timeout=30)


def sh(m, script):
    result = wsl(m, "-e", "/bin/sh", "-c", script)
    assert result.returncode == 0, result
    return result.stdout.decode().strip()


def error(result):
    assert result.returncode == 255
    return result.stdout.decode().strip().rpartition("/")[2]


def test_splitting_undoes_list2cmdline():
    assert to_argv(subprocess.list2cmdline(["a b", *AWKWARD])) == ["a b", *AWKWARD]
    assert to_argv('p "a""b c') == ["p", 'a"b', "c"]


@pytest.mark.parametrize(
    ("text", "settings", "warnings"),
    [
        ("Memory = 4G # c\nmemory=8GB", {"memory": 4 << 30}, [("duplicate", 3)]),
        ("memory=4gb\nmemory=8GB", {}, [("value", 2), ("duplicate", 3)]),
        ("processors=010\r\n; c\r\nswap=0", {"processors": 8, "swap": 0}, [("key", 3)]),
        (r"kernel=C:\tools\bzImage", {"kernel": "C:\tools\bzImage"}, []),
        (r"kernel=C:\Users", {}, [("escape", 2)]),
        ('kernel="a # b"\\\nc\\\\', {"kernel": "a # bc\\"}, []),
        ('kernel="open', {}, [("expected", 2)]),
        ("kernel=乡", {"kernel": "a"}, []),
        ("pageReporting=1\nisolateDistroCgroup=0", {}, [("unknown", 2), ("unknown", 3)]),
        ("firewall=0\n[experimental]\nfirewall=1", {"firewall": False}, [("duplicate", 4)]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_wslconfig(text, settings, warnings, encoding):
    found, problems = wslconfig.parse(f"[WSL2]\n{text}".encode(encoding), new=False)
    assert found == {f"wsl2.{key}": value for key, value in settings.items()}
    assert [problem[:2] for problem in problems] == warnings


def test_own_text_is_localised_utf16(m):
    m.locale = "zh-CN"
    lines = wsl(m, "--version", utf8="").stdout.decode("utf-16-le").split("\r\n")
    assert lines[:2] == ["WSL 版本: 2.6.3.0", "内核版本: 6.6.87.2-1"]
    assert lines[6].startswith("Windows: ")
    assert wsl(m, "-t", "x").stdout.decode() == (
        "不存在具有所提供名称的分发。\r\n错误代码: Wsl/Service/WSL_E_DISTRO_NOT_FOUND\r\n"
    )
    m.inbox = True
    assert "用法" in wsl(m, "--version").stdout.decode("utf-16-le")


def test_lists(m):
    assert [wsl(m, "-l", flag).returncode for flag in ("-q", "-v")] == [0, 255]
    m.add_distro("Ubuntu")
    m.add_distro("b", running=True)
    assert wsl(m, "-l", "-q", "--running").stdout == b"b\r\n"
    assert wsl(m, "-l", "-v").stdout.decode().splitlines() == [
        "  NAME      STATE           VERSION",
        "* Ubuntu    Stopped         2",
        "  b         Running         2",
    ]
    assert error(wsl(m, "--unregister", '"b"')) == "WSL_E_DISTRO_NOT_FOUND"
    assert wsl(m, "--unregister", "UBUNTU").returncode == 0
    assert m.default == "b"


@pytest.mark.needs("busybox")
def test_import_failures(m, image, tmp_path):
    taken = m.add_distro("taken").folder
    tarfile.open(tmp_path / "empty", "w").close()
    for name, folder, file, code in [
        ("x", tmp_path / "a/b", image, "ERROR_PATH_NOT_FOUND"),
        ("旧版", tmp_path / "a", image, "E_INVALIDARG"),
        ("TAKEN", tmp_path / "a", image, "ERROR_ALREADY_EXISTS"),
        ("x", taken, image, "ERROR_FILE_EXISTS"),
        ("x", tmp_path / "a", __file__, "WSL_E_IMPORT_FAILED"),
        ("x", tmp_path / "a", tmp_path / "empty", "WSL_E_NOT_A_LINUX_DISTRO"),
    ]:
        assert error(wsl(m, "--import", name, folder, file)) == code
    assert list(m.distros) == ["taken"] and not (tmp_path / "a").exists()
    m.interrupt_import = True
    assert wsl(m, "--import", "x", tmp_path / "a", image).returncode == 255
    assert m.distros["x"].state == "Installing" and (tmp_path / "a/ext4.vhdx").exists()
    assert wsl(m, "-l", "-q").stdout == b"taken\r\n"


@guest
def test_commands(box):
    data = os.urandom(500_000)
    assert wsl(box, "-d", "BOX", "-e", "cat", stdin=data).stdout == data
    assert wsl(box, "-e", "printf", "%s|", *AWKWARD).stdout.decode().split("|")[:-1] == AWKWARD
    assert wsl(box, "--cd", "/missing", "--", "echo", "$PWD", "a\\a").stdout == b"/etc aa\n"
    assert wsl(box, "-u", "ann", "id", "-u").stdout == b"1000\n"
    assert error(wsl(box, "-u", "bob", "id")) == "WSL_E_USER_NOT_FOUND"
    assert error(wsl(box, "exit", "87")) == "WSL_E_TTY_LIMIT"
    assert wsl(box, "kill", "-9", "$$").returncode == 9
    missing = wsl(box, "-e", "/nothing")
    assert missing.returncode == 1 and b"execvpe(/nothing) failed" in missing.stderr


@guest
def test_the_guest_is_cut_off_from_the_host(box):
    assert (
        sh(box, "echo /proc/[0-9]* /run/*") == "/proc/1 /proc/2 /run/stat /run/uptime /run/wslinfo"
    )
    assert re.search(r" /proc/sys proc ro,", sh(box, "cat /proc/mounts"))


@guest
def test_settings_are_read_at_boot(box):
    box.wslconfig.write_text(
        "[wsl2]\nprocessors=1\nmemory=1GB\nnope=1\n"
        "kernelCommandLine=page_reporting.page_reporting_order=7\n"
    )
    first = wsl(box, "nproc")
    assert first.stdout == b"1\n" and first.stderr.startswith(b"wsl: Unknown key 'wsl2.nope'")
    assert wsl(box, "nproc").stderr == b""
    assert 0.95 < int(sh(box, "cat /proc/meminfo").split()[1]) / 2**20 < 0.97
    assert sh(box, f"cat {ORDER}; echo 9 > {ORDER}; perf") == "5\nimage"
    boot_id = sh(box, "cat /proc/sys/kernel/random/boot_id")
    wsl(box, "--terminate", "box")
    assert sh(box, f"cat {ORDER} /proc/sys/kernel/random/boot_id") == f"9\n{boot_id}"
    box.upgrade(NEW)
    assert sh(box, f"cat {ORDER} /sys/fs/cgroup/cpu.max") == "7\nmax 100000"
    assert sh(box, "cat /proc/sys/kernel/random/boot_id") != boot_id
    assert "6.18.40.1" in sh(box, "/usr/bin/perf --version")


@guest
def test_old_kernel_on_new_wsl(box, tmp_path):
    old = shutil.copytree(box.install_dir / "tools", tmp_path / "old")
    box.upgrade(NEW)
    box.wslconfig.write_text(f"[wsl2]\nkernelModules={old}/modules.vhd\n")
    assert error(wsl(box, "id")) == "WSL_E_CUSTOM_KERNEL_NOT_FOUND"
    box.wslconfig.write_text(f"[wsl2]\nkernel={old}/kernel\n")
    assert sh(box, "cat /proc/sys/kernel/osrelease") == "6.6.87.2-microsoft-standard-WSL2"


@guest
def test_clock_rate(box):
    box.clock_rate = 20
    before, _, after, _ = sh(box, "cat /proc/uptime; sleep 0.2; cat /proc/uptime").split()
    assert float(after) - float(before) > 1


@guest
@pytest.mark.parametrize("shutdown", [False, True])
def test_a_command_ends_with_its_caller_or_the_vm(box, shutdown):
    command = [box.exe, "-e", "sh", "-c", "echo up; sleep 60"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | box.environment(), **streams) as caller:
        assert caller.stdout.readline() == b"up\n"
        (process,) = box.distros["box"].processes
        wsl(box, "--shutdown") if shutdown else caller.kill()
        assert caller.wait(10) == (1 if shutdown else -9)
    deadline = time.monotonic() + 10
    while process in box.distros["box"].processes:
        assert time.monotonic() < deadline
        time.sleep(0.01)


WINDOWS_CALLER = """
import json, os, subprocess, sys
def wsl(*args, stdin=b""):
    done = subprocess.run([os.environ["TWINBENCH_WSL_EXE"], *args], input=stdin, stdout=-1)
    return done.returncode, done.stdout
data = bytes(range(256)) * 2000
print(json.dumps([
    wsl("--import", "box", sys.argv[1], sys.argv[2])[0],
    wsl("-e", "/bin/cat", stdin=data) == (0, data),
    wsl("-e", "printf", "%s|", *sys.argv[3:])[1].decode().split("|")[:-1],
    wsl("-d", "nothing")[0],
]))
"""


@pytest.mark.needs("namespaces", "wine")
def test_windows_caller(tmp_path, image):
    with Machine(tmp_path / "machine", wine=True) as m:
        paths = map(wine.windows_path, (tmp_path / "新 box", image))
        result = subprocess.run(
            wine.command("-c", WINDOWS_CALLER, *paths, *AWKWARD),
            env=wine.environment(**m.environment()),
            input=b"",
            capture_output=True,
            timeout=120,
        )
    assert json.loads(result.stdout or "null") == [0, True, AWKWARD, 4294967295], result.stderr
    assert (tmp_path / "新 box/ext4.vhdx").exists()
