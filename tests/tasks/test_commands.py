import inspect
import os
import re
import subprocess
import sys

import pytest

from tests.kit import ROOT, runs, write
from tests.kit import cli as commands
from twinbench import __version__
from twinbench.store import mirrors
from twinbench.tasks import ns
from twinbench.tasks.wrapper import help_text

INVOKE = [sys.executable, "-m", "invoke", "--search-root", str(ROOT)]
CONTRACT = "build-env lock bench compare explain bisect wslconfig keep"
CONTRACT += " bundle verify diff sbom doctor shell test clean init list"


def test_the_help_names_every_mirror():
    assert set(mirrors.VARIABLES) <= set(re.findall(r"[\w-]+", help_text("bench", "mirror")))


def test_both_entry_points_have_the_contracts_commands(cli):
    listed = commands.run("--list", command=INVOKE).out
    assert set(ns.tasks) == set(CONTRACT.split())
    assert all(f"  {name} " in listed and f"  {name} " in cli("--help").out for name in ns.tasks)
    assert cli("--version").out == f"twinbench {__version__}\n"


@pytest.mark.parametrize("name", CONTRACT.split())
def test_help_has_an_example_and_only_our_flags(cli, name):
    text = cli(name, "--help").out
    assert "Example: " in text
    for flag in list(inspect.signature(ns[name].body).parameters)[1:]:
        assert re.search(rf"(?m)^  --{flag.replace('_', '-')}( VALUE)?  +\S", text)
    assert not [flag for flag in ("--pty", "--prompt-for-sudo-password", " -r") if flag in text]


def test_the_help_fits_a_terminal_of_80_columns(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for words in [(), *((name,) for name in ns.tasks)]:
        lines = cli(*words, "--help").out.splitlines()
        assert not [line for line in lines if len(line) > 80 and not line.startswith("Example:")]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("bench --rounds abc", "--rounds: 'abc' is not a valid value"),
        ("bench --rounds=-1", "from 1 to 1000"),
        ("bench --rounds 5 --max-rounds 4", "less than the 5 rounds"),
        ("bench --vm mine", "--vm"),
        ("bench -r 5", "-r"),
        ("bench --round 5", "Did you mean '--rounds'?"),
        ("bench --max-rounds", "--max-rounds needs a value"),
        ("bench --rounds 3 --rounds=4", "--rounds is given twice"),
        (
            "bench --env debian --backend local --sides mitigations --dry",
            "cannot apply kernel_args",
        ),
        ("bench --command sleep 1", "quotes around a value that has spaces"),
        ("build_env", "Did you mean 'build-env'?"),
        ("build-env --env debain", "Did you mean 'debian'?"),
        ("build-env --mirror alpin=x", "Did you mean 'alpine'?"),
        ("build-env --env debian --bundle b", "do not go together"),
        ("build-env --bundle absent", "absent"),
        ("compare --format htm", "Did you mean 'html'?"),
        ("compare --threshold nan", "--threshold"),
        ("bundle", "--output is required"),
        ("explain", "--run is required"),
        ("keep --version ../x", "not a WSL version"),
        ("wslconfig --sides cpus --side one", "no side 'one'"),
    ],
)
def test_a_bad_flag_is_refused_with_a_remedy(cli, arguments, expected):
    assert expected in cli.refuses(*arguments.split())


@pytest.mark.parametrize(
    ("arguments", "expected"), [("--rounds abc", "is not a valid value"), ("-e", "long flags only")]
)
def test_invoke_gives_the_same_errors(arguments, expected):
    assert expected in commands.run("bench", *arguments.split(), command=INVOKE, status=2).err


def test_dry_changes_nothing_in_any_command(cli, memory, home):
    env = "--env env.yaml"
    cli("build-env", *env.split())
    sides = write("sides.yaml", "sides: {a: {}, b: {env: {V: 2}}}")
    cli("bench", *env.split(), "--sides", sides, "--only", "perf/pipe")
    run = runs.saved()[0].folder.as_posix()
    write("new.yaml", memory.mirror.manifest(name="new.yaml").read_text())
    lines = [
        *(
            "build-env --env new.yaml --output x",
            "lock --env new.yaml",
            f"bench {env}",
            f"bench --resume {run}",
        ),
        *("compare --output x", f"explain --run {run}", "wslconfig", "keep --version 2.6.3"),
        *(
            f"bundle {env} --output x",
            f"verify {env}",
            "diff --old env.lock.json --new env.lock.json",
        ),
        *(f"bisect {env} --sides {sides} --output x", "init", "list", "clean --unused"),
        *(f"sbom {env} --output x", f"shell {env}", "test", "clean --all --yes", f"doctor {env}"),
    ]
    assert {line.split()[0] for line in lines} == set(ns.tasks)
    before = commands.files_under(".", home)
    for line in lines:
        cli(*line.split(), "--dry", status=None if "doctor" in line else 0)
    commands.run("clean", "--dry", command=INVOKE)
    assert commands.files_under(".", home) == before


def test_doctor_gives_a_remedy_for_a_missing_mirror(cli, alpine):
    assert "ok alpine mirror" in cli("doctor", "--env", "env.yaml", status=None).words
    assert "--mirror go=URL" in cli("doctor", status=None).words


@pytest.mark.skipif(os.name == "nt", reason="on Windows, doctor always checks WSL")
def test_an_absent_windows_backend_is_named_only_on_request(cli, memory):
    doctor = "doctor", "--offline"
    assert "wsl" not in cli(*doctor, status=None).out.lower()
    assert "distro" not in cli("clean", "--dry").err
    assert "PROBLEM wsl backend" in cli(*doctor, "--backend", "wsl", status=2).words


def test_an_advised_command_has_the_users_env_and_works_when_pasted(cli, alpine):
    advised = re.search(r"`twinbench (.*)`", cli.refuses("verify", "--env", "env.yaml"))[1]
    assert advised == "build-env --env env.yaml"
    cli(*advised.split())
    cli("verify", "--env", "env.yaml")


def test_listing_the_commands_imports_no_heavy_library():
    heavy = "{'requests', 'jinja2', 'tqdm', 'msgspec', 'filelock'}"
    code = f"import sys, twinbench.tasks; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], input=b"").strip() == b"set()"
