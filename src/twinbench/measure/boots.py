"""Starting a guest for a run, and checking that it is the system that the side asks for.

This is the lowest layer of the package: every boot of a run goes through `Booter.boot`. Nothing
here saves a sample. `recording.py` does that for measured boots, while builds, trial runs and
profiles read the steps of their boots themselves.

A *view* is a private overlay of the guest's file system (see guest/views.sh). Views let several
sides share one boot without seeing each other's files.
"""

import contextlib
import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from twinbench.backends.base import Backend, Guest, Upgradable
from twinbench.core import privacy, process
from twinbench.core.errors import TwinbenchError
from twinbench.guest import fingerprint
from twinbench.guest.readings import visible
from twinbench.guest.records import Delay, Repeat, StepResult
from twinbench.guest.script import PATIENCE, SCRATCH, BootJob, Built, KnownFailure
from twinbench.measure.leftovers import Leftovers
from twinbench.measure.script_files import ScriptFiles
from twinbench.measure.testbed import Testbed
from twinbench.model import run_data
from twinbench.model.run_data import Fingerprint
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark, may_write_anywhere
from twinbench.results import comparable
from twinbench.results.run import Run
from twinbench.work.copies import require_stored

QUOTED_LINES = 5  # how many of a step's last lines of output a note to the user shows

# For each step that can be slow to end: what to tell the user, and what they can do about it.
_DELAYS = {
    "prepare": (
        "`prepare` is still running",
        "Start a server with `&` at the end of its line. A build belongs in `build`.",
    ),
    "ready": (
        "`ready` has not succeeded yet",
        "Check that it uses the address and port on which the server listens.",
    ),
}


class Booter:
    """Boots guests for one run, and remembers what each boot has shown for the later ones."""

    def __init__(self, run: Run, testbed: Testbed) -> None:
        self.run, self.testbed = run, testbed
        self.checks = BootChecks(run, testbed)
        self.leftovers = Leftovers(run)
        self._script_files = ScriptFiles(testbed.workspace)
        self._has_views = True  # assumed, until a guest fails to make one
        self._delays_noted: set[str] = set()  # benchmarks' names

    def can_share(self, sides: Sequence[Side]) -> bool:
        """Whether these sides can be in one boot. Several can only if the guest has views."""
        return len(sides) == 1 or self._has_views

    def group_by_boot(self, side: Side, benchmarks: Iterable[Benchmark]) -> list[list[Benchmark]]:
        """Divides the benchmarks into groups that can each run in one boot of the side.

        Usually there is one group. On some backends, a benchmark's `uses` changes the whole guest,
        which would affect the other benchmarks. Each such value of `uses` gets its own group.
        """
        apart = self.testbed.backend(side.backend).boots_apart
        groups: dict[str, list[Benchmark]] = {}
        for item in benchmarks:
            groups.setdefault(item.uses if item.uses in apart else "", []).append(item)
        return list(groups.values())

    def new_job(
        self, sides: Sequence[Side], benchmarks: Sequence[Benchmark], built: Built
    ) -> BootJob:
        """Returns a job with the settings that every kind of boot has. Callers add their own.

        `built` holds the sides' work after its `build` step; see `builds.find_built`.
        """
        return BootJob(
            sides[0],
            benchmarks,
            self._watched_files(),
            partners=sides[1:],
            lone_view=self._needs_lone_view(sides[0]),
            earlier=self.leftovers.earlier(sides, benchmarks),
            built=built,
            script_files=functools.partial(self._script_files.find, built),
        )

    def check_ready(self, job: BootJob) -> Fingerprint:
        """Returns the facts of the installed system, for `boot`. Raises if the job cannot start.

        This is apart from `boot` so that the caller can wait for a quiet host between the two.
        """
        system = self.checks.require_unchanged_system(job.side)
        require_stored(job.archives(), self.testbed.workspace)
        return system

    @contextlib.contextmanager
    def boot(self, job: BootJob, system: Fingerprint) -> Iterator[tuple[Guest, Fingerprint]]:
        """Starts the job in a fresh guest. Yields the guest and its checked fingerprint."""
        with self.testbed.backend(job.side.backend).boot(job) as guest:
            facts = guest.records.fingerprint()
            if job.purpose == "samples":  # the backend may have updated itself as it started
                self.checks.require_unchanged_system(job.side)
            yield guest, self.checks.checked_fingerprint(guest, job.sides, system, facts)

    def run_unmeasured(
        self, side: Side, benchmarks: Sequence[Benchmark], built: Built, deadline: float = math.inf
    ) -> Iterator[StepResult]:
        """Boots the side for a build or a profile, and yields each step as it ends.

        Raises OutOfTimeError at the deadline, which is on the monotonic clock.
        """
        job = dataclasses.replace(
            self.new_job([side], benchmarks, built),
            # A side's own command would replace the scripts that do the building or profiling.
            side=msgspec.structs.replace(side, command=""),
            purpose="unmeasured",
        )
        return (event for event in self._events(job, deadline) if isinstance(event, StepResult))

    def run_trial(
        self,
        side: Side,
        benchmarks: Sequence[Benchmark],
        built: Built,
        known_failures: Mapping[tuple[str, str], KnownFailure],
        deadline: float,
    ) -> Iterator[StepResult | Repeat]:
        """Boots the side for trial runs (see trials.py). It is otherwise like `run_unmeasured`."""
        job = dataclasses.replace(
            self.new_job([side], benchmarks, built),
            purpose="trial",
            # Only in a view can a trial run see every file that a warm-up changes.
            lone_view=self._has_views,
            known_failures=known_failures,
            least_seconds_to_keep_warm_up=self.testbed.backend(
                side.backend
            ).least_seconds_to_keep_warm_up,
        )
        return self._events(job, deadline)

    def _events(self, job: BootJob, deadline: float) -> Iterator[StepResult | Repeat]:
        """Yields what happens in a boot that is not saved with the run."""
        job = dataclasses.replace(job, repeats_earlier_once=True)
        with self.boot(job, self.check_ready(job)) as (guest, _):
            guest.records.cut_off_at(deadline)
            for event in guest.records.steps():
                if isinstance(event, Delay):
                    self.note_delay(event)
                elif isinstance(event, StepResult | Repeat):
                    yield event
        if not guest.records.keeps_sides_apart:
            self.stop_using_views(guest, job.side)
            yield from self._events(dataclasses.replace(job, lone_view=False), deadline)
        elif guest.records.lost:
            raise guest.records.lost

    def stop_using_views(self, guest: Guest, side: Side) -> None:
        """Records that this guest could not make a view, so that no later boot asks for one."""
        self._has_views = False
        cause, workspace = guest.records.why_not_apart, self.testbed.workspace
        text = (
            f"The guest cannot keep the sides' files apart ({cause}), so each side is booted "
            "separately"
        )
        if self.testbed.backend(side.backend).keeps_disk:
            workspace.reporter.note(
                f"{text}. Files that a side leaves outside {SCRATCH} still stay on the guest's "
                "disk."
            )
        else:
            workspace.detail(f"{text}.")

    def note_delay(self, delay: Delay) -> None:
        """Tells the user, once for each benchmark, that its `prepare` or `ready` is taking long.

        The built-in benchmarks get no note, because the Go builds are expected to prepare slowly.
        """
        item = delay.benchmark
        if item.name in self._delays_noted or not may_write_anywhere(item):
            return
        self._delays_noted.add(item.name)
        output = privacy.printable(process.last_lines(visible(delay.output), QUOTED_LINES))
        state, advice = _DELAYS["ready" if delay.step == "ready" else "prepare"]
        self.testbed.workspace.reporter.note(
            f"{item.name}: after {PATIENCE} s, {state}. Its time limit is {item.timeout} s. "
            + (f"Its last output:\n{output}" if output else "It has printed nothing.")
            + f"\n{advice}"
        )

    def _watched_files(self) -> set[str]:
        """The kernel's files that any side sets. Every side records them, so that they compare."""
        every = self.run.plan.sides
        watched = {path for side in every for path in side.kernel_files()}
        watched |= {run_data.parameter_path(word) for side in every for word in side.kernel_args}
        return watched - {""}

    def _needs_lone_view(self, side: Side) -> bool:
        """Whether a side that has a boot to itself must still run in a view.

        It must if other sides of the run share a boot, so that all are measured on the same kind of
        file system. It also must if its files would otherwise reach a later boot. In other cases it
        runs on the plain disk, as the user's programs do every day.
        """
        plan = self.run.plan
        if not (plan.method.isolates_lone_side and self._has_views):
            return False
        others_share = len({one.guest_settings() for one in plan.sides}) < len(plan.sides)
        may_leak = any(map(may_write_anywhere, self.run.suite.benchmarks))
        return others_share or (may_leak and self.testbed.backend(side.backend).keeps_disk)


class BootChecks:
    """Checks that each boot is the side asked for, and the same system as its earlier boots."""

    def __init__(self, run: Run, testbed: Testbed) -> None:
        self._run, self._testbed = run, testbed
        # By backend: the installed system, as this command first saw it.
        self._systems: dict[str, Fingerprint] = {}
        # By side: the facts that its boots have shown, also in earlier commands on this run.
        self._seen: dict[str, Fingerprint] = defaultdict(dict)
        for boot in reversed(run.boots.values()):
            if not boot.invalid:
                self._seen[boot.side] |= boot.fingerprint

    def check_unchanged(self, side: Side, now: Fingerprint) -> None:
        """Raises if a fact differs from the side's earlier boots, and remembers any new facts.

        A side's rounds are analysed together, so they must have the same system and tools.
        """
        before = self._seen[side.name]
        if field := comparable.changed_field(side, before, now):
            raise TwinbenchError(
                f"run {self._run.plan.id} cannot go on: {field} was {before[field]} and is now "
                f"{now[field]}",
                "Start a new run. You can then compare the two.",
            )
        before |= now

    def go_processors(self, side: Side) -> str:
        """The value of GOMAXPROCS on a side that has booted."""
        return side.env.get("GOMAXPROCS") or self._seen[side.name].get("cpu.count", "")

    def require_unchanged_system(self, side: Side) -> Fingerprint:
        """Returns the facts of the host and of the installed backend.

        If they have changed during this command, for example by an automatic update of WSL, it
        marks the run as invalid and raises.
        """
        now = self._testbed.system(side)
        first = self._systems.setdefault(side.backend, now)
        if field := comparable.changed_field(side, first, now):
            reason = f"{field} changed from {first[field]} to {now[field]} during the run"
            self._run.update_plan(invalid=reason)
            backend = self._testbed.backend(side.backend)
            hint = backend.update_hint if isinstance(backend, Upgradable) else "Start a new run."
            raise TwinbenchError(f"{reason}, so the run is marked invalid", hint)
        return now

    def checked_fingerprint(
        self, guest: Guest, sides: Sequence[Side], system: Fingerprint, facts: Fingerprint
    ) -> Fingerprint:
        """Returns the boot's whole fingerprint: the host's `system` with the guest's `facts`.

        Raises unless the guest has the settings that these sides ask for, and matches their earlier
        boots.
        """
        side = sides[0]
        backend = self._testbed.backend(side.backend)
        if loose := [key for key in side.vm if key not in backend.enforces]:
            system = system | {"vm.not_enforced": ", ".join(loose)}
        found = system | facts | guest.facts
        _check_expected(guest, found, backend)
        # A kernel argument that the user typed must show in the guest. But `explain` copies the
        # arguments from one system to another, whose older kernel may not know them.
        hint, is_typed = backend.mismatch_hint, self._run.plan.kind != "explain"
        fingerprint.check_settings(side, found, backend.enforces, hint, require_shown=is_typed)
        for other in self._run.plan.sides if is_typed else ():
            if seen := self._seen[other.name]:
                fingerprint.check_mitigations_differ(side, found, other, seen)
        for one in sides:
            self.check_unchanged(one, found)
        return found


def _check_expected(guest: Guest, found: Fingerprint, backend: Backend) -> None:
    """Raises unless the script runs in the VM that the backend started, on the right kernel."""
    if guest.expected.get("boot.id", found["boot.id"]) != found["boot.id"]:
        raise restart_error(guest)
    release = guest.expected.get("kernel.release")
    if release and not fingerprint.is_release(found["kernel.release"], release):
        message = f"the guest runs kernel {found['kernel.release']}, not the installed {release}"
        raise TwinbenchError(message, backend.mismatch_hint)


def restart_error(guest: Guest) -> TwinbenchError:
    """The error for a guest that another program has restarted while it was in use."""
    message = (
        "the boot id changed: something restarted the guest during a round, so that round does not "
        "count"
    )
    return TwinbenchError(message, guest.restart_hint)
