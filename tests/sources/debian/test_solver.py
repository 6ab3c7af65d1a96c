import itertools
import random
import subprocess

import pytest

from twinbench.core.errors import TwinbenchError
from twinbench.sources.debian import index, solver
from twinbench.sources.debian.index import DebianPackage, Relation

ASCENDING = "0.9 1~~ 1~~a 1~ 1 1-1 1-1+b1 1-2 1-10 1a 1+ 1.0~rc1 1.0 1.0-0.1 1.2 1.10 1:0 2:0-1-1"


def test_versions_are_in_dpkgs_order():
    for older, newer in itertools.combinations(ASCENDING.split(), 2):
        assert (index.compare(older, newer), index.compare(newer, older)) == (-1, 1)
    for one, same in [("1.0", "0:1.0"), ("1.0", "1.0-0"), ("1.01", "1.1"), ("1.", "1.0")]:
        assert index.compare(one, same) == 0


@pytest.mark.needs("dpkg")
def test_dpkg_agrees_on_random_versions():
    rng = random.Random(1)

    def part():
        return rng.choice("01") + "".join(rng.choices("019aZ.+~", k=rng.randrange(4)))

    versions = [f"{part()}-{part()}" if rng.random() < 0.5 else part() for _ in range(150)]
    script = "\n".join(
        f"dpkg --compare-versions '{one}' {'lt' if index.compare(one, other) else 'eq'} '{other}'"
        for one, other in itertools.pairwise(sorted(versions, key=index.sort_key))
    )
    subprocess.run(["sh", "-exc", script], check=True)


def package(name, number="1", **fields):
    return DebianPackage({"Package": name, "Version": number, **fields}, "amd64")


class Offers:
    def __init__(self, records):
        self._records = sorted(records, key=lambda r: index.sort_key(r.version), reverse=True)

    def versions(self, name):
        return [record for record in self._records if record.name == name]

    def providers(self, name):
        return [r.name for r in self._records if name in r.provides and r.name != name]


def solve(requests, offered, installed=(), pins=()):
    roots = [Relation(*request.split()) for request in requests]
    return {str(record) for record in solver.solve(roots, Offers(offered), installed, pins)}


def test_an_alternative_that_is_asked_for_or_pinned_beats_the_first():
    offered = [package("a", Depends="x | y"), package("x"), package("y")]
    assert solve(["a"], offered) == {"a 1", "x 1"}
    assert solve(["a", "y"], offered) == {"a 1", "y 1"}
    assert solve(["a"], offered, pins=[package("y", "0.5"), package("z")]) == {"a 1", "y 0.5"}


def test_only_a_provider_with_a_version_meets_a_need_for_one():
    plain = package("plain", Provides="v", Priority="required")
    offered = [plain, package("exact", Provides="v (= 2)"), package("other", Provides="v")]
    assert solve(["a"], [package("a", Depends="v:any"), *offered]) == {"a 1", "plain 1"}
    assert solve(["a"], [package("a", Depends="v (>= 2)"), *offered]) == {"a 1", "exact 1"}


def test_a_package_conflicts_neither_with_itself_nor_with_another_architecture():
    offered = [package("a", Provides="v", Conflicts="v, b:i386", Depends="b"), package("b")]
    assert solve(["a"], offered) == {"a 1", "b 1"}


def test_an_old_version_brings_the_old_versions_that_it_needs():
    offered = [package("dev", n, Depends=f"lib (= {n})") for n in "12"]
    offered += [package("lib", n) for n in "12"] + [package("a", Depends="lib")]
    assert solve(["a", "dev = 1"], offered) == {"a 1", "dev 1", "lib 1"}


def test_a_late_conflict_undoes_its_cause_and_not_the_choices_between():
    free = [package(f"{side}{n}") for n in range(40) for side in "pq"]
    needs = ", ".join(["x | y", *(f"p{n} | q{n}" for n in range(40)), "z"])
    offered = [package("a", Depends=needs), package("x"), package("y"), package("z", Breaks="x")]
    assert solve(["a"], offered + free) == {"a 1", "y 1", "z 1", *(f"p{n} 1" for n in range(40))}


def test_a_base_is_upgraded_as_little_as_possible_and_loses_only_what_it_must():
    installed = [
        package("lib"),
        package("bin", Depends="lib (= 1)"),
        package("idle", Depends="never-installed"),
        package("user", Depends="rival"),
        package("rival"),
    ]
    offered = [package(name, "2") for name in ("lib", "idle", "other")]
    offered += [package("bin", "2", Depends="lib (= 2)"), package("dev", Depends="lib (>= 2)")]
    offered += [package("new", Conflicts="rival"), package("easy", Depends="new | other")]
    rest = {"idle 1", "user 1", "rival 1"}
    assert solve(["dev"], offered, installed) == {"dev 1", "lib 2", "bin 2", *rest}
    assert solve(["easy"], offered, installed) == {"easy 1", "other 2", "lib 1", "bin 1", *rest}
    assert solve(["new"], offered, installed) == {"new 1", "lib 1", "bin 1", "idle 1"}
    with pytest.raises(TwinbenchError, match="new 1 conflicts with rival 1"):
        solve(["new"], offered, [package("rival", Essential="yes")])


def is_sound(chosen):
    return all(
        all(any(r.matches(other) for r in group for other in chosen) for group in record.depends)
        and not any(r.matches(o) for r in record.conflicts for o in chosen if o is not record)
        for record in chosen
    )


def test_a_sound_set_is_found_exactly_when_trying_every_set_finds_one():
    rng, names, outcomes = random.Random(2), "abcde", set()

    def relation():
        return rng.choice(names + "v") + rng.choice(["", "", " (>= 2)", " (<< 2)"])

    def groups(most, width):
        count = rng.randint(0, most)
        return ", ".join(
            " | ".join(relation() for _ in range(rng.randint(1, width))) for _ in range(count)
        )

    for _ in range(200):
        provides = ["", "", "v", "v (= 2)"]
        offered = [
            package(n, v, Depends=groups(3, 2), Breaks=groups(1, 1), Provides=rng.choice(provides))
            for n in names
            for v in "12"
        ]
        options = [Offers(offered).versions(n) + ([] if n in "ab" else [None]) for n in names]
        exists = any(is_sound([*filter(None, picks)]) for picks in itertools.product(*options))
        outcomes.add(exists)
        if exists:
            chosen = solver.solve([Relation("a"), Relation("b")], Offers(offered))
            assert is_sound(chosen)
            assert len({record.name for record in chosen} | {"a", "b"}) == len(chosen)
        else:
            with pytest.raises(TwinbenchError, match="cannot be installed"):
                solver.solve([Relation("a"), Relation("b")], Offers(offered))
    assert outcomes == {True, False}
