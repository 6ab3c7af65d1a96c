"""Choosing packages so that every dependency is met and no two conflict.

This is a backtracking search with conflict-directed backjumping. It first tries what apt would
choose, and after a dead end it returns to the latest choice that helped to cause it. So it finds
apt's own set in ordinary cases, and otherwise some other set if there is one.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from twinbench.core.errors import TwinbenchError
from twinbench.sources.debian.index import Alternatives, DebianPackage, Relation

# The search gives up after this many dead ends. A higher limit solves harder cases, but makes the
# user wait longer for an error. Chosen by judgement, not measured.
_MOST_DEAD_ENDS = 20_000
_REASONS_SHOWN = 4
_PRIORITIES = {"required": 4, "important": 3, "standard": 2, "optional": 1}


class _Offers(Protocol):
    def versions(self, name: str) -> Sequence[DebianPackage]:
        """Returns the versions of a package. The one that apt would install comes first."""

    def providers(self, name: str) -> Sequence[str]:
        """The packages that provide a name in some version, in the order of the index."""


class _Goal(NamedTuple):
    """A requirement that one of the alternatives is in the image.

    `owner` is the package that depends on them. A goal without an owner is a request, which only
    the named package can meet, and not one that provides its name.
    """

    alternatives: Alternatives
    owner: DebianPackage | None = None


class _Agenda(NamedTuple):
    """The goals that remain, as a linked list, so that each decision can keep its own cheaply."""

    first: _Goal | str  # a name stands for the dependencies of the package chosen for it
    rest: "_Agenda | None"


@dataclass
class _DeadEnd:
    """Why a branch of the search failed: the choices and requests behind it, and the messages."""

    depths: set[int] = field(default_factory=set)  # of the choices that led to it
    roots: set[str] = field(default_factory=set)
    reasons: list[str] = field(default_factory=list)

    def merge(self, other: "_DeadEnd") -> None:
        self.depths |= other.depths
        self.roots |= other.roots
        self.reasons = list(dict.fromkeys(self.reasons + other.reasons))[:_REASONS_SHOWN]


class _Decision(NamedTuple):
    """One goal, with the packages that have not yet been tried for it."""

    goal: _Goal
    untried: Iterator[DebianPackage]
    rest: _Agenda | None
    failures: _DeadEnd  # of the options that were tried


def solve(
    requests: Sequence[Relation],
    offers: _Offers,
    installed: Sequence[DebianPackage] = (),
    pins: Sequence[DebianPackage] = (),
) -> list[DebianPackage]:
    """Returns every package of the finished image. Each request must name a real package.

    Installed packages stay as they are if they can. Otherwise they are replaced by another version,
    and removed only if that fails too. A pin is preferred where it fits, and stays only if needed.
    """
    preferences = _Preferences(offers, installed, pins)
    requested = {request.name for request in requests}
    staying = {record.name: record for record in installed if record.name not in requested}

    def attempt(without: Sequence[str]) -> list[DebianPackage] | _DeadEnd:
        roots = [*(Relation(name) for name in staying if name not in without), *requests]
        outcome = _BacktrackingSearch(preferences, any_version=False).run(roots)
        if isinstance(outcome, _DeadEnd):
            outcome = _BacktrackingSearch(preferences, any_version=True).run(roots)
        return outcome

    removed: list[str] = []
    while isinstance(outcome := attempt(removed), _DeadEnd):
        in_the_way = [n for n in staying if n in outcome.roots and not staying[n].is_essential]
        if not in_the_way:
            raise TwinbenchError(
                f"these packages cannot be installed: {', '.join(sorted(outcome.roots))}\n"
                + "\n".join(f"    {reason}" for reason in outcome.reasons),
                "Change `packages`, or add the component that has a missing one to `repositories`.",
            )
        removed.append(in_the_way[-1])
    chosen = outcome
    for name in removed[:-1]:  # a later removal may have made an earlier one needless
        fewer = [other for other in removed if other != name]
        if not isinstance(outcome := attempt(fewer), _DeadEnd):
            removed, chosen = fewer, outcome
    return chosen


class _Preferences:
    """Lists the packages that could meet each goal, the best first."""

    def __init__(
        self, offers: _Offers, installed: Sequence[DebianPackage], pins: Sequence[DebianPackage]
    ) -> None:
        self._offers = offers
        self._installed = {*installed}
        self._held: dict[str, list[DebianPackage]] = defaultdict(list)
        self._held_providers: dict[str, list[DebianPackage]] = defaultdict(list)
        for record in (*pins, *installed):
            self._held[record.name].append(record)
            for name in record.provides:
                self._held_providers[name].append(record)
        self._needs: dict[DebianPackage, list[_Goal]] = {}

    def needs(self, record: DebianPackage) -> list[_Goal]:
        """Returns a goal for each dependency of a package.

        For an installed package, dependencies that the base already lacks are ignored.
        """
        if record not in self._needs:
            self._needs[record] = [
                _Goal(group, record)
                for group in record.depends
                if record not in self._installed or any(map(self._base_has, group))
            ]
        return self._needs[record]

    def _base_has(self, relation: Relation) -> bool:
        held = self._held_providers.get(relation.name, ())
        return any(record in self._installed and relation.matches(record) for record in held)

    def options(self, goal: _Goal, any_version: bool) -> list[DebianPackage]:
        found: list[DebianPackage] = []
        for relation in goal.alternatives:
            if goal.owner is None:
                versions = self._versions(relation.name, any_version or bool(relation.operator))
                return [record for record in versions if relation.accepts(record.version)]
            held = (record.name for record in self._held_providers.get(relation.name, ()))
            others = dict.fromkeys([*held, *reversed(self._offers.providers(relation.name))])
            providers = (record for name in others for record in self._versions(name, any_version))
            candidates = self._versions(relation.name, any_version)
            candidates += sorted(providers, key=_importance, reverse=True)
            found += filter(relation.matches, candidates)
        return sorted(dict.fromkeys(found), key=self._novelty)

    def _versions(self, name: str, any_version: bool) -> list[DebianPackage]:
        held = self._held.get(name, [])
        offered = self._offers.versions(name)
        if not any_version:  # as for apt: the newest, unless the base has a newer one
            floors = [Relation(name, ">>", r.version) for r in held if r in self._installed]
            offered = [r for r in offered[:1] if all(floor.accepts(r.version) for floor in floors)]
        return held + [r for r in offered if all(r.version != other.version for other in held)]

    def _novelty(self, record: DebianPackage) -> tuple[bool, bool]:
        return record not in self._held.get(record.name, ()), record.name not in self._held


def _importance(record: DebianPackage) -> tuple[bool, bool, int]:
    is_protected = "yes" in (record.fields.get("Important"), record.fields.get("Protected"))
    return record.is_essential, is_protected, _PRIORITIES.get(record.fields.get("Priority", ""), 0)


class _BacktrackingSearch:
    def __init__(self, preferences: _Preferences, *, any_version: bool) -> None:
        self._preferences = preferences
        self._any_version = any_version
        self._choices: list[_Decision] = []
        self._chosen: list[DebianPackage] = []  # one for each choice; its position is its depth
        self._depth_of: dict[str, int] = {}
        self._providing: dict[str, list[DebianPackage]] = defaultdict(list)
        self._forbidding: dict[str, list[tuple[DebianPackage, Relation]]] = defaultdict(list)

    def run(self, roots: Sequence[Relation]) -> list[DebianPackage] | _DeadEnd:
        """Returns the chosen packages, or the dead end if there is no solution.

        All roots are chosen before any dependency, so that a request decides between alternatives.
        """
        goals = [_Goal((root,)) for root in roots]
        agenda = _before(None, [*goals, *(root.name for root in roots)])
        dead_ends = itertools.count()
        while agenda:
            goal, agenda = agenda
            if isinstance(goal, str):
                record = self._chosen[self._depth_of[goal]]
                agenda = _before(agenda, self._preferences.needs(record))
            elif not self._is_met(goal):
                choice = self._open(goal, agenda)
                while not (taken := self._choose_next(choice)):
                    if not choice.failures.depths:
                        return choice.failures
                    if next(dead_ends) > _MOST_DEAD_ENDS:
                        raise TwinbenchError(
                            f"no set of packages was found in {_MOST_DEAD_ENDS} tries",
                            "Name the alternatives that you want under `packages`.",
                        )
                    choice = self._go_back(choice.failures)
                needs = self._preferences.needs(taken) if choice.goal.owner else []
                agenda = _before(choice.rest, needs)
        return self._chosen

    def _is_met(self, goal: _Goal) -> bool:
        return any(
            relation.matches(record) if goal.owner else _is_itself(relation, record)
            for relation in goal.alternatives
            for record in self._providing.get(relation.name, ())
        )

    def _open(self, goal: _Goal, rest: _Agenda | None) -> _Decision:
        options = self._preferences.options(goal, self._any_version)
        failures = _DeadEnd()
        if goal.owner:
            failures.depths.add(self._depth_of[goal.owner.name])
        else:
            failures.roots.add(goal.alternatives[0].name)
        if not options:
            failures.reasons.append(f"{_describe(goal)}, which the mirror does not have")
        return _Decision(goal, iter(options), rest, failures)

    def _choose_next(self, choice: _Decision) -> DebianPackage | None:
        for record in choice.untried:
            if clash := min(self._clashes(record, choice.goal), default=None):
                choice.failures.merge(_DeadEnd({clash[0]}, set(), [clash[1]]))
                continue
            self._choices.append(choice)
            self._depth_of[record.name] = len(self._chosen)
            self._chosen.append(record)
            for name in record.provides:
                self._providing[name].append(record)
            for relation in record.conflicts:
                self._forbidding[relation.name].append((record, relation))
            return record
        return None

    def _clashes(self, record: DebianPackage, goal: _Goal) -> Iterator[tuple[int, str]]:
        """Yields the depth of each chosen package that rules this one out, and the reason."""
        if (depth := self._depth_of.get(record.name)) is not None:
            yield depth, f"{_describe(goal)}, and not {self._chosen[depth]}"
            return
        for relation in record.conflicts:
            for other in filter(relation.matches, self._providing.get(relation.name, ())):
                yield self._depth_of[other.name], f"{record} conflicts with {other}"
        for name in record.provides:
            for other, relation in self._forbidding.get(name, ()):
                if relation.matches(record):
                    yield self._depth_of[other.name], f"{other} conflicts with {record}"

    def _go_back(self, dead_end: _DeadEnd) -> _Decision:
        """Undoes the latest choice that had a part in the dead end, and all after it."""
        depth = max(dead_end.depths)
        choice = self._choices[depth]
        del self._choices[depth:]
        while len(self._chosen) > depth:
            record = self._chosen.pop()
            del self._depth_of[record.name]
            for name in record.provides:
                self._providing[name].pop()
            for relation in record.conflicts:
                self._forbidding[relation.name].pop()
        dead_end.depths.remove(depth)
        choice.failures.merge(dead_end)
        return choice


def _is_itself(relation: Relation, record: DebianPackage) -> bool:
    return record.name == relation.name and relation.accepts(record.version)


def _describe(goal: _Goal) -> str:
    return f"{goal.owner or 'the image'} needs {' or '.join(map(str, goal.alternatives))}"


def _before(rest: _Agenda | None, items: Sequence[_Goal | str]) -> _Agenda | None:
    """Returns the agenda `rest` with `items` put in front of it."""
    for item in reversed(items):
        rest = _Agenda(item, rest)
    return rest
