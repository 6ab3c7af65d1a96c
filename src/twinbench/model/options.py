"""Every flag of every command, and the values that the flags of a measurement fill in.

`FLAGS` declares each flag once, with its type, default and help. `BenchOptions` holds what to
measure, and `Limits` how long to measure. Parsing, `--help`, the check of a resumed run and the
command that a report prints all follow from the declarations.

To add a flag to `bench`:

1. Declare it in `FLAGS`. If it changes what is measured, add a field to `BenchOptions`, whose
   default is the value of the flag when it is not given, and name that field in `option=`.
2. Add it to the signatures of `bench` in `tasks/measuring.py` and `api/measuring.py`.

`tests/tasks/test_flags.py` fails if a signature or a field disagrees with the declarations.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from twinbench.core import assets, privacy
from twinbench.core.errors import TwinbenchError
from twinbench.model import flags
from twinbench.model.flags import Flag

# The fewest rounds that give a verdict, and the percentage within which a difference counts as
# none. Both come from a rule of thumb in a public account of measuring a WSL upgrade. More rounds
# or a lower threshold find smaller differences, but take longer.
MIN_ROUNDS = 3
THRESHOLD = 4.0


class BenchOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What to measure, as the user named it. A field that has its default was not given.

    A run stores this, so the names and the order of the fields must stay. The help of a field's
    flag says what it means.
    """

    env: str = ""
    bundle: str = ""
    suite: str = ""
    commands: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # one for each command
    build: str = ""
    before: str = ""
    warmup: int | None = None
    read: str = ""
    only: tuple[str, ...] = ()
    quick: bool = False
    sides: str = ""
    work: tuple[str, ...] = ()
    git: tuple[str, ...] = ()
    vary: tuple[str, ...] = ()
    same_output: bool = False
    commits: str = ""  # the range that `bisect --git` searches
    releases: str = ""  # the range that `bisect --wsl` searches
    backend: str = ""
    label: str = ""
    vm_current: bool = False
    profile: Literal["", "yes", "no"] = ""
    wsl_versions: tuple[str, ...] = ()  # the releases whose kernels `bench --wsl` makes sides
    no_old_kernel: bool = False
    go_bench: tuple[str, ...] = ()
    ignore_failure: bool = False
    all_changes: bool = False

    @property
    def are_commands_sides(self) -> bool:
        """Whether each --command is a side. If other flags name the sides, each is a row."""
        named = self.sides or self.label or self.vary or self.commits or self.releases
        named_by_lists = self.wsl_versions or self.git[1:] or self.work[1:]
        return len(self.commands) > 1 and not (named or named_by_lists)

    @property
    def stops_early_by_default(self) -> bool:
        """Whether the flags are those of a developer who is waiting for the answer.

        By default, such a comparison stops as soon as its rows are settled.
        """
        builds = self.build or self.go_bench
        return bool(self.git or builds or self.commands[1:] or self.vary or self.same_output)

    def anonymous(self) -> "BenchOptions":
        """Returns these options with no path that shows a personal name, as runs get shared."""
        hidden: dict[str, object] = {}
        for _, flag in _stored_flags():
            if flag.holds_path:
                value = getattr(self, flag.option)
                hidden[flag.option] = (
                    _anonymous(value) if isinstance(value, str) else tuple(map(_anonymous, value))
                )
        return msgspec.structs.replace(self, **hidden)

    def amended(self, other: "BenchOptions") -> "BenchOptions":
        """Returns these options, with each field replaced for which `other` has a true value."""
        given = {key: value for key, value in msgspec.structs.asdict(other).items() if value}
        return msgspec.structs.replace(self, **given)

    def includes(self, row: str) -> bool:
        """Whether --only selects the row. Without --only, every row is selected."""
        return row.startswith(self.only or ("",))

    def as_arguments(self) -> list[str]:
        """Returns the flags that give `bench` these options, as the words of a command line."""
        return [
            word
            for name, flag in FLAGS.items()
            if flag.option
            for word in flag.words(name, getattr(self, flag.option))
        ]

    def flags_contradicting(self, began: "BenchOptions") -> list[str]:
        """Returns the flags that must repeat the values of a resumed run, but have other values."""
        unset = BenchOptions()
        return [
            name
            for name, flag in _stored_flags()
            if not flag.may_differ_on_resume
            and getattr(self, flag.option)
            not in (getattr(unset, flag.option), getattr(began, flag.option))
        ]


def _anonymous(name: str) -> str:
    """Returns a path relative to the current folder, or its last part if that shows a name."""
    if not assets.is_path(name):
        return name
    try:
        relative = os.path.relpath(name)
    except ValueError:  # Windows has no relative path to another drive
        return Path(name).name
    shows_name = privacy.hide_names(relative) != relative
    return Path(name).name if shows_name else Path(relative).as_posix()


Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    """How much a run may spend, and when it stops."""

    rounds: Count = MIN_ROUNDS  # every row gets this many
    max_rounds: Count = MIN_ROUNDS  # a row that is not settled gets up to this many
    seconds: Annotated[float, msgspec.Meta(gt=0)] | None = None  # for all rounds together
    threshold: Annotated[float, msgspec.Meta(gt=0, le=100)] = THRESHOLD
    finishes_rounds: bool = False  # every row gets its `rounds`, even after the time is over


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """The parts of a budget that the user has given."""

    rounds: int | None = None
    max_rounds: int | None = None
    seconds: float | None = None
    threshold: float | None = None

    def with_defaults(self, usual: Budget) -> Budget:
        """Returns the budget that has these limits, and those of `usual` where none was given."""
        rounds = self.rounds or usual.rounds
        if self.max_rounds and self.max_rounds < rounds:
            raise TwinbenchError(
                f"--max-rounds {self.max_rounds} is less than the {rounds} rounds asked for",
                "Raise it, or leave it out.",
            )
        return Budget(
            rounds=rounds,
            max_rounds=self.max_rounds or max(rounds, usual.max_rounds),
            seconds=self.seconds or usual.seconds,
            threshold=self.threshold or usual.threshold,
            finishes_rounds=usual.finishes_rounds,
        )


def flags_for(command: str) -> dict[str, Flag]:
    """Returns the declarations that hold for a command. Its signature says which flags it has."""
    return FLAGS | OWN_FLAGS.get(command, {})


def _stored_flags() -> Iterator[tuple[str, Flag]]:
    """Yields the name and the declaration of each flag that fills a field of BenchOptions."""
    for table in (*OWN_FLAGS.values(), FLAGS):
        yield from ((name, flag) for name, flag in table.items() if flag.option)


# The flags of `bench`, and those that several commands share. A printed command has this order.
FLAGS = dict(
    env=Flag(
        flags.NAME,
        "The environment: a name such as debian, a manifest or a lock (default: alpine).",
        help_in={
            "doctor": "The environment whose mirrors to try, and whose image to boot "
            "(default: alpine)."
        },
        option="env",
        holds_path=True,
        may_differ_on_resume=True,
    ),
    bundle=Flag(
        flags.NAME,
        "Take the lock and every input from this bundle.",
        option="bundle",
        holds_path=True,
        may_differ_on_resume=True,
    ),
    sides=Flag(
        flags.NAME,
        "The name or path of a file that lists the sides to compare (default: one side, the "
        "installed system).",
        help_in={
            "bisect": "A sides file's name or path. Its sides are in order, the oldest first."
        },
        option="sides",
        holds_path=True,
        may_differ_on_resume=True,
    ),
    suite=Flag(
        flags.NAME,
        "The name or path of a file that lists the benchmarks (default: the environment's suite).",
        option="suite",
        holds_path=True,
        may_differ_on_resume=True,
    ),
    # This layer does not know the backends. The commands fill in the help, and check the name.
    backend=Flag(
        flags.TEXT,
        "{backends}",
        help_in={
            "build-env": "Also make the image bootable for this backend "
            "(on Windows, it is by default)."
        },
        option="backend",
        may_differ_on_resume=True,
    ),
    label=Flag(
        flags.LABEL,
        "What to call the side, if the run has only one (default: the WSL version, or the kernel "
        "release).",
        option="label",
        may_differ_on_resume=True,
    ),
    only=Flag(
        flags.PREFIXES,
        "Only benchmarks whose names start with this. Repeat it, or use commas.",
        help_in={
            "shell": (
                "Prepare this benchmark, and open the shell where it would run. If you name "
                "several, the earlier ones run first."
            )
        },
        option="only",
        may_differ_on_resume=True,
    ),
    vm=Flag(
        flags.CURRENT,
        "'current' keeps your own VM settings instead of the environment's.",
        option="vm_current",
        may_differ_on_resume=True,
    ),
    work=Flag(
        flags.FOLDERS,
        "Run in a fresh copy of this folder. Repeat it to compare folders.",
        help_in={"shell": "Open in a fresh copy of this folder."},
        option="work",
        holds_path=True,
        may_differ_on_resume=True,
    ),
    git=Flag(
        flags.NAMES,
        "A commit to measure, or '.' for the working tree. Repeat it to compare them.",
        option="git",
    ),
    wsl=Flag(
        flags.NAMES,
        "Compare the kernel of this WSL release, such as 2.6.3, with the installed one. Repeat it "
        "for more.",
        option="wsl_versions",
    ),
    no_old_kernel=Flag(
        flags.SWITCH,
        "After a WSL upgrade, measure only the installed system, and not the old kernel too.",
        option="no_old_kernel",
        may_differ_on_resume=True,
    ),
    vary=Flag(
        flags.NAMES,
        "Compare the values of a variable or a `vm` setting, such as GOGC=50,100 or "
        "processors=1,2. Repeat it for every combination.",
        option="vary",
    ),
    build=Flag(
        flags.SCRIPT,
        "An untimed command, such as make, that runs once in each side's copy of --work or --git.",
        option="build",
    ),
    command=Flag(
        flags.SCRIPTS,
        "Instead of a suite: time this shell command. Repeat it to compare several.",
        option="commands",
    ),
    name=Flag(flags.LABELS, "What to call each --command, in the same order.", option="names"),
    before=Flag(
        flags.SCRIPT,
        "An untimed command before each sample of --command, such as 'make clean'.",
        help_in={"shell": "Run this first, as `bench` does before each sample of --command."},
        option="before",
    ),
    read=Flag(
        flags.GUEST_FILE,
        "If --command runs a benchmark tool, the file to which it writes its results. These are "
        "compared instead of the command's time.",
        option="read",
    ),
    go_bench=Flag(
        flags.NAMES,
        "Instead of a suite: the Go benchmarks of these packages, such as './...'. Repeat it for "
        "more.",
        option="go_bench",
    ),
    ignore_failure=Flag(
        flags.SWITCH,
        "Accept any exit status of --command. A missing program or a signal still counts as a "
        "failure.",
        option="ignore_failure",
    ),
    warmup=Flag(
        flags.integer(0, 1000),
        "Untimed runs before a side's samples (default: 1 for your own benchmarks). Give 0 to time "
        "cold starts.",
        option="warmup",
    ),
    quick=Flag(
        flags.SWITCH,
        "Give each benchmark less work, to check quickly that everything runs.",
        help_in={
            "bisect": (
                "Give each benchmark less work, which allows many more rounds in the same time."
            ),
            "shell": "Prepare the benchmark at its quick sizes.",
        },
        option="quick",
        may_differ_on_resume=True,
    ),
    profile=Flag(
        flags.YES,
        "Profile every benchmark on each side afterwards, to name the functions that changed.",
        option="profile",
        may_differ_on_resume=True,
    ),
    no_profile=Flag(
        flags.NO,
        "Take no profile. By default, a run with one side is profiled, which adds about a tenth to "
        "its time.",
        option="profile",
        may_differ_on_resume=True,
    ),
    same_output=Flag(
        flags.SWITCH,
        "Fail a side whose standard output differs from the baseline's.",
        option="same_output",
    ),
    rounds=Flag(
        flags.rounds(least=1),
        "Passes through the suite on each side (default: 3, the fewest that give a verdict).",
        limit="rounds",
    ),
    max_rounds=Flag(
        flags.rounds(least=1),
        "Go on up to this many rounds, with the benchmarks that are still unsure.",
        help_in={"bisect": "The most rounds in each step (default: 1000)."},
        limit="max_rounds",
    ),
    time=Flag(
        flags.DURATION,
        "Instead of --rounds: measure until every benchmark has a verdict, for at most this long, "
        "such as 5m.",
        help_in=dict.fromkeys(
            ["explain", "bisect"],
            "The most time for all steps (default: 10m for each benchmark in each step).",
        ),
        limit="seconds",
    ),
    threshold=Flag(
        flags.PERCENTAGE,
        "Differences within this percentage count as none (default: 4).",
        limit="threshold",
    ),
    fail_on=Flag(
        flags.one_of("slower", "maybe-slower"),
        "With 'slower', exit with status 3 if a benchmark is slower than the baseline. With "
        "'maybe-slower', also if one might be.",
    ),
    results=Flag(flags.FOLDER, "The folder of runs (default: results).", default="results"),
    resume=Flag(
        flags.NAME,
        "Finish an interrupted run: this one, or without a value the latest.",
        help_in={
            "bisect": "Finish this run, or give the report of a finished run or of a bundle of one."
        },
    ),
    run=Flag(
        flags.NAMES,
        "A run's folder or name; repeat it for more. Default: the latest run, and the earlier ones "
        "that can be compared with it.",
        help_in={
            "explain": "A two-sided run; or give it twice, for a before run and an after run.",
            "bundle": "Add this run, with its suite, sides and results. Repeat it for a before "
            "and an after.",
        },
        keyword="runs",
    ),
    side=Flag(flags.TEXT, "The side to use, from the file that --sides names."),
    hosts=Flag(
        flags.once(flags.NAMES),
        "Measure on these SSH hosts at once: a,b,c or a file with one on each line.",
        help_in={"doctor": "Check these SSH hosts instead, for `bench --hosts`: a,b,c or a file."},
    ),
    format=Flag(
        flags.TEXT,
        "text, markdown, html or json (default: by --output's name, or text).",
        help_in={
            "compare": "text, markdown, html, json, csv, benchstat or folded (default: by "
            "--output's name, or text).",
            "list": "text or json (default: text).",
        },
    ),
    output=Flag(
        flags.NAME,
        "Write to this file instead of standard output.",
        help_in={
            "build-env": "Also copy the image to this file: a tar, or gzip if the name ends in "
            ".wsl.",
            "bundle": "The file to write.",
        },
    ),
    offline=Flag(
        flags.SWITCH,
        "Download nothing, and fail if something is missing.",
        help_in={"doctor": "Do not check the mirrors."},
    ),
    mirror=Flag(
        flags.NAMES,
        "Download from another place: NAME=URL or NAME=FOLDER. NAME is alpine, go, goproxy, "
        "debian, ubuntu, rootfs, oci, wsl, wsl-releases, debian-security, debian-snapshot or "
        "ubuntu-snapshot.",
    ),
    yes=Flag(
        flags.SWITCH,
        "Answer yes to every question. That lets twinbench give a stranger's image or suite your "
        "secrets, a shared folder or TCP. On WSL, it also lets twinbench run them, and stop your "
        "other distros.",
        help_in={"clean": "Do not ask."},
    ),
    verbose=Flag(flags.SWITCH, "Also print the commands, the setup and each round."),
)

_ROUNDS_IN_A_STEP = Flag(
    flags.rounds(least=MIN_ROUNDS), "The fewest rounds in each step (default: 3).", limit="rounds"
)

# By command: the flags that only it has, and those that have another type there than in FLAGS.
OWN_FLAGS = {
    "init": dict(
        name=Flag(
            flags.TEXT, "What to call the three files (default: mine). `init NAME` does the same."
        ),
    ),
    "lock": dict(
        update=Flag(
            flags.SWITCH, "Choose the newest versions, instead of keeping those in the lock."
        ),
    ),
    "compare": dict(
        samples=Flag(
            flags.NAMES,
            "A file or folder of samples: CSV, or another tool's results. Repeat it for more.",
        ),
        force=Flag(
            flags.SWITCH,
            "Compare even if the images, suites or tools differ. The report then begins with a "
            "warning.",
        ),
        baseline=Flag(
            flags.TEXT,
            "The side with which the others are compared (default: the first). To compare hosts, "
            "name a side of one host.",
        ),
        bundle=Flag(
            flags.NAMES,
            "Read the runs in this bundle, without building or running anything. Repeat it for "
            "more.",
        ),
    ),
    "explain": dict(rounds=_ROUNDS_IN_A_STEP),
    "bisect": dict(
        wsl=Flag(
            flags.RELEASE_RANGE,
            "Instead of --sides: the kernels of a range of WSL's releases, such as 2.4.12..3.0.1.",
            option="releases",
        ),
        git=Flag(
            flags.COMMIT_RANGE,
            "Instead of --sides: the commits of a range, such as v1.0..HEAD.",
            option="commits",
        ),
        all=Flag(
            flags.SWITCH,
            "Find every change in the range, also one that a later step undoes.",
            option="all_changes",
        ),
        rounds=_ROUNDS_IN_A_STEP,
    ),
    "keep": dict(
        version=Flag(
            flags.TEXT, "A WSL release to download and unpack (default: the installed one)."
        ),
    ),
    "bundle": dict(
        results_only=Flag(
            flags.SWITCH, "Include only the runs. That makes a small file for `compare --bundle`."
        ),
        with_work=Flag(
            flags.SWITCH,
            "Include the files of --work or --git. This is refused if they hold secrets, or files "
            "that git ignores.",
        ),
        with_secrets=Flag(
            flags.SWITCH,
            "Go on even if the base or the manifest's files hold keys, logins or passwords.",
        ),
    ),
    "diff": dict(
        old=Flag(flags.NAME, "The earlier lock."),
        new=Flag(flags.NAME, "The later lock."),
    ),
    "doctor": dict(
        boot=Flag(
            flags.SWITCH, "Also boot the image once, and leave personal data out of the report."
        ),
    ),
    "shell": dict(
        git=Flag(
            flags.once(flags.NAMES),
            "Open in a copy of this commit, or of the working tree with '.'.",
            option="git",
        ),
        command=Flag(
            flags.once(flags.SCRIPTS),
            "Instead of a suite: the command to try by hand.",
            option="commands",
        ),
    ),
    "clean": dict(
        all=Flag(
            flags.SWITCH,
            "Also remove downloads and kept WSL versions. The mirrors may no longer have them.",
        ),
        unused=Flag(
            flags.SWITCH,
            "Remove only what no lock or run below this folder uses: images, copies of your files, "
            "and records of --hosts.",
        ),
    ),
    "test": dict(slow=Flag(flags.SWITCH, "Also build real images and boot real kernels.")),
}
