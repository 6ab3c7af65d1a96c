"""Works out the image, sides and benchmarks of a run from the user's options.

A `Draft` does all that needs no image, and `Draft.built` builds the image and returns the
`Experiment`. With --bundle, "the author" is whoever made the bundle. The author's last run is
repeated, except where the user's flags ask for something else.
"""

from collections.abc import Callable
from pathlib import Path

import msgspec

from twinbench import backends
from twinbench.backends import kernels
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
    # As the run stores them: without personal paths, and under the key `choice`.
    options: BenchOptions = msgspec.field(name="choice")


class Draft:
    """An experiment before its image is built, so that most mistakes are refused at once."""

    def __init__(self, options: BenchOptions, workspace: Workspace) -> None:
        self.options, self._recorded = options, options.anonymous()
        self.authors_runs: list[Run] = []
        # With --bundle and --git, these hold the user's copies of the commits, and the author's
        # run that measured the same commits.
        self._commits: list[work.Work] = []
        self._run_of_commits: Run | None = None
        self._build: Callable[[], Lock]
        self._saved_lock: Callable[[], Lock | None]
        chosen = from_flags.suite_from_commands(options) or (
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
            self._saved_lock = lambda: shared.lock
        else:
            env = environment.find(options.env or None)
            self.manifest, self._suite = env.in_force(), chosen or env.suite()
            self._build = lambda: build.build(env, workspace)
            self._saved_lock = env.fresh_lock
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

    def built(self) -> Experiment:
        """Builds the image, and returns the experiment."""
        return self._with_lock(self._build())

    def if_locked(self) -> Experiment | None:
        """Returns the experiment without building anything, or None if it has no lock yet."""
        locked = self._saved_lock()
        return self._with_lock(locked) if locked else None

    def _with_lock(self, locked: Lock) -> Experiment:
        return Experiment(
            lock=locked,
            suite=self._selection(locked),
            sides=tuple(self.sides),
            method=self.authors_runs[-1].plan.method if self.authors_runs else Method(),
            options=self._recorded,
        )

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
        if options.work and authors_work:
            # Check the user's folders against the author's work, even if the bundle has a copy.
            shared = shared._replace(lacking=authors_work)
        if not shared.lacking:
            return shared
        self.options = msgspec.structs.replace(options, work=())
        return bundles.supply_work(shared, [Path(name) for name in options.work], workspace)

    def _check_same_output(self, workspace: Workspace) -> None:
        """Refuses a --same-output that could check nothing, and names what it cannot check."""
        if len(self.sides) == 1:
            raise TwinbenchError(
                "--same-output needs several sides",
                "Add some, such as --git HEAD --git . for an edit, or a second --command.",
            )
        printing = [item.name for item in self.suite.benchmarks if not item.is_timed]
        message = (
            "--same-output cannot check a benchmark that prints its own measurement: "
            f"{', '.join(printing)}"
        )
        if len(printing) == len(self.suite.benchmarks):
            raise TwinbenchError(message, "Leave it out, or time a command.")
        if printing:
            workspace.reporter.note(message)

    def _selection(self, locked: Lock | None) -> Selection:
        """Returns the benchmarks to measure.

        Before the image is built there is no lock, so the Go modules' packages are not known yet.
        The names of all benchmarks are known, which is enough to check --only.
        """
        options = self.options
        if self.authors_runs and not (options.suite or options.commands or options.go_bench):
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
        """Returns the sides that the user's sides file and flags describe."""
        options, typed = self.options, [SideRequest(name="")]
        if options.sides:
            typed = sides_file.load(options.sides, backends.REGISTRY)
        if self._repeats_authors_commands():
            raise TwinbenchError(
                "the bundle's sides differ in their command, so it is not clear which to run",
                "Leave out the other flags to repeat them, or add --command.",
            )
        typed = from_flags.sides_from_flags(options, typed, self.suite, workspace, self._commits)
        if options.wsl_versions:
            typed = _with_wsl_releases(options, typed)
        if options.label and len(typed) > 1:
            raise TwinbenchError(
                "--label can name only a single side, and this run has several",
                "Leave out --label. To name commands, use --name; other sides get their names in a "
                "sides file.",
            )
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
        """Whether the author's sides are commands, and the user has named nothing else to run."""
        theirs = (side.command for run in self.authors_runs[-1:] for side in run.plan.sides)
        return any(theirs) and not (self.options.commands or self.options.suite)

    def _authors_sides(self) -> list[SideRequest]:
        """Returns the sides of the bundle's run, or none if the user has asked for others."""
        options = self.options
        has_own_work = (options.work or options.git) and not self._run_of_commits
        named = has_own_work or options.sides or options.vary or options.are_commands_sides
        if named or options.vm_current or options.wsl_versions or not self.authors_runs:
            return []
        run = self._run_of_commits or self.authors_runs[-1]
        theirs, copies = run.plan.sides, {copy.content: copy for copy in self._commits}

        def repeated(side: Side) -> SideRequest:
            used = bundles.work_of_side(run, side)
            # The author's backend is kept only if it brings its own kernel. Any other would measure
            # the system that is installed here, for which this machine's default backend is right.
            is_portable = backends.named(side.backend).default_kernel
            return msgspec.structs.replace(
                side.as_request(self.manifest.vm),
                name=options.label if len(theirs) == 1 else side.name,
                backend=options.backend or (side.backend if is_portable else None),
                work=copies.get(used.content, side.work) if used else side.work,
                command=side.command if self._repeats_authors_commands() else "",
            )

        return [repeated(side) for side in theirs]


def _with_wsl_releases(options: BenchOptions, typed: list[SideRequest]) -> list[SideRequest]:
    """Returns a side for the kernel of each release that --wsl names, and then the installed one.

    `typed` holds the sides that the other flags give.
    """
    if typed[1:]:
        raise TwinbenchError(
            "--wsl does not go with another flag that makes several sides",
            "Leave one out. A sides file can name a kernel that `keep` has saved: kept:VERSION.",
        )
    installed = msgspec.structs.replace(typed[0], name="")
    names = kernels.release_names(options.wsl_versions)
    return [
        *(msgspec.structs.replace(installed, name=n, kernel=kernels.RELEASE + n) for n in names),
        installed,
    ]
