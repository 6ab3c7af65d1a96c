"""One boot: its job, and saving its samples as they come."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import msgspec

from twinbench.backends.base import Backend, Guest
from twinbench.core.errors import TwinbenchError
from twinbench.guest.records import Delay, Repeat
from twinbench.guest.script import SCRATCH, Job
from twinbench.guest.task_progress import Step
from twinbench.measure import script_files, spreading
from twinbench.measure.boot_checks import BootChecks, restarted
from twinbench.measure.builds import Builds
from twinbench.measure.following import Course, Follower
from twinbench.measure.host_watch import HostWatch
from twinbench.measure.leftovers import Leftovers
from twinbench.measure.schedule import Visit
from twinbench.measure.testbed import Testbed
from twinbench.measure.trials import Trials
from twinbench.model import run_data, work
from twinbench.model.file_use import may_write_anywhere
from twinbench.model.run_data import Boot
from twinbench.model.sides import Side
from twinbench.model.suite import Benchmark
from twinbench.results.run import Run
from twinbench.sources.work import require_stored

_MOST_SPOILED_IN_A_ROW = 3


class BootRecorder:
    def __init__(
        self, run: Run, testbed: Testbed, on_sample: Callable[[Benchmark], None] = lambda _: None
    ) -> None:
        self._run = run
        self._keeps_sides_apart = True
        self._counted_until = time.monotonic()
        self._testbed = testbed
        self._reporter = testbed.workspace.reporter
        self._checks = BootChecks(run, testbed)
        self._spoiled_in_a_row = 0
        self._watch = HostWatch(self._reporter, run.plan.budget.seconds or 0)
        self._leftovers = Leftovers(run)
        self._builds = Builds(run, testbed.workspace)
        self._scripts: dict[tuple[str, str], Mapping[str, str]] = {}
        self._trials = Trials(run, testbed.workspace)
        self._follower = Follower(run, testbed.workspace, on_sample)

    def count_time_from(self, since: float) -> None:
        self._counted_until = since

    def can_share(self, sides: Sequence[Side]) -> bool:
        """False once a boot has shown that its guest cannot keep sides' files apart."""
        return len(sides) == 1 or self._keeps_sides_apart

    def boot(
        self,
        sides: Sequence[Side],
        visit: Visit,
        benchmarks: Sequence[Benchmark],
        turns: Mapping[str, Sequence[Sequence[int]]],
        deadline: float,
    ) -> bool:
        """Boots the first side, which the others share. Each of them gets a record of the boot.

        Returns False, with nothing measured, if the guest turns out to have no views.
        Raises unless a benchmark ends, well or badly, the deadline passes, or a spoiled boot may
        be repeated.
        """
        run, side = self._run, sides[0]
        backend = self._testbed.backend(side.backend)
        system = self._checks.steady_system(side)
        job = self._job(sides, benchmarks, turns)
        require_stored(job.archives(), self._testbed.workspace)
        host = self._watch.before_boot(interleaved=len(run.plan.sides) > 1)
        started, clock, earlier = time.time(), time.monotonic(), len(run.samples)
        with contextlib.ExitStack() as afterwards, backend.boot(job) as guest:
            records = guest.records
            facts = records.fingerprint()
            self._checks.steady_system(side)
            found = self._checks.checked_fingerprint(guest, sides, system, facts)
            if not records.keeps_sides_apart:
                self._keeps_sides_apart = False
                self._tell_of_no_views(backend, records.why_not_apart)
                return False
            boots = []
            for index, one in enumerate(sides):
                boots.append(
                    Boot(
                        number=run.next_boot(),
                        side=one.name,
                        round=visit.round,
                        part=visit.part,
                        started=started,
                        lead=round(clock - self._counted_until, 3),
                        fingerprint=found | records.side_facts(index),
                        host=host,
                        notes=guest.notes,
                    )
                )
                run.save_boot(boots[-1])
            afterwards.callback(self._discard_if_spoiled, guest, boots)  # after Ctrl-C too
            records.cut_off_at(deadline)
            course = self._follower.follow(
                guest, boots, list(map(self._checks.go_processors, sides))
            )
            self._leftovers.learn(sides, records.leftovers)
        run.sync()
        self._count_spoiled(guest)
        self._counted_until = time.monotonic()
        self._save_ending(guest, boots, self._counted_until - clock, course)
        if guest.spoiled:
            return True
        self._checks.steady_system(side)
        if records.changed_boot():
            raise restarted(guest)
        has_any = any(s.last or run.plan.method == "spread" for s in run.samples[earlier:])
        if not has_any and time.monotonic() < deadline:
            hint = f"Its output is in {run.log_path(boots[0].number)}"
            raise records.lost or TwinbenchError("the guest finished no benchmark", hint)
        if records.lost:
            self._reporter.note(f"{records.lost.message}\n{records.lost.hint}")
        return True

    def build(self, side: Side) -> None:
        self._builds.make(side, self.errand)

    def try_out(self, sides: Sequence[Side], visit: Visit, deadline: float) -> None:
        """Gives the visit's benchmarks their trial runs, which may give them other rows.

        Raises OutOfTimeError at the deadline.
        """
        for side in sides:
            apart = self._testbed.backend(side.backend).boots_apart
            while items := [b for b in self._trials.untried(side) if b.name in visit.turns]:
                kinds = [item.uses if item.uses in apart else "" for item in items]
                items = [item for item, kind in zip(items, kinds, strict=True) if kind == kinds[0]]
                self._testbed.workspace.detail(f"Trial run on {side.name}.")
                events = self._unrecorded(side, items, deadline, "trial")
                self._trials.learn(side, items, events, self._checks.go_processors)
        self._trials.add_rows()

    def errand(
        self, side: Side, benchmarks: Sequence[Benchmark], deadline: float = math.inf
    ) -> Iterator[Step]:
        """The steps of a boot that does unmeasured work, such as a build."""
        events = self._unrecorded(side, benchmarks, deadline, "errand")
        return (event for event in events if isinstance(event, Step))

    def _unrecorded(
        self,
        side: Side,
        benchmarks: Sequence[Benchmark],
        deadline: float,
        purpose: Literal["errand", "trial"],
    ) -> Iterator[Step | Repeat]:
        """What happens in a boot of which nothing is recorded. It is checked like any other."""
        backend, system = self._testbed.backend(side.backend), self._checks.steady_system(side)
        is_trial = purpose == "trial"
        job = Job(
            side if is_trial else msgspec.structs.replace(side, command=""),
            benchmarks,
            self._watched(),
            # Only in a view can a trial see every file that a warm-up changes.
            lone_view=self._keeps_sides_apart if is_trial else self._needs_lone_view(side),
            earlier=self._leftovers.earlier([side], benchmarks),
            repeats_earlier_once=True,
            built=self._builds.kept([side]),
            purpose=purpose,
            known_failures=self._trials.known_failures(),
            keeps_warm_up_from=backend.keeps_warm_up_from,
            script_files=self._script_files,
        )
        require_stored(job.archives(), self._testbed.workspace)
        with backend.boot(job) as guest:
            self._checks.checked_fingerprint(guest, [side], system, guest.records.fingerprint())
            guest.records.cut_off_at(deadline)
            for event in guest.records.steps():
                if isinstance(event, Delay):
                    self._follower.tell_of_delay(event)
                elif isinstance(event, Step | Repeat):
                    yield event
        if not guest.records.keeps_sides_apart:
            self._keeps_sides_apart = False
            self._tell_of_no_views(backend, guest.records.why_not_apart)
            yield from self._unrecorded(side, benchmarks, deadline, purpose)
        elif guest.records.lost:
            raise guest.records.lost

    def _script_files(self, side: Side, item: Benchmark) -> Mapping[str, str]:
        text = "\n".join([item.on(side).run, item.prepare, item.before])
        if (key := (side.name, f"{item.name} {text}")) not in self._scripts:
            used, store = work.used(side, item), self._testbed.workspace.store
            used = self._builds.kept([side]).get((side.name, used), used)
            self._scripts[key] = {}
            if used and store.has(used.sha256):
                self._scripts[key] = script_files.named_in(text, store.path(used.sha256))
        return self._scripts[key]

    def _watched(self) -> set[str]:
        every = self._run.plan.sides
        watched = {path for side in every for path in side.kernel_files()}
        watched |= {run_data.parameter_path(word) for side in every for word in side.kernel_args}
        return watched - {""}

    def _tell_of_no_views(self, backend: Backend, cause: str) -> None:
        said = f"The guest cannot keep sides' files apart ({cause}). Each gets boots of its own"
        if backend.keeps_disk:
            self._reporter.note(f"{said}, but what they leave outside {SCRATCH} stays on its disk.")
        else:
            self._testbed.workspace.detail(f"{said}.")

    def _needs_lone_view(self, side: Side) -> bool:
        """So that its files reach no later boot, or that it is measured like sides that share one.

        Otherwise a side is left on the plain disk, which is what its user has every day.
        """
        plan = self._run.plan
        if plan.method != "spread" or not self._keeps_sides_apart:
            return False
        others_share = len({one.guest_settings() for one in plan.sides}) < len(plan.sides)
        may_leak = any(map(may_write_anywhere, self._run.suite.benchmarks))
        return others_share or (may_leak and self._testbed.backend(side.backend).keeps_disk)

    def _job(
        self,
        sides: Sequence[Side],
        benchmarks: Sequence[Benchmark],
        turns: Mapping[str, Sequence[Sequence[int]]],
    ) -> Job:
        plan, stretches = self._run.plan, []
        if plan.method == "spread":
            counts = {name: len(orders) for name, orders in turns.items()}
            stretches = spreading.stretches(
                benchmarks, counts, lambda b: self._leftovers.keeps_order(sides, benchmarks, b)
            )
        return Job(
            sides[0],
            benchmarks,
            self._watched(),
            partners=sides[1:],
            lone_view=self._needs_lone_view(sides[0]),
            turns={} if plan.method == "whole" else turns,
            repeats_earlier_once=not plan.has_full_rounds and plan.method != "whole",
            stretches=stretches,
            has_rests=plan.method == "spread" and plan.kind == "bench" and len(plan.sides) == 1,
            times_in_hundredths=plan.times_in_hundredths,
            warm_ups=self._trials.warm_ups(sides, benchmarks),
            known_failures=self._trials.known_failures(),
            script_files=self._script_files,
            built=self._builds.kept(sides),
            digests_output=plan.choice.same_output,
            earlier=self._leftovers.earlier(sides, benchmarks),
            surveyed=self._leftovers.to_survey(sides),
        )

    def _count_spoiled(self, guest: Guest) -> None:
        self._spoiled_in_a_row = self._spoiled_in_a_row + 1 if guest.spoiled else 0
        if guest.spoiled and self._spoiled_in_a_row >= _MOST_SPOILED_IN_A_ROW:
            message = f"{self._spoiled_in_a_row} boots in a row did not count"
            raise TwinbenchError(f"{message}: {guest.spoiled.message}", guest.spoiled.hint)

    def _save_ending(
        self, guest: Guest, boots: Sequence[Boot], seconds: float, course: Course
    ) -> None:
        records = guest.records
        restart = "the boot id changed in mid-round" if records.changed_boot() else ""
        for side, boot in enumerate(boots):
            ended = msgspec.structs.replace(
                boot,
                seconds=round(seconds, 3),
                seconds_in_benchmarks=round(course.busy, 3),
                seconds_by_benchmark=course.seconds[side],
                set_up_by_benchmark=course.set_up[side],
                rests=tuple(course.rests),
                left_no_files=tuple(name for name, left in records.leftovers.items() if not left),
                stolen=records.stolen() if guest.counts_stolen_time else None,
                clock_problem=records.clock_problem(),
                invalid=self._run.boots[boot.number].invalid or restart,
            )
            self._run.save_boot(ended)

    def _discard_if_spoiled(self, guest: Guest, boots: Sequence[Boot]) -> None:
        if not (spoiled := guest.spoiled):
            return
        for boot in boots:
            self._run.save_boot(msgspec.structs.replace(boot, invalid=spoiled.message))
            self._reporter.note(
                f"Round {boot.round}, {boot.side} does not count: {spoiled.message}."
            )
        self._reporter.note(spoiled.hint)
