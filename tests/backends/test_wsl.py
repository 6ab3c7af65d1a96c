"""The wsl backend against a model of wsl.exe, which really imports the image and runs the guest."""

import re
import signal

import pytest

from tests.kit import cli as commands
from tests.kit import runs, write
from tests.kit.wsl import (
    BENCH,
    BUILD,
    ENV,
    MINE,
    NEW,
    OLD,
    ONCE,
    before_the_runner,
    imports,
    profile,
    suite,
)
from twinbench.backends.wsl import boot_checks, client
from twinbench.core.errors import TwinbenchError

pytestmark = pytest.mark.needs("namespaces")
POST = ("compare", "--format", "markdown")
JSON = ("compare", "--format", "json")


@pytest.mark.parametrize(("locale", "utf16"), [("en-US", False), ("zh-CN", True)])
@pytest.mark.slow
def test_before_and_after_an_upgrade(cli, wsl, locale, utf16):
    wsl.locale, wsl.ignore_utf8 = locale, utf16
    before = cli(*BENCH).words
    assert re.search("it can show [- ]+ a 7 ops/s higher 4%", before)
    assert "restart Windows and measure again: twinbench bench --env env.yaml" in before
    assert "way back to WSL 2.6.3.0 is NOT saved" in before
    assert "has not changed" not in before
    assert "The WSL version has not changed" in cli(*ONCE).words
    wsl.upgrade(NEW)
    after = cli(*BENCH).words
    report = cli(*JSON).json()
    [row] = report["comparisons"]
    assert (row["benchmark"], row["unit"], row["verdict"]) == ("a", "ops/s", "same")
    assert (row["baseline_value"], row["side_value"]) == pytest.approx((7, 7))
    assert report["summary"] in after
    assert "has not changed" not in after
    assert (row["baseline"], row["side"]) == (OLD, NEW)
    same_values = [item["field"] for item in report["same_values"]]
    assert "kernel argument page_reporting.page_reporting_order" in same_values
    assert "cgroup.cpu.max" in cli(*POST).words
    assert (
        len({boot.fingerprint["boot.id"] for run in runs.saved() for boot in run.boots.values()})
        == 10  # the old kernel took three of them
    )
    assert [settings for settings in wsl.boots if "wsl2.kernel" not in settings][-1] == {
        "wsl2.processors": 1,
        "wsl2.memory": 4 << 30,
        "wsl2.networkingmode": "nat",
        "wsl2.firewall": True,
        "wsl2.guiapplications": False,
    }
    assert (len(imports(wsl)), profile(wsl), wsl.vm) == (1, {}, None)


def test_import_is_version_2_under_an_awkward_folder_and_says_it_became_the_default(
    cli, wsl, tmp_path, monkeypatch
):
    monkeypatch.setenv("TWINBENCH_HOME", str(tmp_path / "用户 name/deep/home"))
    wsl.default_version = 1
    first = cli(*BUILD)
    [(name, distro)] = wsl.distros.items()
    assert (name, distro.version) == (f"twinbench-{first.last[7:19]}", 2)
    assert "became your default" in first.err
    cli(*BUILD)
    assert len(imports(wsl)) == 1


def test_an_interrupted_import_recovers(cli, wsl, home):
    wsl.interrupt_import = True
    cli.refuses(*BUILD)
    cli(*ONCE)
    assert (len(wsl.distros), len(list(home.glob("distros/*")))) == (1, 1)


def test_an_image_that_imports_but_has_no_shell_is_caught_at_once(cli, wsl, tiny):
    del tiny.base["bin/sh"]
    tiny.publish()
    assert "needs /bin/sh and busybox" in cli.refuses(*BUILD)


def test_a_folder_that_another_distro_uses_is_left_alone(cli, wsl, home):
    def take_the_folder(line):
        if "--import" in line:
            wsl.before_call = None
            wsl.add_distro("theirs", folder=next(home.glob("distros/*")) / "disk")

    wsl.before_call = take_the_folder
    assert client.REMEDIES["ERROR_FILE_EXISTS"] in cli.refuses(*BUILD)
    cli(*BUILD)
    cli("clean")
    assert list(wsl.distros) == ["theirs"]
    assert wsl.distros["theirs"].disk.exists()


def test_a_distro_that_we_did_not_make_is_never_touched(cli, wsl):
    name = f"twinbench-{cli('build-env', *ENV).last[7:19]}"
    theirs = wsl.add_distro(name)
    cli(*ONCE)
    assert set(wsl.distros) == {name, f"{name}-2"}
    cli("clean")
    assert wsl.distros == {name: theirs}


def test_a_disk_that_the_user_adopted_under_another_name_stays(cli, wsl):
    cli(*BUILD)
    _, distro = wsl.distros.popitem()
    distro.name = "mine"
    wsl.distros["mine"] = distro
    cli(*BUILD)
    cli("clean", "--all", "--yes")
    assert list(wsl.distros) == ["mine"]
    assert distro.disk.exists()


@pytest.mark.parametrize(
    "path", ["opt/twinbench/bin/perf", "opt/twinbench/added", "lib/libc.so", "bin/busybox"]
)
def test_a_changed_toolchain_is_imported_again(cli, wsl, path):
    cli(*BUILD)
    [distro] = wsl.distros.values()
    if path == "bin/busybox":
        (distro.tree / path).unlink()
    else:
        write(distro.tree / path, "#!/bin/sh\necho 99\n")
    assert "importing again" in cli(*ONCE).err
    assert runs.values(runs.saved()[0], "a") == [7]


def test_asks_before_stopping_other_distros(cli, wsl):
    docker = wsl.add_distro("docker-desktop", running=True)
    message = cli.refuses(*ONCE)
    assert "Running now: docker-desktop" in message
    assert "Docker Desktop does not recover from that, so quit it first" in message
    assert "--yes" in message
    assert (docker.state, profile(wsl)) == ("Running", {})
    assert "quit it and start it again" in cli(*ONCE, "--yes").err
    assert docker.state == "Stopped"


def test_a_kernel_that_cannot_be_kept_does_not_end_the_run(cli, wsl, home):
    write(home / "kept" / OLD, "a file, where a folder must be")
    assert "The kernel was not kept" in cli(*ONCE).err
    assert runs.samples_on_disk() == 1


def test_a_distro_started_in_mid_run_is_not_stopped_unasked(cli, wsl):
    before_the_runner(wsl, lambda: wsl.add_distro("Ubuntu", running=True))
    assert "Running now: Ubuntu" in cli.refuses(*BENCH)
    assert (wsl.distros["Ubuntu"].state, profile(wsl)) == ("Running", {})


def start_again(wsl, name, times):
    """As Docker Desktop does after a shutdown."""
    distro, left = wsl.add_distro(name, running=True), [None] * times

    def start():
        if left:
            left.pop()
            wsl.start_distro(distro, warn=lambda _: None)

    before_the_runner(wsl, start)


@pytest.mark.slow
def test_a_round_that_shared_the_vm_is_recorded_and_taken_again(cli, wsl):
    start_again(wsl, "docker-desktop", 1)
    assert "does not count: another distro" in cli(*ONCE, "--yes").err
    [run] = runs.saved()
    assert [boot.invalid for boot in run.boots.values()] == ["another distro shared the VM", ""]
    assert [cell.boot.number for rounds in run.by_round().values() for cell in rounds.values()] == [
        2
    ]


def test_a_failed_look_at_the_distros_spoils_the_round_and_gives_its_cause(cli, wsl, monkeypatch):
    failures = [TwinbenchError("cannot start wsl.exe: Internal error", "Try again.")]

    def look(*_):
        if failures:
            raise failures.pop()
        return []

    monkeypatch.setattr(boot_checks, "_sharing_the_vm", look)
    assert "cannot start wsl.exe: Internal error" in cli(*ONCE).err
    reasons = [boot.invalid for boot in runs.saved()[0].boots.values()]
    assert reasons == ["WSL did not say which distros were running", ""]


@pytest.mark.slow
def test_a_distro_that_keeps_coming_back_stops_the_run_with_a_remedy(cli, wsl):
    start_again(wsl, "docker-desktop", 3)
    message = cli.refuses(*ONCE, "--yes")
    assert "3 boots in a row did not count" in message
    assert "whatever starts docker-desktop" in message
    assert not runs.saved()[0].by_round()
    cli("bench", "--resume", runs.saved()[0].folder, "--yes")
    assert [rounds[1].boot.number for rounds in runs.saved()[0].by_round().values()] == [4]


@pytest.mark.slow
def test_a_distro_that_comes_and_goes_within_a_round_is_noticed(cli, wsl, monkeypatch):
    monkeypatch.setattr(boot_checks, "POLL_SECONDS", 0.05)
    ubuntu, looks = wsl.add_distro("Ubuntu"), []
    suite("while [ ! -e /visited ]; do busybox sleep 0.05; done; perf")

    def visit(line):
        if "--running" in line and any(call.endswith("-s") for call in wsl.calls):
            looks.append(line)
            ubuntu.state = "Running" if len(looks) == 2 else "Stopped"
        if "--verbose" in line and looks:
            for distro in wsl.distros.values():
                write(distro.tree / "visited", "")

    wsl.before_call = visit
    cli(*ONCE)
    assert [bool(boot.invalid) for boot in runs.saved()[0].boots.values()] == [True, False]


def test_a_wsl_1_distro_is_outside_the_vm_and_spoils_nothing(cli, wsl):
    old = wsl.add_distro("old", version=1)
    before_the_runner(wsl, lambda: wsl.start_distro(old, warn=lambda _: None))
    assert "does not count" not in cli(*ONCE).err


def test_asks_before_detaching_a_mounted_disk(cli, wsl):
    wsl.mounted.append("PHYSICALDRIVE2")
    assert "Mounted now: PHYSICALDRIVE2" in cli.refuses(*ONCE)
    assert wsl.mounted
    assert "wsl --mount" in cli(*ONCE, "--yes").err
    assert not wsl.mounted


def test_wsl_exe_may_tidy_up_after_the_last_record(cli, wsl, monkeypatch):
    monkeypatch.setattr(client, "EXIT_SECONDS", 120)
    before_the_runner(wsl, lambda: setattr(wsl, "exit_seconds", 1))
    cli(*ONCE)
    commands.wait_until(lambda: not wsl.busy)
    assert not wsl.killed


def test_windows_own_stub_is_not_called_where_wsl_is_absent(cli, wsl, tmp_path, monkeypatch):
    monkeypatch.delenv("TWINBENCH_WSL_EXE")
    monkeypatch.setattr(client, "_windows_own", lambda: str(wsl.exe))
    assert "ok wsl backend" in cli("doctor", "--offline", status=None).words
    wsl.absent, wsl.prompt_seconds, wsl.calls = True, 60, []
    monkeypatch.setenv("TWINBENCH_WSL_DIR", str(tmp_path / "absent"))
    assert "wsl --install" in cli.refuses(*ONCE)
    assert not wsl.calls


def test_over_ssh_the_program_in_the_install_folder_is_used(wsl, monkeypatch):
    monkeypatch.delenv("TWINBENCH_WSL_EXE")
    monkeypatch.setattr(client, "_windows_own", lambda: "System32")
    monkeypatch.setenv("SSH_CONNECTION", "127.0.0.1 1 127.0.0.1 22")
    assert client.executable() == str(wsl.exe)
    monkeypatch.delenv("SSH_CONNECTION")
    assert client.executable() == "System32"


def test_wsl_gets_the_real_paths_of_a_redirected_home(cli, wsl, tmp_path, monkeypatch):
    (tmp_path / "LocalCache").mkdir()
    wsl.redirected = tmp_path / "AppData"
    wsl.redirected.symlink_to("LocalCache")
    monkeypatch.setenv("TWINBENCH_HOME", str(wsl.redirected / "twinbench"))
    kernel = wsl.install_dir / "tools/kernel"
    cli(*ONCE, "--sides", write("x.yaml", f"sides: {{a: {{kernel: '{kernel}'}}}}"))
    assert wsl.boots[-1]["wsl2.kernel"].startswith(str(tmp_path / "LocalCache"))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, 9])
def test_their_file_comes_back_after_a_signal(cli, wsl, stop):
    write(wsl.wslconfig, MINE)
    suite("busybox sleep 30")
    with commands.spawn(*ONCE) as child:
        commands.wait_until(lambda: any(call.endswith("-s") for call in wsl.calls))
        assert "not yet put your own file back" in cli("doctor", "--offline").words
        assert wsl.wslconfig.read_bytes() != MINE
        child.send_signal(stop)
    if stop == 9:
        cli("clean", "--dry")
        assert wsl.wslconfig.read_bytes() != MINE
        assert "back as it was" in cli("wslconfig").err
    else:
        assert child.returncode == 130
    assert profile(wsl) == {".wslconfig": MINE}


def test_only_one_run_holds_the_file_whatever_its_home(cli, wsl, tmp_path, monkeypatch):
    suite("busybox sleep 30")
    with commands.spawn(*ONCE) as child:
        commands.wait_until(lambda: any(call.endswith("-s") for call in wsl.calls))
        monkeypatch.setenv("TWINBENCH_HOME", str(tmp_path / "other"))
        assert "another twinbench run holds" in cli.refuses(*ONCE, "--yes")
        child.terminate()


def test_their_edits_are_never_overwritten(cli, wsl):
    write(wsl.wslconfig, MINE)
    before_the_runner(wsl, lambda: write(wsl.wslconfig, "edited"))
    result = cli(*BENCH, status=2)
    assert "was edited during the run" in result.err
    assert sorted(profile(wsl).values()) == [b"edited", MINE]
    assert "your earlier file was kept as" in cli("doctor", "--offline").words


def test_vm_current_leaves_their_file_in_force_and_records_it(cli, wsl):
    write(wsl.wslconfig, MINE)
    cli(*ONCE, "--vm", "current")
    assert "the user's own settings" in cli(*POST).words
    assert wsl.boots[-1] == {"wsl2.memory": 6 << 30}
    assert runs.saved()[0].boots[1].fingerprint["wslconfig.wsl2.memory"] == "6GB"


@pytest.mark.slow
def test_the_kept_kernel_boots_after_the_upgrade_even_from_a_chinese_profile(
    cli, wsl, tmp_path, monkeypatch
):
    monkeypatch.setenv("TWINBENCH_HOME", str(tmp_path / "张三"))
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path / "shared"))
    assert "Kept the kernel of WSL 2.6.3.0" in cli(*ONCE).err
    assert "no WSL version but the installed" in cli.refuses(*ONCE, "--sides", "kept-kernel")
    wsl.upgrade(NEW)
    assert "This is a kernel comparison" in cli(*ONCE, "--sides", "kept-kernel").words
    run = runs.saved()[1]
    assert [boot.fingerprint["kernel.release"][:4] for boot in run.boots.values()] == [
        "6.6.",
        "6.18",
    ]
    assert "kernelModules=sha256-" in (run.folder / "side-1.wslconfig").read_text()
    published = cli("bundle", "--run", run.folder, "--output", "a.bundle").err
    assert f"must supply: WSL {NEW}; the kernel kept:{OLD}" in published
    cli("clean", "--all", "--yes")
    assert not list((tmp_path / "shared").glob("*/*"))
    assert f"keep --version {OLD}" in cli.refuses(
        "bench", "--bundle", "a.bundle", "--backend", "wsl", "--yes"
    )


@pytest.mark.slow
def test_explain_switches_back_from_the_installed_side(cli, wsl):
    suite("case $(busybox cat /proc/sys/kernel/osrelease) in 6.6*) echo 10;; *) echo 20;; esac")
    cli(*BENCH)
    wsl.upgrade(NEW)
    cli(*BENCH)
    before, after = runs.saved()
    found = cli("explain", "--run", before.folder, "--run", after.folder, "--format", "json").json()
    assert [(cause["setting"], round(cause["ratio"], 6)) for cause in found["causes"]] == [
        ("kernel", 2)
    ]
    assert found["not_switched"][0] == f"wsl.version ({OLD} to {NEW})"
    assert profile(wsl) == {}


@pytest.mark.slow
def test_a_quoted_kernel_argument_is_read_back_and_compared_as_one(cli, wsl):
    sides = """sides: {a: {kernel_args: 'x="0 1"'}, b: {kernel_args: '"x=0 /home/me" pti=on'}}"""
    cli(*ONCE, "--sides", write("x.yaml", sides))
    assert wsl.boots[-1]["wsl2.kernelcommandline"] == 'x="0 /home/me" pti=on'
    assert 'kernel argument x | x="0 1" | x="0 /home/&lt;user&gt;"' in cli(*POST).words


def test_from_inside_wsl_it_explains_where_to_run(cli, wsl, monkeypatch):
    monkeypatch.setenv("WSL_DISTRO_NAME", "Ubuntu")
    for arguments in (ONCE, ("bench", *ENV), ("keep",)):
        assert "must run on Windows" in cli.refuses(*arguments)
    assert not wsl.calls


def test_shell(wsl):
    assert commands.run("shell", *ENV, "--backend", "wsl", stdin=b"perf\n").out == "7.000\n"
