"""Reading and writing the folder of a run.

The folder holds the plan (`run.json`), the lock, the suite, the samples (`samples.jsonl`), a record
and a log for each boot, and at most one profile for each side. Samples and logs are only appended
to. Every other file is replaced whole, so a kill never leaves it half written.
"""

import contextlib
import copy
import gzip
import io
import math
import os
import re
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from twinbench import __version__, backends
from twinbench.compat import migration
from twinbench.core import compression, files, limits
from twinbench.core.errors import TwinbenchError, naming_archive, suggest
from twinbench.model import FORMAT, UPGRADE, flags, jsonfile, lock, values
from twinbench.model.lock import Lock
from twinbench.model.run_data import Boot, Plan, Profile, Sample
from twinbench.model.search_plans import BISECT_FILE, EXPLAIN_FILE, ExplainPlan, load_bisect_plan
from twinbench.model.suite import Benchmark, Selection, may_write_anywhere

PLAN = "run.json"
ID_TIME = "%Y%m%d-%H%M%S"  # a run's name starts with its local time, in this format
SAMPLES = "samples.jsonl"


class BootSamples(NamedTuple):
    """What one boot measured for one row."""

    boot: Boot
    samples: list[Sample]

    @property
    def values(self) -> list[float]:
        """The values of the samples that did not fail."""
        return [sample.value for sample in self.samples if sample.value is not None]


@dataclass(frozen=True)
class RoundSamples:
    """What one round measured for one row on one side."""

    by_part: dict[int, BootSamples]  # by `Boot.part`, since a round can take several boots

    @property
    def boot(self) -> Boot:
        """The first of the round's boots."""
        return next(iter(self.by_part.values())).boot

    @property
    def samples(self) -> list[Sample]:
        return [sample for in_boot in self.by_part.values() for sample in in_boot.samples]

    @property
    def values(self) -> list[float]:
        return [value for in_boot in self.by_part.values() for value in in_boot.values]


SamplesByRound = dict[tuple[str, str], dict[int, RoundSamples]]  # by side and row, then by round


@dataclass
class _Index:
    """A run's samples, grouped for quick look-up. `Run.by_round` keeps it up to date."""

    by_round: SamplesByRound = field(default_factory=dict)
    by_boot: dict[tuple[int, str], list[Sample]] = field(default_factory=dict)  # by boot and row
    count: int = 0  # how many of `Run.samples` have been indexed
    last_boot: int = 0


@dataclass
class Run:
    """A run in memory. The methods that add or update data also write it to the folder."""

    folder: Path
    plan: Plan
    lock: Lock
    suite: Selection
    boots: dict[int, Boot] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    damaged_lines: int = 0  # lines of the samples file that could not be read
    # Whether an older release wrote secrets into the files. The loaded data has masks in any case.
    holds_secrets: bool = False
    hidden_rows: frozenset[str] = frozenset()  # the rows that `without` has left out

    _index: _Index = field(default_factory=_Index)

    def by_round(self) -> SamplesByRound:
        """Returns the samples that count, by side and row, and then by round.

        The samples of an invalid boot never count. Unless the method divides rounds, a benchmark's
        samples count only when its last one is saved. Calls are cheap, because each one indexes
        only the samples that are new.
        """
        index = self._index
        for sample in self.samples[index.count :]:
            index.last_boot = max(index.last_boot, sample.boot)
            samples = index.by_boot.setdefault((sample.boot, sample.benchmark), [])
            samples.append(sample)
            boot = self.boots.get(sample.boot)
            counts = len(samples) == 1 if self.plan.method.divides_rounds else sample.last
            if counts and boot and not boot.invalid:
                by_round = index.by_round.setdefault((boot.side, sample.benchmark), {})
                by_part = by_round.setdefault(boot.round, RoundSamples({})).by_part
                by_part.setdefault(boot.part, BootSamples(boot, samples))
        index.count = len(self.samples)
        return index.by_round

    def turns_taken(self, item: Benchmark, number: int) -> float:
        """Returns how many samples of a benchmark every side has in the round with this number.

        The result is infinite if the round must take no more of them: the benchmark has failed, or
        it has run and the method does not divide rounds.
        """
        keys = [(side.name, metric.name) for side in self.plan.sides for metric in item.metrics()]
        rounds = [self.by_round().get(key, {}).get(number, RoundSamples({})) for key in keys]
        parts = set.intersection(*({*in_round.by_part} for in_round in rounds))
        last_samples = [
            [in_round.by_part[part].samples[-1] for in_round in rounds] for part in parts
        ]
        if parts and not self.plan.method.divides_rounds:
            return math.inf
        if any(s.last and s.value is None and not s.absent for part in last_samples for s in part):
            return math.inf
        return sum(min(sample.index + 1 for sample in part) for part in last_samples)

    def leaves_no_files(self, item: Benchmark) -> bool:
        """Whether a boot has seen the benchmark leave no files behind."""
        return any(item.name in boot.left_no_files for boot in self.boots.values())

    def needs_one_boot_a_round(self, item: Benchmark) -> bool:
        """Whether a round's samples of the benchmark must not be divided among several boots.

        A run with an old kernel is compared with a baseline that took them all in one boot. If the
        benchmark leaves files, its later samples met more of them than a short boot would have.
        """
        may_leave_files = may_write_anywhere(item) and not self.leaves_no_files(item)
        return bool(self.plan.old_kernel) and may_leave_files

    def is_of_old_kernel(self, side: str) -> bool:
        """Whether this is the name of the side that boots the run's old kernel."""
        return bool(self.plan.old_kernel and side == self.plan.old_kernel.name)

    def has_results(self) -> bool:
        """Whether a side that the user asked for has any samples that count."""
        return not all(self.is_of_old_kernel(side) for side, _ in self.by_round())

    def benchmarks_by_row(self) -> dict[str, Benchmark]:
        """Returns the benchmark that gives each row, without the hidden rows."""
        return {row: b for row, b in self.suite.by_row().items() if row not in self.hidden_rows}

    def without(self, rows: Iterable[str]) -> "Run":
        """Returns a view of this run that hides these rows. It shares the run's samples."""
        view = copy.copy(self)
        view.hidden_rows = self.hidden_rows.union(rows)
        return view

    def is_copy_of(self, other: "Run") -> bool:
        return (self.plan.id, self.plan.started) == (other.plan.id, other.plan.started)

    def facts(self, name: str) -> list[str]:
        """Returns each distinct value that a fingerprint field had, in the order of the boots.

        The boots of an old kernel are left out.
        """
        own = (boot for boot in self.boots.values() if not self.is_of_old_kernel(boot.side))
        seen = (boot.fingerprint.get(name) for boot in own)
        return list(filter(None, dict.fromkeys(seen)))

    def update_plan(self, **changes: object) -> None:
        self.plan = msgspec.structs.replace(self.plan, **changes)
        stored = msgspec.structs.replace(self.plan, sides=self.plan.own_sides)
        jsonfile.save(self.folder / PLAN, stored)

    def update_suite(self, suite: Selection) -> None:
        if suite != self.suite:
            self.suite = suite
            jsonfile.save(self.folder / "suite.json", suite)

    def next_boot(self) -> int:
        """Returns an unused boot number. A sample can name a boot whose record was lost."""
        self.by_round()
        return max([self._index.last_boot, *self.boots]) + 1

    def save_boot(self, boot: Boot) -> None:
        jsonfile.save(self.folder / "boots" / f"{boot.number:04}.json", boot)
        self.boots[boot.number] = boot
        self._index_boot(boot)

    def _index_boot(self, boot: Boot) -> None:
        """Makes the index refer to the new record of a boot, in place of its earlier one."""
        if boot.invalid:  # its samples no longer count
            self._index = _Index()
        for (side, _), by_round in self._index.by_round.items():
            by_part = (
                by_round[boot.round].by_part if side == boot.side and boot.round in by_round else {}
            )
            if boot.part in by_part and by_part[boot.part].boot.number == boot.number:
                by_part[boot.part] = by_part[boot.part]._replace(boot=boot)

    def log_path(self, boot: int) -> Path:
        return self.folder / "boots" / f"{boot:04}.log"

    def log(self, boot: int, text: str) -> None:
        """Appends text to the log of a boot."""
        with self.log_path(boot).open("ab") as file:
            file.write(text.encode(errors="replace"))

    def add(self, samples: list[Sample]) -> None:
        """Appends samples to the run and to its file. It does not wait for the disk: see `sync`."""
        lines = b"".join(msgspec.json.encode(sample) + b"\n" for sample in samples)
        with (self.folder / SAMPLES).open("a+b") as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # a crash cut the last line short, so start a new one
                    lines = b"\n" + lines
            if file.tell() + len(lines) > limits.RUN_SAMPLES_BYTES:
                raise TwinbenchError(
                    f"{self.folder} has reached the limit of "
                    f"{limits.show(limits.RUN_SAMPLES_BYTES)} of samples",
                    "`compare` reports what it holds. To measure more, start a new run.",
                )
            file.write(lines)
        self.samples += samples

    def sync(self) -> None:
        """Waits until the samples are on disk. Call it between boots, where it slows nothing."""
        with (self.folder / SAMPLES).open("ab") as file:
            os.fsync(file.fileno())

    def check_no_links(self) -> None:
        """Refuses a folder that holds a symbolic link.

        The run may come from somebody else, and a link could make twinbench read or append to a
        file outside it.
        """
        for path in [*self.folder.iterdir(), *self.folder.glob("boots/*")]:
            if path.is_symlink():
                raise TwinbenchError(
                    f"{path} is a symbolic link, which no run holds", "Get a plain copy of the run."
                )


def new_plan(name: str = "", **fields: Any) -> Plan:
    """Returns the plan of a run that starts now. `fields` are further fields of `Plan`."""
    seed = flags.variable("TWINBENCH_SEED", lambda text: values.integer(text, 0, 2**32 - 1))
    fields["seed"] = secrets.randbits(32) if seed is None else seed
    name = name or f"{time.strftime(ID_TIME)}-{files.unique_name()[:4]}"
    return Plan(id=name, started=time.time(), twinbench=__version__, **fields)


def create(
    results: Path, plan: Plan, locked: Lock, suite: Selection, more: dict[str, bytes]
) -> Run:
    """Makes the folder of a new run. `more` holds further files for it, by name.

    The plan is written last, so a folder that was only half made does not count as a run.
    """
    folder = results / plan.id
    make_results_folder(results)
    (folder / "boots").mkdir(parents=True)
    jsonfile.save(folder / "lock.json", locked)
    jsonfile.save(folder / "suite.json", suite)
    for name, content in {SAMPLES: b"", **more}.items():
        files.write_atomically(folder / name, content)
    jsonfile.save(folder / PLAN, plan)
    return Run(folder, plan, locked, suite)


def check_writable(results: Path) -> None:
    """Raises an error if no run could be written to the results folder.

    It does not make the folder, because a new one could count as a change to the user's own files.
    """
    nearest = next(filter(os.path.lexists, (results, *results.parents)), results)
    probe = nearest / f".{files.unique_name()}.partial"
    try:
        probe.write_bytes(b"\n")
    except OSError as error:
        raise TwinbenchError(
            f"cannot write results to {results}: {error.strerror}",
            "Choose another folder with --results.",
        ) from None
    finally:
        if os.path.exists(probe):
            probe.unlink()


def make_results_folder(results: Path) -> None:
    """Makes the results folder, and makes git ignore it. An existing folder is left as it is."""
    with contextlib.suppress(FileExistsError):
        results.mkdir(parents=True)
        # The second file keeps the first out of images and copies of work, which it would change.
        (results / ".gitignore").write_bytes(b"# Made by twinbench.\n*\n")
        (results / ".twinbenchignore").write_bytes(b"# Made by twinbench.\n/.gitignore\n")


def load(folder: Path) -> Run:
    """Reads a run of any release. Damaged lines of samples are skipped and counted."""
    plan = load_plan(folder)
    suite = jsonfile.load(folder / "suite.json", Selection)
    run = Run(folder, plan, lock.load(folder / "lock.json"), suite)
    loaded: dict[str, object] = {PLAN: plan, "suite.json": suite}
    with contextlib.suppress(TwinbenchError, OSError):  # a search reports a damaged plan itself
        loaded |= search_plans(run)
    run.holds_secrets = migration.holds_secrets({folder / name: loaded[name] for name in loaded})
    for path in sorted(folder.glob("boots/[0-9]*.json")):
        boot = jsonfile.load(path, Boot)
        run.boots[boot.number] = migration.masked_boot(boot) if run.holds_secrets else boot
    timed = {row for row, item in suite.by_row().items() if item.is_timed and not item.uses}
    decoder = msgspec.json.Decoder(Sample)
    for line in files.lines(folder / SAMPLES, limits.RUN_SAMPLES_BYTES):
        try:
            sample = decoder.decode(line)
        except (msgspec.MsgspecError, RecursionError, UnicodeError):
            run.damaged_lines += 1
            continue
        if sample.format > FORMAT:
            raise TwinbenchError(f"{folder / SAMPLES} has format {sample.format}", UPGRADE)
        if run.holds_secrets:
            sample = migration.masked_sample(sample)
        is_timed = sample.benchmark in timed
        run.samples.append(
            migration.with_resolution(sample, run.boots.get(sample.boot), is_timed=is_timed)
        )
    return run


def load_plan(folder: Path) -> Plan:
    plan = jsonfile.load(folder / PLAN, Plan)
    for side in plan.sides:
        backends.named(side.backend)  # refuses a backend that this twinbench lacks
    return plan


def search_plans(run: Run) -> dict[str, object]:
    """Returns the plan of an `explain` or `bisect` search by its file name, if the run has one."""
    found: dict[str, object] = {}
    if (question := run.folder / EXPLAIN_FILE).exists():
        found[question.name] = jsonfile.load(question, ExplainPlan)
    if (run.folder / BISECT_FILE).exists():
        found[BISECT_FILE] = load_bisect_plan(run.folder)
    return found


def load_named(names: Sequence[str | Path], results: Path) -> list[Run]:
    """Loads the runs that the user named, each by its path or its name in the results folder."""
    return without_duplicates(load(find(str(name), results)) for name in names)


def find(name: str, results: Path) -> Path:
    """Returns the folder of a run, from its path or from its name in the results folder."""
    for folder in (Path(name), results / name):
        if (folder / PLAN).is_file():
            return folder
    known = [folder.name for folder in folders(results)][-10:]
    raise TwinbenchError(
        f"'{name}' is not a run: no {PLAN} is there or in {results / name}",
        suggest(Path(name).name, known) or "Name a folder that `bench` made.",
    )


def without_duplicates(runs: Iterable[Run]) -> list[Run]:
    """Returns the runs without duplicates. Of two copies, the one with more samples stays."""
    kept: dict[tuple[str, float], Run] = {}
    for run in runs:
        key = run.plan.id, run.plan.started
        if key not in kept or len(run.samples) >= len(kept[key].samples):
            kept[key] = run
    return list(kept.values())


def folders(results: Path) -> list[Path]:
    """Returns the folders of all runs, including those that have samples but lost their plan."""
    measured = (path for path in results.glob(f"*/{SAMPLES}") if path.stat().st_size)
    return sorted({path.parent for path in (*results.glob(f"*/{PLAN}"), *measured)})


def is_run_file(name: str) -> bool:
    """Whether a run's folder may hold a file with this relative path. No other is ever used."""
    records = "|".join(kind.record_suffix for kind in backends.residents())
    pattern = rf"(run|lock|suite)\.json|samples\.jsonl|side-\d+\.({records})|boots/\d+\.(json|log)"
    pattern += r"|profile-\d+\.json\.gz"
    is_search_plan = name in (EXPLAIN_FILE, BISECT_FILE)
    return is_search_plan or bool(re.fullmatch(pattern, name, re.ASCII))


def is_file_of_a_run(path: Path) -> bool:
    """Whether `path` is one of the files of some run."""
    names = [path.relative_to(f).as_posix() for f in path.parents[:2] if (f / PLAN).is_file()]
    return any(map(is_run_file, names))


def latest_start(folder: Path) -> float:
    """Returns the latest time at which a run can have started, even if it cannot be loaded.

    The time comes from its plan, or else from its name, or else from the folder's last change.
    """
    with contextlib.suppress(TwinbenchError):
        return load_plan(folder).started
    with contextlib.suppress(ValueError, OverflowError):
        return time.mktime(time.strptime(folder.name[:15], ID_TIME)) + 1
    return folder.stat().st_mtime


def first_gap(run: Run, prefixes: tuple[str, ...]) -> str | None:
    """Describes the first round or sample that the run should have and lacks. None if complete.

    Only the rows whose names start with one of `prefixes` are checked.
    """
    rows = [row for row in run.benchmarks_by_row() if row.startswith(prefixes)]
    rounds = run.plan.budget.rounds
    for side in run.plan.sides:
        for row in rows:
            by_round = run.by_round().get((side.name, row), {})
            if run.plan.has_full_rounds:
                item = run.suite.by_row()[row]
                is_short = any(run.turns_taken(item, n + 1) < item.samples for n in range(rounds))
            else:  # short rounds need not include every row, so only their number counts
                is_short = len(by_round) < rounds
            if is_short:
                return f"{row} lacks a round on '{side.name}'"
            if any(
                len(in_boot.samples) <= in_boot.samples[-1].index
                for in_round in by_round.values()
                for in_boot in in_round.by_part.values()
            ):
                return f"{row} lacks a sample on '{side.name}'"
    if run.plan.old_kernel and run.plan.old_kernel.is_due:
        return f"the {run.plan.old_kernel.name} has not taken all of its turns"
    return None


# While a side is being profiled, its profile lists each benchmark as missing for this reason. The
# reason is therefore still there if the run is stopped.
INTERRUPTED = "profiling was interrupted"


def profile_path(run: Run, side: str) -> Path:
    number = 1 + [one.name for one in run.plan.all_sides].index(side)
    return run.folder / f"profile-{number}.json.gz"


def is_profile(name: str) -> bool:
    return Path(name).name.startswith("profile-")


def save_profile(run: Run, side: str, profile: Profile) -> None:
    """Writes a side's profile as compressed JSON.

    While it is too large for `load_profile`, the benchmark with the largest stacks is moved from
    `profile.stacks` to `profile.missing`.
    """
    while True:
        text = msgspec.json.encode(profile, order="sorted")
        data = gzip.compress(text, mtime=0)
        fits = len(text) <= limits.PROFILE_BYTES and len(data) <= limits.JSON_BYTES
        if fits or not profile.stacks:
            break
        largest = max(profile.stacks, key=lambda name: sum(map(len, profile.stacks[name])))
        del profile.stacks[largest]
        profile.missing[largest] = "its stacks are too large to store"
    files.write_atomically(profile_path(run, side), data)


def load_profile(run: Run, side: str) -> Profile:
    """Reads a side's profile.

    An absent or damaged file gives a profile with no stacks. That is not an error, because no
    verdict depends on a profile.
    """
    if not (path := profile_path(run, side)).is_file():
        return Profile()
    try:
        data = files.read_capped(path, limits.JSON_BYTES)
        with naming_archive(path.name):
            chunks = compression.gzip_members(io.BytesIO(data), len(data))
            text = b"".join(compression.capped(chunks, limits.PROFILE_BYTES))
        return jsonfile.decode(text, Profile, path.name)
    except TwinbenchError as error:
        return Profile(missing={item.name: error.message for item in run.suite.benchmarks})


def has_interrupted_profile(run: Run) -> bool:
    """Whether the run was stopped while it took profiles that are still wanted."""
    old = run.plan.old_kernel
    sides = run.plan.sides if old and old.problem else run.plan.all_sides
    reasons = (why for side in sides for why in load_profile(run, side.name).missing.values())
    return run.plan.options.profile != "no" and INTERRUPTED in reasons
