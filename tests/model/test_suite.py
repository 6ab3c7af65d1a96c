import pytest

from tests.kit import write
from twinbench.core.errors import TwinbenchError
from twinbench.model import suite_file
from twinbench.model.manifest import Module

NAMES = [
    *("perf/syscall", "perf/pipe", "perf/messaging"),
    *("c/getppid", "c/pipe", "c/pipe-one-cpu", "c/pipe-two-cpus"),
    *("c/memcpy-first-touch", "c/memcpy-warm", "perf/memcpy"),
    *("go/build-real", "go/build-user", "go/build-sys"),
]


def rows(name="standard", modules=(), quick=False, only=()):
    chosen = suite_file.load(name).select(modules, quick=quick, only=only)
    return [metric.name for item in chosen.benchmarks for metric in item.metrics()]


def test_quick_keeps_the_names_with_other_definitions():
    assert rows() == rows(quick=True) == NAMES
    loaded = suite_file.load("standard")
    assert not {b.definition() for b in loaded.standard} & {b.definition() for b in loaded.quick}
    assert [item.samples for item in loaded.standard] == [36, 48, 6, 36, 48, 36, 48, 4, 3, 3, 3]


def test_a_module_adds_its_build():
    modules = [Module("goreleaser")]
    assert rows(modules=modules)[len(NAMES) :] == [
        f"goreleaser/build-{time}" for time in ("real", "user", "sys")
    ]
    assert rows(modules=modules, quick=True) == NAMES


def test_only_takes_prefixes_and_suggests():
    assert rows(only=["perf/p", "go/build-sys"]) == ["perf/pipe", *NAMES[-3:]]
    with pytest.raises(TwinbenchError) as caught:
        rows(only=["perf/pip3"])
    assert "perf/pipe" in caught.value.hint


def test_a_suite_extends_another():
    text = "extends: standard\nbenchmarks:\n  perf/pipe: {sizes: {LOOPS: 5}}\n  a: ls\n"
    text += "  b: {run: x, unit: rows/sec}\n  c: {run: x, unit: points, better: higher}\n"
    read = {item.name: item for item in suite_file.load(str(write("s.yaml", text))).standard}
    assert (read["perf/pipe"].sizes, read["perf/pipe"].read) == ({"LOOPS": "5"}, "perf-ops")
    assert [(read[n].read, read[n].higher_is_better) for n in "abc"] == [
        ("time", False),
        ("number", True),
        ("number", True),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("extends: s.yaml\n", "extends itself"),
        ("extends: ../s.yaml\n", "not a path in this file's folder"),
        ("benchmarks: {a: {prepare: x}}\n", "`run` is missing"),
        ("benchmarks: {a: {run: x, pattern: '{} a'}}\n", "`unit` is missing"),
        ("benchmarks: {a: {run: x, unit: s, pattern: a}}\n", "exactly one"),
        ("benchmarks: {a: {run: x, read: times}, a-sys: y}\n", "two benchmarks give a row"),
    ],
)
def test_a_bad_suite_is_refused(text, expected):
    with pytest.raises(TwinbenchError, match=expected):
        suite_file.load(str(write("s.yaml", text)))
