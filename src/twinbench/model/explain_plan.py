"""What an `explain` run sets out to answer. It is saved, so that the run can be resumed."""

from typing import Literal

import msgspec

from twinbench.model import FORMAT
from twinbench.model.choice import Choice
from twinbench.model.sides import Side, argument_name

FILE = "question.json"


class Setting(msgspec.Struct, frozen=True):
    name: str
    kind: Literal["kernel", "kernel_args", "sysfs", "sysctl", "vm", "env", "work", "command"]
    key: str = ""

    def switched(self, side: Side, target: Side) -> Side:
        """`side`, with this one setting as `target` has it."""
        if self.kind == "kernel":
            files = {role: getattr(target, role) for role in ("kernel", "initrd", "modules")}
            return msgspec.structs.replace(side, **files)
        if self.kind in ("work", "command"):
            return msgspec.structs.replace(side, **{self.kind: getattr(target, self.kind)})
        if self.kind == "kernel_args":
            kept = [word for word in side.kernel_args if argument_name(word) != self.key]
            added = [word for word in target.kernel_args if argument_name(word) == self.key]
            return msgspec.structs.replace(side, kernel_args=(*kept, *added))
        table = {key: value for key, value in getattr(side, self.kind).items() if key != self.key}
        if self.key in getattr(target, self.kind):
            table[self.key] = getattr(target, self.kind)[self.key]
        return msgspec.structs.replace(side, **{self.kind: table})


class Change(msgspec.Struct, frozen=True):
    """A real difference of the other side from the baseline."""

    benchmark: str
    higher_is_better: bool
    whole: tuple[float, float, float]  # the log of its ratio, the variance, the degrees of freedom


class ExplainPlan(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    baseline: str
    side: str
    changes: list[Change]
    start: Side
    target: Side
    backwards: bool  # the baseline is no longer installed, so we start from the other side
    settings: list[Setting]
    not_switched: list[str]
    choices: tuple[Choice, ...] = ()  # of the runs that it explains, whose files hold any secrets

    def with_first(self, count: int, name: str) -> Side:
        """The starting side, with its first `count` settings switched."""
        side = msgspec.structs.replace(self.start, name=name)
        for setting in self.settings[:count]:
            side = setting.switched(side, self.target)
        return side
