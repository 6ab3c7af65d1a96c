"""Under default settings, no lock or bundle holds a secret or a private file."""

import json
import lzma
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.kit import experiment, runs, write
from tests.kit.archives import read_tar
from tests.kit.experiment import BENCH, TWO_SIDED
from twinbench.building import bundles
from twinbench.core.errors import TwinbenchError
from twinbench.model import work

ENV = "--env", "env.yaml"
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nHUSH\n"
SECRETS = {
    **dict.fromkeys([".env", "api/.env.local", ".netrc", ".npmrc", ".aws/credentials"], "HUSH"),
    **dict.fromkeys([".ssh/config", ".docker/config.json", "id_ed25519"], "HUSH"),
    "deploy": KEY,
    "tls.pem": f"-----BEGIN CERTIFICATE-----\n{KEY}",
    "account.json": json.dumps({"private_key": KEY}),
}
HARMLESS = {
    **dict.fromkeys([".env.example", ".docker/Dockerfile", "id_ed25519.pub", "en.key"], "x"),
    "ca.pem": "-----BEGIN CERTIFICATE-----\n",
    "key_test.go": "package a\nconst key = `-----BEGIN PRIVATE KEY-----`\n",
}


def bundled(cli, *flags):
    """Returns what was said, and all bytes of the bundle with nothing left compressed."""
    said = cli("bundle", "--run", runs.saved()[-1].folder, "--output", "b.bundle", *flags).err
    packed = read_tar("b.bundle").get("runs.bundle.xz")
    return said, lzma.decompress(packed[1]) if packed else Path("b.bundle").read_bytes()


def fill(folder, contents):
    for name, text in contents.items():
        write(f"{folder}/{name}", text)


def locked_files():
    files = json.loads(Path("env.lock.json").read_bytes())["files"]
    return {file["path"].removeprefix("/work/app/") for file in files if file.get("own")}


def test_a_new_lock_leaves_out_keys_and_logins_and_says_so(cli, memory):
    fill("app", SECRETS | HARMLESS)
    memory.mirror.manifest(more="files: [app]\n")
    [said] = [line for line in cli("lock", *ENV).err.splitlines() if "secrets:" in line]
    assert set(said.partition(": ")[2].split(", ")) == {f"app/{name}" for name in SECRETS}
    assert locked_files() == set(HARMLESS)
    write("app/.env", "edited")
    cli("build-env", *ENV)


@pytest.mark.parametrize(
    ("files", "rules", "taken"),
    [
        ("app, app/.env", "", {".env"}),
        ("app/.ssh", "", {".ssh/id_rsa"}),
        ("app", "!.env", {".env"}),
        ("app", "!.ssh", {".ssh/id_rsa"}),
        ("app", "!app/.ssh/id_rsa", {".ssh/id_rsa"}),
        ("app", "/*\n!/app/", set()),
    ],
)
def test_a_secret_is_taken_only_where_it_is_named(cli, memory, files, rules, taken):
    fill("app", {".env": "a", ".ssh/id_rsa": "b"})
    write(".twinbenchignore", rules)
    memory.mirror.manifest(more=f"files: [{files}]\n")
    cli("lock", *ENV)
    assert locked_files() == taken


def test_a_lock_that_holds_a_secret_stays_valid_and_is_never_silent_about_it(cli, memory):
    fill("app", {".env": "a", "main.c": "b"})
    memory.mirror.manifest(more="files: [app]\n")
    rules = write(".twinbenchignore", "!.env")
    image = cli("lock", *ENV).last
    rules.unlink()
    again = cli("lock", *ENV)
    assert again.last == image
    assert "holds secrets, so do not share it: app/.env" in again.err
    assert "Left out" not in again.err
    assert "would publish secrets: /work/app/.env" in cli.refuses("bundle", *ENV, "--output", "b")
    assert not Path("b").exists()
    cli("bundle", *ENV, "--output", "b", "--with-secrets")
    cli("lock", *ENV, "--update")
    assert locked_files() == {"main.c"}


def test_a_bundle_of_results_holds_nothing_of_the_manifests_files(cli, memory):
    write("app/plan.txt", "HUSH")
    memory.mirror.manifest(more="files: [app]\n")
    experiment.suite(a={})
    experiment.sides()
    cli(*TWO_SIDED)
    _, content = bundled(cli, "--results-only")
    assert b"HUSH" not in content and b"plan.txt" not in content
    assert cli("compare", "--bundle", "b.bundle").out == cli("compare").out


@pytest.mark.parametrize("flags", [(), ("--results-only",)])
def test_a_sides_secrets_are_masked_and_the_sides_stay_apart(cli, memory, flags):
    experiment.suite(postgres={}, broken={})
    usual = {"DB_PASSWORD": "postgres", "V": "visible"}
    experiment.sides(
        a={"env": usual | {"API_TOKEN": 'HUSH"one'}}, b={"env": usual | {"API_TOKEN": "HUSH-二"}}
    )

    def value(side, row):
        return "refused" if row == "broken" else 1.0 + (side.name == "b")

    experiment.answer(memory, value)
    cli(*TWO_SIDED, status=None)
    _, content = bundled(cli, *flags)
    assert b"HUSH" not in content
    assert b'"V": "visible"' in content
    report = cli("compare", "--bundle", "b.bundle", "--format", "json", status=None).json()
    assert [(row["benchmark"], row["ratio"]) for row in report["comparisons"]] == [
        ("postgres", pytest.approx(2)),
        ("broken", None),
    ]
    assert "env.API_TOKEN" in json.dumps(report["differences"])
    assert "DB_PASSWORD" not in json.dumps(report["differences"])


def test_masked_runs_pool_exactly_where_their_secrets_were_equal(cli, memory):
    experiment.suite(a={})
    for number, secret in enumerate(["one", "one", "two"]):
        experiment.sides(only={"env": {"API_KEY": secret}})
        cli(*TWO_SIDED)
        assert "a value for API_KEY" in bundled(cli)[0]
        os.rename("b.bundle", f"{number}.bundle")
    every = [word for number in range(3) for word in ("--bundle", f"{number}.bundle")]
    sides = cli("compare", *every, "--format", "json").json()["sides"]
    assert [side["rounds"] for side in sides] == [6, 3]


def measure_in(cli, folder):
    experiment.suite(a={})
    cli(*BENCH, "--work", folder, "--rounds", 1)


def refusal_of_the_work(cli):
    message = cli.refuses("bundle", "--run", runs.saved()[-1].folder, "--with-work", "--output=b")
    assert not Path("b").exists()
    return [line.strip() for line in message.splitlines()[1:-1]]


def test_work_goes_into_a_bundle_only_on_request_and_is_then_listed(cli, memory):
    fill("app", {"main.c": "HUSH", "lib/a.h": "x"})
    measure_in(cli, "app")
    said, content = bundled(cli)
    assert b"HUSH" not in content
    assert "must supply: Model 1; the folder 'app'" in said
    said, content = bundled(cli, "--with-work")
    assert b"HUSH" in content
    assert "\n    lib/a.h\n    main.c\n" in said


def test_work_with_secrets_or_ignored_files_is_refused_until_they_are_left_out(cli, memory):
    fill("app", {".gitignore": "*.db\nown/\n", "lib/.gitignore": "!kept.db\n", "deploy": KEY})
    fill("app", dict.fromkeys([".env", "a.db", "own/notes", "lib/kept.db", "lib/b.db"], "HUSH"))
    measure_in(cli, "app")
    write("app/.twinbenchignore", ".env\ndeploy\n*.db\nown\n")
    assert refusal_of_the_work(cli) == [
        "secrets: .env, deploy",
        "ignored by git: a.db, lib/b.db, own/notes",
    ]
    measure_in(cli, "app")
    assert b"HUSH" not in bundled(cli, "--with-work")[1]


@pytest.mark.needs("git")
def test_git_itself_says_what_it_ignores(cli, memory):
    fill("repo", {".gitignore": "*.local\n", "app/.gitignore": "*.db\n"})
    fill("repo/app", dict.fromkeys(["a.local", "tracked.db", "mine", "inner/b.tmp"], "x"))
    for line in ("init -q", "add -f app/tracked.db", "init -q app/inner"):
        subprocess.run(["git", "-C", "repo", *line.split()], check=True)
    write("repo/.git/info/exclude", "mine\n")
    write("repo/app/inner/.git/info/exclude", "*.tmp\n")
    measure_in(cli, "repo/app")
    assert refusal_of_the_work(cli) == ["ignored by git: a.local, inner/b.tmp, mine"]


@pytest.mark.parametrize("holder", ["side", "suite"])
def test_the_work_that_a_bundle_lacks_is_supplied_by_its_content(cli, memory, workspace, holder):
    fill("app", {"a.c": "a", "b.c": "b"})
    if holder == "side":
        measure_in(cli, "app")
    else:
        write("s.yaml", "work: app\nbenchmarks: {a: {run: work}}\n")
        cli(*BENCH, "--rounds", 1)
    bundled(cli)
    cli("clean", "--all", "--yes")
    shared = bundles.receive(Path("b.bundle"), workspace)
    with pytest.raises(TwinbenchError, match="only the hash of the folder 'app'"):
        bundles.supply_work(shared, [], workspace)
    shutil.copytree("app", "clone")
    os.utime("clone/a.c", (2_000_000_000, 2_000_000_000))
    [run] = bundles.supply_work(shared, [Path("clone")], workspace).runs
    [supplied] = work.needed_by([*run.plan.sides, *run.suite.benchmarks])
    assert supplied.name == "app"
    with tarfile.open(workspace.store.path(supplied.sha256)) as archive:
        assert archive.getnames() == ["./a.c", "./b.c"]
    write("clone/a.c", "edited")
    with pytest.raises(TwinbenchError, match="is not the author's work"):
        bundles.supply_work(shared, [Path("clone")], workspace)
