"""Whether a boot is the side asked for, and the same system as that side's earlier boots."""

from collections import defaultdict
from collections.abc import Sequence

from twinbench.backends.abilities import Upgradable
from twinbench.backends.base import Backend, Guest
from twinbench.core.errors import TwinbenchError
from twinbench.guest import fingerprint
from twinbench.measure.testbed import Testbed
from twinbench.model.run_data import Fingerprint
from twinbench.model.sides import Side
from twinbench.results import comparable
from twinbench.results.run import Run


class BootChecks:
    def __init__(self, run: Run, testbed: Testbed) -> None:
        self._run, self._testbed = run, testbed
        self._systems: dict[str, Fingerprint] = {}  # as this command first saw each backend
        self._seen: dict[str, Fingerprint] = defaultdict(dict)  # in each side's boots so far
        for boot in reversed(run.boots.values()):
            if not boot.invalid:
                self._seen[boot.side] |= boot.fingerprint

    def check_unchanged(self, side: Side, now: Fingerprint) -> None:
        """A side's rounds must all be of one system and one set of tools."""
        before = self._seen[side.name]
        if field := comparable.changed_field(side, before, now):
            raise TwinbenchError(
                f"run {self._run.plan.id} cannot go on: {field} was {before[field]} and is now "
                f"{now[field]}",
                "Start a new run; `compare` sets the two side by side.",
            )
        before |= now

    def go_processors(self, side: Side) -> str:
        """The value of GOMAXPROCS on a side that has booted."""
        return side.env.get("GOMAXPROCS") or self._seen[side.name].get("cpu.count", "")

    def steady_system(self, side: Side) -> Fingerprint:
        """What is installed now. If that changed under our feet, the run is marked invalid."""
        now = self._testbed.system(side)
        first = self._systems.setdefault(side.backend, now)
        if field := comparable.changed_field(side, first, now):
            reason = f"{field} changed from {first[field]} to {now[field]} in mid-run"
            self._run.update_plan(invalid=reason)
            backend = self._testbed.backend(side.backend)
            hint = backend.update_hint if isinstance(backend, Upgradable) else "Start a new run."
            raise TwinbenchError(f"{reason}, so the run is marked invalid", hint)
        return now

    def checked_fingerprint(
        self, guest: Guest, sides: Sequence[Side], system: Fingerprint, facts: Fingerprint
    ) -> Fingerprint:
        """Raises unless the guest is what these sides ask for, and like their earlier boots."""
        side = sides[0]
        backend = self._testbed.backend(side.backend)
        if loose := [key for key in side.vm if key not in backend.enforces]:
            system = system | {"vm.not_enforced": ", ".join(loose)}
        found = system | facts | guest.facts
        _check_expected(guest, found, backend)
        # `explain` copies the system's own arguments, which an older kernel may not know.
        hint, is_typed = backend.mismatch_hint, self._run.plan.kind != "explain"
        fingerprint.read_back(side, found, backend.enforces, hint, require_shown=is_typed)
        for one in sides:
            self.check_unchanged(one, found)
        return found


def _check_expected(guest: Guest, found: Fingerprint, backend: Backend) -> None:
    if guest.expected.get("boot.id", found["boot.id"]) != found["boot.id"]:
        raise restarted(guest)
    release = guest.expected.get("kernel.release")
    if release and not fingerprint.is_release(found["kernel.release"], release):
        message = f"the guest runs kernel {found['kernel.release']}, not the installed {release}"
        raise TwinbenchError(message, backend.mismatch_hint)


def restarted(guest: Guest) -> TwinbenchError:
    message = "the boot id changed: something restarted the VM in mid-round, so it does not count"
    return TwinbenchError(message, guest.restart_hint)
