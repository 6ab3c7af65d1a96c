"""A virtio balloon, to which the guest reports its free pages so that the host takes them back.

Without one, the kernel accepts a page reporting order and shows it, but reports nothing.
"""

from collections.abc import Sequence

from twinbench.model import run_data
from twinbench.model.sides import Side

FIELD, KIND = "balloon", "virtio"  # only a boot with a balloon has this fact
MODULES = ("virtio_pci", "virtio_balloon")
# QEMU ignores the reports of a guest that poisons its free pages. Without `page-poison`, such a
# guest declines to report, and that can be seen.
OPTIONS = ("-device", "virtio-balloon-pci,free-page-reporting=on,page-poison=off")
UNUSED = "the kernel reports no free pages to QEMU's balloon, so its order would have no effect"
UNUSED_HINT = (
    "If one side sets the page reporting order, every side's kernel needs virtio_pci and "
    "virtio_balloon: built in, or as modules of its `.deb` or `debian:PACKAGE`. Leave out the "
    "arguments page_poison and init_on_free."
)

_ORDER = "/sys/module/page_reporting/parameters/page_reporting_order"
_FEATURES = "/sys/bus/virtio/drivers/virtio_balloon/virtio*/features"  # a digit for each bit
_REPORTING_BIT = 5


def is_wanted(side: Side) -> bool:
    return _ORDER in side.sysfs or _has_argument(side)


def _has_argument(side: Side) -> bool:
    return _ORDER in map(run_data.parameter_path, side.kernel_args)


def script_start(side: Side, loading: Sequence[str]) -> str:
    """Linux 6.1 resets the order when the driver loads. So that happens before the side's `sysfs`
    is written, and the value that the kernel took from an argument is put back."""
    lines = ["BB=busybox T=/dev", *loading, "$BB rm -f $T/module.ko"]
    if _has_argument(side):
        lines = [f"read -r order <{_ORDER}", *lines, f'echo "$order" >{_ORDER}']
    check = f"busybox grep -qsE '^.{{{_REPORTING_BIT}}}1' {_FEATURES}"
    return "\n".join(["(", *lines, ") 2>&1", f'{check} || {{ echo "{UNUSED}"; exit; }}', ""])
