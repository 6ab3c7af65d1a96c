"""Where a command's output goes: --output, closed streams, and stops at awkward moments."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit import cli as commands
from tests.kit import experiment, runs, write
from twinbench.tasks.console import Console

posix = pytest.mark.needs("linux")
COMPARE = ("compare", "--samples", "s.csv")
ENV = ("--env", "env.yaml")
WRITERS = [COMPARE, ("build-env", *ENV), ("bundle", *ENV), ("sbom", *ENV)]


@pytest.fixture(autouse=True)
def samples():
    write("s.csv", "side,round,benchmark,value,unit\na,1,row,1,s\n")


@posix
@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command[0])
def test_output_writes_through_a_link_and_into_a_pipe(cli, memory, command):
    Path("link").symlink_to(write("real", "old").absolute())
    cli(*command, "--output", "link")
    assert Path("link").is_symlink()
    os.mkfifo("pipe")
    with open("received", "wb") as received:
        reader = subprocess.Popen(["cat", "pipe"], stdout=received)
    try:
        cli(*command, "--output", "pipe")
        assert stat.S_ISFIFO(os.stat("pipe").st_mode)
        reader.wait()
    finally:
        reader.kill()
    assert Path("received").stat().st_size == Path("real").stat().st_size > len("old")


@posix
def test_output_writes_into_a_device(cli):
    controller, terminal = os.openpty()
    try:
        cli(*COMPARE, "--format", "csv", "--output", os.ttyname(terminal))
        assert b"benchmark" in os.read(controller, 4096)
    finally:
        os.close(controller)
        os.close(terminal)


def test_output_never_replaces_what_the_command_reads(cli, memory, home):
    memory.mirror.manifest(more=f"files: [{write('mine.txt', 'x')}]\nsuite: s.yaml\n")
    experiment.suite(a={})
    cli("bench", *ENV, "--sides", experiment.sides())
    cli("bundle", *ENV, "--output", "a.bundle")
    run = runs.saved()[0].folder
    attempts = [
        (*COMPARE, "--output", "results/../s.csv"),
        ("compare", "--output", run / "samples.jsonl"),
        ("compare", "--output", run / "boots/0001.json"),
        ("explain", "--run", run, "--output", run / "run.json"),
        ("bundle", "--run", run, "--output", run / "lock.json"),
        ("bundle", *ENV, "--output", "s.yaml"),
        ("build-env", *ENV, "--output", "env.yaml"),
        ("build-env", *ENV, "--output", "mine.txt"),
        ("build-env", *ENV, "--output", next(home.glob("images/*.tar"))),
        ("build-env", "--bundle", "a.bundle", "--output", "a.bundle"),
        ("sbom", *ENV, "--output", "env.lock.json"),
    ]
    before = commands.files_under(".", home / "images")
    for attempt in attempts:
        for dry in ((), ("--dry",)):
            assert "would replace" in cli.refuses(*attempt, *dry), attempt
    assert commands.files_under(".", home / "images") == before
    cli("compare", "--output", run / "report.html")


@posix
@pytest.mark.parametrize("closed", ["<&- >&-", "2>&-"])
def test_a_closed_stream_acts_like_the_null_device(closed):
    shell = ["sh", "-c", f'exec "$@" {closed}', "sh", *commands.COMMAND]
    commands.run(*COMPARE, "--output", "report", command=shell)
    assert "row" in Path("report").read_text()


@posix
@pytest.mark.parametrize("arguments", [COMPARE, ("--help",)])
def test_a_reader_that_has_left_causes_no_traceback(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with commands.spawn(*arguments, stdout=writing) as child:
        os.close(writing)
        assert child.stderr.read() == b""
    assert child.returncode in (0, 2)


_STOPPED_ON_IMPORT = """
import signal, sys
from twinbench.__main__ import main
def stop(event, details):
    if event == "import" and details[0] == {module!r}:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(stop)
main()
"""


@pytest.mark.parametrize("module", ["invoke", "twinbench.api", "twinbench.report"])
def test_ctrl_c_during_start_up_gives_no_traceback(module):
    program = [sys.executable, "-c", _STOPPED_ON_IMPORT.format(module=module)]
    assert commands.run(*COMPARE, command=program, status=130).out == ""


_KILLED_BEFORE_THE_RENAME = """
import os, signal, sys
from twinbench.__main__ import main
def kill(event, details):
    if event == "os.rename" and str(details[1]).endswith("a.bundle"):
        signal.raise_signal(signal.SIGKILL)
sys.addaudithook(kill)
main()
"""


@posix
def test_the_next_command_removes_what_a_killed_bundle_left(cli, memory):
    program = [sys.executable, "-c", _KILLED_BEFORE_THE_RENAME]
    commands.run(
        "bundle", *ENV, "--output", "out/a.bundle", command=program, status=-signal.SIGKILL
    )
    assert [path.suffix for path in Path("out").iterdir()] == [".partial"]
    cli("clean")
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(
    "template",
    [
        "{% if %}",
        "{{ absent.key }}",
        "{{ 1 / 0 }}",
        "{{ sections.pop(0) }}",
        "{{ 'a' * 10**10 }}",
        "{% for i in [1] %}" * 30 + "{% endfor %}" * 30,
        "{{" + "(" * 300 + "1" + ")" * 300 + "}}",
    ],
    ids=lambda template: template[:20],
)
def test_a_faulty_template_is_refused_by_name(cli, template):
    write("envs/wslconfig.j2", template)
    assert "wslconfig.j2" in cli.refuses("wslconfig")


def test_a_note_breaks_between_words_but_not_in_a_command(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "20")
    Console().note(
        "The lock is older than that. Run `twinbench lock --update`.\n    a " + "b " * 20
    )
    assert capsys.readouterr().err.splitlines() == [
        "The lock is older",
        "than that. Run",
        "`twinbench lock --update`.",
        "    a " + "b " * 20,
    ]
