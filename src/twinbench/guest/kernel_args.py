"""Whether a `sysctl.*` or module argument took effect. The kernel ignores a bad one, and boots."""

import contextlib
import os
import re
from collections.abc import Iterator

from twinbench.model import cmdline, run_data
from twinbench.model.run_data import SYSFS_FIELDS, UNKNOWN, Fingerprint
from twinbench.model.sides import Side, argument_name

_VARIABLE = "TWINBENCH_UNCHECKED_ARGS"
# These look like a module's arguments, but have no file under /sys/module.
_NEVER_SHOWN = re.compile(
    r"(random|iommu|kasan|arm64|kvm_arm|modprobe|systemd|udev|rd)\..+"
    r"|.+\.(dyndbg|async_probe)|libata\.force"
)
_LEFT_TO_THE_KERNEL = ("auto", "-1")  # it then shows what it chose
_SWITCH = {"y": "1", "yes": "1", "on": "1", "n": "0", "no": "0", "off": "0"}


def mismatches(side: Side, found: Fingerprint, *, require_shown: bool) -> Iterator[str]:
    """Without `require_shown`, a module argument passes if the guest does not show its value."""
    unchecked = [argument_name(name) for name in os.environ.get(_VARIABLE, "").split(",")]
    for name, argument in {argument_name(word): word for word in side.kernel_args}.items():
        path = run_data.parameter_path(argument)
        if not path or path in side.kernel_files() or name in unchecked:
            continue
        asked = cmdline.value(argument) if "=" in argument else "1"
        shown = found.get(run_data.argument_field(argument), UNKNOWN)
        if shown == UNKNOWN:
            is_expected = name.startswith("sysctl.") or path in SYSFS_FIELDS or require_shown
            if asked and is_expected and not _NEVER_SHOWN.fullmatch(name):
                yield (
                    f"asked for {argument}, the guest has no {path} (check the spelling, and that "
                    f"the module is loaded; for a parameter with no file, set {_VARIABLE}={name})"
                )
        elif not agree(asked, shown) and not (
            asked in _LEFT_TO_THE_KERNEL and path.startswith("/sys/")
        ):
            # Older WSL shows such an argument in /proc/cmdline, and then overwrites its value.
            advice = " (set it with `sysfs`)" if path in SYSFS_FIELDS else ""
            yield f"asked for {argument}{advice}, the guest has {shown}"


def agree(asked: str, shown: str) -> bool:
    """A list may be given in part, and the rest then keeps its values."""
    wanted, actual = (re.split(r"[\s,]+", text.strip().lower()) for text in (asked, shown))
    return len(wanted) <= len(actual) and all(
        _spellings(one) & _spellings(other) for one, other in zip(wanted, actual, strict=False)
    )


def _spellings(word: str) -> set[str]:
    """The word, and the number that the kernel would read in it."""
    found = {word, _SWITCH.get(word, word)}
    if match := re.fullmatch(r"(0x[0-9a-f]+|[+-]?\d+)([kmg]?)", word):
        digits, suffix = match.groups()
        with contextlib.suppress(ValueError):
            number = int(digits, 8 if re.match(r"0\d", digits) else 0)
            found.add(str(number * 1024 ** ["", "k", "m", "g"].index(suffix)))
    return found
