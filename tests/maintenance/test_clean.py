import json
import shutil
from pathlib import Path

import pytest

from tests.kit import cli as commands
from tests.kit import experiment, runs, write
from tests.kit.archives import tar
from tests.wsl_model import Machine

ENV = ("--env", "env.yaml")


def edit(cli, mirror, text, *flags):
    """Returns the hash of the image that follows."""
    write("data", text)
    mirror.manifest(more="files: [data]\nvm: {processors: 1}\n")
    cli("lock", *ENV)
    return cli("build-env", *ENV, *flags).last.removeprefix("sha256:")


def images(folder):
    return {path.name[:64] for path in folder.iterdir()}


def test_only_the_images_that_no_lock_or_run_names_are_removed(cli, memory, home):
    assert "Nothing to remove" in cli("clean", "--unused").out
    experiment.suite(a={})
    measured = edit(cli, memory.mirror, "measured")
    cli(*experiment.BENCH, "--results", "deep/down")
    half_merged = edit(cli, memory.mirror, "half merged")
    write("old/a.lock.json", b"<<<<<<< ours\n" + Path("env.lock.json").read_bytes()[:400])
    renamed = edit(cli, memory.mirror, "renamed")
    shutil.copy("env.lock.json", "pins.json")
    unused = edit(cli, memory.mirror, "unused" * 100_000)
    current = edit(cli, memory.mirror, "current")
    write(home / "images/photo.png", "mine")

    before = commands.files_under(".", home)
    foreseen = cli("clean", "--unused", "--dry").out
    assert commands.files_under(".", home) == before
    done = cli("clean", "--unused").out
    assert done == foreseen.replace("Would remove", "Removed").replace("Would free", "Freed")
    removed, total = done.splitlines()
    assert removed.startswith(f"Removed the image sha256:{unused} (")
    assert 586 < float(total.split()[1]) < 700
    assert total.endswith(" KiB. Kept 4 images that a lock or run below this folder uses.")
    assert images(home / "images") == {measured, half_merged, renamed, current, "photo.png"}
    assert all(path.exists() for path in before if unused not in path.name)
    assert "do not go together" in cli.refuses("clean", "--unused", "--all")


@pytest.mark.needs("namespaces")
def test_the_copies_that_backends_made_go_with_their_image(cli, tiny, home, tmp_path, monkeypatch):
    with Machine(tmp_path / "windows") as wsl:
        for name, value in wsl.environment().items():
            monkeypatch.setenv(name, value)
        hashes = []
        for text in ("old", "new"):
            hashes.append(edit(cli, tiny, text, "--backend", "wsl"))
            cli("build-env", *ENV, "--backend", "local")
        old, new = hashes
        write(home / f"unpacked/{old}-0123abcd.ext4", "a disk of QEMU's")
        wsl.add_distro("twinbench-0123456789ab")
        # A results folder on another disk still counts.
        write(tmp_path / "disk/run/lock.json", Path("env.lock.json").read_bytes())
        Path("env.lock.json").unlink()
        Path("results").symlink_to(tmp_path / "disk")

        assert f"remove the distro twinbench-{old[:12]}" in cli("clean", "--unused", "--dry").out
        assert len(wsl.distros) == 3
        assert f"Removed the distro twinbench-{old[:12]}" in cli("clean", "--unused").out
        assert set(wsl.distros) == {f"twinbench-{new[:12]}", "twinbench-0123456789ab"}
        assert images(home / "unpacked") == images(home / "images") == {new}


def test_a_copy_of_work_goes_when_no_run_names_it(cli, memory, home, monkeypatch):
    experiment.suite(a={})
    copies = {}
    for name in ("gone", "kept"):
        write(f"{name}/file", name)
        cli(*experiment.BENCH, "--work", name, "--results", f"runs-{name}", "--rounds", 1)
        copies[name] = home / "store" / runs.saved(f"runs-{name}")[0].plan.sides[0].work.sha256
    shutil.rmtree("runs-gone")
    write(home / "store" / ("a" * 64), tar({"./an-input": "x"}))
    before = set((home / "store").iterdir())
    monkeypatch.chdir("kept")  # the runs are not below this folder
    assert f"Removed the copy of work sha256:{copies['gone'].name}" in cli("clean", "--unused").out
    assert set((home / "store").iterdir()) == before - {copies["gone"]}


def test_rosters_and_jobs_go_unless_a_run_or_uncollected_samples_need_them(cli, home, tmp_path):
    gone, elsewhere, moved, second, measured = (f"20260101-120000-000{n}" for n in range(5))
    for members in ([gone], [elsewhere], [moved, second]):
        roster = {"results": str(tmp_path / "far"), "members": [{"run": run} for run in members]}
        write(home / f"rosters/{members[0]}.json", json.dumps(roster))
        write(home / f"rosters/{members[0]}.lock", "")
    (tmp_path / "far" / elsewhere).mkdir(parents=True)
    write(f"here/{second}/run.json", "{}")
    for run, samples in ((gone, ""), (moved, ""), (measured, "{}\n")):
        write(home / f"jobs/{run}/results/{run}/samples.jsonl", samples)
    write(home / "jobs/mine/notes", "")
    assert "may not have been collected" in cli("clean", "--unused").err
    assert {path.stem for path in (home / "rosters").iterdir()} == {elsewhere, moved}
    assert {path.name for path in (home / "jobs").iterdir()} == {moved, measured, "mine"}
