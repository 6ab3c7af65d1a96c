"""The version order and the solver, against what the real apk answers."""

import functools
import itertools
import json
import random

import pytest

from tests.kit import ALPINE_DATA
from twinbench.core.errors import TwinbenchError
from twinbench.sources.alpine import database, index, solver

real_data = pytest.mark.needs("shared")


@functools.cache
def real_index(name):
    keys = {path.name: path.read_bytes() for path in (ALPINE_DATA / "keys").iterdir()}
    return index.read_signed((ALPINE_DATA / name / "APKINDEX.tar.gz").read_bytes(), keys, name)


@real_data
@pytest.mark.parametrize(
    ("name", "count"),
    [("v3.22-main-x86_64", 5646), ("v3.17-main-aarch64", 5004), ("v3.16-main-x86_64", 4929)],
)
def test_real_indexes_verify_and_parse(name, count):
    assert len(real_index(name)) == count


@real_data
def test_the_version_vectors():
    lines = (ALPINE_DATA / "version.data").read_text().splitlines()
    vectors = [words for line in lines if (words := line.partition("#")[0].split())]
    assert len(vectors) > 750
    for words in vectors:
        if len(words) == 1:
            well_formed = index._VERSION.fullmatch(words[0].lstrip("!"))
            assert bool(well_formed) != words[0].startswith("!"), words
        else:
            one, operator, other = words
            assert index.satisfies(one, operator.lstrip("!"), other) != operator.startswith("!"), (
                words
            )


@real_data
def test_the_sixty_closures():
    installed = index.parse(
        (ALPINE_DATA / "base-3.20.3/installed").read_text("utf-8"), installed=True
    )
    world = (ALPINE_DATA / "base-3.20.3/world").read_text().split()
    answers = list(map(json.loads, (ALPINE_DATA / "closures.jsonl").read_text().splitlines()))
    assert len(answers) == 60
    for answer in answers:
        wanted = database.world_with(world, answer["request"])
        if answer.get("unsatisfiable"):
            with pytest.raises(TwinbenchError):
                solver.solve(wanted, installed, real_index("v3.22-main-x86_64"))
            continue
        chosen = solver.solve(wanted, installed, real_index("v3.22-main-x86_64"))
        assert {r.name: r.version for r in chosen if r not in installed} == answer["install"]
        assert sorted({r.name for r in installed} - {r.name for r in chosen}) == answer["remove"]


@real_data
def test_the_default_base_needs_nothing_and_loses_nothing():
    installed = index.parse(
        (ALPINE_DATA / "base-3.23.0/installed").read_text("utf-8"), installed=True
    )
    world = [
        "alpine-baselayout",
        "alpine-keys",
        "alpine-release",
        "apk-tools",
        "busybox",
        "musl-utils",
    ]
    assert solver.solve(world, installed, []) == installed


@pytest.mark.parametrize("seed", range(5))
def test_versions_are_totally_ordered(seed):
    rng = random.Random(seed)
    parts = [["1", "2", "10"], ["", ".0", ".1", ".10", ".2.3"], ["", "", "a"]]
    parts += [["", "_rc1", "_alpha", "_p2", "_git"], ["", "~ab"], ["", "-r0", "-r11"]]
    versions = ["".join(map(rng.choice, parts)) for _ in range(60)]
    versions.sort(key=functools.cmp_to_key(index.compare))
    for low, high in itertools.combinations(versions, 2):
        assert (index.compare(low, high) < 0 < index.compare(high, low)) != (low == high)


def records(*lines):
    """Each line is `name version`, then fields like `D:a,b`."""
    blocks = [
        f"C:{line}\nP:{name}\nV:{number}\n" + "\n".join(f.replace(",", " ") for f in fields)
        for line in lines
        for name, number, *fields in [line.split()]
    ]
    return index.parse("\n\n".join(blocks))


@pytest.mark.parametrize(
    ("world", "installed", "offered", "expected"),
    [
        ("a", ["a 1"], ["a 2"], "a-1"),
        ("a b", ["a 1"], ["a 2", "b 1 D:a>1"], "a-2 b-1"),
        ("sh", [], ["x 1 p:sh k:5", "y 1 p:sh k:9"], "y-1"),
        ("sh x", [], ["x 1 p:sh", "y 1 p:sh k:9"], "x-1"),
        ("v", [], ["x 3 p:v k:9", "v 1"], "v-1"),
        ("v", [], ["x 3 p:v k:9", "y 1 p:v=1 k:5", "z 1 p:v=1"], "y-1"),
        ("v", [], ["x 3 p:v k:9", "y 1 p:v=3", "v 2"], "y-1"),
        ("v<3", [], ["x 1 p:v k:5", "v 3"], "x-1"),
        ("v", ["x 1 p:v k:5"], ["v 2"], "x-1"),
        ("so:z", [], ["x 9 p:so:z=1 k:9", "y 1 p:so:z=2"], "y-1"),
        (
            "a b",
            [],
            ["a 1", "b 1", "c 1 i:a,b", "d 1 i:c", "e 1 i:a,!b", "f 1 i:a=2"],
            "a-1 b-1 c-1 d-1",
        ),
        ("a b", [], ["a 2 D:!b", "a 1", "b 1"], "a-1 b-1"),
        (
            "v w",
            [],
            ["x 2 p:v=2 D:m=1,n", "y 1 p:v=1", "w 2 D:m=2", "w 1 D:m=2", "m 1", "m 2", "n 1"],
            "m-2 w-2 y-1",
        ),
        ("a", [], ["a 2 X:new", "a 1 x:ignored"], "a-1"),
        ("cmd:a new", ["old 1 p:cmd:a=1"], ["new 1 p:cmd:a=2"], "new-1"),
    ],
)
def test_the_solvers_rules(world, installed, offered, expected):
    chosen = solver.solve(world.split(), records(*installed), records(*offered))
    assert " ".join(f"{record.name}-{record.version}" for record in chosen) == expected


@pytest.mark.parametrize(
    ("world", "offered", "expected"),
    [
        ("gccc", ["gcc 1"], "Did you mean 'gcc'?"),
        ("a", ["a 1 D:b>2", "b 1"], "b>2"),
        ("a", ["a 1 D:v>=2", "x 3 p:v k:9"], "v>=2"),
        ("a b", ["a 1 D:!b", "b 1"], "asks for !b"),
        ("sh", ["x 1 p:sh", "y 1 p:sh"], "name one of its providers: x, y"),
    ],
)
def test_what_cannot_be_solved_says_why(world, offered, expected):
    with pytest.raises(TwinbenchError) as caught:
        solver.solve(world.split(), [], records(*offered))
    assert expected in caught.value.message + caught.value.hint
