"""From what the user named to the image, sides and rows that this comes to."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from twinbench import backends
from twinbench.building import build, environment, share, shared_work
from twinbench.core import command_line
from twinbench.core.errors import TwinbenchError
from twinbench.measure import flag_sides, own_work
from twinbench.model import sides as sides_file
from twinbench.model import suite_file, work
from twinbench.model.choice import Choice
from twinbench.model.lock import Lock
from twinbench.model.run_data import Method
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Selection, narrow
from twinbench.results.run import Run
from twinbench.store.workspace import Workspace


class Experiment(msgspec.Struct, frozen=True, kw_only=True):
    """What to measure. It is the same on every host, and from the first round to the last."""

    lock: Lock
    suite: Selection
    sides: tuple[SideRequest, ...]
    method: Method
    choice: Choice  # for the run's record


class Draft:
    """An experiment before its image is built. Most mistakes show here, before the long work."""

    def __init__(self, choice: Choice, workspace: Workspace) -> None:
        self.choice, self._recorded = choice, choice.anonymous()
        self.authors_runs: list[Run] = []
        # With a bundle and --git: the user's copies of the author's commits, and the run of those.
        self._commits: list[work.Work] = []
        self._run_of_commits: Run | None = None
        self._build: Callable[[], Lock]
        chosen = own_work.suite(choice) or (suite_file.load(choice.suite) if choice.suite else None)
        if choice.bundle:
            shared = share.receive(Path(choice.bundle), workspace)
            if shared.runs and shared.runs[0].plan.kind != "bench":
                raise TwinbenchError(
                    f"{choice.bundle} holds a `bisect` run",
                    command_line.suggestion(
                        "For its report, run", "bisect", "--resume", choice.bundle
                    ),
                )
            shared = self._with_users_work(shared, workspace, has_own_suite=bool(chosen))
            self.manifest, self.authors_runs = shared.lock.manifest, shared.runs
            self._suite = chosen or shared.suite
            self._build = lambda: build.build_locked(shared.lock, workspace)
        else:
            env = environment.find(choice.env or None)
            self.manifest, self._suite = env.in_force(), chosen or env.suite()
            self._build = lambda: build.build(env, workspace)
            has_work = choice.work or choice.git or choice.commits
            if has_work and not chosen and self.manifest.suite == "standard":
                raise TwinbenchError(
                    f"--{'work' if choice.work else 'git'} needs something to run there",
                    "Add --command 'make', or a --suite.",
                )
        if self.authors_runs and self.authors_runs[-1].plan.choice.same_output and not chosen:
            self._recorded = msgspec.structs.replace(self._recorded, same_output=True)
        self.suite = self._selection(None)
        self.sides = self._authors_sides() or self._typed_sides(workspace)
        own_work.refuse_placeholders(self.sides, self.suite)
        if choice.same_output:
            self._check_same_output(workspace)

    def _with_users_work(
        self, shared: share.Shared, workspace: Workspace, *, has_own_suite: bool
    ) -> share.Shared:
        """Returns the bundle with the work that --work or --git supplies.

        The report puts the author's ratios beside the user's, so the work must be the author's.
        """
        choice = self.choice
        authors_work = shared.works() if shared.runs else []
        if has_own_suite and (choice.git or choice.work):
            if not authors_work:
                return shared
            workspace.reporter.note(
                "This measures your own work in the bundle's image, so the author's results are "
                "not shown beside yours."
            )
            return shared._replace(runs=[])
        if choice.git:
            if authors_work:
                subfolder = authors_work[-1].subfolder
                self._commits = flag_sides.pack_commits(choice, workspace, subfolder)
                self._run_of_commits = shared_work.run_of_commits(self._commits, shared.runs)
            return shared
        if choice.work and authors_work:  # a folder is checked even where the bundle holds a copy
            shared = shared._replace(lacking=authors_work)
        if not shared.lacking:
            return shared
        self.choice = msgspec.structs.replace(choice, work=())
        return share.with_work(shared, [Path(name) for name in choice.work], workspace)

    def _check_same_output(self, workspace: Workspace) -> None:
        if len(self.sides) == 1:
            raise TwinbenchError(
                "--same-output needs several sides",
                "Add some, such as --git HEAD --git . for an edit, or a second --command.",
            )
        printing = [item.name for item in self.suite.benchmarks if not item.is_timed]
        said = f"--same-output cannot check what prints its own measurement: {', '.join(printing)}"
        if len(printing) == len(self.suite.benchmarks):
            raise TwinbenchError(said, "Leave it out, or time a command.")
        if printing:
            workspace.reporter.note(said)

    def built(self) -> Experiment:
        locked = self._build()
        return Experiment(
            lock=locked,
            suite=self._selection(locked),
            sides=tuple(self.sides),
            method=self.authors_runs[-1].plan.method if self.authors_runs else "spread",
            choice=self._recorded,
        )

    def _selection(self, locked: Lock | None) -> Selection:
        """Without a lock, the modules' packages are not known yet, but every name is."""
        choice = self.choice
        if self.authors_runs and not (choice.suite or choice.commands):
            theirs = self.authors_runs[-1].suite
            if theirs.quick or not choice.quick:
                chosen = narrow(theirs.benchmarks, choice.only)
                return own_work.with_build(
                    msgspec.structs.replace(theirs, benchmarks=chosen), choice
                )
        modules = locked.builds if locked else self.manifest.modules
        selection = self._suite.select(modules, quick=choice.quick, only=choice.only)
        return own_work.with_build(selection, choice)

    def _typed_sides(self, workspace: Workspace) -> list[SideRequest]:
        choice, typed = self.choice, [SideRequest(name="")]
        if choice.sides:
            typed = sides_file.load(choice.sides, backends.REGISTRY)
        if self._repeats_authors_commands():
            raise TwinbenchError(
                "the bundle's sides differ in their command, so it is not clear which to run",
                "Leave out the other flags to repeat them, or add --command.",
            )
        typed = flag_sides.of(choice, typed, self.suite, workspace, self._commits)
        if choice.label and len(typed) > 1:
            raise TwinbenchError("--label names a single side", "Name these in a sides file.")
        return [
            msgspec.structs.replace(
                side,
                name=choice.label or side.name,
                backend=side.backend or choice.backend or None,
                vm_current=choice.vm_current,
            )
            for side in own_work.with_authors_work(typed, self.authors_runs)
        ]

    def _repeats_authors_commands(self) -> bool:
        theirs = (side.command for run in self.authors_runs[-1:] for side in run.plan.sides)
        return any(theirs) and not (self.choice.commands or self.choice.suite)

    def _authors_sides(self) -> list[SideRequest]:
        """Those of a bundle's run, unless there is none or the user has asked for others."""
        choice = self.choice
        has_own_work = (choice.work or choice.git) and not self._run_of_commits
        named = has_own_work or choice.sides or choice.vary or choice.are_commands_sides
        if named or choice.vm_current or not self.authors_runs:
            return []
        run = self._run_of_commits or self.authors_runs[-1]
        theirs, copies = run.plan.sides, {copy.content: copy for copy in self._commits}

        def repeated(side: Side) -> SideRequest:
            used = shared_work.work_of_side(run, side)
            is_portable = backends.named(side.backend).default_kernel
            return msgspec.structs.replace(
                side.as_request(self.manifest.vm),
                name=choice.label if len(theirs) == 1 else side.name,
                backend=choice.backend or (side.backend if is_portable else None),
                work=copies.get(used.content, side.work) if used else side.work,
                command=side.command if self._repeats_authors_commands() else "",
            )

        return [repeated(side) for side in theirs]
