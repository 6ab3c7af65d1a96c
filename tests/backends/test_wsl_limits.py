"""The folders and command lines that cannot work with WSL."""

import shutil
from pathlib import Path

import pytest

from tests.kit import experiment
from tests.kit.wsl import ENV, ONCE
from twinbench.backends.wsl import boot_checks, client
from twinbench.core import assets, files
from twinbench.core.errors import TwinbenchError


def check(monkeypatch, folder, real):
    """Checks a run's folders on a machine where only `folder` is not on C:."""
    monkeypatch.setattr("sys.prefix", "venv")
    monkeypatch.setattr("sys.base_prefix", "python")
    monkeypatch.setattr(files, "real_path", lambda path: real if path == Path(folder) else "C:\\a")
    boot_checks.refuse_folders_in_distros(Path("results"), Path("home"))


@pytest.mark.parametrize(
    ("folder", "real", "remedy"),
    [
        (assets.ROOT, r"\\wsl.localhost\Ubuntu\home\me\twinbench", "Put twinbench"),
        ("venv", r"\\wsl$\Ubuntu\venv", "virtual environment"),
        ("python", r"\\WSL.LOCALHOST\Ubuntu", "Python for Windows"),
        ("home", r"\\?\UNC\wsl$\Ubuntu\home", "TWINBENCH_HOME"),
        ("results", r"\\?\UNC\wsl.localhost\Ubuntu\results", "--results"),
    ],
    ids=range(5),
)
def test_a_folder_in_a_distro_is_refused_with_its_remedy(monkeypatch, folder, real, remedy):
    with pytest.raises(TwinbenchError, match="is inside a WSL distro") as refusal:
        check(monkeypatch, folder, real)
    assert real in refusal.value.message and remedy in refusal.value.hint


@pytest.mark.parametrize("real", [r"\\wsl\share", r"\\wsl.localhost.lan\a", r"C:\wsl$\a"])
def test_a_folder_with_a_similar_name_is_accepted(monkeypatch, real):
    check(monkeypatch, "results", real)


def test_a_command_line_is_counted_as_windows_counts_it():
    client.check_length(["a" * 32766])
    for too_long in ("a" * 32767, '"' * 16384, "\N{ROCKET}" * 16384):
        with pytest.raises(TwinbenchError, match="Windows allows 32,767"):
            client.check_length([too_long])


@pytest.mark.needs("namespaces")
@pytest.mark.slow
def test_a_shell_whose_scripts_are_too_long_is_refused(cli, wsl):
    experiment.suite(a={"prepare": ": " + "a" * 15000, "run": ": " + "b" * 15000})
    message = cli.refuses("shell", *ENV, "--backend=wsl", "--suite=s.yaml", "--only=a")
    assert "Windows allows 32,767" in message


@pytest.mark.needs("namespaces")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("what", "way"),
    [
        ("the current folder", {}),
        ("twinbench's home", {"host": "wsl$"}),
        ("the results folder", {"drive": "W"}),
    ],
)
def test_a_run_in_a_distros_folder_is_refused_before_any_shutdown(cli, wsl, monkeypatch, what, way):
    wsl.add_distro("Ubuntu")
    folder, flags = wsl.shared_folder("Ubuntu", **way), ["--yes"]
    if what == "the current folder":
        monkeypatch.chdir(shutil.copytree(".", folder / "clone"))
    elif what == "twinbench's home":
        monkeypatch.setenv("TWINBENCH_HOME", str(folder / "home"))
    else:
        flags += ["--results", folder]
    assert f"{what} is inside a WSL distro" in cli.refuses(*ONCE, *flags)
    assert not [call for call in wsl.calls if "--shutdown" in call or "--import" in call]
