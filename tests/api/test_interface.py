"""`import twinbench`, and its page in the manual."""

import hashlib
import inspect
import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import twinbench
from tests.kit import ROOT, experiment, runs, write

PAGE = (ROOT / "docs/python.md").read_text("utf-8")
EXAMPLES = "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", PAGE))
FILES = {"env": "env.yaml", "suite": "s.yaml", "sides": "x.yaml"}
FUNCTIONS = ["build", "bench", "compare", "explain", "bisect"]


@pytest.fixture(autouse=True)
def files():
    experiment.suite(a={})
    experiment.sides()


def test_the_manuals_examples_run(memory, capfd):
    """`./envs/` comes before the built-in names, so `debian` is the small image here."""
    memory.mirror.manifest(name="envs/debian.yaml")
    experiment.answer(memory, lambda side, row: 2 / side.vm["processors"])
    exec(EXAMPLES, {})
    printed = capfd.readouterr().out
    assert "perf/messaging slower 2.0" in printed
    assert "vm.processors=1 2.0" in printed
    assert "2.00x slower" in printed
    assert "Round 7, two-cpus, one-cpu" in printed
    assert "perf/messaging" in Path("report.html").read_text("utf-8")


def test_the_manual_names_all_that_is_offered():
    assert not [name for name in twinbench.__all__ if f"`{name}`" not in PAGE]
    assert all(getattr(twinbench, name).__name__ == name for name in twinbench.__all__)


@pytest.mark.slow
@pytest.mark.needs("mypy")
def test_a_strict_caller_gets_real_types(tmp_path):
    mistakes = [
        "twinbench.bench(rounds='3')",
        "twinbench.build().sha256 + 1",
        "twinbench.compare().comparisons[0].ratio + 1",
        "twinbench.explain().absent",
        "twinbench.absent",
    ]
    offered = [f"twinbench.{name}" for name in twinbench.__all__]
    lines = [*EXAMPLES.splitlines(), *offered, *mistakes]
    command = [sys.executable, "-m", "mypy", "--strict", write("caller.py", "\n".join(lines))]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert [lines[int(n) - 1] for n in re.findall(r"py:(\d+): error", said)] == mistakes, said


def test_it_returns_what_the_commands_print_and_prints_nothing(cli, memory, capfdbinary):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    image = twinbench.build(env=Path("env.yaml"), output="image.tar")
    run = twinbench.bench(**FILES)
    result = twinbench.compare(runs=run.folder, output=Path("report.json"))
    explanation = twinbench.explain(runs=Path("results").glob("[!.]*"))
    assert capfdbinary.readouterr() == (b"", b"")
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
    assert hashlib.sha256(image.path.read_bytes()).hexdigest() == image.sha256
    assert Path("image.tar").read_bytes() == image.path.read_bytes()
    assert result == run.comparison
    assert (result.comparisons[0].verdict, explanation.causes[0].setting) == ("slower", "env.V=2")
    printed = cli("compare", "--run", run.folder, "--format", "json").json()
    assert (
        json.loads(result.render("json")) == printed == json.loads(Path("report.json").read_bytes())
    )


def test_it_works_outside_the_main_thread(memory):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(twinbench.bench, **FILES).result().comparison.comparisons


def test_a_failed_sample_or_gate_raises_with_the_whole_result(memory):
    twinbench.bench(**FILES)
    with pytest.raises(twinbench.SlowerError) as gate:
        twinbench.compare(fail_on="slower")
    assert gate.value.result.comparisons[0].ratio == pytest.approx(2)
    experiment.answer(memory, lambda side, row: "it crashed")
    with pytest.raises(twinbench.ResultError, match="samples failed in a") as failure:
        twinbench.bench(**FILES)
    assert failure.value.result.folder == runs.saved()[1].folder


BAD = [-1, 1.5j, float("nan"), True, object(), b"x", "a\0b", "\ud800", "x" * 5000, [None]]
BAD_FOR = {"results": [None, 1, "a\0b"], "label": ["", "a\0b", "x" * 5000]}
BAD_FOR |= {"build": ["", "a\0b", 1], "profile": []}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_bad_value_for_any_keyword_raises_only_twinbench_errors(memory, capfd, name):
    function, folder = getattr(twinbench, name), twinbench.bench(**FILES).folder
    good = {"build": {"env": "env.yaml"}, "bench": FILES, "bisect": FILES}.get(
        name, {"runs": folder}
    )
    for keyword, parameter in inspect.signature(function).parameters.items():
        if parameter.default is False:  # any value is true or false
            continue
        for value in BAD_FOR.get(keyword, BAD):
            with pytest.raises(twinbench.TwinbenchError) as refusal:
                function(**good | {keyword: value})
                pytest.fail(f"{keyword}={value!r} was accepted")
            assert refusal.value.hint, (keyword, value)
    assert capfd.readouterr() == ("", "")


def test_render_refuses_an_unknown_format(memory):
    run = twinbench.bench(**FILES)
    for result in (
        run,
        run.comparison,
        twinbench.explain(runs=run.folder),
        twinbench.bisect(**FILES),
    ):
        with pytest.raises(twinbench.TwinbenchError, match="format"):
            result.render("pdf")
