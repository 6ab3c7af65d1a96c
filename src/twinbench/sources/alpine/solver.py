"""Choosing packages as `apk add` of apk-tools 3 would.

Whatever is forced is deduced first. Then one open name at a time gets its most preferred
provider, going back on a choice only if it leaves no solution.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from twinbench.core.errors import TwinbenchError, suggest
from twinbench.sources.alpine import index
from twinbench.sources.alpine.index import AlpinePackage, Dependency, dependency

# The search gives up after this many dead ends. A higher limit solves harder cases, but makes the
# user wait longer for an error. Chosen by judgement, not measured.
_MOST_DEAD_ENDS = 500


class _DeadEndError(Exception):
    pass


@dataclass
class _State:
    chosen: dict[str, AlpinePackage] = field(default_factory=dict)
    needs: dict[Dependency, str] = field(default_factory=dict)  # with who asked
    ruled_out: dict[AlpinePackage, str] = field(default_factory=dict)  # with the reason

    def copy(self) -> "_State":
        return _State(dict(self.chosen), dict(self.needs), dict(self.ruled_out))


def solve(
    world: Sequence[str],
    installed: Sequence[AlpinePackage],
    offered: Sequence[AlpinePackage],
    pinned: Sequence[AlpinePackage] = (),
) -> list[AlpinePackage]:
    """Returns every package that the image will hold. `world` lists the requested packages.

    Pinned and installed packages are kept if they still fit.
    """
    return _Solver(installed, offered, pinned).solve([dependency(text) for text in world])


class _Solver:
    def __init__(
        self,
        installed: Sequence[AlpinePackage],
        offered: Sequence[AlpinePackage],
        pinned: Sequence[AlpinePackage],
    ) -> None:
        self._kept = dict.fromkeys(installed, 1) | dict.fromkeys(pinned, 2)
        by_identity: dict[str, AlpinePackage] = {}
        for record in (*installed, *pinned, *offered):
            by_identity.setdefault(record.identity, record)
        self._providers: dict[str, list[AlpinePackage]] = defaultdict(list)
        self._dependents: dict[str, list[AlpinePackage]] = defaultdict(list)
        self._conditional: list[AlpinePackage] = []
        for record in by_identity.values():
            for name in record.provides:
                self._providers[name].append(record)
            for need in record.depends:
                self._dependents[need.name].append(record)
            if record.install_if:
                self._conditional.append(record)

    def solve(self, world: list[Dependency]) -> list[AlpinePackage]:
        self._requested = {need.name for need in world if not need.conflict}
        for name in sorted(self._requested - {n for n, found in self._providers.items() if found}):
            hint = suggest(name, self._providers.keys() - {name})
            raise TwinbenchError(
                f"no package is named or provides '{name}'",
                hint if hint.startswith("Did") else "Check its name, and `base.repositories`.",
            )
        options = [self._start(world)]
        causes: list[str] = []
        while options and len(causes) < _MOST_DEAD_ENDS:
            try:
                state = next(options[-1], None)
                if state is None:
                    options.pop()
                elif choices := self._open_choice(state):
                    options.append(self._branches(state, choices, causes))
                else:
                    return sorted(state.chosen.values(), key=lambda record: record.name)
            except _DeadEndError as error:
                causes.append(str(error))
        raise TwinbenchError(
            f"the packages cannot be installed together: {causes[0]}",
            "Change `packages` in the manifest, or add a repository to `base.repositories`.",
        )

    def _start(self, world: list[Dependency]) -> Iterator[_State]:
        state = _State()
        for name in list(self._dependents):
            if not self._providers.get(name):
                self._recheck_dependents(state, name)
        for need in world:
            self._require(state, need, "the manifest or the base")
        yield state

    def _branches(
        self, state: _State, choices: list[AlpinePackage], causes: list[str]
    ) -> Iterator[_State]:
        for record in choices:
            branch = state.copy() if len(choices) > 1 else state
            try:
                self._choose(branch, record)
            except _DeadEndError as error:
                causes.append(str(error))
            else:
                yield branch

    def _candidates(self, state: _State, need: Dependency) -> list[AlpinePackage]:
        providers = self._providers.get(need.name, ())
        return [r for r in providers if r not in state.ruled_out and need.matches(r)]

    def _rule_out(self, state: _State, record: AlpinePackage, reason: str) -> None:
        if state.chosen.get(record.name) is record:
            raise _DeadEndError(f"{_label(record)} is needed, but {reason}")
        if record not in state.ruled_out:
            state.ruled_out[record] = reason
            for name in record.provides:
                self._recheck_dependents(state, name)

    def _recheck_dependents(self, state: _State, name: str) -> None:
        for record in self._dependents.get(name, ()):
            if record not in state.ruled_out:
                for need in record.depends:
                    if need.name == name and not (need.conflict or self._candidates(state, need)):
                        self._rule_out(state, record, f"it needs {need}, which is not available")

    def _require(
        self, state: _State, need: Dependency, asker: str, own: AlpinePackage | None = None
    ) -> None:
        for record in self._providers.get(need.name, ()):
            if record is not own and need.matches(record) == need.conflict:
                self._rule_out(state, record, f"{asker} asks for {need}")
        if not need.conflict:
            state.needs.setdefault(need, asker)

    def _choose(self, state: _State, record: AlpinePackage) -> None:
        state.chosen[record.name] = record
        for name, provided in record.provides.items():
            for rival in self._providers[name]:
                if rival is not record and (provided or rival.provides[name]):
                    self._rule_out(state, rival, f"{_label(record)} also provides {name}")
        for need in record.depends:
            self._require(state, need, _label(record), record)

    def _is_met(self, state: _State, need: Dependency) -> bool:
        providers = self._providers.get(need.name, ())
        found = any(state.chosen.get(r.name) is r and need.matches(r) for r in providers)
        return found != need.conflict

    def _open_choice(self, state: _State) -> list[AlpinePackage]:
        """Returns the providers to try next, best first, or none if nothing is left to decide."""
        open_needs: list[tuple[Dependency, list[AlpinePackage]]] = []
        stuck = None
        for need, asker in list(state.needs.items()):
            if self._is_met(state, need):
                del state.needs[need]
                continue
            candidates = self._candidates(state, need)
            if not candidates:
                raise _DeadEndError(self._why_not(state, need, asker))
            usable = [record for record in candidates if self._may_stand_in(state, record, need)]
            if len(candidates) == 1 and usable:
                return usable
            if usable:
                open_needs.append((need, usable))
            else:
                names = ", ".join(sorted({record.name for record in candidates}))
                stuck = f"{asker} needs {need}; name one of its providers: {names}"
        if open_needs:
            need, usable = min(open_needs, key=lambda item: self._urgency(*item))
            return self._ranked(usable, need.name)
        triggered = [
            record
            for record in self._conditional
            if record.name not in state.chosen
            and record not in state.ruled_out
            and all(self._is_met(state, condition) for condition in record.install_if)
        ]
        if triggered:
            # A negative condition can be judged only after the others have had their effect.
            first = min(triggered, key=lambda r: any(need.conflict for need in r.install_if))
            return self._ranked([r for r in triggered if r.name == first.name], first.name)
        if stuck:
            raise _DeadEndError(stuck)
        return []

    def _may_stand_in(self, state: _State, record: AlpinePackage, need: Dependency) -> bool:
        """Returns whether apk would choose this package by itself to provide a name.

        If the name has no version, the package must have a provider priority, or be needed anyway.
        """
        if record.provides[need.name] or record.number("k"):
            return True
        return any(other.name == record.name for other in state.needs)

    def _urgency(
        self, need: Dependency, candidates: list[AlpinePackage]
    ) -> tuple[bool, bool, bool]:
        """Returns a sort key for open needs.

        What is not installed yet goes first, since it may force an upgrade of the base's packages.
        """
        return (
            any(record in self._kept for record in candidates),
            all(record.name != need.name for record in candidates),
            need.name in self._requested,
        )

    def _ranked(self, records: list[AlpinePackage], name: str) -> list[AlpinePackage]:
        """Sorts providers as apk 3 does. A name provided without a version ranks below every
        version.
        """

        def preference(one: AlpinePackage, other: AlpinePackage) -> int:
            return (
                self._kept.get(one, 0) - self._kept.get(other, 0)
                or index.compare(one.provides[name], other.provides[name])
                or (index.compare(one.version, other.version) if one.name == other.name else 0)
                or one.number("k") - other.number("k")
            )

        return sorted(records, key=functools.cmp_to_key(preference), reverse=True)

    def _why_not(self, state: _State, need: Dependency, asker: str) -> str:
        providers = self._providers.get(need.name, [])
        reasons = [f"{_label(r)} cannot be used: {state.ruled_out.get(r)}" for r in providers[:4]]
        return "\n    ".join([f"{asker} needs {need}", *(reasons or ["nothing provides it"])])


def _label(record: AlpinePackage) -> str:
    return f"{record.name}-{record.version}"
