"""The first command of a boot: what the VM has become, before anything is measured in it."""

from collections import defaultdict
from typing import NamedTuple

from twinbench.core import privacy
from twinbench.model.run_data import UNKNOWN

_WINDOW_SECONDS = 0.2
_WINDOW_TICKS = 20  # /proc/stat counts hundredths of a second
_QUIET_TICKS = 4
_MOST_WINDOWS = 10

# WSLg and WSL's plug-ins run in the same VM, where the distro cannot see their processes. Their
# load shows in /proc/stat, which is watched until a window is quiet.
SCRIPT = "; ".join(
    (
        "PATH=/usr/bin:/bin",
        "read -r id </proc/sys/kernel/random/boot_id; echo id $id",
        "echo networking $(busybox timeout 5 /bin/wslinfo --networking-mode 2>/dev/null)",
        "read -r release </proc/sys/kernel/osrelease",
        "[ -f /lib/modules/$release/modules.dep ] && echo modules yes",
        "count() { read -r _ u n s _ _ h i _ </proc/stat; busy=$((u + n + s + h + i)); }",
        f"count; for _ in $(busybox seq {_MOST_WINDOWS}); do before=$busy",
        f"busybox sleep {_WINDOW_SECONDS}; count; ticks=$((busy - before))",
        f"[ $ticks -le {_QUIET_TICKS} ] && break; done",
        "echo ticks $ticks",
    )
)


class FirstLook(NamedTuple):
    boot_id: str
    networking: str
    has_modules: bool  # where the running kernel looks for them
    idle_load: float  # how many processors were busy, with nothing of ours running

    @classmethod
    def parse(cls, printed: bytes) -> "FirstLook":
        lines = (line.partition(" ") for line in printed.decode(errors="replace").splitlines())
        found = defaultdict(str, {key: privacy.printable(value) for key, _, value in lines})
        ticks = int(found["ticks"]) if found["ticks"].isdecimal() else 0
        networking = found["networking"] or UNKNOWN
        return cls(found["id"], networking, bool(found["modules"]), ticks / _WINDOW_TICKS)

    def notes(self) -> list[str]:
        """In halves of a processor, so that a report has one such note and not one for a boot."""
        if not (halves := round(self.idle_load * 2)):
            return []
        return [
            f"Before the first row, something else in WSL's VM kept about {halves / 2:g} "
            "processor(s) busy, such as WSLg (`guiApplications: false` turns it off) or a plug-in."
        ]
