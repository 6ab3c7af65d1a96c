"""What wsl.exe prints, and what .wslconfig says. These need no guest."""

import random
import string
from pathlib import Path

import pytest

from tests.kit import ROOT, write
from tests.wsl_model import wslconfig
from twinbench.backends.wsl import boot_checks, client, config
from twinbench.backends.wsl.backup import WslconfigBackup
from twinbench.core import files
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Reporter
from twinbench.model import values, vm
from twinbench.model.sides import Side

VALUES = [
    "2.6.3.0",
    "6.6.87.2-1",
    "1.0.71",
    "1.2.6353",
    "1.611.1-81528511",
    "10.0.26100.1-240331-1435.ge-release",
    "10.0.26100.4349",
]
LABELS = [
    ("WSL version: ", "Kernel version: ", "Windows version: "),
    ("WSL 版本: ", "内核版本: ", "Windows: "),
    ("WSL 版本： ", "内核版本： ", "Windows 版本： "),
    ("WSL-Version: ", "Kernelversion: ", "Windows-Version: "),
    ("Version WSL\xa0: ", "Version du noyau : ", "Version de Windows : "),
    ("WSL バージョン: ", "カーネル バージョン: ", "Windows バージョン: "),
]


@pytest.mark.parametrize("labels", LABELS, ids=range(len(LABELS)))
@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-8", "\r\n"), ("utf-16-le", "\r\n"), ("utf-16-le", "\r\r\n")],
    ids=range(3),
)
def test_the_version_in_every_language_and_encoding(labels, encoding, end):
    names = [*labels[:2], "WSLg: ", "MSRDC: ", "Direct3D: ", "DXCore: ", labels[2]]
    data = "".join(name + value + end for name, value in zip(names, VALUES, strict=True)).encode(
        encoding
    )
    assert client.version(client.decode(data)) == ("2.6.3.0", "6.6.87.2-1", "10.0.26100.4349")


@pytest.mark.parametrize(
    "text", ["", "Usage: wsl.exe\n" * 20, "WSL version: 2.6.3.0\n"], ids=range(3)
)
def test_an_unreadable_version_is_an_error_and_never_zero(text):
    with pytest.raises(TwinbenchError, match="cannot read WSL's version"):
        client.version(text)


def test_a_chinese_error_in_utf16_gets_its_remedy():
    data = (
        "不存在具有所提供名称的分发。\r\n错误代码: Wsl/Service/WSL_E_DISTRO_NOT_FOUND\r\n".encode(
            "utf-16-le"
        )
    )
    said, remedy = client.diagnose(data, b"")
    assert "不存在" in said
    assert remedy == client.REMEDIES["WSL_E_DISTRO_NOT_FOUND"]


def test_utf16_warnings_and_utf8_guest_text_share_a_stream():
    assert (
        client.decode("wsl: 警告\r\n".encode("utf-16-le") + "访客\n".encode())
        == "wsl: 警告\n访客\n"
    )


def test_one_code_has_two_meanings_by_where_it_arose():
    assert "msiexec /fvamus" in client.remedy(
        "x: Wsl/Service/CreateInstance/CreateVm/HCS/ERROR_FILE_NOT_FOUND"
    )
    assert "build-env" in client.remedy("x: Wsl/ERROR_FILE_NOT_FOUND")
    assert "missing from the distro" in client.remedy("<3>WSL (9) ERROR: execvpe(/bin/sh) failed")


@pytest.mark.parametrize("name", ["旧版", "a b", '"x"', "-d"])
def test_a_name_that_would_need_quotes_never_reaches_wsl(monkeypatch, name):
    monkeypatch.setenv("TWINBENCH_WSL_EXE", "absent.exe")
    with pytest.raises(TwinbenchError, match="cannot be a distro's name"):
        client.Client().command(name, "/bin/true")


def test_the_default_config(cli):
    assert cli("wslconfig").out.splitlines()[1:] == [
        "[wsl2]",
        "processors=2",
        "memory=4GB",
        "networkingMode=nat",
        "firewall=true",
        "guiApplications=false",
    ]


def test_a_side_reaches_wsl_as_it_was_typed(cli):
    side = r"{kernel: 'C:\tools\new\bzImage', kernel_args: [pti=on, 'a#b'], "
    side += "vm: {autoMemoryReclaim: Gradual, memory: 1.5 gb}}"
    text = cli(
        "wslconfig", "--sides", write("x.yaml", f"sides: {{a: {{}}, b: {side}}}"), "--side", "b"
    ).out
    settings, warnings = wslconfig.parse(text.encode("ascii"), new=False)
    assert not warnings
    assert (settings["wsl2.kernel"], settings["wsl2.kernelcommandline"]) == (
        r"C:\tools\new\bzImage",
        "pti=on a#b",
    )
    assert (settings["experimental.automemoryreclaim"], settings["wsl2.memory"]) == (
        "gradual",
        1536 << 20,
    )


@pytest.mark.parametrize("seed", range(40))
def test_any_settings_round_trip_through_wsls_grammar(seed):
    rng = random.Random(seed)
    typed = ["1", "64", "no", "-1", "3 gb", "777MB", "mirrored", "none", "dropcache", "0"]
    typed += ["bridged", "My Switch (2)", "10.1.2.3", "3000, 9000"]
    settings = {}
    for key in vm.KEYS:
        for text in rng.sample(typed, 4):
            try:
                settings[key] = vm.KEYS[key](text)
            except ValueError:
                continue
    path = "C:\\" + "".join(rng.choices(string.ascii_letters + " #;='\\[]{}%" * 3, k=30)) + "k"
    text = config.render(Side(name="a", backend="wsl", vm=settings), {"kernel": path})
    parsed, warnings = wslconfig.parse(text.encode("ascii"), new=True)
    expected = {"kernel": path}
    for key, value in settings.items():
        meant = values.size(value) if key in ("memory", "swap", "defaultVhdSize") else value
        expected[key.lower()] = meant.lower() if key == "autoMemoryReclaim" else meant
    # WSL warns of a key that is under the wrong section.
    assert ({key.partition(".")[2]: value for key, value in parsed.items()}, warnings) == (
        expected,
        [],
    )


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("vmSwitch: 外部", "Rename the switch"),
        ("ignoredPorts: '80,0'", "ignoredPorts"),
        ("dnsTunnelingIpAddress: 10.1.2", "not an IPv4 address"),
        ("maxCrashDumpCount: 0", "maxCrashDumpCount"),
        ("swapFile: x", "swapFile"),
    ],
)
def test_a_harmful_key_or_a_value_that_wsl_would_misread_is_refused(cli, setting, expected):
    sides = write("x.yaml", f"sides: {{a: {{vm: {{{setting}}}}}}}")
    assert expected in cli.refuses("wslconfig", "--sides", sides)


@pytest.mark.parametrize("line", ['a="1  2" b', 'a="1 # 2" b#c'])
def test_a_quoted_kernel_argument_survives_wsls_grammar_both_ways(cli, line):
    sides = write("x.yaml", f"sides: {{a: {{kernel_args: '{line}'}}}}")
    data = cli("wslconfig", "--sides", sides).out.encode().rstrip() + b" # why\n"
    assert wslconfig.parse(data, new=False)[0]["wsl2.kernelcommandline"] == line
    assert config.users_settings(data)["wslconfig.wsl2.kernelcommandline"] == line


@pytest.mark.parametrize("path", ["C:\\用户\\kernel", "C:\\k\nmemory=1", 'C:\\"k'], ids=range(3))
def test_a_path_that_wsl_would_corrupt_is_refused(path):
    with pytest.raises(TwinbenchError, match="would corrupt"):
        config.render(Side(name="a", backend="wsl"), {"kernel": path})


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ("guiApplications=false # mine\n", None),
        ("guiApplications=true\n", None),
        ("pageReporting=true\n", "'pageReporting' is not a key"),
        ("kernel=C:/x\n", "'kernel' is not a key"),
        ("autoMemoryReclaim=disabled\n", "under [experimental]"),
        ("memory=8GB\n", "repeated or misplaced"),
        ("swap=4gb\n", "has the value '4gb'"),
        ("{{ nothing }}\n", "'nothing' is undefined"),
        ("{{ vm.__class__.__mro__ }}\n", "unsafe"),
    ],
)
def test_a_users_own_template_is_used_and_checked(cli, added, expected):
    write("envs/wslconfig.j2", (ROOT / "envs/wslconfig.j2").read_text() + added)
    assert (expected or added) in (cli.refuses("wslconfig") if expected else cli("wslconfig").out)


@pytest.mark.parametrize(
    ("settings", "warning", "expected"),
    [
        ({"sparseVhd": True, "hostAddressLoopback": True}, "", "sparseVhd hostAddressLoopback"),
        ({"networkingMode": "mirrored", "ignoredPorts": "80", "firewall": False}, "", "firewall"),
        ({"networkingMode": "virtioproxy", "dnsTunneling": True, "ipv6": True}, "", "ipv6"),
        ({"dnsTunneling": False, "bestEffortDnsParsing": True}, "", "bestEffortDnsParsing"),
        ({"dnsTunneling": True, "firewall": True}, "wsl: DNS 隧道不受支持", "dnsTunneling"),
        ({"localhostForwarding": True}, "wsl: 时wsl2.localhostForwarding", "localhostForwarding"),
        ({"swap": "0GB"}, "wsl: Unknown key 'wsl2.swapped' in .wslconfig:3", ""),
    ],
    ids=range(7),
)
def test_keys_that_had_no_effect_are_found(settings, warning, expected):
    assert boot_checks.not_enforced(settings, [warning]) == expected.split()


class PowerLossError(BaseException):
    pass


@pytest.mark.parametrize(
    "original", ["[wsl2]\r\n# 我的\r\n".encode("utf-16"), b"ours 1", None], ids=range(3)
)
def test_the_file_comes_back_after_a_power_loss_at_any_step(tmp_path, monkeypatch, original):
    folder = tmp_path / "profile"
    folder.mkdir()
    monkeypatch.setenv("TWINBENCH_WSLCONFIG", str(folder / ".wslconfig"))
    expected = {write(folder / ".wslconfig", original): original} if original else {}

    def fatal(real):
        def step(*arguments, **options):
            budget[0] -= 1
            if budget[0] < 0:
                raise PowerLossError
            return real(*arguments, **options)

        return step

    for steps in range(100):
        budget = [steps]
        with monkeypatch.context() as patch:
            for owner, name in ((Path, "rename"), (Path, "unlink"), (files, "write_atomically")):
                patch.setattr(owner, name, fatal(getattr(owner, name)))
            try:
                backup = WslconfigBackup(Reporter())
                with backup.held():
                    backup.write(b"ours 1")
                    backup.write(b"ours 2")
            except PowerLossError:
                pass
        WslconfigBackup(Reporter()).recover()
        left = {
            path: path.read_bytes()
            for path in folder.glob(".wslconfig*")
            if "lock" not in path.name
        }
        assert left == expected, steps
        if budget[0] >= 0:
            break
    assert 8 < steps < 99
