"""`bench --hosts` and `doctor --hosts`, against real sshd servers."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import twinbench
from tests.kit import experiment, git, runs, write
from tests.kit.cli import files_under
from tests.kit.experiment import BENCH, TWO_SIDED
from tests.wsl_model import Machine
from twinbench.fleet import protocol, remote

pytestmark = pytest.mark.needs("sshd", "namespaces")
AWKWARD = "'a b' \"$HOME\" %PATH% & | ; `x` 中文"


def test_one_experiment_runs_on_every_host_and_no_shared_file_names_one(cli, tiny, fleet):
    servers = [fleet.add("alder"), fleet.add("birch")]
    experiment.suite(a={"run": 'echo "$TEXT" >&2; echo $V.0000'})
    experiment.sides(old={"env": {"V": 1}}, new={"env": {"V": 2, "TEXT": AWKWARD}})
    done = cli(*TWO_SIDED, "--hosts", "alder,the old one=birch", "--fail-on", "slower", status=3)
    saved = runs.saved()
    assert [sorted(runs.values(run, "a")) for run in saved] == [[1, 1, 1, 2, 2, 2]] * 2
    assert len({run.facts("host.id")[0] for run in saved}) == 2
    assert {run.plan.host_label for run in saved} == {"", "the old one"}
    assert f"2 hosts built and measured the image sha256:{saved[0].lock.image.sha256}" in done.err
    assert "the old one" in cli("compare", "--format", "markdown").out

    shared = b"".join(filter(None, files_under("results").values())).decode() + done.out
    assert AWKWARD in shared
    assert not re.search(r"alder|birch|127\.0\.0\.1", shared)
    for server in servers:
        assert (server.logins(), server.commands()) == (1, ["--as-host greet"])
        assert not list((server.home / "jobs").iterdir())


@pytest.mark.slow
def test_only_what_a_host_lacks_is_sent(cli, tiny, fleet):
    server = fleet.add("a")
    tiny.manifest("gcc", more="vm: {processors: 1}\n")
    experiment.suite(a={"run": "echo 1"})
    once = (*BENCH, "--hosts", "a", "--rounds", 1)
    assert "Sending 3 files" in cli(*once).err
    assert "Sending" not in cli(*once).err
    shutil.rmtree(server.home / "images")
    write(next((server.home / "store").iterdir()), "damaged")
    assert "Sending 1 file " in cli(*once).err


@pytest.mark.slow
def test_a_host_that_is_down_is_named_and_resume_finishes_and_extends(cli, tiny, fleet):
    up, down = fleet.add("up"), fleet.add("down")
    down.kill()
    experiment.suite(a={"run": "echo 1"})
    with pytest.raises(twinbench.ResultError) as caught:
        twinbench.bench(env="env.yaml", suite="s.yaml", rounds=1, hosts=["up", "down"])
    assert "1 of 2 hosts failed\n  down: cannot connect" in caught.value.message
    [first] = caught.value.result.folders
    assert list(Path("results").glob("[!.]*")) == [first]
    assert "down: cannot connect" in cli.refuses("bench", "--resume", first)

    experiment.suite(a={"run": "echo 2"})
    assert "not the experiment" in cli.refuses(*BENCH, "--resume", first)
    assert "--time contradicts" in cli.refuses("bench", "--resume", first, "--time", "9s")
    assert "has no part" in cli.refuses("bench", "--resume", first, "--hosts", "other")
    down.start()
    calls = up.commands()
    cli("bench", "--resume", first.name)
    assert up.commands() == calls
    cli("bench", "--resume", first, "--rounds", 2)
    assert [runs.values(run, "a") for run in runs.saved()] == [[1, 1]] * 2


@pytest.mark.slow
def test_the_same_command_after_an_upgrade_gives_before_and_after(cli, tiny, fleet, tmp_path):
    experiment.suite(a={"run": "echo 1"})
    machines = [fleet.enter_context(Machine(tmp_path / name)) for name in "ab"]
    for name, machine in zip("ab", machines, strict=True):
        fleet.add(name, **machine.environment())
    command = (*BENCH, "--hosts", "a,b", "--backend", "wsl")
    assert "b: The way back to WSL 2.6.3.0 is NOT saved" in cli(*command).err
    for machine in machines:
        machine.upgrade("3.0.2.0")
    after = cli(*command, "--max-rounds", 9)
    found = cli("compare", "--format", "json").json()
    assert found["summary"] in after.words
    for part in (found, *found["hosts"]):
        assert [(r["baseline"], r["side"]) for r in part["comparisons"]] == [("2.6.3.0", "3.0.2.0")]
    assert len(found["hosts"]) == 2


@pytest.mark.slow
def test_a_sides_kernel_is_sent_and_other_distros_need_yes(cli, tiny, fleet, tmp_path):
    machine = fleet.enter_context(Machine(tmp_path / "windows"))
    machine.add_distro("Ubuntu", running=True)
    server = fleet.add("a", **machine.environment())
    experiment.suite(a={"run": "echo 1"})
    write("mine", "model kernel 6.1.0-mine\n")
    experiment.sides(usual={}, mine={"kernel": "mine"})
    command = (*TWO_SIDED, "--hosts", "a", "--backend", "wsl", "--rounds", 1)
    said = cli.refuses(*command)
    assert "Running now: Ubuntu" in said
    assert "Add --yes" in said
    assert not [call for call in machine.calls if "--shutdown" in call]
    assert not list((server.home / "jobs").iterdir())
    cli(*command, "--yes")
    [run] = runs.saved()
    assert any("6.1.0-mine" in release for release in run.facts("kernel.release"))


@pytest.mark.slow
def test_a_bundle_is_repeated_with_its_authors_sides(cli, tiny, fleet):
    fleet.add("a")
    experiment.suite(a={"run": "echo $V"})
    experiment.sides()
    cli(*TWO_SIDED, "--rounds", 1, "--results", "theirs")
    cli("bundle", "--run", runs.saved("theirs")[0].folder, "--output", "b")
    cli("bench", "--bundle", "b", "--hosts", "a", "--time", "20s")
    assert set(runs.values(runs.saved()[0], "a")) == {1, 2}


@pytest.mark.slow
def test_failed_samples_and_one_machine_under_two_names_are_named(cli, tiny, fleet):
    server = fleet.add("a")
    experiment.suite(a={"run": "exit 1"})
    said = cli.refuses(*BENCH, "--rounds", 1, "--hosts", f"a,127.0.0.1:{server.port}")
    assert "it has the same id as" in said
    [run] = runs.saved()
    assert f"samples failed in a\n    The logs are in {run.folder / 'boots'}" in said


_ALTERING = """
import sys
from twinbench.core.home import Home
from twinbench.fleet import as_host, order
from twinbench.fleet.job import HostJob

def read(job, name, offset, real=HostJob.read):
    if not offset:
        with Home() as home:
            [run] = order.unpack_runs(path := job.measured, home)
            {change}
    return real(job, name, offset)

HostJob.read = read
sys.exit(as_host.main(sys.argv[2:]))
"""


@pytest.mark.slow
def test_what_a_host_sends_back_is_checked(cli, tiny, fleet):
    server = fleet.add("a")
    experiment.suite(a={"run": "echo 1"})
    script = server.folder / "alter.py"
    server.install(f'exec {sys.executable} {script} "$@"')
    other_image = (
        "lock = run.folder / 'lock.json'; "
        "lock.write_text(lock.read_text().replace(run.lock.image.sha256, 64 * '0')); "
        "order.pack_runs([run], path)"
    )
    for change, cause in [
        ("path.write_bytes(path.read_bytes()[:-2000])", "cut short"),
        ("run.update_plan(id='../x'); order.pack_runs([run], path)", "it is another run"),
        (other_image, "another lock, with the image sha256:0000"),
    ]:
        write(script, _ALTERING.format(change=change))
        assert cause in cli.refuses(*BENCH, "--hosts", "a", "--rounds", 1)
        assert not any(path.is_file() for path in Path("results").glob("*/**/*"))


@pytest.mark.slow
def test_doctor_says_what_each_host_lacks(cli, tiny, fleet):
    names = ("good", "bare", "old", "down")
    good, bare, old, down = map(fleet.add, names)
    settings = "echo 'b true'; echo 'as 0'; echo 'as 1 \"someone else\"'"
    write(good.folder / "bin/busctl", f"#!/bin/sh\n{settings}\n").chmod(0o755)
    good.variables["XDG_SESSION_ID"] = 1
    good.restart()
    (bare.folder / "bin/twinbench").unlink()
    greeting = protocol.encode(protocol.Greeting("0.0.1", "x86_64", "a")).decode().strip()
    old.install(f"echo '{greeting}'")
    down.kill()
    said = cli("doctor", "--env", "env.yaml", "--hosts", ",".join(names), status=2).words
    assert f"ok good: twinbench {twinbench.__version__} on x86_64 answers over SSH" in said
    assert "ok good, local backend: kernel.release" in said
    assert "wsl backend" not in said
    assert "PROBLEM bare: twinbench is not installed there" in said
    assert "PROBLEM old: it has twinbench 0.0.1 Install twinbench" in said
    assert "good, logout: systemd ends this user's processes" in said
    assert "PROBLEM down: cannot connect: ssh: connect to host 127.0.0.1" in said
    write("arm.yaml", "arch: aarch64\nbase: {alpine: 3.23.0}\n")
    said = cli("doctor", "--env", "arm.yaml", "--hosts", "good", status=2).words
    assert "the image is for aarch64, and this host is x86_64" in said


@pytest.mark.slow
def test_folders_of_work_are_sent(cli, tiny, fleet):
    fleet.add("a")
    write("old/check", "busybox sleep 0.1")
    write("new/check", "busybox sleep 0.1 # 新")
    folders = ("--work", "old", "--work", "new")
    command = ("bench", "--env", "env.yaml", "--command", "sh 'check'", *folders, "--hosts", "a")
    assert "Sending 3 files" in cli(*command, "--rounds", 1).err
    [run] = runs.saved()
    assert sorted(run.by_round()) == [("new", "command"), ("old", "command")]


@pytest.mark.needs("git")
def test_a_host_runs_a_commit_in_its_subfolder(cli, tiny, fleet, monkeypatch):
    git.isolate(monkeypatch)
    fleet.add("a")
    git.Repo("project").commit({"cost": "900", "inner/cost": "10"})
    experiment.suite(a={"run": "busybox cat cost"})
    cli(*BENCH, "--work", "project/inner", "--git", "HEAD", "--hosts", "a", "--rounds", 1)
    assert runs.values(runs.saved()[0], "a") == [10]


def test_a_host_gets_the_controllers_secrets_and_no_file_holds_them(
    cli, tiny, fleet, home, monkeypatch
):
    server = fleet.add("a")
    monkeypatch.setenv("OF_SIDE", "MADEUP-1")
    monkeypatch.setenv("OF_SUITE", "MADEUP-22")
    run = 'PASS=MADEUP-333; all="$OF_SIDE $OF_SUITE $PASS $DB_PASS"; echo $all >&2; echo ${#all}'
    experiment.suite(a={"run": run, "secrets": ["OF_SUITE"]})
    experiment.sides(only={"secrets": ["OF_SIDE"], "env": {"DB_PASS": "MADEUP-4444"}})
    monkeypatch.setattr("twinbench.fleet.remote.Remote.ask", _never_forgetting(remote.Remote.ask))
    cli(*TWO_SIDED, "--hosts", "a", "--rounds", 1)
    cli("bench", "--resume", runs.saved()[0].folder, "--rounds", 2)
    assert (
        runs.values(runs.saved()[0], "a") == [len("MADEUP-1 MADEUP-22 MADEUP-333 MADEUP-4444")] * 2
    )
    assert list(server.home.glob("jobs/*/order.json"))
    assert "MADEUP" not in str(files_under("results", home / "rosters", server.home / "jobs"))


def _never_forgetting(ask):
    """Keeps the job's folder on the host, so that a test can inspect it."""

    def asking(host, kind, verb, *words, **options):
        return protocol.Note() if verb == "forget" else ask(host, kind, verb, *words, **options)

    return asking
