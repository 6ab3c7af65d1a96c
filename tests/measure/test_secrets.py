"""A secret reaches the guest, and nothing that is stored or shown. Every one here is made up."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.kit import experiment, runs, write
from tests.kit.cli import files_under
from tests.kit.experiment import BENCH, TWO_SIDED
from twinbench.model import masking

ENV = "--env", "env.yaml"
ONCE = "--rounds", 1


def stored(*folders):
    """The names of the files that hold a secret."""
    return [str(p) for p, data in files_under(*folders).items() if data and b"MADEUP" in data]


def scripts(memory):
    """Collects the script that each later boot would give a real guest."""
    seen, boot = [], memory.boot

    def recording(self, job):
        seen.append(job.script().decode())
        return boot(self, job)

    memory.boot = recording
    return seen


def resuming():
    return "bench", "--resume", runs.saved()[-1].folder, "--rounds", 2


@pytest.mark.needs("namespaces")
def test_every_step_gets_its_secrets_and_no_file_or_message_has_them(cli, tiny, home, monkeypatch):
    monkeypatch.setenv("OF_SIDE", "MADEUP 'side'")
    monkeypatch.setenv("OF_SUITE", "MADEUP-of-suite")
    measured = 'DB_PASS=MADEUP-typed-out; all="$OF_SIDE$OF_SUITE$URL$DB_PASS"'
    measured += '; echo "$all" >&2; echo ${#all} | busybox cat'
    row = {"build": 'test -n "$OF_SUITE"', "run": measured, "unit": "n", "samples": 1}
    write("s.yaml", json.dumps({"secrets": ["OF_SUITE"], "benchmarks": {"a": row}}))
    experiment.sides(only={"secrets": ["OF_SIDE"], "env": {"URL": "x://u:MADEUP-url@h"}})
    done = cli(*TWO_SIDED, *ONCE, "--verbose")
    expected = "MADEUP 'side'MADEUP-of-suitex://u:MADEUP-url@hMADEUP-typed-out"
    assert runs.values(runs.saved()[0], "a") == [len(expected)]
    assert "MADEUP" not in done.out + done.err
    assert stored("results", home) == []


@pytest.mark.needs("namespaces")
def test_text_is_masked_before_it_is_cut_or_escaped(cli, tiny):
    token, url = "MADEUP" + "abcdefghij" * 4, "x://u:MADEUP\\part@h"
    experiment.sides(only={"env": {"API_TOKEN": token, "URL": url}})
    experiment.suite(
        cut={"run": 'echo "the request was refused for the key $API_TOKEN"'},
        part={"run": 'p=${URL#*u:}; printf "bad password %s\\n" "${p%@h}"'},
        line={"run": 'printf "$API_TOKEN %90s took 5 s\\n" .', "pattern": "took {}"},
        stage={"run": f"true; false {'x' * 30} --token={token} | busybox cat; echo 1"},
        tail={"run": 'echo "$API_TOKEN" >&2; printf "%16370s" . >&2; echo 1'},
    )
    done = cli(*TWO_SIDED, *ONCE, status=2)
    everything = done.out + done.err + str(list(files_under("results").values()))
    assert "MADEUP" not in everything and "ghij" not in everything
    [run] = runs.saved()
    assert [runs.values(run, row) for row in ("cut", "part", "line")] == [[None], [None], [5]]


@pytest.mark.needs("namespaces")
def test_a_failed_build_names_no_secret(cli, tiny):
    build = "DB_PASS=MADEUP-in-build; echo denied $DB_PASS >&2; false"
    message = cli.refuses("bench", *ENV, "--command", "true", "--build", build)
    assert "denied [secret:" in message and "MADEUP" not in message


@pytest.mark.needs("namespaces")
def test_a_number_is_read_as_it_was_printed_even_if_it_is_a_secret(cli, tiny, monkeypatch):
    monkeypatch.setenv("PIN", "4711")
    experiment.suite(a={"run": "echo 4711.5", "secrets": ["PIN"]})
    cli(*BENCH, *ONCE)
    assert runs.values(runs.saved()[0], "a") == [4711.5]


@pytest.mark.needs("namespaces")
def test_a_long_output_and_a_harness_give_their_numbers_and_no_secret(cli, tiny, monkeypatch):
    monkeypatch.setenv("T", "MADEUP" * 8)
    monkeypatch.setenv("PIN", "4711")
    command = "x" * 170 + " $T"  # a name is cut inside this secret
    export = f'{{"results": [{{"command": "{command}", "times": [0.5], "exit_codes": [0]}}]}}'
    rows = {
        "long": {"run": "echo $T took 5; busybox seq 9000", "pattern": "took {}", "unit": "s"},
        "go": {"run": 'echo "BenchmarkA/$T 10 4711 ns/op"'},
        "file": {"run": f"busybox cat >r.json <<E\n{export}\nE", "read": {"file": "r.json"}},
    }
    once = {name: row | {"samples": 1} for name, row in rows.items()}
    write("s.yaml", json.dumps({"secrets": ["T", "PIN"], "benchmarks": once}))
    done = cli(*BENCH, *ONCE)
    assert sorted(sample.value for sample in runs.saved()[0].samples) == [0.5, 5, 4711]
    assert "MADEUP" not in done.out + done.err and stored("results") == []


@pytest.mark.parametrize("holder", ["side", "suite"])
def test_a_declared_secret_must_be_set_again_to_resume(cli, memory, monkeypatch, holder):
    experiment.suite(a={"secrets": ["T"]} if holder == "suite" else {})
    experiment.sides(a={"secrets": "T"} if holder == "side" else {})
    assert "names T, which is not set" in cli.refuses(*TWO_SIDED, *ONCE)
    assert not Path("results").exists()
    monkeypatch.setenv("T", "MADEUP-one")
    cli(*TWO_SIDED, *ONCE)
    monkeypatch.delenv("T")
    assert "names T, which is not set" in cli.refuses(*resuming())
    monkeypatch.setenv("T", "MADEUP-one")
    seen = scripts(memory)
    cli(*resuming())
    assert "'T=MADEUP-one'" in seen[0]
    assert stored("results") == []


def test_a_side_is_not_resumed_with_another_value(cli, memory, monkeypatch):
    experiment.suite(a={})
    experiment.sides(a={"secrets": ["T"]})
    monkeypatch.setenv("T", "MADEUP-one")
    cli(*TWO_SIDED, *ONCE)
    monkeypatch.setenv("T", "MADEUP-two")
    assert "the value of T changed" in cli.refuses(*resuming())
    Path("x.yaml").unlink()
    assert "T has another value" in cli.refuses(*resuming())


@pytest.mark.parametrize("wrong", [{"T": "MADEUP"}, ["T=MADEUP"], ["ghp_" + "MADEUP" * 6]])
def test_a_value_under_secrets_is_refused_and_not_quoted(cli, memory, wrong):
    experiment.suite(a={})
    experiment.sides(a={"secrets": wrong})
    message = cli.refuses(*TWO_SIDED)
    assert "expected only the names of variables" in message and "MADEUP" not in message


def test_an_undeclared_secret_is_resumed_from_its_file_or_the_environment(cli, memory, monkeypatch):
    experiment.suite(a={})
    experiment.sides(a={"env": {"DB_PASS": "MADEUP-file"}})
    cli(*TWO_SIDED, *ONCE)
    seen = scripts(memory)
    cli(*resuming())
    Path("x.yaml").rename("moved.yaml")
    assert "needs DB_PASS" in cli.refuses(*resuming())
    cli(*resuming()[:-1], 3, "--sides", "moved.yaml")
    monkeypatch.setenv("DB_PASS", "MADEUP-file")
    cli(*resuming()[:-1], 4)
    assert seen and all("DB_PASS=MADEUP-file" in script for script in seen)
    assert len(runs.values(runs.saved()[0], "a")) == 4


def test_commands_that_differ_only_in_a_secret_are_two_sides_and_resume(cli, memory, monkeypatch):
    flags = "--command", "run --token MADEUP-a", "--command", "run --token MADEUP-b"
    done = cli("bench", *ENV, *flags, *ONCE, "--verbose")
    assert "MADEUP" not in done.out + done.err and stored("results") == []
    assert len(cli("compare", "--format", "json").json()["sides"]) == 2
    assert "take the same --command" in cli.refuses(*resuming())
    seen = scripts(memory)
    cli(*resuming(), *flags)
    monkeypatch.setenv("ONE", "MADEUP-a")
    monkeypatch.setenv("OTHER", "MADEUP-b")
    cli(*resuming()[:-1], 3)
    assert set(re.findall(r"--token ([^\s']+)", "".join(seen))) == {"MADEUP-a", "MADEUP-b"}
    assert {len(rounds) for rounds in runs.saved()[0].by_round().values()} == {3}


def test_explain_and_bisect_store_no_secret(cli, memory):
    experiment.suite(a={})
    experiment.sides(
        **{name: {"env": {"V": v, "DB_PASS": f"MADEUP-{v}"}} for name, v in (("a", 1), ("b", 2))}
    )
    cli(*TWO_SIDED)
    seen = scripts(memory)
    output = cli("explain", "--run", runs.saved()[0].folder).out
    assert "DB_PASS=MADEUP-2" in "".join(seen)
    cli("explain", "--resume", runs.saved()[1].folder)
    output += cli("bisect", *TWO_SIDED[1:]).out
    assert "env.V=2" in output and "MADEUP" not in output
    assert len(runs.saved()) == 3 and stored("results") == []


def test_the_values_of_vary_are_public(cli, memory):
    experiment.suite(a={})
    cli(*BENCH, *ONCE, "--vary", "API_KEY=red,blue")
    assert [side.env["API_KEY"] for side in runs.saved()[0].plan.sides] == ["red", "blue"]
    cli(*resuming())


def test_a_dry_run_saves_no_key(cli, memory, home):
    output = cli("--dry", "bench", *ENV, "--command", "run --token MADEUP-a").err
    assert "run --token [secret:" in output
    assert not home.exists()


@pytest.mark.needs("git")
def test_a_new_results_folder_ignores_itself_and_changes_no_copy_of_work(cli, memory):
    subprocess.run(["git", "init", "-q"], check=True)
    write("a.c", "")
    for _ in range(2):
        cli("bench", *ENV, "--work", ".", "--command", "true", *ONCE)
    status = subprocess.check_output(["git", "status", "--porcelain"], text=True)
    assert "a.c" in status and "results" not in status
    assert len({run.plan.sides[0].work.content for run in runs.saved()}) == 1
    Path("mine").mkdir()
    cli("bench", *ENV, "--command", "true", *ONCE, "--results", "mine")
    assert not Path("mine/.gitignore").exists()


@pytest.mark.parametrize("flags", [(), ("--results-only",)])
def test_bundle_shows_what_it_publishes(cli, memory, monkeypatch, flags):
    monkeypatch.setenv("T", "MADEUP")
    experiment.suite(a={"run": "run --token MADEUP-a", "sizes": {"NUM_KEYS": 5}})
    experiment.sides(a={"env": {"V": 1, "DB_PASS": "MADEUP"}, "secrets": ["T"]})
    cli(*TWO_SIDED, *ONCE)
    output = cli("bundle", "--run", runs.saved()[0].folder, "--output", "b", *flags).err
    assert masking.MASK.sub("#", output).partition("The bundle publishes:\n")[2].splitlines()[
        :9
    ] == [
        "  Variables:",
        "    V=1",
        "    DB_PASS (a secret: only its name)",
        "    T (a secret: only its name)",
        "    NUM_KEYS=5",
        "  Commands:",
        "    run --token #",
        "  Output: the end of what each command printed",
        "  Commit subjects: none",
    ]


@pytest.mark.needs("git")
def test_bundle_says_that_it_holds_commit_subjects(cli, memory):
    git = "git", "-c", "user.name=A", "-c", "user.email=a@example.invalid"
    subprocess.run([*git, "init", "-q"], check=True)
    for number in range(3):
        write("v", str(number))
        subprocess.run([*git, "add", "v"], check=True)
        subprocess.run([*git, "commit", "-qm", f"Step {number}"], check=True)
    cli("bisect", *ENV, "--git", "HEAD~2..HEAD", "--command", "true")
    bundling = "bundle", "--run", runs.saved()[0].folder, "--output", "b"
    assert "Commit subjects: those of 3 commits" in cli("--dry", *bundling).err
    assert "Commit subjects: those of 3 commits" in cli(*bundling).err


@pytest.mark.parametrize("source", ["bundle", "run", "suite"])
def test_a_strangers_secrets_read_the_environment_only_with_consent(
    cli, memory, monkeypatch, source
):
    monkeypatch.setenv("T", "MADEUP-mine")
    experiment.suite(a={"secrets": ["T"]})
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("TWINBENCH_HOME", "../their-home")
        cli(*BENCH, *ONCE, "--results", "theirs")
        cli("bundle", "--run", runs.saved("theirs")[0].folder, "--output", "b")
    Path("env.lock.json").unlink()
    cli("lock", *ENV)
    command = {
        "bundle": ("bench", "--bundle", "b"),
        "run": ("bench", "--resume", runs.saved("theirs")[0].folder, "--rounds", 2),
        "suite": ("bench", *ENV, *ONCE, "--suite", shutil.move("s.yaml", "../downloaded.yaml")),
    }[source]
    seen = scripts(memory)
    assert "would get T from your environment" in cli.refuses(*command)
    assert not seen
    cli(*command, "--yes")
    assert "T=MADEUP-mine" in seen[0]
    assert "Allow that?" not in cli(*command).err


def as_a_release_stored_it(run, values):
    """Puts the values in place of the masks, in their order, and removes the key `secrets`."""
    masks = masking.masks_in(run.plan, run.suite)

    def without_key(table):
        return {key: value for key, value in table.items() if key != "secrets"}

    for path in (*run.folder.rglob("*.json*"), *run.folder.rglob("*.log")):
        text = path.read_text("utf-8")
        for mask, value in zip(masks, values, strict=True):
            text = text.replace(mask, value)
        if path.suffix == ".json":
            text = json.dumps(json.loads(text, object_hook=without_key))
        write(path, text)


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_releases_run_pools_with_new_ones_and_loses_its_secrets(cli, memory, is_masked):
    experiment.suite(a={})
    experiment.sides(only={"env": {"API_KEY": "MADEUP-old"}})
    cli(*TWO_SIDED, *ONCE)
    [old] = runs.saved()
    digest = hashlib.scrypt(b"MADEUP-old", salt=b"API_KEY", n=2**14, r=8, p=1).hex()[:6]
    value = f"<secret {digest}>" if is_masked else "MADEUP-old"
    as_a_release_stored_it(old, [value])
    write(old.log_path(1), f"sent {value}\n")
    with (old.folder / "samples.jsonl").open("a") as file:
        file.write('{"error": "cut by a crash in MADEUP')
    cli("bundle", "--run", old.folder, "--output", "b")
    assert b"MADEUP" not in Path("b").read_bytes() and b"<secret" not in Path("b").read_bytes()
    cli(*TWO_SIDED, *ONCE)
    assert [side["rounds"] for side in cli("compare", "--format", "json").json()["sides"]] == [2]
    seen = scripts(memory)
    cli("bench", "--resume", old.folder, "--rounds", 2)
    assert "API_KEY=MADEUP-old" in seen[0]
    assert value not in str(files_under("results"))


@pytest.mark.parametrize("flags", [(), ("--label", "rows")])
def test_a_releases_sides_and_rows_that_are_named_by_commands_are_masked(cli, memory, flags):
    commands = "--command", "run --token MADEUP-a", "--command", "run --token MADEUP-b"
    cli("bench", *ENV, *commands, *flags, *ONCE, "--no-profile")
    before = cli("compare", "--format", "json").json()
    as_a_release_stored_it(runs.saved()[0], ["MADEUP-a", "MADEUP-b"])
    assert stored("results")
    assert cli("compare", "--format", "json").json() == before
    cli(*resuming())
    assert stored("results") == []
    assert {len(rounds) for rounds in runs.saved()[0].by_round().values()} == {2}
