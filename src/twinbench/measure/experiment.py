"""From what the user named to the image, sides and rows that this comes to."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from twinbench import backends
from twinbench.building import build, bundles, environment
from twinbench.core import command_line
from twinbench.core.errors import TwinbenchError
from twinbench.measure import from_flags
from twinbench.model import sides as sides_file
from twinbench.model import suite_file, work
from twinbench.model.lock import Lock
from twinbench.model.options import BenchOptions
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
    options: BenchOptions = msgspec.field(name="choice")  # for the run's record


class Draft:
    """An experiment before its image is built. Most mistakes show here, before the long work."""

    def __init__(self, options: BenchOptions, workspace: Workspace) -> None:
        self.options, self._recorded = options, options.anonymous()
        self.authors_runs: list[Run] = []
        # With a bundle and --git: the user's copies of the author's commits, and the run of those.
        self._commits: list[work.Work] = []
        self._run_of_commits: Run | None = None
        self._build: Callable[[], Lock]
        chosen = from_flags.suite(options) or (
            suite_file.load(options.suite) if options.suite else None
        )
        if options.bundle:
            shared = bundles.receive(Path(options.bundle), workspace)
            if shared.runs and shared.runs[0].plan.kind != "bench":
                raise TwinbenchError(
                    f"{options.bundle} holds a `bisect` run",
                    command_line.suggestion(
                        "For its report, run", "bisect", "--resume", options.bundle
                    ),
                )
            shared = self._with_users_work(shared, workspace, has_own_suite=bool(chosen))
            self.manifest, self.authors_runs = shared.lock.manifest, shared.runs
            self._suite = chosen or shared.suite
            self._build = lambda: build.build_locked(shared.lock, workspace)
        else:
            env = environment.find(options.env or None)
            self.manifest, self._suite = env.in_force(), chosen or env.suite()
            self._build = lambda: build.build(env, workspace)
            has_work = options.work or options.git or options.commits
            if has_work and not chosen and self.manifest.suite == "standard":
                raise TwinbenchError(
                    f"--{'work' if options.work else 'git'} needs something to run there",
                    "Add --command 'make', or a --suite.",
                )
        if self.authors_runs and self.authors_runs[-1].plan.options.same_output and not chosen:
            self._recorded = msgspec.structs.replace(self._recorded, same_output=True)
        self.suite = self._selection(None)
        self.sides = self._authors_sides() or self._typed_sides(workspace)
        from_flags.refuse_placeholders(self.sides, self.suite)
        if options.same_output:
            self._check_same_output(workspace)

    def _with_users_work(
        self, shared: bundles.Shared, workspace: Workspace, *, has_own_suite: bool
    ) -> bundles.Shared:
        """Returns the bundle with the work that --work or --git supplies.

        The report puts the author's ratios beside the user's, so the work must be the author's.
        """
        options = self.options
        authors_work = shared.works() if shared.runs else []
        if has_own_suite and (options.git or options.work):
            if not authors_work:
                return shared
            workspace.reporter.note(
                "This measures your own work in the bundle's image, so the author's results are "
                "not shown beside yours."
            )
            return shared._replace(runs=[])
        if options.git:
            if authors_work:
                subfolder = authors_work[-1].subfolder
                self._commits = from_flags.pack_commits(options, workspace, subfolder)
                self._run_of_commits = bundles.run_of_commits(self._commits, shared.runs)
            return shared
        if options.work and authors_work:  # a folder is checked even where the bundle holds a copy
            shared = shared._replace(lacking=authors_work)
        if not shared.lacking:
            return shared
        self.options = msgspec.structs.replace(options, work=())
        return bundles.with_work(shared, [Path(name) for name in options.work], workspace)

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
            method=self.authors_runs[-1].plan.method if self.authors_runs else Method(),
            options=self._recorded,
        )

    def _selection(self, locked: Lock | None) -> Selection:
        """Without a lock, the modules' packages are not known yet, but every name is."""
        options = self.options
        if self.authors_runs and not (options.suite or options.commands):
            theirs = self.authors_runs[-1].suite
            if theirs.quick or not options.quick:
                chosen = narrow(theirs.benchmarks, options.only)
                return from_flags.with_build(
                    msgspec.structs.replace(theirs, benchmarks=chosen), options
                )
        modules = locked.builds if locked else self.manifest.modules
        selection = self._suite.select(modules, quick=options.quick, only=options.only)
        return from_flags.with_build(selection, options)

    def _typed_sides(self, workspace: Workspace) -> list[SideRequest]:
        options, typed = self.options, [SideRequest(name="")]
        if options.sides:
            typed = sides_file.load(options.sides, backends.REGISTRY)
        if self._repeats_authors_commands():
            raise TwinbenchError(
                "the bundle's sides differ in their command, so it is not clear which to run",
                "Leave out the other flags to repeat them, or add --command.",
            )
        typed = from_flags.sides_from_flags(options, typed, self.suite, workspace, self._commits)
        if options.label and len(typed) > 1:
            raise TwinbenchError("--label names a single side", "Name these in a sides file.")
        return [
            msgspec.structs.replace(
                side,
                name=options.label or side.name,
                backend=side.backend or options.backend or None,
                vm_current=options.vm_current,
            )
            for side in from_flags.with_authors_work(typed, self.authors_runs)
        ]

    def _repeats_authors_commands(self) -> bool:
        theirs = (side.command for run in self.authors_runs[-1:] for side in run.plan.sides)
        return any(theirs) and not (self.options.commands or self.options.suite)

    def _authors_sides(self) -> list[SideRequest]:
        """Those of a bundle's run, unless there is none or the user has asked for others."""
        options = self.options
        has_own_work = (options.work or options.git) and not self._run_of_commits
        named = has_own_work or options.sides or options.vary or options.are_commands_sides
        if named or options.vm_current or not self.authors_runs:
            return []
        run = self._run_of_commits or self.authors_runs[-1]
        theirs, copies = run.plan.sides, {copy.content: copy for copy in self._commits}

        def repeated(side: Side) -> SideRequest:
            used = bundles.work_of_side(run, side)
            is_portable = backends.named(side.backend).default_kernel
            return msgspec.structs.replace(
                side.as_request(self.manifest.vm),
                name=options.label if len(theirs) == 1 else side.name,
                backend=options.backend or (side.backend if is_portable else None),
                work=copies.get(used.content, side.work) if used else side.work,
                command=side.command if self._repeats_authors_commands() else "",
            )

        return [repeated(side) for side in theirs]
