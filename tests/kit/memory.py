"""A backend with no guest: it answers each benchmark from a function, at once and on any OS."""

import contextlib
import gzip
import io
import time
from collections import Counter
from typing import ClassVar
from unittest import mock

from twinbench import backends
from twinbench.backends import host, host_state
from twinbench.backends.base import Backend, Fields, Guest
from twinbench.guest.records import Pause, StepResult
from twinbench.model.run_data import HostState, Rest, argument_field, parameter_path, sysfs_field

NAME = "memory"
_NOTHING = gzip.compress(b"")  # what every build and profile comes to


class Memory(Backend):
    """Tests get a subclass of their own from the `memory` fixture, and set these attributes."""

    enforces = frozenset({"processors"})
    honours = frozenset({"env", "kernel_args", "sysfs", "sysctl"})
    fields = Fields("Model", "model.version", ("model.version",))

    facts: ClassVar = {"model.version": "1", "kernel.release": "6.6"}
    host = HostState(load=0.0, processors=2, control=0.05, control_kind="k")
    stolen = 0.0
    jobs: ClassVar = []  # every boot so far

    @staticmethod
    def value(side, row):
        """A number, or the text of a failure. It may raise, to stop the run in mid-boot."""
        return float(side.env.get("V", 1))

    @staticmethod
    def usage(side, benchmark):
        return None

    def host_facts(self):
        return {"host.id": "h"}

    def host_state(self):
        return self.host

    def is_due_to_rest(self):
        return True

    def rest(self):
        state = self.host_state(self)
        return Rest(state.load, dict.fromkeys(("copy", "compute"), state.control))

    def system(self, kernel=None):
        return {k: v for k, v in self.facts.items() if k in ("model.version", "kernel.release")}

    def install(self, lock):
        pass

    def shell(self, side, script, works=()):
        raise NotImplementedError

    @contextlib.contextmanager
    def boot(self, job):
        if job.purpose != "trial":  # here a trial finds nothing, and does not count as a boot
            self.jobs.append(job)
        yield Guest(_Records(self, job))


@contextlib.contextmanager
def in_force(kind):
    """Makes this subclass the `memory` backend, and lets it speak for the host too."""
    with (
        mock.patch(f"{__name__}.Memory", kind),
        mock.patch.dict(backends.REGISTRY, {NAME: f"{__name__}:Memory"}),
        mock.patch.object(host, "facts", lambda home: kind.host_facts(kind)),
        mock.patch.object(host_state, "probe", lambda: kind.host_state(kind)),
        mock.patch.object(host_state, "time_controls", lambda: kind.rest(kind)),
    ):
        yield kind


class _Records:
    lost = None
    keeps_sides_apart, why_not_apart = True, ""
    leftovers: ClassVar = {}

    def __init__(self, backend, job):
        self._backend, self._job = backend, job

    def fingerprint(self):
        side, facts = self._job.side, self._backend.facts
        cmdline = " ".join([*facts.get("kernel.cmdline", "").split(), *side.kernel_args])
        return facts | {
            "boot.id": str(len(self._backend.jobs)),
            "cpu.count": str(side.vm.get("processors", 1)),
            "kernel.cmdline": cmdline,
            **{
                argument_field(word): word.partition("=")[2]
                for word in side.kernel_args
                if parameter_path(word) and argument_field(word) not in facts
            },
            **{sysfs_field(path): value for path, value in side.kernel_files().items()},
        }

    def steps(self):
        tasks, taken = self._job.tasks(), Counter()
        for number, order in () if self._job.purpose == "trial" else self._job.sequence():
            item = tasks[number].benchmark
            for index in () if tasks[number].prerequisite_of else order:
                if self._job.pauses_for_controls and self._backend.is_due_to_rest():
                    yield Pause(time.monotonic())
                side = self._job.sides[index]
                values = [self._backend.value(side, m.name) for m in item.metrics()]
                taken[number, index] += 1
                last = taken[number, index] == tasks[number].order.count(index)
                step = StepResult(item, "", 0.0, values, taken[number, index] - 1, last, index)
                usage = self._backend.usage(side, item)
                yield step._replace(usage=usage, attachment=io.BytesIO(_NOTHING))

    def side_facts(self, side):
        return {}

    def stolen(self):
        return self._backend.stolen

    def cut_off_at(self, deadline):
        pass

    def changed_boot(self):
        return False

    def clock_problem(self):
        return ""
