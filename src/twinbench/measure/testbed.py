"""Setting this machine up for a run.

A new run calls `Testbed.resolve` for each side, then `runnable` for its suite, and then takes its
rounds inside `holding`.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from twinbench import backends
from twinbench.backends import host
from twinbench.backends.base import Backend
from twinbench.backends.kernels import Kernels
from twinbench.building import provenance
from twinbench.core import process
from twinbench.core.errors import TwinbenchError
from twinbench.guest import interactive
from twinbench.measure import consent, secret_values
from twinbench.model import suite, work
from twinbench.model.lock import Lock
from twinbench.model.manifest import Manifest, host_arch
from twinbench.model.run_data import Fingerprint
from twinbench.model.sides import Side, SideRequest
from twinbench.model.suite import Benchmark, Selection
from twinbench.store.workspace import Workspace
from twinbench.work.copies import WorkPacker


class Testbed:
    """The backends, kernels and packed work that one command uses on this machine."""

    def __init__(self, workspace: Workspace, manifest: Manifest, arch: str = "") -> None:
        self.workspace = workspace
        self._manifest = manifest
        self._backends: dict[str, Backend] = {}
        release = manifest.base.version if manifest.base.distro == "debian" else "bookworm"
        self.kernels = Kernels(workspace, arch or host_arch(), release)
        self.packer = WorkPacker(workspace)
        # `runnable` keeps these for `holding`, which asks for consent once it has the lock.
        self._new_suite: Sequence[Benchmark] = ()
        self._is_bundled = False

    def backend(self, name: str) -> Backend:
        """Returns the backend with this name. Every call gives the same instance."""
        if name not in self._backends:
            self._backends[name] = backends.named(name)(self.workspace)
        return self._backends[name]

    def system(self, side: Side) -> Fingerprint:
        """The facts about the host and the side's backend that are known without a boot."""
        return host.facts(self.workspace.home) | self.backend(side.backend).system(side.kernel)

    def resolve(self, request: SideRequest) -> Side:
        """Turns what the user asked for into a side that can boot here, or raises.

        It chooses the backend, fetches the kernel, and packs the work. A request with no name is
        named after the installed version of the backend, or else after its kernel.
        """
        name = request.backend or backends.default_name()
        backend = self.backend(name)
        system = backend.system()
        refuse_unhonoured(request, name)
        if request.vm_current and (request.vm or request.kernel or request.kernel_args):
            raise TwinbenchError(
                f"side '{request.name}' sets `vm`, `kernel` or `kernel_args`, but --vm current "
                "means that your own settings stay",
                "Leave out --vm current.",
            )
        version, pinned = system.get(backend.fields.version, ""), dict(request.pinned)
        if "kernel" not in pinned and (wanted := request.kernel or backend.default_kernel):
            pinned |= self.kernels.pin(wanted, request.folder, version)
        if "initrd" not in pinned and request.initrd:
            pinned["initrd"] = self.kernels.pin_file(request.initrd, request.folder)
        kernel = pinned.get("kernel")
        installed = version or system.get("kernel.release") or (kernel and kernel.release)
        side = Side(
            name=request.name or installed or (kernel.name if kernel else name),
            backend=name,
            vm={} if request.vm_current else self._manifest.vm | request.vm,
            vm_defaults=request.defaults_on(name, backend.vm_defaults()),
            vm_current=request.vm_current,
            env=request.variables(),
            secrets=request.secrets,
            kernel_args=request.kernel_args,
            sysfs=request.sysfs,
            sysctl=request.sysctl,
            work=self.packer.work_of(request),
            command=request.command,
            **pinned,
        )
        self.kernels.supply(side)
        return side

    def runnable(
        self, selection: Selection, sides: Sequence[Side], *, is_bundled: bool = False
    ) -> Selection:
        """Returns the suite for a new run, with its work packed.

        A benchmark for which one side has too few processors is left out for all. Unless the run
        comes from a bundle, the suite and the sides are recorded as the user's own.
        """
        count, name = min((self.backend(s.backend).processors(s), s.name) for s in sides)
        kept = tuple(item for item in selection.benchmarks if item.processors <= count)
        for item in selection.benchmarks:
            if item not in kept:
                reason = f"needs {item.processors} processors, and side '{name}' has {count}"
                if not kept:
                    hint = "Raise `vm.processors`, or choose other benchmarks."
                    raise TwinbenchError(f"{item.name} {reason}", hint)
                self.workspace.reporter.note(f"{item.name} is left out: it {reason}.")
        packed = tuple(self.packer.benchmark(item, sides) for item in kept)
        self._new_suite, self._is_bundled = packed, is_bundled
        if not is_bundled:
            provenance.vouch_for_code([*sides, *packed], self.workspace.home)
        return msgspec.structs.replace(selection, benchmarks=packed)

    def admit(self, lock: Lock, sides: Sequence[Side], benchmarks: Sequence[Benchmark]) -> None:
        """Raises unless every secret has its value, and the user gives any consent needed."""
        payload = consent.Payload(lock, [*sides, *benchmarks], self._is_bundled)
        secret_values.require(payload, self.workspace)
        for name in dict.fromkeys(side.backend for side in sides):
            consent.to_run(payload, self.backend(name), self.workspace)

    def install(self, lock: Lock, name: str, *, is_bundled: bool = False) -> Backend:
        """Installs the lock's image in the named backend, after any consent, and returns that."""
        if lock.arch != host_arch():
            raise TwinbenchError(
                f"the image is for {lock.arch}, and this host is {host_arch()}",
                "Lock the manifest for this host: remove its `arch`, and run `twinbench lock "
                "--update`.",
            )
        self.workspace.home.claim()
        self.backend(name).system()
        consent.to_run(consent.Payload(lock, [], is_bundled), self.backend(name), self.workspace)
        self.backend(name).install(lock)
        return self.backend(name)

    def shell(self, lock: Lock, side: Side, benchmarks: Sequence[Benchmark] = ()) -> None:
        """Opens an interactive shell in a guest of the side.

        With benchmarks, the guest is in the state in which the last of them would begin to run.
        """
        for item in benchmarks:
            if item.uses not in ("", suite.CONTAINERS):
                raise TwinbenchError(
                    f"{item.name} uses `{item.uses}`, which is not available in a shell",
                    "Run it with `bench` and the same flags, and read its log.",
                )
        self.packer.use_image(lock)
        side = self.packer.with_dependencies(side)
        benchmarks = [self.packer.benchmark(item, [side]) for item in benchmarks]
        provenance.vouch_for_code([side, *benchmarks], self.workspace.home)
        self.admit(lock, [side], benchmarks)
        backend = self.install(lock, side.backend)
        if side.kernel_files():
            self.workspace.reporter.note("A shell does not set the side's `sysfs` and `sysctl`.")
        script = interactive.for_shell(side, benchmarks)
        with process.ignoring_ctrl_c():  # Ctrl-C is for the guest's shell, and not for us
            backend.shell(side, script, work.archives_of([side, *benchmarks]))

    @contextlib.contextmanager
    def holding(
        self, lock: Lock, sides: Sequence[Side], results: Path | None = None
    ) -> Iterator[None]:
        """Reserves the machine for measuring these sides, with the image installed.

        It keeps other twinbench runs out and the host awake. At the end, each backend puts back any
        settings that it changed.
        """
        for name in dict.fromkeys(side.backend for side in sides):
            self.backend(name).check_folders(results)
        self.admit(lock, sides, self._new_suite)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.workspace.home.measuring())
            stack.enter_context(host.staying_awake())
            for name in dict.fromkeys(side.backend for side in sides):
                own = [side for side in sides if side.backend == name]
                stack.enter_context(self.install(lock, name).session(own))
            yield


def refuse_unhonoured(request: SideRequest, name: str) -> None:
    """Raises if the side has a setting that the named backend cannot apply."""
    keys = ("kernel", "initrd", "kernel_args", "sysfs", "sysctl")
    asked = [key for key in keys if getattr(request, key) or key in request.pinned]

    def refused(kind: type[Backend]) -> list[str]:
        settings = [f"vm.{key}" for key in request.vm if key not in kind.enforces]
        return [key for key in asked if key not in kind.honours] + settings

    if listed := ", ".join(refused(backends.named(name))):
        able = [other for other in backends.REGISTRY if not refused(backends.named(other))]
        raise TwinbenchError(
            f"the {name} backend cannot apply {listed} of side '{request.name}'",
            f"Remove that, or use --backend {' or '.join(able)}." if able else "Remove that.",
        )
