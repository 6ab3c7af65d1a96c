import codecs

import pytest

from tests.kit import ROOT, write
from twinbench.backends import REGISTRY
from twinbench.core.errors import TwinbenchError
from twinbench.model import manifest, sides, suite_file

BASE = "base:\n  alpine: 3.20.0\n"


def refusal(text, load=manifest.load):
    with pytest.raises(TwinbenchError) as caught:
        load(write("m.yaml", text))
    assert caught.value.hint
    return f"{caught.value.message} {caught.value.hint}"


def test_only_base_is_required_and_vm_defaults_key_by_key():
    read = manifest.load(write("mine.yaml", BASE + "vm: {processors: 8}\n"))
    assert (read.name, read.suite, read.base.repositories) == (
        "mine",
        "standard",
        ("main", "community"),
    )
    assert read.vm == {"processors": 8, "memory": "4GB", "networkingMode": "nat", "firewall": True}


def test_a_name_may_hold_joined_emoji_but_no_control_code():
    assert manifest.load(write("m.yaml", f"name: 👩\u200d🔧\n{BASE}")).name == "👩\u200d🔧"
    assert "no control codes" in refusal(f'name: "\\e[31m"\n{BASE}')


def test_numbers_stay_text():
    read = manifest.load(
        write("m.yaml", f"name: 3.20\n{BASE}  sha256: {'0' * 64}\npackages: [no, 010]\n")
    )
    assert (read.name, read.base.sha256["x86_64"], read.packages) == (
        "3.20",
        "0" * 64,
        ("010", "no"),
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\t\n").replace(": ", ":\t").encode(),
        lambda text: text.replace("  ", "\xa0\xa0").encode(),
    ],
)
def test_reads_as_editors_save(save):
    read = manifest.load(write("m.yaml", save("name: 旧版\n" + BASE)))
    assert (read.name, read.base.version) == ("旧版", "3.20.0")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("memory: 4gb", "4GB"),
        ("memory: 4 GB", "4GB"),
        ("memory: 4GiB", "4GB"),
        ("memory: 1.5G", "1536MB"),
        ("firewall: yes", True),
        ("firewall: True", True),
        ("firewall: off", False),
        ("networkingMode: NAT", "nat"),
    ],
)
def test_vm_values_read_as_meant(typed, meant):
    assert (
        manifest.load(write("m.yaml", f"{BASE}vm:\n  {typed}\n")).vm[typed.partition(":")[0]]
        == meant
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BASE + "pakages: [gcc]\n", "m.yaml:3: unknown key 'pakages' Did you mean 'packages'?"),
        (
            BASE + "vm:\n  procesors: 2\n",
            "m.yaml:4: vm: unknown key 'procesors' Did you mean 'processors'?",
        ),
        (BASE + "vm:\n  memory: 4096\n", "m.yaml:4: vm.memory: '4096' is too small"),
        (BASE + "vm: {swapFile: x}\n", "unknown key 'swapFile'"),
        (BASE + "name: a\nname: b\n", "m.yaml:4: 'name' is given twice"),
        (BASE + "name: &x a\nsuite: *x\n", "m.yaml:4: aliases are not allowed"),
        ("base:\n  alpine: 3.20\n", "m.yaml:2: base.alpine: '3.20' is not a full Alpine release"),
        ("base:\n\talpine: 3.20.0\n", "m.yaml:2:"),
        ("base：alpine\n", "Use a plain ':'"),
        ("name: x\n", "`base` is missing"),
        ("", "the file is empty"),
        ("format: 2\nnew-key: 1\n", "upgrade twinbench"),
        (BASE + "files: [../secret]\n", "not a path in this file's folder"),
        (BASE + "modules: ['C:/code']\n", "not a path in this file's folder"),
        (BASE + "packages: ['-oAPT::x']\n", "is not a package name"),
        ("a: " + "[" * 5000, "nested deeper than the limit"),
        ("#" * 300_000, "larger than the limit of 256 KiB"),
        ("name: 旧版\n".encode("gbk"), "m.yaml:1: this is not UTF-8"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_an_error_gives_file_line_cause_and_remedy(text, expected):
    assert expected in refusal(text)


def test_every_shipped_file_loads():
    envs = ROOT / "envs"
    for path in envs.glob("*.yaml"):
        assert suite_file.load(manifest.load(path).suite).standard
    assert all(len(sides.load(str(path), REGISTRY)) >= 2 for path in envs.glob("sides/*.yaml"))
    default = manifest.load(envs / "alpine.yaml")
    assert (default.base.version, default.go.version) == ("3.23.0", "1.27.1")
    assert set(default.base.sha256) == set(default.go.sha256) == {"x86_64", "aarch64"}


@pytest.mark.parametrize(
    ("side", "expected"),
    [
        ('kernel: "C:\\tools\\new"', "single quotes"),
        ("sysfs: {/sys/../etc/passwd: 1}", "not a file under /sys"),
        ("env: {'A;reboot': 1}", "not a variable's name"),
        ("kernel_args: ['a\"b']", "not a kernel argument"),
        ("backend: qemo", "Did you mean 'qemu'?"),
    ],
)
def test_a_bad_side_is_refused(side, expected):
    assert expected in refusal(
        f"sides:\n  a:\n    {side}\n", lambda path: sides.load(str(path), REGISTRY)
    )
