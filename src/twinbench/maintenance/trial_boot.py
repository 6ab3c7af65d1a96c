"""`doctor --boot`: builds the image, boots it, and measures one trivial benchmark.

The output is meant to be pasted into a public bug report. So every message passes through
`Anonymiser`, which hides paths, addresses and names.
"""

import contextlib
import platform
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from twinbench import __version__, backends
from twinbench.backends import host
from twinbench.backends.base import Resident
from twinbench.building import build, environment
from twinbench.core import assets, errors
from twinbench.core.errors import TwinbenchError
from twinbench.core.reporter import Advance, Reporter
from twinbench.maintenance import doctor
from twinbench.maintenance.anonymiser import Anonymiser
from twinbench.maintenance.doctor import Finding
from twinbench.measure import sampler
from twinbench.measure.testbed import Testbed
from twinbench.model import vm
from twinbench.model.lock import Lock
from twinbench.model.manifest import Manifest
from twinbench.model.run_data import UNKNOWN, Boot
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark
from twinbench.store.workspace import Workspace

# It writes a file and reads it back, with only what every image has.
_PROBE = Benchmark(
    name="probe", run="echo 42 >probe; busybox cat probe", read="number", unit="n", samples=1
)
# These are not hidden even if they are the environment's name. They reveal nothing, and messages
# use them as ordinary words.
_ORDINARY_NAMES = {"", "env", "alpine", "debian", "ubuntu"}
_IMPORTED_BASES = {"rootfs": "a root file system", "oci": "an OCI image"}
# Only these fields of the fingerprint are shown. Others could identify the machine, such as its id,
# or a disk's id in the kernel's command line.
_HOST_FIELDS = ("host.cpu", "host.power", "host.power_plan", "host.power_mode")
_GUEST_FIELDS = (
    "kernel.release",
    "cpu.count",
    "memory.total",
    "memory.swap",
    "clocksource",
    "scratch.filesystem",
    "cgroup.cpu.max",
    "cgroup.memory.max",
    "libc",
)


def examine(
    workspace: Workspace, env: str | None, backend: str | None, *, yes: bool
) -> list[Finding]:
    """Returns a finding for each stage of the trial. The first stage that fails is the last."""
    return _TrialBoot(workspace, env, backend or backends.default_name(), yes=yes).findings()


class _TrialBoot:
    """One trial, and the private names that it has come across so far."""

    def __init__(self, workspace: Workspace, env: str | None, backend: str, *, yes: bool) -> None:
        self._env, self._backend = env, backend
        self._anonymise = Anonymiser(workspace, [env] if env and assets.is_path(env) else [])
        reporter = _HidingReporter(workspace.reporter, self._hide)
        self._workspace = Workspace(workspace.home, workspace.mirrors, reporter, yes=yes)
        self._names = {Path(env).name.partition(".")[0]} if env else set()
        self._backends_names: Callable[[], set[str]] = set
        self._manifest: Manifest | None = None
        self._found: list[Finding] = []
        self._stage = "environment"
        self._has_private_base = False

    def _hide(self, text: str) -> str:
        if self._has_private_base and self._stage in ("environment", "image"):
            text = _hide_contents(text)
        return self._anonymise(text, (self._names - _ORDINARY_NAMES) | self._backends_names())

    def findings(self) -> list[Finding]:
        try:
            with errors.explaining_os_errors():
                self._run_stages()
        except TwinbenchError as error:
            self._found.append(Finding(self._stage, error.message, error.hint, blocks=True))
        about = f"{__version__}, Python {platform.python_version()}, {host.description()}"
        found = [Finding("twinbench", about)]
        if self._manifest:  # after the boot, so that a restore that is still pending shows
            found += doctor.examine(self._workspace, self._manifest, self._backend)
        return [
            item._replace(message=self._hide(item.message), remedy=self._hide(item.remedy))
            for item in dict.fromkeys((*found, *self._found))
        ]

    @contextlib.contextmanager
    def _timed(self, stage: str) -> Iterator[Callable[[str], None]]:
        """Yields a function that records the stage's success."""
        self._stage, started = stage, time.monotonic()
        yield lambda message: self._found.append(
            Finding(stage, f"{message} ({time.monotonic() - started:.1f} s)")
        )

    def _learn_base(self, env: environment.Environment) -> None:
        """Notes the names to hide if the base is the user's own root file system or OCI image."""
        if env.manifest.base.is_imported:
            self._has_private_base = True
            self._names |= (env.base_address() or env.manifest.base.address()).private_words()

    def _run_stages(self) -> None:
        env = environment.find(self._env)
        self._learn_base(env)
        self._manifest = env.in_force()
        typed = self._manifest.vm
        self._names |= {self._manifest.name, *(str(typed[key]) for key in vm.NAMES if key in typed)}
        if env.built_in:
            self._names.clear()
        self._stage = f"{self._backend} backend"
        testbed = Testbed(self._workspace, self._manifest)
        if isinstance(backend := testbed.backend(self._backend), Resident):
            self._backends_names = backend.private_names
        side = testbed.resolve(SideRequest(name="trial", backend=self._backend))
        with self._timed("image") as passed:
            lock = build.build(env, self._workspace)
            base = self._manifest.base
            kind = _IMPORTED_BASES.get(base.distro, f"{base.distro} {base.version}")
            passed(f"{kind}, {lock.arch}, sha256:{lock.image.sha256[:12]}")
        with contextlib.ExitStack() as machine:
            with self._timed("install") as passed:
                machine.enter_context(testbed.holding(lock, [side]))
                passed("the image is ready to boot")
            with self._timed("boot") as passed:
                boot = self._boot(testbed, lock, side)
                passed("the guest started, ran a command and stopped")
            self._found += _boot_findings(boot, side)
            with self._timed("restore") as passed:
                machine.close()
                passed("the machine is as it was before")

    def _boot(self, testbed: Testbed, lock: Lock, side: Side) -> Boot:
        run = sampler.smoke_test(testbed, lock, side, _PROBE)
        boot = run.boots[max(run.boots)]
        if run.by_round()[side.name, _PROBE.name][1].values != [42]:
            raise TwinbenchError(
                "the guest could not write a file and read it back:\n"
                + run.log_path(boot.number).read_text("utf-8"),
                "Check the free disk space, and that the image has busybox.",
            )
        return boot


def _boot_findings(boot: Boot, side: Side) -> Iterator[Finding]:
    """Yields what the boot recorded about the host, the guest and the settings."""
    found, kind = boot.fingerprint, backends.named(side.backend)

    def listed(fields: tuple[str, ...]) -> str:
        return "; ".join(f"{field} {found.get(field, UNKNOWN)}" for field in fields)

    yield Finding("host", listed(_HOST_FIELDS))
    yield Finding("guest", listed((*_GUEST_FIELDS, *kind.fields.public)))
    not_enforced = found.get("vm.not_enforced", "")
    in_force = side.vm_in_force()
    shown = {key: value for key, value in in_force.items() if key not in not_enforced.split(", ")}
    yield Finding("settings", f"booted with {vm.describe(shown) or 'none'}")
    if not_enforced:
        yield Finding(
            "settings",
            f"not enforced: {not_enforced}",
            "You can still measure. Each run records that these settings had no effect.",
        )
    for note in boot.notes:
        yield Finding("warning", note, "Check that this does not affect what you compare.")
    if boot.clock_problem:
        yield Finding("clock", boot.clock_problem, "Measured times may be wrong by the same share.")


class _HidingReporter(Reporter):
    """Hides private data in notes and progress bars too, since people paste a whole terminal.

    A question keeps its names, because the user needs them to answer it.
    """

    def __init__(self, reporter: Reporter, hide: Callable[[str], str]) -> None:
        self._reporter, self._hide = reporter, hide

    def note(self, message: str) -> None:
        self._reporter.note(self._hide(message))

    @contextlib.contextmanager
    def progress(self, title: str, total: int | None, unit: str = "B") -> Iterator[Advance]:
        with self._reporter.progress(self._hide(title), total, unit) as advance:
            yield advance

    def confirm(self, question: str) -> None:
        self._reporter.confirm(question)


def _hide_contents(text: str) -> str:
    """Masks hashes and file names, which a message about a private base may quote."""
    text = re.sub(r"[0-9a-f]{64}", "<hash>", text)
    text = re.sub(r"(\(\d+\)|but): .*", r"\1: <names>", text)
    return re.sub(r"(?<!\w)'[^'\n]*'", "<name>", text)
