"""The old kernel's turns after an upgrade, and `bench --wsl`, on the model of wsl.exe."""

import shutil

import pytest

from tests.kit import cli as commands
from tests.kit import runs
from tests.kit.wsl import BENCH, ENV, MINE, NEW, OLD, ONCE, profile, publish_installer, suite
from twinbench.backends.wsl import kept
from twinbench.core.home import Home

pytestmark = pytest.mark.needs("namespaces")
JSON = ("compare", "--format", "json")
BY_KERNEL = "busybox grep -q ^6.6 /proc/sys/kernel/osrelease && echo 10.00 || echo 20.00"


@pytest.mark.slow
def test_a_run_that_is_killed_under_the_old_kernel_goes_on_to_the_split(cli, wsl):
    suite(BY_KERNEL)
    wsl.wslconfig.write_bytes(MINE)
    cli(*BENCH)
    wsl.upgrade(NEW)
    assert "--no-old-kernel leaves it out" in cli(*BENCH, "--dry").err
    with commands.spawn(*BENCH) as running:

        def kill_under_the_old_kernel(line):
            if runs.samples_on_disk() > 4 and b"kernelModules=" in wsl.wslconfig.read_bytes():
                wsl.before_call = None
                running.kill()

        wsl.before_call = kill_under_the_old_kernel
        assert b"--no-old-kernel leaves it out" in running.communicate()[1]
    commands.wait_until(lambda: not wsl.busy)
    assert wsl.wslconfig.read_bytes() != MINE
    assert "UNFINISHED" in cli("list").out
    assert profile(wsl) == {".wslconfig": MINE}

    assert cli("bench", "--resume").words.startswith(
        "The new kernel (6.18.40.1) is 2.00x faster than the old kernel (6.6.87.2) in a."
    )
    [row] = cli(*JSON).json()["comparisons"]
    assert (row["baseline"], row["side"], row["verdict"]) == (OLD, NEW, "faster")
    assert (row["kernel"]["verdict"], row["rest"]["verdict"]) == ("faster", "same")
    assert (profile(wsl), wsl.vm) == ({".wslconfig": MINE}, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("kernel", "a kernel that hangs", "HCS_E_CONNECTION_TIMEOUT"),
        (kept.MODULES, "a disk of another layout", "cannot use the modules disk"),
    ],
)
def test_an_old_kernel_that_does_not_work_is_only_a_note(cli, wsl, tmp_path, name, content, cause):
    cli(*ONCE)
    wsl.upgrade(NEW)
    with Home() as home:
        saved = kept.Kept(home, OLD)
        (saved.folder / name).write_text(content)
        saved.add(name, shutil.copy(saved.folder / name, tmp_path / name))
    done = cli(*ONCE)
    assert "The run goes on without the old kernel" in done.err
    assert cause in done.words.partition(f"The kernel of {OLD} took no turns: ")[2]
    [row] = cli(*JSON).json()["comparisons"]
    assert (row["side_samples"], row["kernel"], row["rest"]) == (1, None, None)
    assert profile(wsl) == {}


@pytest.mark.slow
@pytest.mark.needs("msi")
def test_releases_take_turns_with_the_installed_kernel_with_no_baseline(cli, wsl, tmp_path):
    suite(BY_KERNEL)
    for version in ("2.7.0.0", "2.7.5.0"):
        wsl.upgrade(version)
        publish_installer(wsl, tmp_path / "releases")
    wsl.upgrade(NEW)
    line = "bench", *ENV, "--suite", "s.yaml", "--rounds", 1, "--wsl", "2.7.0"
    line += "--mirror", f"wsl={tmp_path}/releases"
    done = cli(*line, "--wsl", "v2.7.5.0")
    assert "This is a kernel comparison" in done.words
    report = cli(*JSON).json()
    found = [(row["baseline"], row["side"], row["ratio"]) for row in report["comparisons"]]
    assert found == [("2.7.0", "2.7.5", pytest.approx(2)), ("2.7.0", NEW, pytest.approx(2))]
    cli(*line, "--offline")
    assert "is installed" in cli.refuses(*line, "--wsl", "3.0.2")
    assert "wsl.2.9.99.0" in cli.refuses(*line, "--wsl", "2.9.99")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--wsl", "2.6"), "is not a WSL version"),
        (("--sides", "aa"), "--sides"),
        (("--vary", "V=1,2"), "--wsl does not go with"),
        (("--backend", "local"), "--backend"),
        (("--vm", "current"), "--vm"),
    ],
)
def test_flags_that_do_not_fit_a_release_are_refused_at_once(cli, memory, flags, expected):
    assert expected in cli.refuses("bench", *ENV, "--wsl", "2.6.3", *flags)
