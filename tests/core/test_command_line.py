"""Commands that the user can paste."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit import experiment, runs, write
from twinbench.core import command_line

posix_only = pytest.mark.skipif(os.name == "nt", reason="it uses a POSIX shell's rules")
AWKWARD = ["我的 结果/1", "it's", 'say "a & b"', "$HOME `x`", "%PATH%", "HEAD^1", "a,b", "a b\\"]


@posix_only
def test_a_command_in_a_sentence_gets_the_program_and_the_env_if_it_needs_one(monkeypatch):
    monkeypatch.setattr(sys, "argv", [".venv/bin/invoke"])
    text = "Run `twinbench clean`, `twinbench lock --update` or `twinbench lock --help`, not `ls`."
    assert command_line.completed(text, "my env.yaml") == (
        "Run `.venv/bin/invoke clean`, `.venv/bin/invoke lock --update --env 'my env.yaml'` or "
        "`.venv/bin/invoke lock --help`, not `ls`."
    )


@pytest.mark.parametrize(
    ("word", "powershell", "cmd"),
    [
        (r"结果\20260101-a", r"结果\20260101-a", r"结果\20260101-a"),
        (r"C:\my results\a", r'"C:\my results\a"', r'"C:\my results\a"'),
        ("HEAD^1", '"HEAD^1"', '"HEAD^1"'),
        ("it's $5", "'it''s $5'", '"it\'s $5"'),
        ("“新”", "'“新”'", '"“新”"'),
        ('echo "a"', "'echo \"a\"'", '"echo ""a"""'),
        ("a%b", '"a%b"', '"a"%"b"'),
        ("a b\\", "'a b\\'", '"a b\\\\"'),
    ],
)
def test_words_are_quoted_for_the_shells_of_windows(word, powershell, cmd):
    assert command_line.join(["x", word], "powershell") == f"x {powershell}"
    assert command_line.join(["x", word], "cmd") == f"x {cmd}"


def test_powershell_needs_its_call_operator_before_a_quoted_program():
    assert command_line.join([r"C:\a b\x", "y"], "powershell") == r'& "C:\a b\x" y'
    assert command_line.join([r"C:\a b\x", "y"], "cmd") == r'"C:\a b\x" y'


def test_the_systems_own_shell_gives_the_words_back():
    """That is sh on Linux, and cmd on Windows."""
    script = write("show.py", "import sys; print(ascii(sys.argv[1:]))")
    words = [sys.executable, str(script), *AWKWARD]
    line = command_line.join(words, "cmd" if os.name == "nt" else "posix")
    shown = subprocess.run(line, shell=True, capture_output=True, text=True, check=True).stdout
    assert shown.strip() == ascii(AWKWARD)


@posix_only
@pytest.mark.parametrize(
    ("started", "typed"),
    [
        ("{here}/on path/twinbench", "twinbench"),
        ("{here}/.venv/bin/invoke", ".venv/bin/invoke"),
        ("{here}/twinbench", "./twinbench"),
        ("/opt/my tools/twinbench", "'/opt/my tools/twinbench'"),
        ("/lib/twinbench/__main__.py", "/opt/python -m twinbench"),
        ("my_script.py", "twinbench"),
    ],
)
def test_a_command_starts_as_the_user_started_the_program(monkeypatch, started, typed):
    write("on path/twinbench", "").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("on path").absolute()))
    monkeypatch.setattr(sys, "argv", [started.format(here=Path.cwd())])
    monkeypatch.setattr(sys, "executable", "/opt/python")
    assert command_line.command("list") == f"{typed} list"


def pasted(text):
    """The arguments of each command in a text."""
    return [shlex.split(line) for line in re.findall(r"(?m)(?:: |^    )twinbench (.*)", text)]


@posix_only
@pytest.mark.parametrize("kind", ["bench", "bisect"])
def test_the_printed_commands_work_for_an_awkward_folder_of_results(cli, memory, kind):
    experiment.suite(a={})
    experiment.sides()
    results = "it's 我的  " + "long " * 25 + "results"
    experiment.before_sample(memory, 3, experiment.ctrl_c)
    [resume] = pasted(cli(kind, *experiment.TWO_SIDED[1:], "--results", results, status=130).err)
    assert resume == [kind, "--resume", str(runs.saved(results)[0].folder)]
    assert pasted(cli("list", "--results", results).out) == [resume]
    [again] = pasted(cli(*resume).out)
    assert "2.0" in cli(*again, "--verbose").out


def test_a_shared_report_hides_the_users_name_in_its_commands(cli, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "marianne")
    runs.make({"old": [1, 9, 2], "new": [8, 1, 3]}, results="marianne")
    report = "compare", "--results", "marianne"
    assert "marianne" in cli(*report).out
    for form in ("json", "html", "markdown"):
        assert "marianne" not in cli(*report, "--format", form).out
    assert "--max-rounds 12" in cli(*report, "--format", "html").out
